"""Perturbing a set of exemplars to escape a local optimum, and accepting the improvements.

With many clusters, many are perturbed at once. The set that descent then finds differs from the old
one in independent regions, and each region is accepted or reverted separately.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.runtime.jit import index, jit_inline_llvm, jit_internal
from exemplar_core.runtime.union_find import find_root
from exemplar_core.solver.local_search.exemplar_set import (
    NO_INDEX,
    ExemplarSet,
    close_exemplar,
    open_exemplar,
)
from exemplar_core.solver.problem import ProblemArrays

_CLUSTERS_PER_PERTURBATION, _MAX_EDGE_PASSES = 12, 4
# The fraction of perturbations that open a nearby row instead of a uniformly random one. At a fixed
# count, a second fraction moves an exemplar with a low removal loss to a high-loss row.
_LOCAL_FRACTION, _RELOCATION_FRACTION = 0.6, 0.3
# The number of cumulative changes of the count, centered on 0: one per bit of an int64.
_DELTA_COUNT = 63
# A column's sampling probability rises linearly from 0 at the minimum usage to 1 over the spread.
_MIN_USAGE, _USAGE_SPREAD, _MAX_ROW_DRAWS = 0.1, 0.4, 4


class Snapshot(NamedTuple):
    """The set before the perturbation, and the random generator's state."""

    rng_state: Ints
    was_open: Bools
    nearest: Ints
    negative_loss: Floats
    cumulative_loss: Floats  # per row: the inclusive prefix sum of the losses
    # Scratch, per column.
    region: Ints
    gain: Floats
    count_change: Ints
    choice_bits: Ints  # a bit per cumulative count change: whether its optimum includes this region
    best_gains: Floats  # per cumulative count change

    @classmethod
    def create_empty(cls, n: int, seed: int) -> Snapshot:
        nearest, region, growth, takes = np.empty((4, n), np.int64)
        random, (negative_losses, total_loss, gain) = create_rng_state(seed), np.empty((3, n))
        scratch = region, gain, growth, takes, np.empty(_DELTA_COUNT)
        return cls(random, np.empty(n, bool), nearest, negative_losses, total_loss, *scratch)


@lru_cache(64)
def _get_initial_state(seed: int) -> Ints:
    return np.random.SeedSequence(seed).generate_state(1, np.uint64)


def create_rng_state(seed: int) -> Ints:
    return _get_initial_state(seed).copy()


