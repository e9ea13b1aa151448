"""`exemplar cluster`: a client of the service, for people with a file."""
