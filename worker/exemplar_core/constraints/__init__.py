"""Loads and pair rules: assignment by HiGHS, in turn with moves of the exemplars."""
