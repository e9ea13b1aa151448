"""How messages and local search are put together: `textbook.py` and `all_pairs.py`."""
