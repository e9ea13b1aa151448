"""A Lagrangian relaxation that guides local search, and stops it on a proof of optimality.

Each row i has a multiplier u_i. Column k has the reduced cost cost_k - Σ_i max(0, u_i - loss_ik).
For any multipliers, no exemplar set costs less than

    Σ_i u_i + the sum of the negative reduced costs (for exactly K exemplars, of the K lowest).

Subgradient steps raise this bound. They read only a core problem of columns, which each round
selects again by reduced cost (Caprara, Fischetti and Toth 1999). `usage`, the moving average of
each column's primal value, tends to its value in the optimum of the linear programme.

It runs inside a kernel, on float32 similarities, so it cannot call `solver/subgradient.py`.
`solver/bound.py` computes the bound that is reported.
"""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.runtime.jit import index, jit_inline_llvm, jit_internal
from exemplar_core.runtime.memory import require_bytes
from exemplar_core.runtime.simd import LANES, double_zeros, extract_lane, lane_max, load, widen
from exemplar_core.similarity.tiles import FORBIDDEN_THRESHOLD
from exemplar_core.solver.local_search.exemplar_set import ANY_COUNT, NO_INDEX, ExemplarSet
from exemplar_core.solver.panels import (
    GatherBuffers,
    RowThresholds,
    count_panels,
    gather_rows,
    get_panel_width,
    refresh_block,
)
from exemplar_core.solver.problem import ProblemArrays

# Capacity of the core's (row, loss) lists. A column that does not fit is omitted.
_PAIRS_PER_ROW, _BYTES_PER_PAIR = 64, 12
# A column stays in the core while its `usage` exceeds the first; each cluster adds the second.
_MIN_CORE_USAGE, _NEW_COLUMNS_PER_CLUSTER = 0.01, 3
# Per round a multiplier rises by at most `_MAX_INCREASE` times its scale, which bounds the lists.
_STEPS_PER_ROUND, _MAX_INCREASE = 20, 0.15
# The weight of the newest step in the two moving averages.
_USAGE_SMOOTHING, _DIRECTION_SMOOTHING = 0.03, 0.3
# The step size grows while steps raise the bound, and decays after `_MAX_STALLED_STEPS` that don't.
_INITIAL_STEP_SIZE, _MIN_STEP_SIZE, _MAX_STEP_SIZE = 0.3, 0.02, 2.0
_STEP_GROWTH, _STEP_DECAY, _MAX_STALLED_STEPS = 1.05, 0.66, 5
# Steps target this fraction of `cluster_cost` above `target_bound`, so that they can reach it.
_OVERSHOOT = 1e-3
# A row's scale is at most `_MAX_SCALE` times `cluster_cost`. It doubles in each round in which the
# row's averaged subgradient exceeds `_UNCOVERED_THRESHOLD`.
_MAX_SCALE, _UNCOVERED_THRESHOLD = 4, 0.5


class Relaxation(NamedTuple):
    # Per row.
    multipliers: Floats  # those of the best bound
    trial_multipliers: Floats
    subgradient: Floats
    direction: Floats  # a moving average of the subgradients
    step_scales: Floats
    max_multipliers: Floats  # for this round; the core lists no pair with a larger loss
    row_thresholds: RowThresholds
    # Per column.
    reduced_costs: Floats
    usage: Floats
    is_in_core: Bools
    # The core, as a compressed sparse column matrix of losses.
    columns: Ints
    starts: Ints
    rows: Ints
    losses: Floats
    # Shape (1,).
    step_size: Floats
    threshold: Floats  # columns with a lower reduced cost are open; the dual of the count
    step_count: Floats
    cluster_cost: Floats  # the initial excess cost per exemplar


