"""Exact pruning: skipping the strips whose messages have a closed form.

Let g be the damped constant 1, M_i the damped best of row i and B_k the damped min(0, C_k), all
from 0. While a pair has r ≤ 0 and is not in its row's top two, it affects no other message, and

    r = g · s - M_i + d    and    a = B_k + e,

where the residues d ≥ 0 and e ≤ 0 just shrink by the damping each iteration. Both start at 0, or
e at the starting availability. So a strip may stay inactive for as long as s + d / g ≤ M_i / g (the
row's *level*) and s + B_k ≤ the row's second best. When either fails it is activated, with the
values above, before the row's maxima are used. When both hold again it is deactivated, and keeps
only its residues.

The tests are run on bounds first, in two tiers. A tile is ignored while its maximum passes them.
After that it is *watched*: each of its inactive strips has two keys, its slack in each test when
last computed, plus the block's *drift* at that time. The drift is the sum over iterations of the
largest decrease of any row's level or second best, so a strip need not be recomputed until the
drift exceeds its key.
"""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime.jit import jit_inline_llvm, jit_internal
from exemplar_core.runtime.simd import (
    LANES,
    Vector,
    cast_like,
    count_bits,
    count_trailing_zeros,
    find_index,
    is_double,
    lane_indices,
    lane_max,
    lane_min,
    load,
    pack_mask,
    reduce_max,
    reduce_min,
    select,
    store,
    zeros,
)
from exemplar_core.similarity.tiles import (
    FORBIDDEN_SIMILARITY,
    FORBIDDEN_THRESHOLD,
    compute_float64_strip,
    compute_strip,
    fill_tile,
)
from exemplar_core.solver.messages.entry_pool import (
    ACTIVE,
    END,
    ENTRY_SIZE,
    START,
    STRIPS,
    WATCHES,
    Layout,
    copy_entry,
    ensure_capacity,
    swap_entries,
)
from exemplar_core.solver.messages.updates import (
    AVAILABILITY,
    RESPONSIBILITY,
    Entries,
    IterationState,
    Nodes,
    compute_next_mean_best,
    update_top_two,
)
from exemplar_core.solver.problem import ProblemArrays

# A watch is an entry of the pool whose three parts hold, for each strip of a tile, its two keys and
# the highest d / g of a strip that was once active, else -1.
_LEVEL, _SECOND, _RESIDUE = range(3)
_R, _A = RESPONSIBILITY * LANES, AVAILABILITY * LANES


class InitialAvailabilities(NamedTuple):
    """Initial availabilities: 0 between partitions, and within one a function of the column alone,
    except at each row's best column. Empty arrays mean all zeros."""

    partition: Ints = np.empty(0, np.int64)
    column_values: Floats = np.empty(0, np.float32)
    best_column: Ints = np.empty(0, np.int64)
    best_values: Floats = np.empty(0, np.float32)
    diagonal_values: Floats = np.empty(0, np.float32)


class Pruning(NamedTuple):
    layout: Layout
    watched: Ints  # [block, 16 tiles]: a bit for each
    drift: Floats  # [block, (level, second)]
    reference: Floats  # their values after the last iteration
    start: InitialAvailabilities


class TopTwo(NamedTuple):
    """A block's top two of s + a, and its level."""

    best: Vector
    second: Vector
    level: Vector


class BlockContext(NamedTuple):
    """The state that one thread reads and mutates while it processes a block."""

    arrays: ProblemArrays
    nodes: Nodes
    entries: Entries
    pruning: Pruning
    clock: IterationState
    scratch: Floats  # one tile


@jit_inline_llvm
def get_initial_availability(start: InitialAvailabilities, row: int, column: int) -> float:
    """Return a(row, column) before the first iteration."""
    if start.partition[row] != start.partition[column]:
        return 0.0
    is_best = start.best_column[row] == column
    return float(start.best_values[row] if is_best else start.column_values[column])


@jit_inline_llvm
def compute_top_two(
    nodes: Nodes, clock: IterationState, row: int, best: Vector, second: Vector
) -> TopTwo:
    """Return the top two, and the level M_i / g after this iteration, clipped to at most 0.

    A level above 0 would add only rounding error.
    """
    next_damped_one = clock.damping * clock.damped_one + (1 - clock.damping)
    level = compute_next_mean_best(nodes, row, best, clock.damping) * (1 / next_damped_one)
    return TopTwo(best, second, lane_min(level, 0))


@jit_inline_llvm
def add_drift(nodes: Nodes, pruning: Pruning, block: int, top_two: TopTwo) -> None:
    """Add the largest decreases of a level and of a second best since the last iteration."""
    is_sender = load(nodes.weight, block * LANES) > 0
    decrease = load(pruning.reference[_LEVEL], block * LANES) - top_two.level
    pruning.drift[block, _LEVEL] += reduce_max(select(is_sender, decrease, -np.inf))
    decrease = load(pruning.reference[_SECOND], block * LANES) - top_two.second
    pruning.drift[block, _SECOND] += reduce_max(select(is_sender, decrease, -np.inf))


