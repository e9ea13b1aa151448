"""The most central row of a given set of rows."""

import numpy as np

from exemplar_core.interface.arrays import Ints
from exemplar_core.interface.inputs import Role
from exemplar_core.jobs.job import Job
from exemplar_core.runtime.seeding import create_generator

_SAMPLE_SIZE = 1000


def find_medoid(job: Job, rows: Ints) -> int:
    """Return the candidate among `rows` with the highest weighted similarity to `rows`."""
    candidates = rows[job.roles[rows] != Role.NEVER]
    if (job.weights[candidates] > 0).any():
        candidates = candidates[job.weights[candidates] > 0]
    weights = job.weights[rows]
    if len(rows) > _SAMPLE_SIZE:
        job.monitor.record_approximation("sampled_medoid")
        rng, probabilities = (
            create_generator(),
            weights / weights.sum() if weights.any() else None,
        )
        rows, weights = rng.choice(rows, _SAMPLE_SIZE, p=probabilities), np.ones(_SAMPLE_SIZE)
        candidates = np.sort(rng.permutation(candidates)[:_SAMPLE_SIZE])
    has_weight = weights > 0
    similarities = weights[has_weight, None] * job.space.compute_similarities(
        rows[has_weight], candidates
    )
    return int(candidates[similarities.sum(axis=0).argmax()])
