"""From the input's columns to coordinates: missing values, scaling and categories."""
