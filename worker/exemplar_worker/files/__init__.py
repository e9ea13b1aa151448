"""Readers for uploaded files. The format is detected from the content."""
