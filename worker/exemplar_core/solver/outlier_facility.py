"""Outliers as one extra candidate: the *outlier facility*, which is always open at no cost."""

from dataclasses import replace

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.inputs import Role
from exemplar_core.runtime.seeding import create_generator
from exemplar_core.similarity.edge_lists import build_bipartite_graph
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.space import find_first_occurrences
from exemplar_core.similarity.tiles import MAX_SCALED_DISTANCE
from exemplar_core.solver.problem import Problem


def get_edge_endpoints(weights: Floats, roles: Ints) -> tuple[Ints, Ints]:
    """Return the rows that need edges (positive weight), and the candidate columns."""
    return np.flatnonzero(weights > 0), np.flatnonzero(roles != Role.NEVER)


def convert_to_graph_problem(problem: Problem) -> Problem:
    """Return `problem` as a graph of its permitted pairs, with the same shift and scale."""
    space = problem.space
    if isinstance(space, GraphSpace):
        return problem
    graph = build_bipartite_graph(space, *get_edge_endpoints(problem.weights, problem.roles))
    graph.shift, graph.scale = space.shift, space.scale
    return replace(problem, space=graph)


def add_outlier_facility(problem: Problem, similarity: float | Floats) -> Problem:
    """Append the outlier facility as the last row. `similarity` is at most any permitted pair's.

    A row whose `similarity` is -inf may not be an outlier.
    """
    graph, n = convert_to_graph_problem(problem).space, problem.n
    assert isinstance(graph, GraphSpace)
    starts, columns, similarities = graph.by_row
    floors = np.clip((similarity - graph.shift) / graph.scale, -MAX_SCALED_DISTANCE, 0)
    may_be_outlier = (problem.weights > 0) & (similarity > -np.inf)
    rows = np.flatnonzero(may_be_outlier)
    ends, starts = starts[rows + 1], starts + np.append(0, may_be_outlier.cumsum())
    extended = GraphSpace.from_scaled_edges(
        np.append(starts, starts[-1]),
        np.insert(columns, ends, n),
        np.insert(similarities, ends, floors[rows]),
    )
    return Problem(extended, np.append(problem.weights, 0), np.append(problem.roles, Role.ALWAYS))


def build_coverage_problem(graph: Problem) -> tuple[Ints, Problem]:
    """Return (rows of `graph`, a problem on them whose only loss is the uncovered weight).

    Rows with the same candidates are merged, so few remain if there are few candidates.
    """
    space, n = graph.space, graph.n
    assert isinstance(space, GraphSpace)
    hashes = create_generator().integers(2**63, size=n, dtype=np.uint64) * graph.is_candidate
    sums = np.append(np.uint64(0), hashes[space.columns].cumsum())
    weights = np.bincount(
        find_first_occurrences(hashes + np.diff(sums[space.starts])), graph.weights, n
    )
    rows = np.flatnonzero((weights > 0) | graph.is_candidate)
    edges = space.to_csr(np.ones(len(space.columns), np.float32))[rows][:, rows]
    unweighted = GraphSpace.from_scaled_edges(
        edges.indptr.astype(np.int64), edges.indices.astype(np.int32), 0 * edges.data
    )
    return rows, Problem(unweighted, weights[rows].astype(float), graph.roles[rows])


def append_outlier_facility(
    costs: Floats, exemplars: Ints, count: int | None
) -> tuple[Floats, Ints, int | None]:
    """Return `costs`, `exemplars` and `count` with the outlier facility added."""
    return np.append(costs, 0), np.append(exemplars, len(costs)), count and count + 1
