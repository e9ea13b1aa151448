"""Exact optimal exemplars under minimax path similarity.

A row's similarity to an exemplar is the level at which their branches of the single-linkage tree
merge. So a branch that contains an exemplar gains its weight times its length, whatever else is
chosen, and a set of exemplars gains the sum over the branches above them. At a merge, the best row
with the higher gain represents the merged branch, and the other's *gain* is final. For any count,
the rows with the highest gains are optimal.
"""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.interface.inputs import Role
from exemplar_core.runtime.jit import kernel
from exemplar_core.runtime.seeding import create_generator
from exemplar_core.similarity.leaf_order import LeafOrder
from exemplar_core.solver.strategy.base import create_count_error


class _Branches(NamedTuple):
    """Each branch is an interval of the leaf order, stored at its first index."""

    other_end: Ints  # also stored at the last index
    weights: Floats
    levels: Floats
    best_rows: Ints


@kernel
def _merge_branches(
    leaf_order: LeafOrder,
    cuts: Ints,
    branches: _Branches,
    rows: tuple[Ints, Floats, Floats],
    pairs: Ints,
) -> None:
    """Merge the branches on either side of each of `cuts`, most similar first, and write the number
    of row pairs joined to `pairs`. `rows` is (priorities, bonuses, gains); gains is an output."""
    (other_end, weights, levels, best_rows), (priorities, bonuses, gains) = branches, rows
    for index, right in enumerate(cuts):
        left, last, level = (
            other_end[right - 1],
            other_end[right],
            leaf_order.adjacent_similarities[right],
        )
        left_row, right_row = best_rows[left], best_rows[right]
        gains[left_row] += weights[left] * (levels[left] - level)
        gains[right_row] += weights[right] * (levels[right] - level)
        margin = float(priorities[right_row] - priorities[left_row])
        if margin == 0:  # Bonuses are subtracted separately, or a huge one would absorb the gains.
            margin = (gains[right_row] - gains[left_row]) + (bonuses[right_row] - bonuses[left_row])
        if margin > 0 or (margin == 0 and right_row < left_row):
            best_rows[left] = right_row
        other_end[left], other_end[last], levels[left] = last, left, level
        weights[left] += weights[right]
        pairs[index] = (right - left) * (last + 1 - right)


def check_count(count: int, roles: Ints, min_count: int) -> None:
    """Raise if `roles` rule out `count`, or if it is below `min_count`, which gives every connected
    component an exemplar."""
    forced_count, candidate_count = (
        int((roles == Role.ALWAYS).sum()),
        int((roles != Role.NEVER).sum()),
    )
    if count < forced_count:
        raise create_count_error(
            count, f"{forced_count} rows have the role `always`", min_count, min_count
        )
    if count > candidate_count:
        reason = f"only {candidate_count} distinct rows may be exemplars"
        raise create_count_error(count, reason, candidate_count, candidate_count)
    if count < min_count:
        reason = "so few exemplars leave some rows with none that they may link to"
        raise create_count_error(count, reason, min_count, min_count)


class Dendrogram:
    def __init__(self, leaf_order: LeafOrder, weights: Floats, self_similarity: float) -> None:
        self._leaf_order, self._weights, self._self_similarity = (
            leaf_order,
            weights,
            self_similarity,
        )
        cuts = np.flatnonzero(leaf_order.adjacent_similarities > -np.inf)
        self._cuts = cuts[np.argsort(-leaf_order.adjacent_similarities[cuts], kind="stable")]

    def _compute_gains(self, roles: Ints, bonuses: Floats) -> tuple[_Branches, Floats, Ints]:
        order, n = self._leaf_order.order, len(roles)
        branches = _Branches(
            np.arange(n), self._weights[order], np.full(n, self._self_similarity), order.copy()
        )
        priorities = (roles == Role.ALWAYS).astype(np.int64) - (roles == Role.NEVER)
        gains, pairs = np.zeros(n), np.empty(len(self._cuts), np.int64)
        _merge_branches(self._leaf_order, self._cuts, branches, (priorities, bonuses, gains), pairs)
        return branches, gains, pairs

    def compute_quantile(self, quantile: float, identical_pairs: int) -> float:
        """Return a quantile of the connected pairs' similarities, without the `identical_pairs`
        highest. As in a matrix, each pair counts twice."""
        n = len(self._weights)
        pairs = self._compute_gains(np.zeros(n, np.int64), np.zeros(n))[2]
        levels, ends = (
            self._leaf_order.adjacent_similarities[self._cuts][::-1],
            2 * np.cumsum(pairs[::-1]),
        )
        count = (int(ends[-1]) if len(ends) else 0) - identical_pairs
        if count <= 0:
            return self._self_similarity
        rank, fraction = divmod(quantile * (count - 1), 1)
        low, high = levels[np.searchsorted(ends, [rank, min(rank + 1, count - 1)], side="right")]
        return float(low + fraction * (high - low))

    def select_exemplars(self, roles: Ints, preferences: Floats, count: int | None) -> Ints:
        """Return the `count` best exemplars, or without `count` all of positive gain. Each
        component with weight and a candidate gets at least one."""
        bonuses = preferences - self._weights * self._self_similarity
        branches, gains, _ = self._compute_gains(roles, bonuses)
        is_open: Bools = roles == Role.ALWAYS
        is_open[
            branches.best_rows[
                (self._leaf_order.adjacent_similarities == -np.inf) & (branches.weights > 0)
            ]
        ] = True
        is_open &= roles != Role.NEVER
        free, gains = np.flatnonzero(~is_open & (roles != Role.NEVER)), gains + bonuses
        if count:
            check_count(count, roles, int(is_open.sum()))
        else:
            count = max(int(is_open.sum() + (gains[free] > 0).sum()), 1)
        # Where gains tie, as on a grid, a random order spreads the exemplars better than row order.
        free = create_generator().permutation(free)
        is_open[free[np.argsort(-gains[free], kind="stable")[: count - is_open.sum()]]] = True
        return np.flatnonzero(is_open)
