"""The variants that search for the preference that maximizes the silhouette.

`adaptive.py` and `genetic.py` choose the preferences. `textbook.py` (as published) and `default.py`
solve and score each trial.
"""
