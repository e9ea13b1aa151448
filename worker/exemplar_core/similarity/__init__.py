"""Similarities between rows, for every kind of input."""
