"""The HTTP API, the `serve` supervisor and the command line."""
