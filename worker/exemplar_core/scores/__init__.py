"""Quality scores of a clustering."""