def allocate_relaxation(arrays: ProblemArrays, is_used: bool) -> Relaxation:
    """Allocate the state for `arrays`. Its arrays have length 0 unless `is_used`."""
    padded_length = len(arrays.weights) * is_used
    capacity = _PAIRS_PER_ROW * padded_length
    if arrays.is_sparse:
        capacity = min(capacity, padded_length + len(arrays.by_row.indices))
    require_bytes(capacity * _BYTES_PER_PAIR, "local search")
    multipliers, trial, subgradient, direction, scales, limits = np.zeros((6, padded_length))
    reduced_costs, usage = np.zeros((2, padded_length))
    levels = RowThresholds(
        np.full(padded_length, np.inf, np.float32), np.empty(padded_length // LANES, np.float32)
    )
    columns, starts = np.empty((2, padded_length + 1), np.int64)
    return Relaxation(
        multipliers, trial, subgradient, direction, scales, limits, levels,
        reduced_costs, usage, np.empty(padded_length, bool),
        columns, starts, np.empty(capacity, np.uint32), np.empty(capacity), *np.zeros((4, 1)),
    )  # fmt: skip


@jit_inline_llvm
def _get_clipped_cost(chosen: ExemplarSet, column: int) -> float:
    """Return the cost of `column`, raised to at least minus the loss cap.

    Clipping only lowers a set's excess cost, so the bound stays valid, and a distant row's large
    negative cost cannot cancel the bound's other terms.
    """
    return float(max(chosen.cost[column], -chosen.cap[0]))


@jit_internal
def initialize_multipliers(
    arrays: ProblemArrays,
    chosen: ExemplarSet,
    state: Relaxation,
    target_count: int,
    excess_cost: float,
) -> None:
    """Initialize `state` from the exemplar set `chosen` and its `excess_cost`.

    Each exemplar's cost is divided among its rows in proportion to their removal losses. The
    removal loss per unit of weight also sets the step scales. `target_count` is the required number
    of exemplars, or `ANY_COUNT`.
    """
    cluster_cost, threshold = (
        excess_cost / chosen.size[0],
        0.0 if target_count == ANY_COUNT else -np.inf,
    )
    weights, losses, max_loss = state.subgradient, state.max_multipliers, _MAX_SCALE * cluster_cost
    total_weight = total_loss = 0.0
    for row in range(arrays.n):
        if chosen.nearest[row] != NO_INDEX:
            loss = min(chosen.negative_losses[row, 0] - chosen.negative_losses[row, 1], max_loss)
            state.multipliers[row] = loss
            weights[chosen.nearest[row]] += arrays.weights[row]
            losses[chosen.nearest[row]] += loss
            total_weight += arrays.weights[row]
    for exemplar in chosen.exemplars[: chosen.size[0]]:
        total_loss += min(losses[exemplar], max_loss)
        if target_count != ANY_COUNT and not chosen.is_forced[exemplar]:
            threshold = max(threshold, chosen.cost[exemplar] - min(losses[exemplar], max_loss))
    mean_loss = (total_loss + 0.05 * excess_cost) / total_weight
    for row in range(arrays.n):
        exemplar = chosen.nearest[row]
        if exemplar != NO_INDEX and arrays.weights[row] > 0:
            is_forced = chosen.is_forced[exemplar]
            cost = 0.0 if is_forced else max(chosen.cost[exemplar] - threshold, 0.0)
            fraction = cost / losses[exemplar] if cost < losses[exemplar] else 1.0
            state.multipliers[row] = (
                fraction * state.multipliers[row] - chosen.negative_losses[row, 0]
            )
            unit_loss = min(losses[exemplar], max_loss) / weights[exemplar] + mean_loss
            state.step_scales[row] = min(arrays.weights[row] * unit_loss, max_loss)
    state.step_size[0], state.cluster_cost[0] = _INITIAL_STEP_SIZE, cluster_cost
    state.threshold[0] = threshold if threshold > -np.inf else 0.0


@jit_internal
def _set_levels(
    arrays: ProblemArrays, chosen: ExemplarSet, levels: RowThresholds, losses: Floats
) -> None:
    """Set `levels` to the similarities at which the rows' losses equal `losses`, shape (n,)."""
    for row in range(arrays.n):
        if arrays.weights[row] > 0:
            level = chosen.ceiling[row] - losses[row] / arrays.weights[row]
            levels.per_row[row] = max(level, FORBIDDEN_THRESHOLD)
    for block in range(len(levels.per_block)):
        refresh_block(levels, block)


@jit_internal
def _compute_reduced_costs(
    arrays: ProblemArrays, chosen: ExemplarSet, state: Relaxation, gathered: GatherBuffers
) -> int:
    """Set `state.reduced_costs` for all columns at `state.multipliers`. Return the work done."""
    rows, similarities, work = gathered.rows[0], gathered.similarities[0], 0
    _set_levels(arrays, chosen, state.row_thresholds, state.multipliers)
    for panel in range(count_panels(arrays)):
        entry_count, gather_work = gather_rows(
            arrays, state.row_thresholds, panel, rows, similarities
        )
        savings, work = double_zeros(), work + gather_work + 4 * entry_count
        for entry in range(entry_count):
            row, similarity = rows[entry], widen(load(similarities, entry * LANES))
            weight = np.float64(arrays.weights[row])
            gap = similarity - np.float64(chosen.ceiling[row])
            savings += lane_max(gap * weight + state.multipliers[row], 0)
        for lane in range(get_panel_width(arrays)):
            column = panel * get_panel_width(arrays) + lane
            state.reduced_costs[column] = _get_clipped_cost(chosen, column) - extract_lane(
                savings, lane
            )
    return work


@jit_internal
def _select_core_columns(arrays: ProblemArrays, chosen: ExemplarSet, state: Relaxation) -> None:
    """Set `state.is_in_core` for the exemplars, the columns with enough `usage`, and the columns
    of lowest reduced cost in each cluster."""
    size, best_columns, reduced_costs = chosen.size[0], state.columns, state.reduced_costs
    for column in range(arrays.n):
        is_used = state.usage[column] > _MIN_CORE_USAGE
        state.is_in_core[column] = is_used or chosen.position[column] != NO_INDEX
    for _ in range(_NEW_COLUMNS_PER_CLUSTER):
        best_columns[:size] = NO_INDEX
        for column in range(arrays.n):
            if not state.is_in_core[column] and reduced_costs[column] < np.inf:
                # A candidate of weight 0 belongs to no cluster, so it gets an arbitrary one.
                is_member = arrays.weights[column] > 0 and chosen.nearest[column] != NO_INDEX
                cluster = chosen.position[chosen.nearest[column]] if is_member else column % size
                incumbent = best_columns[cluster]
                if incumbent == NO_INDEX or reduced_costs[column] < reduced_costs[incumbent]:
                    best_columns[cluster] = column
        for column in best_columns[:size]:
            if column != NO_INDEX:
                state.is_in_core[column] = True


@jit_internal
def _build_core(
    arrays: ProblemArrays, chosen: ExemplarSet, state: Relaxation, gathered: GatherBuffers
) -> tuple[int, int]:
    """List for each core column the rows whose loss is below `state.max_multipliers`.

    Return (number of core columns, work done).
    """
    rows, similarities, width = gathered.rows[0], gathered.similarities[0], get_panel_width(arrays)
    for row in range(arrays.n):
        if state.direction[row] > _UNCOVERED_THRESHOLD:
            max_scale = _MAX_SCALE * state.cluster_cost[0]
            state.step_scales[row] = min(2 * state.step_scales[row], max_scale)
        limit = state.multipliers[row] + _MAX_INCREASE * state.step_scales[row]
        state.max_multipliers[row] = min(limit, chosen.cap[row])
    _set_levels(arrays, chosen, state.row_thresholds, state.max_multipliers)
    pair_count = core_size = entry_count = work = state.starts[0] = 0
    panel = NO_INDEX
    for column in range(arrays.n):
        if state.is_in_core[column] and column // width != panel:
            panel = column // width
            entry_count, gather_work = gather_rows(
                arrays, state.row_thresholds, panel, rows, similarities
            )
            work += gather_work
        if not state.is_in_core[column] or pair_count + entry_count > len(state.rows):
            state.usage[column] = 0
            continue
        lane, work = column % width, work + entry_count
        for entry in range(entry_count):
            row, similarity = rows[entry], similarities[entry * LANES + lane]
            state.rows[pair_count] = row
            gap = np.float64(chosen.ceiling[row]) - similarity
            state.losses[pair_count] = arrays.weights[row] * gap
            pair_count += similarity > state.row_thresholds.per_row[row]
        state.columns[core_size], state.starts[core_size + 1] = column, pair_count
        core_size += 1
    return core_size, work


@jit_internal
def _find_threshold(reduced_costs: Floats, count: int, threshold: float, stride: float) -> float:
    """Return a value that `count` of `reduced_costs` are below, by bisection from `threshold`.

    `stride` is the initial bracket width. Surplus entries that tie at the boundary are raised to
    the returned value, in place.
    """
    low, high, min_stride, surplus = -np.inf, np.inf, 1e-6 * stride, 0
    for _ in range(64):
        count_below = 0
        for position in range(len(reduced_costs)):
            count_below += reduced_costs[position] < threshold
        if count_below == count:
            return threshold
        if count_below < count:
            low = threshold
        else:
            high, surplus = threshold, count_below - count
        if high - low < min_stride:
            break
        if high - low < np.inf:
            threshold = (low + high) / 2
        else:
            threshold += stride if count_below < count else -stride
        stride *= 4
    for position in range(len(reduced_costs)):
        if surplus and low <= reduced_costs[position] < high:
            reduced_costs[position], surplus = high, surplus - 1
    return high if high < np.inf else low


@jit_internal
def _compute_bound(
    chosen: ExemplarSet, state: Relaxation, column_count: int, target_count: int
) -> float:
    """Return the lower bound on excess cost at `state.trial_multipliers`, over the first
    `column_count` of `state.columns`.

    Updates `state.threshold`, below which a reduced cost opens its column. Any threshold gives a
    valid bound.
    """
    reduced_costs, bound, remaining_count = state.reduced_costs[:column_count], 0.0, target_count
    for column in chosen.negative_costs:
        bound -= _get_clipped_cost(chosen, column)
    for position in range(column_count):
        if chosen.is_forced[state.columns[position]]:
            bound += reduced_costs[position]
            reduced_costs[position], remaining_count = -np.inf, remaining_count - 1
    threshold = state.threshold[0]
    if target_count != ANY_COUNT:
        stride = 1e-3 * state.cluster_cost[0]
        threshold = _find_threshold(reduced_costs, target_count, threshold, stride)
    state.threshold[0] = threshold
    for position in range(column_count):
        if -np.inf < reduced_costs[position] < threshold:
            bound, remaining_count = bound + reduced_costs[position], remaining_count - 1
    for row in range(len(state.trial_multipliers)):
        bound += state.trial_multipliers[row]
    return float(bound + threshold * remaining_count)


@jit_inline_llvm
def _get_pair_range(state: Relaxation, position: int) -> range:
    """Return the pair indices of the core column at `position`; unsigned, to skip sign checks."""
    return range(np.uint64(state.starts[position]), np.uint64(state.starts[position + 1]))


@jit_internal
def _update_direction(state: Relaxation, core_size: int) -> tuple[float, bool]:
    """Compute the subgradient, and update the moving averages `direction` and `usage`.

    Return (scaled squared norm of the direction, whether its previous value had a non-negative
    inner product with the subgradient).
    """
    state.step_count[0] += 1
    usage_smoothing = max(_USAGE_SMOOTHING, 1 / state.step_count[0])
    smoothing = max(_DIRECTION_SMOOTHING, 1 / state.step_count[0])
    state.subgradient[:] = 1
    for position in range(core_size):
        column = state.columns[position]
        is_open = state.reduced_costs[position] < state.threshold[0]
        state.usage[column] += usage_smoothing * (is_open - state.usage[column])
        if is_open:
            for pair in _get_pair_range(state, position):
                member = state.rows[pair]
                state.subgradient[member] -= state.trial_multipliers[member] > state.losses[pair]
    squared_norm = inner_product = 0.0
    for row in range(len(state.subgradient)):
        inner_product += state.subgradient[row] * state.direction[row] * state.step_scales[row]
        state.direction[row] += smoothing * (state.subgradient[row] - state.direction[row])
        squared_norm += state.direction[row] ** 2 * state.step_scales[row]
    return squared_norm, inner_product >= 0


@jit_internal
def _run_subgradient_steps(
    chosen: ExemplarSet, state: Relaxation, core_size: int, target_count: int, target_bound: float
) -> int:
    """Take Polyak steps on the core until its bound reaches `target_bound`. Return their count."""
    best_bound, stalled_steps, step_size = -np.inf, 0, state.step_size[0]
    for iteration in range(_STEPS_PER_ROUND):
        for position in range(core_size):
            savings = 0.0
            for pair in _get_pair_range(state, position):
                savings += max(state.trial_multipliers[state.rows[pair]] - state.losses[pair], 0.0)
            cost = _get_clipped_cost(chosen, state.columns[position])
            state.reduced_costs[position] = cost - savings
        bound = _compute_bound(chosen, state, core_size, target_count)
        squared_norm, is_aligned = _update_direction(state, core_size)
        if bound > best_bound:
            best_bound, stalled_steps = bound, 0
            if iteration and is_aligned:
                step_size = min(step_size * _STEP_GROWTH, _MAX_STEP_SIZE)
            for row in range(len(state.trial_multipliers)):
                state.multipliers[row] = state.trial_multipliers[row]
        elif stalled_steps == _MAX_STALLED_STEPS:
            step_size, stalled_steps = max(step_size * _STEP_DECAY, _MIN_STEP_SIZE), 0
        else:
            stalled_steps += 1
        if best_bound >= target_bound or squared_norm == 0:
            break
        gap = target_bound - best_bound + _OVERSHOOT * state.cluster_cost[0]
        step_length = step_size * gap / squared_norm
        for row in range(len(state.trial_multipliers)):
            change = step_length * state.direction[row] * state.step_scales[row]
            multiplier = state.trial_multipliers[row] + change
            state.trial_multipliers[row] = min(max(multiplier, 0.0), state.max_multipliers[row])
    state.step_size[0] = step_size
    return iteration + 1


@jit_internal
def raise_bound(
    arrays: ProblemArrays,
    chosen: ExemplarSet,
    state: Relaxation,
    gathered: GatherBuffers,
    target_count: int,
    target_bound: float,
) -> tuple[float, int]:
    """Run one round: select a new core and take up to `_STEPS_PER_ROUND` steps on it.

    Return (lower bound on every set's excess cost at the previous round's multipliers, work done).
    """
    work = _compute_reduced_costs(arrays, chosen, state, gathered)
    _select_core_columns(arrays, chosen, state)
    for row in range(arrays.n):
        state.trial_multipliers[row], state.columns[row] = state.multipliers[row], row
    bound = _compute_bound(chosen, state, index(arrays.n), target_count)
    if bound >= target_bound:
        return bound, work
    core_size, listing_work = _build_core(arrays, chosen, state, gathered)
    if core_size >= target_count:
        step_count = _run_subgradient_steps(chosen, state, core_size, target_count, target_bound)
        work += step_count * (state.starts[core_size] + 3 * arrays.n + 4 * core_size)
    return bound, work + listing_work
