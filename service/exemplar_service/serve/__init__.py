"""`exemplar serve`: the API, workers and a private Redis, supervised together."""
