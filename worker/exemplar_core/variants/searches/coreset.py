"""A search on many points: trials run on a coreset, and only the best is refined on all rows."""

from collections.abc import Callable
from dataclasses import replace

from exemplar_core.jobs.job import Job, Solution
from exemplar_core.scores.silhouette import SilhouetteScorer
from exemplar_core.solver.strategy.many_points import ManyPointsSolver
from exemplar_core.variants.rescaling import refine_rescaled
from exemplar_core.variants.searches.base import Search
from exemplar_core.variants.searches.default import DefaultSearch, compute_default_max_clusters
from exemplar_core.variants.solver_selection import create_solver

# Coreset rows per cluster at the maximum cluster count, and a limit that keeps trials fast.
_ROWS_PER_CLUSTER, _MAX_CORESET_ROWS = 8, 16_000


def _create_coreset_job(job: Job, solver: ManyPointsSolver, min_count: int | None) -> Job:
    """Return `job` on a coreset, with no threshold and with `min_clusters` set to `min_count`."""
    options, n = job.options, solver.problem.n
    max_count = options.max_clusters or max(compute_default_max_clusters(n), 2 * (min_count or 0))
    row_count = max(min(_ROWS_PER_CLUSTER * max_count, _MAX_CORESET_ROWS), 3 * (min_count or 0))
    options = replace(options, min_clusters=min_count, max_distance=None, min_similarity=None)
    coreset_job = replace(job, space=job.unthresholded, options=options)
    coreset = coreset_job.formulation = job.formulation.reduce_to_coreset(row_count)
    is_squared = options.silhouette_metric == "sqeuclidean"
    coreset_job.silhouette_scorer = SilhouetteScorer(
        coreset.problem.space, coreset.row_index.clip(0), is_squared
    )
    return coreset_job


def search_on_coreset(job: Job, method: Callable[[Search], Solution]) -> Solution:
    formulation, options = job.formulation, job.options
    solver, min_count = create_solver(job, formulation), options.min_clusters
    assert isinstance(solver, ManyPointsSolver)
    job.monitor.record_approximation("pooled_search")
    if min_count:
        solver.check_count(max(min_count, int(solver.problem.is_forced.sum())))
    if not solver.problem.space.is_complete:
        cover = solver.find_cover().exemplars
        if options.max_clusters and len(cover) > options.max_clusters:
            cover = solver.find_cover(options.max_clusters, cover).exemplars
        min_count = max(min_count or 2, len(cover))
    coreset_solution = method(DefaultSearch(_create_coreset_job(job, solver, min_count)))
    count, costs = len(coreset_solution.exemplars), solver.base_costs
    exemplars = solver.refine_solution(
        costs, formulation.row_index[coreset_solution.exemplars], count, 1
    )
    if len(exemplars) > count:  # some rows were beyond the threshold
        exemplars = solver.refine_solution(costs, cover, count, 1)
    result = coreset_solution.run._replace(exemplars=exemplars, cost_offset=None)
    solution = refine_rescaled(job, Solution.from_result(job, formulation, result, None))
    return replace(solution, parameters=coreset_solution.parameters, search=coreset_solution.search)
