"""Checks on data: pictures that training and benchmarks share, and boxes that disagree."""
