"""Request validation. Every error is a `ProblemError` that names its location in the request.

The API runs these checks on a request. A worker runs the same checks on an uploaded file's
values, which the API never sees.
"""
