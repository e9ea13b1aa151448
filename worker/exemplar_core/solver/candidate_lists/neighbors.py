"""Exact nearest neighbors, for data whose clusters predict them poorly (high-dimensional noise)."""

import numpy as np

from exemplar_core.interface.arrays import Ints
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.tiles import MAX_SCALED_DISTANCE
from exemplar_core.solver import tuning
from exemplar_core.solver.problem import Problem

_PROBE_COUNT, _PROBE_NEIGHBORS = 128, 8


def has_low_recall(problem: Problem, near_clusters: Ints) -> bool:
    """Return whether `near_clusters` has low neighbor recall, and an exact search is affordable."""
    space, n = problem.space, problem.n
    assert isinstance(space, PointSpace)
    if n * n * space.dims > tuning.MAX_EXACT_TERMS or not problem.is_candidate.all():
        return False
    probes = np.linspace(0, n - 1, _PROBE_COUNT).astype(np.int64)
    nearest = space.find_k_nearest(np.arange(n), 1 + _PROBE_NEIGHBORS, probes).labels[:, 1:]
    is_found = (near_clusters[nearest, :1] == near_clusters[probes, None]).any(axis=2)
    return bool(is_found.mean() < tuning.MIN_RECALL)


def build_knn_problem(problem: Problem) -> Problem:
    """Return `problem` restricted to its exact k-nearest-neighbor graph."""
    space, all_rows = problem.space, np.arange(problem.n)
    assert isinstance(space, PointSpace)
    columns, similarities = space.find_k_nearest(all_rows, 1 + tuning.EXACT_NEIGHBORS)
    is_edge = (columns != all_rows[:, None]) & (columns >= 0)
    scaled = np.maximum(similarities[is_edge] / space.scale, -MAX_SCALED_DISTANCE).astype(
        np.float32
    )
    starts = np.append(0, is_edge.sum(axis=1).cumsum())
    graph = GraphSpace.from_scaled_edges(starts, columns[is_edge].astype(np.int32), scaled)
    return Problem(graph, problem.weights, problem.roles)
