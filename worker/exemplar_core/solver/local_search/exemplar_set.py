"""A set of exemplars with each row's best two, kept up to date as exemplars open and close.

This is FasterPAM's bookkeeping (Schubert and Rousseeuw 2021), with weights and opening costs.

Sets are compared by *excess cost*: the rows' losses relative to their best candidates, plus the
opening costs above the minimum. Each row's loss is clipped to a *cap*, which is also its loss when
unserved. The cap stays at a few times the lowest excess cost so far, so it excludes no better set,
and outliers' large distances do not exhaust the precision of the sums.
"""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.runtime.jit import index, jit_inline_llvm, jit_internal, to_float32
from exemplar_core.runtime.simd import LANES, count_trailing_zeros, extract_lane, load, pack_mask
from exemplar_core.similarity.tiles import FORBIDDEN_THRESHOLD, compute_strip
from exemplar_core.solver.panels import RowThresholds, refresh_block
from exemplar_core.solver.problem import Problem, ProblemArrays

NO_INDEX = ANY_COUNT = -1
# A row with this many edges recomputes its second-nearest exemplar once per round, not after each
# removal. Until then its removal loss is overestimated, which can only delay a move.
_MIN_HUB_DEGREE = 512
_FLOAT32_ROUNDINGS, _FLOAT64_ROUNDINGS = 3e-7, 1e-14


class ExemplarSet(NamedTuple):
    cost: Floats  # per column: the relative opening cost
    negative_costs: Ints  # the columns of negative cost
    is_forced: Bools
    ceiling: Floats  # per row: its similarity to its best candidate
    cap: Floats  # per row: its maximum loss. Equal for all rows except in `annealing.py`
    size: Ints  # [number of exemplars]
    exemplars: Ints  # the first `size` entries, unordered
    position: Ints  # per column: its index in `exemplars`, or -1
    saving: Floats  # per exemplar: its cost minus its rows' removal loss
    nearest: Ints
    nearest_similarity: Floats  # unweighted; the forbidden threshold if the row is unserved
    second: Ints
    second_similarity: RowThresholds
    negative_losses: Floats  # [row, (nearest, second)]: minus the row's loss with each
    lacks_second: Bools  # per row: a hub whose second-nearest exemplar is out of date


def create_empty_set(problem: Problem, costs: Floats, count: int | None) -> ExemplarSet:
    cost = problem.pad_to_blocks(
        problem.compute_relative_costs(costs, count)[0], np.inf, np.float64
    )
    # Until a set serves every row, serving one more must outweigh all else.
    cap = 2 * (problem.max_loss + np.abs(cost[cost < np.inf]).sum()) + 1
    caps, unset = np.full(problem.n, cap), np.full(len(cost), NO_INDEX, np.int32)
    unserved = np.full(problem.n, FORBIDDEN_THRESHOLD)
    seconds = RowThresholds.from_rows(problem, unserved)
    return ExemplarSet(
        cost, (cost < 0).nonzero()[0], problem.is_forced, problem.ceilings, caps,
        np.zeros(1, np.int64), unset.copy(), unset.copy(), np.zeros(len(cost)), unset.copy(),
        problem.pad_to_blocks(unserved, np.inf), unset, seconds,
        (-cap * (problem.weights > 0)).repeat(2).reshape(-1, 2), np.zeros(problem.n, bool),
    )  # fmt: skip


@jit_inline_llvm
def _compute_negative_loss(
    arrays: ProblemArrays, chosen: ExemplarSet, row: int, similarity: float
) -> float:
    """Return the negated, capped loss of `row` at a permitted `similarity`."""
    gap = np.float64(similarity) - chosen.ceiling[row]
    return float(max(arrays.weights[row] * gap, -chosen.cap[row]))


@jit_inline_llvm
def _get_removal_loss(chosen: ExemplarSet, row: int) -> float:
    """Return the increase in `row`'s loss if its nearest exemplar closes."""
    return float(chosen.negative_losses[row, 0] - chosen.negative_losses[row, 1])


