"""Runs the libFuzzer targets, and keeps their corpora."""