@jit_inline_llvm
def sample_uniform(state: Ints) -> float:
    """Sample [0, 1) with Knuth's 64-bit LCG. NumPy's generators need Numba's runtime."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return float((state[0] >> np.uint64(11)) * 2.0**-53)


@jit_inline_llvm
def sample_neighbor(arrays: ProblemArrays, row: int, state: Ints) -> int:
    """Return `row` or one of its neighbors, uniformly at random."""
    first, end = arrays.by_row.starts[row], arrays.by_row.starts[row + 1]
    edge = first + int(sample_uniform(state) * (end - first + 1))
    return index(arrays.by_row.indices[edge]) if edge < end else row


@jit_inline_llvm
def _sample_nearby_row(arrays: ProblemArrays, anchor: int, window: int, state: Ints) -> int:
    """Return a random neighbor of `anchor` or, for tiles, a row in an index `window` around it."""
    if arrays.is_sparse:
        return sample_neighbor(arrays, anchor, state)
    return (anchor + int((sample_uniform(state) - 0.5) * window)) % arrays.n


@jit_inline_llvm
def _find_candidate(arrays: ProblemArrays, chosen: ExemplarSet, row: int) -> int:
    """Return `row` if it is a candidate, else its best closed one or, for tiles, the next one."""
    candidate, best = row, -np.inf
    if not arrays.is_sparse:
        while chosen.cost[candidate] == np.inf:
            candidate = (candidate + 1) % arrays.n
    elif chosen.cost[row] == np.inf:
        starts, columns, similarities = arrays.by_row
        for edge in range(starts[row], starts[row + 1]):
            is_closed = chosen.position[columns[edge]] == NO_INDEX
            if is_closed and chosen.cost[columns[edge]] < np.inf and similarities[edge] > best:
                candidate, best = index(columns[edge]), similarities[edge]
    return candidate


@jit_inline_llvm
def _sample_row_by_loss(snapshot: Snapshot) -> int:
    """Sample a row with probability proportional to its loss."""
    low, high = 0, len(snapshot.cumulative_loss) - 1
    target = sample_uniform(snapshot.rng_state) * snapshot.cumulative_loss[high]
    while low < high:
        middle = (low + high) >> 1
        low, high = (
            (middle + 1, high) if snapshot.cumulative_loss[middle] <= target else (low, middle)
        )
    return low


@jit_inline_llvm
def _sample_removal(chosen: ExemplarSet, state: Ints) -> int:
    """Sample two exemplars, and return the one with the larger saving."""
    first = chosen.exemplars[int(sample_uniform(state) * chosen.size[0])]
    second = chosen.exemplars[int(sample_uniform(state) * chosen.size[0])]
    return index(first if chosen.saving[first] > chosen.saving[second] else second)


@jit_inline_llvm
def count_column_edges(arrays: ProblemArrays, column: int) -> int:
    """Return the number of edges visited by opening or closing `column`; 0 for tiles."""
    if not arrays.is_sparse or column == NO_INDEX:
        return 0
    return index(arrays.by_column.starts[column + 1] - arrays.by_column.starts[column])


@jit_internal
def save_snapshot(arrays: ProblemArrays, chosen: ExemplarSet, snapshot: Snapshot) -> None:
    """Store the set and its rows' losses in `snapshot`, for `keep_improved_regions`."""
    total_loss = 0.0
    for row in range(arrays.n):
        snapshot.was_open[row], snapshot.nearest[row] = (
            chosen.position[row] != NO_INDEX,
            chosen.nearest[row],
        )
        snapshot.negative_loss[row] = chosen.negative_losses[row, 0]
        total_loss -= snapshot.negative_loss[row]
        snapshot.cumulative_loss[row] = total_loss


@jit_internal
def sample_by_usage(chosen: ExemplarSet, snapshot: Snapshot, usage: Floats, sampled: Ints) -> int:
    """Fill `sampled` by randomized rounding of the relaxation's `usage`, and return the count.

    The count is biased upward, since descent drops exemplars better than it adds them.
    """
    count = 0
    for column in range(len(chosen.is_forced)):
        sampled[count] = column
        threshold = _MIN_USAGE + _USAGE_SPREAD * sample_uniform(snapshot.rng_state)
        count += chosen.is_forced[column] or usage[column] > threshold
    return count


@jit_inline_llvm
def _sample_uncertain_row(chosen: ExemplarSet, usage: Floats, state: Ints) -> int:
    """Sample a row, rejecting it with probability equal to its exemplar's `usage`."""
    for _ in range(_MAX_ROW_DRAWS):
        row = int(sample_uniform(state) * len(chosen.is_forced))
        exemplar = chosen.nearest[row]
        if not len(usage) or exemplar == NO_INDEX or usage[exemplar] < sample_uniform(state):
            break
    return row


