"""Weighted coresets: a subset of the rows, each with the total weight of the rows it represents."""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.solver.problem import Problem
from exemplar_core.solver.sampling import compute_inclusion_probabilities, sample_systematically


class Coreset(NamedTuple):
    rows: Ints  # (m,) index in the original problem of each coreset row
    labels: Ints  # (n,) index in `rows` of each original row's representative
    problem: Problem


def sample_coreset_rows(problem: Problem, costs: Floats, size: int) -> Ints:
    """Return about `size` row indices, ascending. Every pair in `problem` must be permitted.

    The sample is denser where rows are heavy or far apart. It includes the forced exemplars, and
    the candidate of lowest `costs` between each two sampled rows.
    """
    space, weights, all_rows = problem.space, problem.weights, np.arange(problem.n)
    gaps = np.maximum(
        space.shift - space.compute_pair_similarities(all_rows, np.roll(all_rows, 1)), 0
    )
    gaps = np.minimum(gaps, np.roll(gaps, -1)) + np.maximum(gaps, np.roll(gaps, -1)) / 4
    sensitivities = np.sqrt(weights * np.minimum(gaps, 1e300))
    probabilities = compute_inclusion_probabilities(sensitivities, size / 2)
    probabilities += compute_inclusion_probabilities(weights, size / 2)
    is_kept = problem.is_forced.copy()
    is_kept[sample_systematically(np.minimum(probabilities, 1), 0.5)] = True
    if not problem.is_candidate.all():
        probabilities = compute_inclusion_probabilities(1.0 * problem.is_candidate, size / 2)
        is_kept[sample_systematically(probabilities, 0.5)] = True
    costs = np.where(problem.is_candidate, costs, np.inf)
    if costs.min() < costs.max():
        is_kept[0] = True
        intervals = is_kept.cumsum() - 1
        min_costs = np.minimum.reduceat(costs, rows := np.flatnonzero(is_kept))
        is_cheaper = (costs == min_costs[intervals]) & (min_costs < costs[rows])[intervals]
        cheapest = np.flatnonzero(is_cheaper)
        is_kept[cheapest[np.diff(intervals[cheapest], prepend=-1) > 0]] = True
    return np.flatnonzero(is_kept)


def _assign_to_adjacent(problem: Problem, rows: Ints) -> Ints:
    """Label each row with the more similar of the `rows` just before and after it, in O(n)."""
    space, all_rows = problem.space, np.arange(problem.n)
    previous = np.maximum(np.searchsorted(rows, all_rows, side="right") - 1, 0)
    following = np.minimum(previous + 1, len(rows) - 1)
    is_later = space.compute_pair_similarities(
        all_rows, rows[following]
    ) > space.compute_pair_similarities(all_rows, rows[previous])
    return np.where(is_later & (rows[previous] != all_rows), following, previous)


def build_coreset(problem: Problem, rows: Ints, *, is_exact: bool) -> Coreset:
    """Reduce `problem` to the ascending `rows`, which usually come from `sample_coreset_rows`.

    With `is_exact`, each row's weight goes to its most similar coreset row, in O(n * len(rows)).
    Otherwise it goes to one that is adjacent in the row order, in O(n).
    """
    labels = (
        problem.space.assign_rows(rows).labels if is_exact else _assign_to_adjacent(problem, rows)
    )
    weights = np.bincount(labels, problem.weights, len(rows)).astype(float)
    space = problem.space.take_rows(rows)
    order = space.compute_locality_order()
    reduced = Problem(space.take_rows(order), weights[order], problem.roles[rows[order]])
    return Coreset(rows[order], order.argsort()[labels], reduced)
