"""Exemplars under the lengths of shortest paths, without the matrix of them all."""
