"""Converts a stored job and its dataset to the core's input."""
