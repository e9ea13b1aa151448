"""Local search on many points: the rows against a few promising candidates for each cluster."""
