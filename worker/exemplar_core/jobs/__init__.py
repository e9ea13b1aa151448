"""A job and its solution, and their mapping to and from the solver's problem."""
