"""The fitted model: building it, validating it, and assigning new rows with it."""
