"""Similarities in a finished job's metric, for plots and for cuts of its hierarchy."""

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.inputs import Data, Items
from exemplar_core.interface.monitor import Monitor
from exemplar_core.interface.options import Options
from exemplar_core.jobs.candidates import stack_candidates
from exemplar_core.jobs.job import Job
from exemplar_core.pipeline.preparation import prepare_job


def _prepare_job(items: Items) -> Job:
    # The `landmark` variant compares texts and series on demand, without a full matrix.
    return prepare_job(stack_candidates(items), Options(variant="landmark"), Monitor())


def compute_pairwise(data: Data, rows: Ints, columns: Ints) -> Floats:
    """Return shape (rows, columns), NaN for a forbidden pair. Both index non-dropped input rows."""
    job = _prepare_job(Items(data))
    values = job.space.compute_similarities(
        *(np.searchsorted(job.kept, indices) for indices in (rows, columns))
    )
    return np.where(values > -np.inf, values, np.nan)


def compute_exemplar_similarities(items: Items, rows: Ints, exemplars: Ints) -> Floats:
    """Return the similarity of each `rows[i]` to `exemplars[i]`, NaN for a forbidden pair."""
    job = _prepare_job(items)
    pairs = np.searchsorted(job.kept, [rows, exemplars + (job.first_candidate or 0)])
    values = np.where(
        pairs[0] == pairs[1],
        job.space.self_similarity,
        job.unthresholded.compute_pair_similarities(*pairs),
    )
    return np.where(values > -np.inf, values, np.nan)