@jit_inline_llvm
def _activate_strip(
    context: BlockContext, block: int, column: int, similarity: Vector, was_active: bool
) -> Vector:
    """Activate a strip, restoring its messages from the closed form. Return its availability."""
    _, nodes, entries, pruning, clock, _ = context
    values, segment, row = entries.values, pruning.layout.segments[block], block * LANES
    entry, end = segment[START] + segment[ACTIVE], segment[START] + segment[STRIPS]
    offset = entry * ENTRY_SIZE
    if was_active:
        swap_entries(entries, entry, find_index(entries.columns, entry, column))
        decay = np.exp(clock.log_decay - entries.inactive_since[entry])
    else:
        copy_entry(entries, entry, entries, end)
        segment[STRIPS] += 1
        entries.columns[entry] = column
        store(values, offset + _R, cast_like(zeros(), values))
        store(values, offset + _A, cast_like(zeros(), values))
        if len(pruning.start.partition):
            for lane in range(min(LANES, len(pruning.start.partition) - row)):
                values[offset + _A + lane] = get_initial_availability(
                    pruning.start, row + lane, column
                )
        decay = 1 - clock.damped_one
    segment[ACTIVE] += 1
    responsibility = similarity * clock.damped_one - load(nodes.mean_best, row)
    availability = load(values, offset + _A) * decay + nodes.baseline_availability[column]
    store(values, offset, similarity)
    store(values, offset + _R, load(values, offset + _R) * decay + responsibility)
    store(values, offset + _A, availability)
    return availability


@jit_inline_llvm
def _recheck_strips(
    context: BlockContext, block: int, watch: int, due_mask: int, top_two: TopTwo
) -> TopTwo:
    """Test the strips of a watched tile in `due_mask`, and activate each or renew its keys."""
    arrays, nodes, entries, pruning, clock, scratch = context
    values, row, first = entries.values, block * LANES, entries.columns[watch] * LANES
    weight = load(nodes.weight, row)
    # One strip's sum is a serial dependency chain, whereas a tile's 16 sums are pipelined.
    use_tile = not is_double(weight) and count_bits(due_mask) > (2 if arrays.tiles.dims > 8 else 8)
    if use_tile:
        fill_tile(arrays.tiles, block, entries.columns[watch], scratch)
    while due_mask:
        lane = count_trailing_zeros(due_mask)
        due_mask &= due_mask - 1
        column, key = first + lane, watch * ENTRY_SIZE + lane
        if is_double(weight):
            raw = cast_like(compute_float64_strip(arrays.tiles, block, column), values)
        elif use_tile:
            raw = cast_like(load(scratch, lane * LANES), values)
        else:
            raw = cast_like(compute_strip(arrays.tiles, block, column), values)
        similarity = select(
            (weight > 0) & (raw > FORBIDDEN_THRESHOLD), raw * weight, FORBIDDEN_SIMILARITY
        )
        similarity = select(lane_indices() == column - row, FORBIDDEN_SIMILARITY, similarity)
        residue = values[key + _RESIDUE * LANES]
        level_slack = reduce_min(top_two.level - similarity) - max(residue, np.float32(0))
        second_slack = reduce_min(top_two.second - similarity)
        if level_slack < 0 or second_slack < nodes.baseline_availability[column]:
            availability = _activate_strip(context, block, column, similarity, residue >= 0)
            best, second = update_top_two(similarity + availability, top_two.best, top_two.second)
            top_two = compute_top_two(nodes, clock, row, best, second)
            level_slack = second_slack = np.float32(np.inf)
        values[key + _LEVEL * LANES] = level_slack + pruning.drift[block, _LEVEL]
        values[key + _SECOND * LANES] = second_slack + pruning.drift[block, _SECOND]
    return top_two


@jit_inline_llvm
def _find_relevant_tiles(
    arrays: ProblemArrays, nodes: Nodes, pruning: Pruning, block: int, top_two: TopTwo, batch: int
) -> tuple[int, int]:
    """Return (index, mask) of the first batch of 16 tiles from `batch` with relevant unwatched
    ones."""
    weight, watched = load(nodes.weight, block * LANES), pruning.watched[block]
    is_sender = weight > 0
    min_level = reduce_min(select(is_sender, top_two.level / weight, np.inf))
    min_second = reduce_min(select(is_sender, top_two.second / weight, np.inf))
    min_weighted = reduce_min(select(is_sender, top_two.second, np.inf))
    min_weight = reduce_min(select(is_sender, weight, np.inf))
    for batch_index in range(batch, len(watched)):
        tile_max = cast_like(load(arrays.tile_maxima[block], batch_index * LANES), nodes.weight)
        upper_bound = tile_max * min_weight + load(nodes.max_baseline, batch_index * LANES)
        relevant = pack_mask(
            (tile_max > min_level) | ((tile_max > min_second) & (upper_bound > min_weighted))
        )
        if relevant & ~np.int64(watched[batch_index]):
            return batch_index, relevant & ~np.int64(watched[batch_index])
    return len(watched), 0


