"""The HTTP API. It validates and stores requests, and leaves all computation to workers."""
