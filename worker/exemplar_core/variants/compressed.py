"""Large clusters of high-dimensional points: solved on a projection, then refined on all
columns."""

from dataclasses import replace

import numpy as np

from exemplar_core.jobs.job import Job, Solution
from exemplar_core.jobs.recentering import recenter_solution
from exemplar_core.similarity.compression import reduce_dimensions
from exemplar_core.similarity.points import PointSpace
from exemplar_core.solver import tuning
from exemplar_core.variants.rescaling import refine_rescaled
from exemplar_core.variants.solver_selection import create_solver


def compress_job(job: Job) -> Job:
    """Return `job` on its points' principal components, and random projections of the others."""
    space = job.space
    assert isinstance(space, PointSpace)
    job.monitor.record_approximation("compressed_columns")
    values, first = (
        reduce_dimensions(space.values, tuning.COMPONENTS, tuning.RANDOM_PROJECTIONS),
        space.find_first_identical(),
    )
    duplicates = np.flatnonzero(first != np.arange(space.n))
    values[duplicates] = values[
        first[duplicates]
    ]  # duplicates must stay identical despite rounding
    reduced = PointSpace(values, space.metric)
    return replace(job, space=reduced, unthresholded=reduced, features=None)


def refine_on_all_columns(job: Job, projected: Solution) -> Solution:
    """Recenter `projected` on all columns, and repeat local search if its distortion is large."""
    job.monitor.report_progress("local_search", None, len(projected.exemplars))
    similarities = job.space.compute_pair_similarities(
        np.arange(job.space.n), projected.exemplars[projected.assignment.labels]
    )
    solution = recenter_solution(job, projected)
    min_objective = (1 + tuning.MAX_DISTORTION) * solution.compute_net_similarity(job)
    if (job.weights * similarities).sum() >= min_objective:
        return solution
    formulation = job.formulation
    solver, start = create_solver(job, formulation), formulation.row_index[solution.exemplars]
    exemplars = solver.refine_solution(solver.base_costs, start, len(start), 1)
    return refine_rescaled(
        job,
        Solution.from_result(
            job, formulation, projected.run._replace(exemplars=exemplars), projected.preference
        ),
    )
