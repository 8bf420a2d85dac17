"""The benchmark: Postern and its peers in one lab, in turn. See docs/performance.md."""