@jit_internal
def perturb_solution(
    arrays: ProblemArrays, chosen: ExemplarSet, snapshot: Snapshot, usage: Floats, keeps_count: bool
) -> None:
    """Apply one to three random moves around each of several sampled rows."""
    state, window = snapshot.rng_state, min(3 * arrays.n // chosen.size[0], arrays.n)
    # Most rows may have one hub as their exemplar, and moving it for each would take n² steps.
    edge_budget = _MAX_EDGE_PASSES * len(arrays.by_column.indices)
    for _ in range(
        1 + int(2 * sample_uniform(state) * chosen.size[0] / _CLUSTERS_PER_PERTURBATION)
    ):
        anchor, strategy = _sample_uncertain_row(chosen, usage, state), sample_uniform(state)
        for move in range(1 + int(3 * sample_uniform(state))):
            removed = index(chosen.nearest[anchor] if move != 1 else chosen.second[anchor])
            if strategy < _LOCAL_FRACTION:
                added = _sample_nearby_row(arrays, anchor, window, state)
            elif strategy < 1 - _RELOCATION_FRACTION or not keeps_count:
                added = int(sample_uniform(state) * arrays.n)
            else:
                removed, added = _sample_removal(chosen, state), _sample_row_by_loss(snapshot)
            added = _find_candidate(arrays, chosen, added)
            edge_count = count_column_edges(arrays, added) + count_column_edges(arrays, removed)
            if edge_count > edge_budget:
                continue
            edge_budget -= edge_count
            opens = chosen.position[added] == NO_INDEX and chosen.cost[added] < np.inf
            closes = removed != NO_INDEX and not chosen.is_forced[removed]
            if keeps_count:
                opens = closes = opens and closes
            else:
                kind = sample_uniform(state)
                opens, closes = opens and kind > 0.2, closes and kind < 0.8
            if opens:
                open_exemplar(arrays, chosen, added)
            if closes and chosen.size[0] > 1:
                close_exemplar(arrays, chosen, removed)


@jit_inline_llvm
def _has_changed(chosen: ExemplarSet, snapshot: Snapshot, column: int) -> bool:
    return column != NO_INDEX and snapshot.was_open[column] != (chosen.position[column] != NO_INDEX)


@jit_internal
def _balance_regions(snapshot: Snapshot, tolerance: float) -> None:
    """Select the regions with maximum total gain and zero net count change, by dynamic programming.

    Among regions whose count changed, selected ones get the gain 0 and the others -inf.
    """
    gain, growth, takes, best = (
        snapshot.gain,
        snapshot.count_change,
        snapshot.choice_bits,
        snapshot.best_gains,
    )
    best[:] = -np.inf
    best[_DELTA_COUNT // 2] = 0
    for column in range(len(gain)):
        change, takes[column] = growth[column], 0
        for position in range(_DELTA_COUNT - abs(change) if change else 0):
            after = _DELTA_COUNT - 1 - position if change > 0 else position
            if best[after - change] + gain[column] + tolerance / 8 > best[after]:
                best[after] = best[after - change] + gain[column] + tolerance / 8
                takes[column] |= 1 << after
    after = _DELTA_COUNT // 2
    for column in range(len(gain) - 1, -1, -1):
        if takes[column] >> after & 1:
            gain[column], after = 0, after - growth[column]
        elif growth[column]:
            gain[column] = -np.inf


@jit_internal
def keep_improved_regions(
    arrays: ProblemArrays,
    chosen: ExemplarSet,
    snapshot: Snapshot,
    keeps_count: bool,
    tolerance: float,
    kept: Ints,
) -> tuple[int, bool]:
    """Fill `kept` with the new exemplars of the regions that got no worse, and the old ones of the
    others. Return their count, and whether any region is kept.

    A row joins its old and its new exemplar into one region, so regions' gains are independent.
    At a fixed count, regions whose counts changed are kept only if the changes sum to 0.
    """
    region, gain, growth = snapshot.region, snapshot.gain, snapshot.count_change
    for column in range(arrays.n):
        region[column], gain[column], growth[column] = column, 0, 0
    for row in range(arrays.n):
        old, new = snapshot.nearest[row], index(chosen.nearest[row])
        if _has_changed(chosen, snapshot, old) and _has_changed(chosen, snapshot, new):
            region[find_root(region, old)] = find_root(region, new)
    for row in range(arrays.n):
        old, new = snapshot.nearest[row], index(chosen.nearest[row])
        cause = old if _has_changed(chosen, snapshot, old) else new
        if _has_changed(chosen, snapshot, cause):
            gain[find_root(region, cause)] += (
                chosen.negative_losses[row, 0] - snapshot.negative_loss[row]
            )
        if _has_changed(chosen, snapshot, row):
            sign = -1 if snapshot.was_open[row] else 1
            gain[find_root(region, row)] -= sign * chosen.cost[row]
            growth[find_root(region, row)] += sign
    if keeps_count:
        _balance_regions(snapshot, tolerance)
    count, is_any_kept = 0, False
    for column in range(arrays.n):
        is_open = snapshot.was_open[column]
        if _has_changed(chosen, snapshot, column) and gain[find_root(region, column)] >= -tolerance:
            is_open, is_any_kept = not is_open, True
        kept[count] = column
        count += is_open
    return count, is_any_kept