@jit_internal
def _insert_exemplar(
    arrays: ProblemArrays, chosen: ExemplarSet, row: int, exemplar: int, similarity: float
) -> None:
    """Insert `exemplar` into `row`'s best two. `similarity` must exceed the second best."""
    nearest, negative_loss = (
        chosen.nearest[row],
        _compute_negative_loss(arrays, chosen, row, similarity),
    )
    if nearest != NO_INDEX:
        chosen.saving[nearest] += _get_removal_loss(chosen, row)
    if similarity > chosen.nearest_similarity[row]:
        chosen.second[row], chosen.second_similarity.per_row[row] = (
            nearest,
            chosen.nearest_similarity[row],
        )
        chosen.nearest[row], chosen.nearest_similarity[row] = exemplar, similarity
        chosen.negative_losses[row, 1], chosen.negative_losses[row, 0] = (
            chosen.negative_losses[row, 0],
            negative_loss,
        )
    else:
        chosen.second[row], chosen.second_similarity.per_row[row] = exemplar, similarity
        chosen.negative_losses[row, 1] = negative_loss
    chosen.saving[chosen.nearest[row]] -= _get_removal_loss(chosen, row)


@jit_inline_llvm
def _insert_in_block(
    arrays: ProblemArrays, chosen: ExemplarSet, block: int, exemplar: int, mask: int
) -> None:
    """Insert `exemplar` for the rows of `block` in the bit `mask` whose second best it exceeds."""
    similarity = compute_strip(arrays.tiles, block, exemplar)
    mask &= pack_mask(similarity > load(chosen.second_similarity.per_row, block * LANES))
    if mask:
        while mask:
            lane = count_trailing_zeros(mask)
            mask &= mask - 1
            if chosen.nearest[block * LANES + lane] != exemplar:
                _insert_exemplar(
                    arrays, chosen, block * LANES + lane, exemplar, extract_lane(similarity, lane)
                )
        refresh_block(chosen.second_similarity, block)


@jit_internal
def open_exemplar(arrays: ProblemArrays, chosen: ExemplarSet, column: int) -> None:
    """Add `column` to the set, and update each row's best two exemplars."""
    chosen.position[column], chosen.exemplars[chosen.size[0]] = chosen.size[0], column
    chosen.size[0] += 1
    chosen.saving[column] = chosen.cost[column]
    if arrays.is_sparse:
        starts, rows, similarities = arrays.by_column
        if chosen.second_similarity.per_row[column] < 0:
            _insert_exemplar(arrays, chosen, column, column, to_float32(0))
        for edge in range(starts[column], starts[column + 1]):
            if similarities[edge] > chosen.second_similarity.per_row[rows[edge]]:
                _insert_exemplar(arrays, chosen, index(rows[edge]), column, similarities[edge])
        return
    for block in range(arrays.tiles.block_count):
        if arrays.tile_maxima[column >> 4, block] > chosen.second_similarity.per_block[block]:
            _insert_in_block(arrays, chosen, block, column, 0xFFFF)


@jit_inline_llvm
def _remove_exemplar(arrays: ProblemArrays, chosen: ExemplarSet, row: int, exemplar: int) -> bool:
    """Remove `exemplar` from `row`'s best two, leaving no second. Return whether it was there."""
    if chosen.nearest[row] == exemplar:
        chosen.nearest[row] = chosen.second[row]
        chosen.nearest_similarity[row] = chosen.second_similarity.per_row[row]
        chosen.negative_losses[row, 0] = chosen.negative_losses[row, 1]
    elif chosen.second[row] == exemplar:
        chosen.saving[chosen.nearest[row]] += _get_removal_loss(chosen, row)
    else:
        return False
    chosen.second[row], chosen.second_similarity.per_row[row] = NO_INDEX, FORBIDDEN_THRESHOLD
    chosen.negative_losses[row, 1] = -chosen.cap[row] if arrays.weights[row] > 0 else 0
    if chosen.nearest[row] != NO_INDEX:
        chosen.saving[chosen.nearest[row]] -= _get_removal_loss(chosen, row)
    return True


@jit_inline_llvm
def _rescan_edges(arrays: ProblemArrays, chosen: ExemplarSet, row: int) -> None:
    """Recompute `row`'s second-nearest exemplar from its diagonal and its edges."""
    starts, columns, similarities = arrays.by_row
    for edge in range(starts[row] - 1, starts[row + 1]):
        is_diagonal = edge < starts[row]
        column, similarity = (
            (row, to_float32(0)) if is_diagonal else (columns[edge], similarities[edge])
        )
        is_other = chosen.position[column] != NO_INDEX and column != chosen.nearest[row]
        if is_other and similarity > chosen.second_similarity.per_row[row]:
            _insert_exemplar(arrays, chosen, row, index(column), similarity)


