"""Improving a set of exemplars by small changes."""
