"""Operator-facing errors. Client-facing errors are in `schemas.problems`."""


class SetupError(Exception):
    """A command cannot start or continue. The message gives the cause."""
