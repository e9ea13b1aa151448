"""The worker. `consumers` dequeue jobs from RQ, and each runs `tasks` in its `compute_process`.

The tasks use `inputs`, `results`, `files` and `plots`.
"""
