"""The evidence for natural groups: where the rows thin out, and whether that could be chance."""