@jit_internal
def activate_strips(
    context: BlockContext, group: int, block: int, top_two: TopTwo
) -> tuple[bool, TopTwo]:
    """Activate the strips of `block` that fail a test. The flag is False if the pool is full."""
    arrays, nodes, entries, pruning, _, _ = context
    values, segment, drift = entries.values, pruning.layout.segments[block], pruning.drift[block]
    checked_count = batch = pending = 0
    while True:
        if checked_count == segment[WATCHES]:
            tile_index = block  # the diagonal tile is first, as it tightens the thresholds
            if checked_count > 0:
                if not pending:
                    batch, pending = _find_relevant_tiles(
                        arrays, nodes, pruning, block, top_two, batch
                    )
                if not pending:
                    break
                tile_index = batch * LANES + count_trailing_zeros(pending)
                pending &= pending - 1
            if not ensure_capacity(entries, pruning.layout, group, block):
                return False, top_two
            segment[WATCHES] += 1
            pruning.watched[block, tile_index >> 4] |= 1 << (tile_index & 15)
            watch = segment[END] - segment[WATCHES]
            entries.columns[watch] = tile_index
            cleared = cast_like(zeros(), values)
            keys = select(lane_indices() < arrays.n - tile_index * LANES, cleared - np.inf, np.inf)
            store(values, watch * ENTRY_SIZE + _LEVEL * LANES, keys)
            store(values, watch * ENTRY_SIZE + _SECOND * LANES, keys)
            store(values, watch * ENTRY_SIZE + _RESIDUE * LANES, cleared - 1)
        checked_count += 1
        watch = segment[END] - checked_count
        baseline = load(nodes.baseline_availability, entries.columns[watch] * LANES)
        due_mask = pack_mask(
            (load(values, watch * ENTRY_SIZE + _LEVEL * LANES) < drift[_LEVEL])
            | (load(values, watch * ENTRY_SIZE + _SECOND * LANES) - drift[_SECOND] < baseline)
        )
        if due_mask:
            if not ensure_capacity(entries, pruning.layout, group, block):
                return False, top_two
            watch = segment[END] - checked_count
            top_two = _recheck_strips(context, block, watch, due_mask, top_two)
    store(pruning.reference[_LEVEL], block * LANES, top_two.level)
    store(pruning.reference[_SECOND], block * LANES, top_two.second)
    return True, top_two


@jit_internal
def deactivate_strips(context: BlockContext, block: int, top_two: TopTwo) -> None:
    """Deactivate each active strip of `block` that passes both tests again."""
    _, nodes, entries, pruning, clock, _ = context
    values, segment = entries.values, pruning.layout.segments[block]
    mean_best = load(nodes.mean_best, block * LANES)
    for entry in range(segment[START] + segment[ACTIVE] - 1, segment[START] - 1, -1):
        offset, column = entry * ENTRY_SIZE, entries.columns[entry]
        if pack_mask(load(values, offset + _R) > 0):
            continue
        similarity, baseline = load(values, offset), nodes.baseline_availability[column]
        residual = load(values, offset + _R) - (similarity * clock.damped_one - mean_best)
        residual = select(similarity > FORBIDDEN_THRESHOLD, residual, 0)
        residue = reduce_max(lane_max(residual, 0) / clock.damped_one)
        level_slack = reduce_min(top_two.level - similarity) - residue
        second_slack = reduce_min(top_two.second - similarity)
        if (
            level_slack <= 0
            or second_slack <= baseline
            or pack_mask(similarity + load(values, offset + _A) >= top_two.second)
        ):
            continue
        store(values, offset + _R, residual)
        store(values, offset + _A, load(values, offset + _A) - baseline)
        entries.inactive_since[entry] = clock.log_decay
        segment[ACTIVE] -= 1
        swap_entries(entries, entry, segment[START] + segment[ACTIVE])
        watch = find_index(entries.columns, segment[END] - segment[WATCHES], column >> 4)
        key = watch * ENTRY_SIZE + (column & 15)
        values[key + _LEVEL * LANES] = level_slack + pruning.drift[block, _LEVEL]
        values[key + _SECOND * LANES] = second_slack + pruning.drift[block, _SECOND]
        values[key + _RESIDUE * LANES] = residue
