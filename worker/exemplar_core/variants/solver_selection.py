"""Solver selection. `select_solver` is the only function that chooses a job's solver."""

from enum import Enum, auto
from functools import partial
from typing import Literal

import numpy as np

from exemplar_core.constraints.formulation import list_constraints
from exemplar_core.interface.arrays import Floats
from exemplar_core.jobs.formulation import Formulation
from exemplar_core.jobs.job import Job
from exemplar_core.similarity.dijkstra import CsrGraph
from exemplar_core.similarity.geodesic import transpose_graph
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.metrics import euclidean, sqeuclidean
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.rectangle import RectangleSpace
from exemplar_core.solver.messages.partition_start import Partitions
from exemplar_core.solver.problem import Problem
from exemplar_core.solver.strategy.all_pairs import AllPairsSolver
from exemplar_core.solver.strategy.base import LocalSearchSolver, Solver
from exemplar_core.solver.strategy.many_points import ManyPointsSolver
from exemplar_core.solver.strategy.outliers import OutlierSolver
from exemplar_core.solver.strategy.textbook import TextbookSolver

# Row counts are of distinct rows. Points are never solved on all pairs above the first limit, and
# always up to the second.
MAX_ALL_PAIRS_ROWS, MAX_EXPENSIVE_ALL_PAIRS_ROWS = 20_000, 6000
# Between those limits, pairs are expensive beyond this many terms (rows² x columns).
MAX_ALL_PAIRS_TERMS = 1.5e9
# With a smaller fraction of candidates among the rows, most pairs are of no use.
MIN_CANDIDATE_FRACTION = 0.25
# With more rows per requested cluster, each swap makes local search read most pairs again.
MAX_ALL_PAIRS_CLUSTER_SIZE = 250
# Compression is faster from this many columns and terms. Its errors cancel at this cluster size.
MIN_COMPRESSED_COLUMNS, MIN_COMPRESSED_TERMS, MIN_COMPRESSED_CLUSTER_SIZE = 384, 1e10, 100
# A sample of points is compared with every candidate, so more than this many need candidate lists.
MAX_SAMPLED_CANDIDATES = 5000
# Up to this many rows, `geodesic` computes the matrix of all shortest paths.
MAX_GEODESIC_MATRIX_ROWS = 2500

type Task = Literal[
    "constrained_ap",  # the variant `ap`, the default, with or without constraints
    "ap",  # `ap` without its constraints, and the plain clusterings of `path` and `auto`
    "search",  # `adaptive`, `partition_adaptive`, `genetic`, `gs_ga`, and the search in `auto`
    "minimax",
    "geodesic",
    "problem",  # `partition`, `golden_section`, a `landmark` sample, a matrix of path similarities
    "subproblem",  # a coreset or a graph that a solver derives from its own problem
]


class SolverKind(Enum):
    """Each kind, and the module that implements it."""

    CONSTRAINTS = auto()  # constraints/: starts from the solution of the task "ap"
    DENDROGRAM = auto()  # solver/dendrogram.py: exact, on the single-linkage tree
    SHORTEST_PATHS = auto()  # variants/geodesic_levels.py: multilevel, on the neighbor graph
    SAMPLED_ROWS = auto()  # variants/sampled.py: samples of the rows against all candidates
    COMPRESSED_COLUMNS = auto()  # variants/compressed.py: the task "ap" on principal components
    CORESET_SEARCH = auto()  # variants/searches/coreset.py: trials on all pairs of a coreset
    OUTLIERS = auto()  # solver/strategy/outliers.py: with a dummy facility for unassigned rows
    TEXTBOOK = auto()  # solver/strategy/textbook.py: the published message passing
    MANY_POINTS = auto()  # solver/strategy/many_points.py: local search on candidate lists
    ALL_PAIRS = auto()  # solver/strategy/all_pairs.py: messages, then local search on every pair


def select_solver(job: Job, task: Task, problem: Problem | None = None) -> SolverKind:
    """Return the first kind whose case matches. `problem` defaults to the job's own."""
    is_textbook = job.options.textbook
    match task:
        case "constrained_ap" if list_constraints(job):  # min_load, max_load, capacities, pairs
            kind = SolverKind.CONSTRAINTS
        case "minimax" if not is_textbook:
            kind = SolverKind.DENDROGRAM
        case "geodesic" if not is_textbook and _is_large_undirected_graph(job):
            kind = SolverKind.SHORTEST_PATHS
        case "constrained_ap" | "ap" if _has_too_many_candidate_pairs(job):
            kind = SolverKind.SAMPLED_ROWS
        case "constrained_ap" | "ap" | "problem" if job.outlier_similarity is not None:
            kind = SolverKind.OUTLIERS  # outlier_distance, or objective: coverage
        case _ if is_textbook and task != "subproblem":
            kind = SolverKind.TEXTBOOK
        case "constrained_ap" | "ap" if _has_wide_rows_in_large_clusters(job):
            kind = SolverKind.COMPRESSED_COLUMNS
        case "geodesic":
            kind = SolverKind.ALL_PAIRS
        case _ if has_many_points(problem or job.formulation.problem, job.options.n_clusters):
            kind = SolverKind.CORESET_SEARCH if task == "search" else SolverKind.MANY_POINTS
        case _:
            kind = SolverKind.ALL_PAIRS
    return kind


