"""Converts the core's output to the stored result and model, and reads them back."""
