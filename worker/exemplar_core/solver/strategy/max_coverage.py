"""Weighted maximum coverage over weights whose range exceeds the resolution of float32.

The local search kernels ignore gains below about 3e-7 of the uncovered weight, so one heavy
uncovered row hides every light row from them. Two steps recover those rows: the kernels run again
without the heavy uncovered rows, and a tabu search in float64 breaks ties between heavy rows.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.similarity.graph import GraphSpace, import_scipy_sparse
from exemplar_core.solver.problem import Problem

# The kernels resolve a weight that is at least this fraction of the uncovered weight.
_KERNEL_RESOLUTION = 1e-5
# Each rerun drops the uncovered rows above this fraction of the heaviest one.
_SCALE_RATIO = 1e-3
# The tabu search makes at most this many swaps, and visits at most this many edges in all.
_MAX_SWAPS, _MAX_EDGE_VISITS = 100, 2e7
_MAX_TABU_TENURE = 8


def _find_best_swap(
    incidence: Any, weights: Floats, exemplars: Ints, can_open: Bools, can_close: Bools
) -> tuple[int, int]:
    """Return (column to open, index in `exemplars` to close) that covers the most weight.

    `incidence` is a 0/1 CSC array, shape (rows, columns). `can_open` has shape (columns,) and
    `can_close` the shape of `exemplars`; each has at least one true entry.
    """
    open_columns = incidence[:, exemplars]
    cover_counts = open_columns.sum(axis=1)
    gains = np.where(can_open, (weights * (cover_counts == 0)) @ incidence, -np.inf)
    # Shape (exemplars, rows): the weights of the rows that only this exemplar covers.
    exclusive = open_columns.T.multiply(weights * (cover_counts == 1))
    losses = np.where(can_close, exclusive.sum(axis=1), np.inf)
    retained = (exclusive @ incidence).tocoo()
    # Among the pairs that retain nothing, the best has the largest gain and the smallest loss.
    indices = np.append(retained.row, losses.argmin())
    columns = np.append(retained.col, gains.argmax())
    best = (gains[columns] + (np.append(retained.data, 0) - losses[indices])).argmax()
    return int(columns[best]), int(indices[best])


def maximize_covered_weight(
    problem: Problem, exemplars: Ints, run_local_search: Callable[[Problem, Ints], Ints], seed: int
) -> Ints:
    """Return as many exemplars as `exemplars`, ascending, that cover at least as much weight.

    `problem` has a `GraphSpace`. `run_local_search` maps a copy of it with other weights, and
    initial exemplars, to the exemplars that the kernels find for covered weight alone.
    """
    graph, weights = problem.space, problem.weights
    assert isinstance(graph, GraphSpace)

    def get_uncovered_weights(columns: Ints) -> Floats:
        return np.where(graph.assign_rows(columns).labels < 0, weights, 0)

    def select_better(incumbent: Ints, alternative: Ints) -> Ints:
        gain = (get_uncovered_weights(incumbent) - get_uncovered_weights(alternative)).sum()
        return alternative if gain > 0 else incumbent

    best = select_better(exemplars, run_local_search(problem, exemplars))
    uncovered, min_weight = get_uncovered_weights(best), weights[weights > 0].min(initial=np.inf)
    if min_weight >= _KERNEL_RESOLUTION * uncovered.sum():
        return best

    remaining = weights
    while min_weight < _KERNEL_RESOLUTION * uncovered.sum():
        remaining = np.where(uncovered > _SCALE_RATIO * uncovered.max(), 0, remaining)
        best = select_better(best, run_local_search(replace(problem, weights=remaining), best))
        uncovered = get_uncovered_weights(best) * (remaining > 0)

    edges = graph.to_csr(np.ones(len(graph.columns)))
    incidence = (edges + import_scipy_sparse().eye_array(problem.n)).tocsc()
    current, tabu_until = best.copy(), np.zeros(problem.n, np.int64)
    rng = np.random.default_rng(seed)
    for iteration in range(int(min(_MAX_SWAPS, _MAX_EDGE_VISITS / incidence.nnz))):
        can_open = problem.is_candidate & (tabu_until <= iteration)
        can_close = can_open[current] & ~problem.is_forced[current]
        can_open[current] = False
        if not (can_open.any() and can_close.any()):
            continue
        column, index = _find_best_swap(incidence, weights, current, can_open, can_close)
        tenures = rng.integers(1, [min(len(current), _MAX_TABU_TENURE) + 1, _MAX_TABU_TENURE])
        tabu_until[[column, current[index]]] = iteration + tenures
        current[index] = column
        best = select_better(best, np.sort(current))
    return best
