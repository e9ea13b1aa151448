"""Resolves a dataset's schema from its column metadata and the request. It reads no cell.

`schema.resolve_schema` is the entry point. The API and the estimator call it, and the worker loads
the columns that its result names. `points`, `strings`, `edges` and `matrices` each select the
columns for one kind of input.
"""
