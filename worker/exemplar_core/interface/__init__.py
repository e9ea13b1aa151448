"""Input and output types of the core. Importing them does not load Numba."""
