"""Multilevel solver for shortest-path distances.

Rows are contracted into sampled centers, and two centers are adjacent if any of their rows are.
That is repeated until the distances fit a small matrix, on which messages and local search choose
exemplars. Each finer level then refines the solution of the coarser one.
"""

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.inputs import Role
from exemplar_core.interface.monitor import Monitor
from exemplar_core.jobs.formulation import Formulation
from exemplar_core.runtime.seeding import create_generator
from exemplar_core.similarity.dijkstra import find_nearest_sources
from exemplar_core.similarity.geodesic import build_undirected_graph, compute_all_distances
from exemplar_core.similarity.matrix import MatrixSpace
from exemplar_core.solver.shortest_paths.problem import GraphProblem
from exemplar_core.solver.shortest_paths.refinement import refine_on_graph
from exemplar_core.solver.strategy.all_pairs import AllPairsSolver
from exemplar_core.solver.strategy.base import SolverParameters, SolverResult

# Rows per center, and the maximum number of rows on the coarsest level.
_COARSENING_FACTOR, _MAX_COARSEST_ROWS = 6, 1200
# Coarsening can misrank layouts of a few clusters, which no single move connects. So the level
# below the coarsest makes several attempts, all kept until a level is large. With more clusters,
# such errors average out.
_ATTEMPTS, _MAX_RETRY_CLUSTERS, _MAX_ROWS_FOR_ALTERNATIVES = 3, 150, 40_000


def _sample_rows(scores: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Sample up to `count` rows without replacement, in proportion to `scores`."""
    rows = np.flatnonzero(scores > 0)
    if len(rows) <= count:
        return rows
    return rows[np.argpartition(rng.exponential(size=len(rows)) / scores[rows], count)[:count]]


def _coarsen_graph(sites: GraphProblem, rng: np.random.Generator) -> tuple[Ints, GraphProblem]:
    """Return the centers, which are candidates, and the coarse problem on them.

    Half are sampled by weight, and the rest by their loss under the first half.
    """
    graph, weights, roles, costs, required = sites
    half = (
        max((graph.n - len(required)) // _COARSENING_FACTOR, _MAX_COARSEST_ROWS - len(required), 2)
        // 2
    )
    is_free = roles != Role.NEVER
    is_free[required] = False
    # Candidates may have weight 0.
    scores = (weights + weights.mean() / 10 + 1e-300) * is_free
    centers = np.union1d(required, _sample_rows(scores, half, rng))
    is_free[centers] = False
    losses = sites.compute_losses(find_nearest_sources(graph, centers))
    scores = (losses + losses.mean() / 10 + 1e-300) * is_free
    centers = np.union1d(centers, _sample_rows(scores, half, rng))

    labels, distances, _ = find_nearest_sources(graph, centers)
    rows, columns = graph.rows, graph.indices
    edges = np.flatnonzero(labels[rows] < labels[columns])
    rows, columns = rows[edges], columns[edges]
    lengths = distances[rows] + graph.lengths[edges] + distances[columns]
    coarse = build_undirected_graph(len(centers), labels[rows], labels[columns], lengths)
    coarse_weights = np.bincount(labels + 1, weights, len(centers) + 1)[1:].astype(float)
    return centers, GraphProblem.from_graph(coarse, coarse_weights, roles[centers], costs[centers])


def _solve_on_matrix(
    sites: GraphProblem, count: int | None, parameters: SolverParameters, monitor: Monitor
) -> SolverResult:
    matrix, unit = compute_all_distances(sites.network)
    space = MatrixSpace(matrix, is_distance=True, unit=unit)
    formulation = Formulation(space, sites.weights, sites.roles)
    formulation = formulation if count else formulation.rescale_for(0 - sites.costs)
    solver = AllPairsSolver(
        formulation.problem, formulation.compute_costs(None), parameters, monitor
    )
    result = solver.solve(formulation.compute_costs(0 - sites.costs), count)
    return SolverResult(
        np.sort(formulation.rows[result.exemplars]), result.converged, result.iterations
    )


def _select_best(sites: GraphProblem, results: list[SolverResult]) -> SolverResult:
    """Return the best of `results`. Costs are relative to the median, so that huge ones do not
    absorb the losses."""
    if len(results) == 1:
        return results[0]
    median_cost, min_count = (
        np.median(sites.costs),
        min(len(result.exemplars) for result in results),
    )

    def compute_objective(result: SolverResult) -> float:
        loss = sites.compute_losses(find_nearest_sources(sites.network, result.exemplars)).sum()
        extra = (sites.costs[result.exemplars] - median_cost).sum() + median_cost * (
            len(result.exemplars) - min_count
        )
        return float(loss + extra)

    return min(results, key=compute_objective)


def _solve_level(
    sites: GraphProblem, count: int | None, parameters: SolverParameters, monitor: Monitor
) -> list[SolverResult]:
    """Return one result, or several that only a finer level can rank."""
    n, required = sites.network.n, sites.required
    if n <= _MAX_COARSEST_ROWS:
        return [_solve_on_matrix(sites, count, parameters, monitor)]
    if n - len(required) <= _MAX_COARSEST_ROWS:
        # Coarsening would gain nothing, and every candidate can be tried.
        return [
            SolverResult(
                refine_on_graph(sites, required, count, True, parameters, monitor), True, 0
            )
        ]
    rng, unique_results = create_generator(), {}
    for _ in range(_ATTEMPTS if n <= _COARSENING_FACTOR * _MAX_COARSEST_ROWS else 1):
        monitor.report_progress("coarsening", None, n)
        centers, coarse = _coarsen_graph(sites, rng)
        max_count = (len(centers) + len(coarse.required)) // 2
        results = _solve_level(coarse, count and min(count, max_count), parameters, monitor)
        for result in (
            results if n <= _MAX_ROWS_FOR_ALTERNATIVES else [_select_best(coarse, results)]
        ):
            exemplars = refine_on_graph(
                sites, centers[result.exemplars], count, False, parameters, monitor
            )
            unique_results[exemplars.tobytes()] = result._replace(exemplars=exemplars)
        if len(exemplars) > _MAX_RETRY_CLUSTERS:
            break
    return list(unique_results.values())


def solve_multilevel(
    sites: GraphProblem, count: int | None, parameters: SolverParameters, monitor: Monitor
) -> SolverResult:
    """Return exactly `count` exemplars if given, which the roles and components must allow."""
    monitor.record_approximation("coarse_level")
    monitor.record_approximation("shortlisted_paths")
    return _select_best(sites, _solve_level(sites, count, parameters, monitor))
