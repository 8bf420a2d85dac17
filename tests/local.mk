EXTRA_DIST += dev .ci tests docs
