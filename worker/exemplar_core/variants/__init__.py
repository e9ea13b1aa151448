"""The variants: each a short composition of the shared stages."""
