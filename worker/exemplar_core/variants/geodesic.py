"""APCGD (Zhang et al.): messages pass on shortest paths in a nearest-neighbour graph."""

import numpy as np

from exemplar_core.interface.arrays import Ints
from exemplar_core.interface.inputs import Role
from exemplar_core.jobs.formulation import Formulation, expand_preferences
from exemplar_core.jobs.job import Job, Solution
from exemplar_core.similarity.dijkstra import CsrGraph, find_nearest_sources
from exemplar_core.similarity.geodesic import (
    Neighborhood,
    compute_all_distances,
    estimate_distance_quantile,
)
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.matrix import MatrixSpace
from exemplar_core.similarity.range_search import compute_kd_order, supports_tree_search
from exemplar_core.similarity.space import Assignment
from exemplar_core.solver.dendrogram import check_count
from exemplar_core.solver.shortest_paths.problem import GraphProblem
from exemplar_core.variants.geodesic_levels import solve_multilevel
from exemplar_core.variants.paths import merge_duplicate_roles
from exemplar_core.variants.plain import solve_formulation
from exemplar_core.variants.solver_selection import SolverKind, select_solver

_DEFAULT_NEIGHBORS = 10


def _formulate_on_matrix(job: Job, graph: CsrGraph, node_index: Ints) -> Formulation:
    matrix, unit = compute_all_distances(graph)
    return job.create_formulation(
        MatrixSpace(matrix, is_distance=True, unit=unit).take_with_repeats(node_index)
    )


def _solve_on_graph(job: Job, graph: CsrGraph, first: Ints, node_index: Ints) -> Solution:
    """`node_index` maps each job row to its node of `graph`, which its duplicates share."""
    options, preference, n = job.options, job.options.preference, graph.n
    if preference is None and not options.n_clusters:
        job.monitor.report_progress("preference")
        job.monitor.record_approximation("sampled_preference")
        quantile = 0.5 if options.preference_quantile is None else options.preference_quantile
        distance = estimate_distance_quantile(graph, np.bincount(node_index), 1 - quantile)
        preference = 0 - (float(job.weights.mean()) or 1.0) * distance
    roles = merge_duplicate_roles(job, first, 0.0)
    # Each node is opened as its one candidate, or as all its forced rows.
    candidates, row_by_node = np.flatnonzero(roles != Role.NEVER)[::-1], np.full(n, -1)
    row_by_node[node_index[candidates]] = candidates
    forced = np.flatnonzero(roles == Role.ALWAYS)
    costs = 0 - expand_preferences(preference, job.weights, job.roles)[row_by_node]
    node_roles = np.where(row_by_node < 0, Role.NEVER, roles[row_by_node])
    sites = GraphProblem.from_graph(
        graph, np.bincount(node_index, job.weights).astype(float), node_roles, costs
    )
    count, forced_duplicates = (
        options.n_clusters,
        len(forced) - int((node_roles == Role.ALWAYS).sum()),
    )
    if count:
        check_count(count, roles, len(sites.required) + forced_duplicates)
    result = solve_multilevel(
        sites, count and count - forced_duplicates, job.solver_parameters, job.monitor
    )

    job.monitor.report_progress("assignment", result.iterations, len(result.exemplars))
    rows = np.sort(row_by_node[result.exemplars])
    exemplars, nearest = np.union1d(rows, forced), find_nearest_sources(graph, node_index[rows])
    labels = np.append(np.searchsorted(exemplars, rows), -1)[nearest.labels][node_index]
    similarities = np.where(labels < 0, np.nan, 0 - nearest.distances[node_index])
    assignment = Assignment(labels, similarities).assign_exemplars(exemplars, 0.0)
    return Solution(exemplars, assignment, preference, result, None, preference)


def solve_geodesic(job: Job) -> Solution:
    job.monitor.report_progress("shortest_paths")
    options, space, first = job.options, job.space, job.space.find_first_identical()
    count = options.n_neighbors or _DEFAULT_NEIGHBORS
    neighborhood = Neighborhood.from_space(space, count, options.radius)
    rows = np.flatnonzero(first == np.arange(space.n))
    rows = rows[compute_kd_order(space, rows)] if supports_tree_search(space) else rows
    node_index = np.empty(space.n, np.int64)
    node_index[rows] = np.arange(len(rows))
    node_index, is_graph = node_index[first], isinstance(space, GraphSpace)
    graph = neighborhood.build_graph(space.take_rows(rows))
    if select_solver(job, "geodesic") is not SolverKind.SHORTEST_PATHS:
        solution = solve_formulation(job, _formulate_on_matrix(job, graph, node_index))
    else:
        # The bound is proved on the matrix. If that does not fit, the job should fail at once.
        formulation = _formulate_on_matrix(job, graph, node_index) if options.certify else None
        solution = _solve_on_graph(job, graph, first, node_index)
        solution.formulation = formulation
    if not is_graph:
        solution.parameters["n_neighbors"] = count
    solution.rule = "geodesic"
    solution.arrays = {"neighbourhood": np.array(neighborhood), **solution.assignment._asdict()}
    return solution
