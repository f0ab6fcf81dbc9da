"""Scalar mathematics, written once in plain Python and compiled by both backends."""