def has_many_points(problem: Problem, cluster_count: int | None) -> bool:
    """Matrices, graphs, texts and series never do. Nor do points under a tight threshold, which
    have become a graph."""
    space, n = problem.space, problem.n
    if not isinstance(space, PointSpace):
        return False
    if n <= MAX_EXPENSIVE_ALL_PAIRS_ROWS or n > MAX_ALL_PAIRS_ROWS:
        return n > MAX_ALL_PAIRS_ROWS
    return bool(
        not space.is_complete  # a loose threshold
        or n * n * space.dims > MAX_ALL_PAIRS_TERMS
        or (cluster_count and n > MAX_ALL_PAIRS_CLUSTER_SIZE * cluster_count)
        or problem.is_candidate.mean() < MIN_CANDIDATE_FRACTION
        or problem.has_light_rows  # a quarter of the rows weigh under 5% of the mean
    )


def _has_too_many_candidate_pairs(job: Job) -> bool:
    """For separate `candidates` whose pairs with the rows are too many to list as a graph.

    Candidate lists are faster for points, but see too few candidates to find a small cover.
    """
    if job.first_candidate is None:
        return False
    if not isinstance(job.reachable, PointSpace):
        return isinstance(job.reachable, RectangleSpace)
    must_cover = job.outlier_similarity is None and not job.reachable.is_complete
    has_count = bool(job.options.n_clusters) or job.options.preference is None
    return must_cover and has_count and job.n_input - job.first_candidate <= MAX_SAMPLED_CANDIDATES


def _has_wide_rows_in_large_clusters(job: Job) -> bool:
    space, count = job.space, job.options.n_clusters
    return bool(
        count
        and isinstance(space, PointSpace)
        and space.is_complete
        and space.metric_spec.function in (sqeuclidean, euclidean)
        and space.dims >= MIN_COMPRESSED_COLUMNS
        and space.n**2 * space.dims >= MIN_COMPRESSED_TERMS
        and space.n >= MIN_COMPRESSED_CLUSTER_SIZE * count
    )


def _is_large_undirected_graph(job: Job) -> bool:
    """A neighbor graph is undirected by construction. A given graph has to be checked."""
    space = job.space
    if len(space.find_unique_rows()[0]) <= MAX_GEODESIC_MATRIX_ROWS:
        return False
    if not isinstance(space, GraphSpace):
        return True
    reverse = transpose_graph(CsrGraph(space.starts, space.columns, space.values), space.n)
    return all(map(np.array_equal, reverse, transpose_graph(reverse, space.n), strict=True))


def create_subsolver(
    job: Job, problem: Problem, base_costs: Floats, partitions: Partitions | None = None
) -> LocalSearchSolver:
    """Return the default mode's solver for a `problem` in which every row needs an exemplar."""
    arguments = problem, base_costs, job.solver_parameters, job.monitor, partitions
    if select_solver(job, "subproblem", problem) is SolverKind.MANY_POINTS:
        return ManyPointsSolver(*arguments, create_subsolver=partial(create_subsolver, job))
    return AllPairsSolver(*arguments)


def create_solver(job: Job, formulation: Formulation) -> Solver:
    """Return the solver that `select_solver` chooses for the problem of `formulation`."""
    problem, base_costs = formulation.problem, job.compute_base_costs(formulation)
    arguments = problem, base_costs, job.solver_parameters, job.monitor
    factory = partial(create_subsolver, job)
    match select_solver(job, "problem", problem):
        case SolverKind.OUTLIERS:
            assert job.outlier_similarity is not None
            return OutlierSolver(
                *arguments,
                create_subsolver=factory,
                outlier_similarity=job.outlier_similarity,
                maximizes_coverage=job.options.objective == "coverage",
            )
        case SolverKind.TEXTBOOK:
            return TextbookSolver(*arguments, create_subsolver=factory)
        case _:
            return factory(problem, base_costs)
