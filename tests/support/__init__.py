"""Real services for the tests and benchmarks. Nothing here needs pytest."""