@jit_internal
def close_exemplar(arrays: ProblemArrays, chosen: ExemplarSet, column: int) -> None:
    """Remove `column` from the set, and recompute the second-nearest exemplar of affected rows."""
    chosen.size[0] -= 1
    last = chosen.exemplars[chosen.size[0]]
    chosen.exemplars[chosen.position[column]], chosen.position[last] = last, chosen.position[column]
    chosen.position[column] = NO_INDEX
    if arrays.is_sparse:
        (starts, rows, _), row_starts = arrays.by_column, arrays.by_row.starts
        for edge in range(starts[column] - 1, starts[column + 1]):
            row = column if edge < starts[column] else index(rows[edge])
            # A second inserted while `lacks_second` was set may not be the best remaining one.
            can_defer = chosen.nearest[row] != column or not chosen.lacks_second[row]
            if not _remove_exemplar(arrays, chosen, row, column):
                continue
            if can_defer and row_starts[row + 1] - row_starts[row] >= _MIN_HUB_DEGREE:
                chosen.lacks_second[row] = True
            else:
                _rescan_edges(arrays, chosen, row)
        return
    for block in range(arrays.tiles.block_count):
        if arrays.tile_maxima[column >> 4, block] < chosen.second_similarity.per_block[block]:
            continue
        affected_mask = 0
        for lane in range(LANES):
            affected_mask |= (
                int(_remove_exemplar(arrays, chosen, block * LANES + lane, column)) << lane
            )
        if affected_mask:
            refresh_block(chosen.second_similarity, block)
            for exemplar in chosen.exemplars[: chosen.size[0]]:
                if (
                    arrays.tile_maxima[block, exemplar >> 4]
                    > chosen.second_similarity.per_block[block]
                ):
                    _insert_in_block(arrays, chosen, block, index(exemplar), affected_mask)


@jit_internal
def compute_excess_cost(
    arrays: ProblemArrays, chosen: ExemplarSet, may_lower_cap: bool
) -> tuple[float, float]:
    """Return (excess cost, rounding tolerance for gains), and recompute the savings."""
    for row in range(arrays.n if arrays.is_sparse else 0):
        if chosen.lacks_second[row]:
            chosen.lacks_second[row] = False
            _rescan_edges(arrays, chosen, row)
    while True:
        opening_cost = total_loss = 0.0
        for exemplar in chosen.exemplars[: chosen.size[0]]:
            chosen.saving[exemplar] = 0
            opening_cost += max(chosen.cost[exemplar], 0)
        for column in chosen.negative_costs:
            opening_cost -= chosen.cost[column] if chosen.position[column] == NO_INDEX else 0
        for row in range(arrays.n):
            total_loss -= chosen.negative_losses[row, 0]
            if chosen.nearest[row] != NO_INDEX:
                chosen.saving[chosen.nearest[row]] -= _get_removal_loss(chosen, row)
        if not may_lower_cap or not 0 < 8 * (opening_cost + total_loss) < chosen.cap[0]:
            break
        chosen.cap[:] = 2 * (opening_cost + total_loss)
        for row in range(arrays.n):
            chosen.negative_losses[row, 1] = max(chosen.negative_losses[row, 1], -chosen.cap[row])
    largest_term = chosen.cap[0]
    for exemplar in chosen.exemplars[: chosen.size[0]]:
        largest_term = max(largest_term, -chosen.saving[exemplar])
        chosen.saving[exemplar] += chosen.cost[exemplar]
    typical_loss = total_loss / max(chosen.size[0], 1)
    return (
        opening_cost + total_loss,
        _FLOAT32_ROUNDINGS * typical_loss + _FLOAT64_ROUNDINGS * largest_term,
    )


@jit_internal
def set_exemplars(
    arrays: ProblemArrays, chosen: ExemplarSet, exemplars: Ints, is_requested: Bools
) -> None:
    """Replace the set with `exemplars`. `is_requested` is scratch, all false before and after."""
    for column in exemplars:
        is_requested[column] = True
        if chosen.position[column] == NO_INDEX:
            open_exemplar(arrays, chosen, index(column))
    for position in range(chosen.size[0] - 1, -1, -1):
        if not is_requested[chosen.exemplars[position]]:
            close_exemplar(arrays, chosen, index(chosen.exemplars[position]))
    for column in exemplars:
        is_requested[column] = False
