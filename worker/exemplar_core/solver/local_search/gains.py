"""The exact objective gain of adding each candidate, or of swapping it for an exemplar."""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.runtime.jit import index, jit_inline_llvm, jit_internal
from exemplar_core.runtime.memory import allocate_scratch
from exemplar_core.runtime.simd import (
    LANES,
    double_zeros,
    extract_lane,
    lane_max,
    lane_min,
    load,
    multiply_add,
    select,
    store,
    widen,
)
from exemplar_core.similarity.tiles import FORBIDDEN_THRESHOLD
from exemplar_core.solver.local_search.exemplar_set import NO_INDEX, ExemplarSet
from exemplar_core.solver.panels import (
    GatherBuffers,
    allocate_gather_buffers,
    count_panels,
    gather_rows,
    get_panel_width,
)
from exemplar_core.solver.problem import ProblemArrays


class Gains(NamedTuple):
    # Per column, as last computed.
    add_gain: Floats
    swap_gain: Floats  # the best swap with an exemplar whose rows it would serve
    partner: Ints
    # Per panel.
    is_stale: Bools
    # Per row, at the last staleness check: its best two similarities and its exemplar's saving.
    last_checked: tuple[Floats, Floats, Floats]
    # Per thread.
    buffers: GatherBuffers
    removal_index: Ints  # per column: its index among the exemplars to swap out, or -1
    removals: Ints
    recovery: Floats  # per such exemplar, 16 lanes: the removal loss that each candidate recovers
    work: Ints  # [thread, 0]: approximate count of vector operations


def allocate_gains(arrays: ProblemArrays) -> Gains:
    padded_count, gathered = len(arrays.weights), allocate_gather_buffers(arrays)
    thread_count, max_rows = gathered.rows.shape
    return Gains(
        add_gain=np.full(padded_count, -np.inf),
        swap_gain=np.full(padded_count, -np.inf),
        partner=np.full(padded_count, NO_INDEX, np.int32),
        is_stale=np.ones(arrays.n if arrays.is_sparse else padded_count // LANES, bool),
        last_checked=(np.zeros(arrays.n), np.zeros(arrays.n), np.zeros(arrays.n)),
        buffers=gathered,
        removal_index=np.full((thread_count, padded_count), NO_INDEX, np.int32),
        removals=np.empty((thread_count, max_rows), np.int32),
        recovery=allocate_scratch(max_rows * LANES, np.float64, thread_count),
        work=np.zeros((thread_count, 8), np.int64),
    )


@jit_internal
def compute_gains(
    arrays: ProblemArrays, chosen: ExemplarSet, gains: Gains, panel: int, thread: int
) -> None:
    """Compute the gains and swap partners of the candidates in `panel`. With v_i row i's negative
    loss for a candidate, and b_i and c_i those of the row's best and second exemplar:

        add gain    = Σ_i max(0, v_i - b_i) - cost
        recovery(m) = Σ over m's rows of max(0, min(v_i, b_i) - c_i)
        swap gain   = add gain + max over exemplars m of (saving(m) + recovery(m))

    Only rows that a candidate serves better than their second exemplar add to either sum.
    """
    rows, similarities = gains.buffers.rows[thread], gains.buffers.similarities[thread]
    removal_index, removals = gains.removal_index[thread], gains.removals[thread]
    recovery = gains.recovery[thread]
    count, work = gather_rows(arrays, chosen.second_similarity, panel, rows, similarities)
    gain, recovered, current, removal_count = double_zeros(), double_zeros(), NO_INDEX, 0
    for entry in range(count):
        row, similarity = index(rows[entry]), widen(load(similarities, entry * LANES))
        if chosen.nearest[row] != current:
            if current != NO_INDEX:
                store(recovery, removal_index[current] * LANES, recovered)
            current = chosen.nearest[row]
            if current != NO_INDEX:
                if removal_index[current] == NO_INDEX:
                    removal_index[current], removals[removal_count] = removal_count, current
                    store(recovery, removal_count * LANES, double_zeros())
                    removal_count += 1
                recovered = load(recovery, removal_index[current] * LANES)
        weight = np.float64(arrays.weights[row])
        value = multiply_add(similarity, weight, -weight * chosen.ceiling[row])
        value = select(similarity > FORBIDDEN_THRESHOLD, value, -np.inf)
        best, second = chosen.negative_losses[row, 0], chosen.negative_losses[row, 1]
        gain += lane_max(value - best, 0)
        recovered += lane_max(lane_min(value, best) - second, 0)
    if current != NO_INDEX:
        store(recovery, removal_index[current] * LANES, recovered)

    swap_gain, partner = double_zeros() - np.inf, double_zeros() + NO_INDEX
    for position in range(removal_count):
        exemplar = removals[position]
        removal_index[exemplar] = NO_INDEX
        if not chosen.is_forced[exemplar]:
            value = load(recovery, position * LANES) + chosen.saving[exemplar]
            partner = select(value > swap_gain, exemplar, partner)
            swap_gain = lane_max(value, swap_gain)
    for lane in range(get_panel_width(arrays)):
        column = panel * get_panel_width(arrays) + lane
        is_closed = chosen.position[column] == NO_INDEX
        gains.add_gain[column] = (
            extract_lane(gain, lane) - chosen.cost[column] if is_closed else -np.inf
        )
        gains.swap_gain[column] = gains.add_gain[column] + extract_lane(swap_gain, lane)
        gains.partner[column] = extract_lane(partner, lane)
    gains.is_stale[panel] = False
    gains.work[thread, 0] += work + 10 * count + 16 * removal_count + 100


@jit_inline_llvm
def _has_changed(chosen: ExemplarSet, gains: Gains, row: int, tolerance: float) -> bool:
    """Whether moves involving `row` may have improved since the last check, which this records."""
    best, second = chosen.nearest_similarity[row], chosen.second_similarity.per_row[row]
    saving = chosen.saving[chosen.nearest[row]] if chosen.nearest[row] != NO_INDEX else 0.0
    bests, seconds, savings = gains.last_checked
    if best == bests[row] and second == seconds[row] and saving <= savings[row] + tolerance:
        savings[row] = min(saving, savings[row])
        return False
    bests[row], seconds[row], savings[row] = best, second, saving
    return True


@jit_internal
def list_stale_panels(
    arrays: ProblemArrays, chosen: ExemplarSet, gains: Gains, tolerance: float, panels: Ints
) -> int:
    """Fill `panels` with those whose gains may have risen since computed. Return their count."""
    if arrays.is_sparse:
        starts, columns, similarities = arrays.by_row
        for row in range(arrays.n):
            if _has_changed(chosen, gains, row, tolerance):
                gains.is_stale[row] = True
                for edge in range(starts[row], starts[row + 1]):
                    if similarities[edge] >= chosen.second_similarity.per_row[row]:
                        gains.is_stale[columns[edge]] = True
    else:
        for block in range(arrays.tiles.block_count):
            threshold = np.float32(np.inf)
            for row in range(block * LANES, min((block + 1) * LANES, arrays.n)):
                if _has_changed(chosen, gains, row, tolerance):
                    threshold = min(threshold, chosen.second_similarity.per_row[row])
            if threshold < np.inf:
                for panel in range(arrays.tiles.block_count):
                    gains.is_stale[panel] |= arrays.tile_maxima[block, panel] >= threshold
    count = 0
    for panel in range(count_panels(arrays)):
        panels[count] = panel
        count += gains.is_stale[panel]
    gains.work[0, 0] += 20 * arrays.n
    return count
