"""Message passing: the state of one run, and the loop that advances it."""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime import memory, threads
from exemplar_core.runtime.jit import jit_inline_llvm, kernel
from exemplar_core.runtime.simd import LANES, cast_like, load, pack_mask, zero
from exemplar_core.runtime.small_arrays import clip_values
from exemplar_core.runtime.threads import (
    claim_item,
    finish_item,
    publish_work,
    wait_for_items,
    wait_for_work,
)
from exemplar_core.similarity.graph import CompressedEdges, GraphSpace
from exemplar_core.similarity.tiles import (
    FORBIDDEN_SIMILARITY,
    allocate_scratch_tiles,
    count_blocks,
)
from exemplar_core.solver.messages.entry_pool import (
    ACTIVE,
    START,
    Layout,
    allocate_full_segments,
    enlarge_pool,
)
from exemplar_core.solver.messages.pruning import (
    BlockContext,
    InitialAvailabilities,
    Pruning,
    activate_strips,
    add_drift,
    compute_top_two,
    deactivate_strips,
    get_initial_availability,
)
from exemplar_core.solver.messages.updates import (
    AVAILABILITY,
    NO_SECOND_BEST,
    PARTS,
    RESPONSIBILITY,
    SIMILARITY,
    Entries,
    IterationState,
    Nodes,
    Span,
    get_exemplar_columns,
    update_availability,
    update_columns,
    update_responsibility,
)
from exemplar_core.solver.problem import Problem, ProblemArrays

_MAX_COST = 1e19
_DEACTIVATION_INTERVAL = 4
_MIN_ENTRIES = 256
_ITERATIONS, _STABLE, _EXEMPLARS, _FLIPS, _STEADY, _COUNTERS = range(6)
_DAMPING, _LAST_DAMPING, _LOG_DECAY = range(3)
# A group's cursor: its blocks (rows, if sparse), the next one, and whether that is half done.
_FIRST, _LAST, _NEXT, _IS_HALF_DONE = range(4)


class _State(NamedTuple):
    """Row groups depend only on the problem, so sums do not vary with the thread count."""

    nodes: Nodes
    entries: Entries
    pruning: Pruning
    cursors: Ints
    dampings: Floats
    counters: Ints


@kernel
def _fill_edge_entries(
    edges: CompressedEdges, weight: Floats, start: InitialAvailabilities, values: Floats
) -> None:
    """Write each edge's weighted similarity and initial messages to `values`."""
    for row in range(len(edges.starts) - 1):
        for edge in range(edges.starts[row], edges.starts[row + 1]):
            offset, has_weight = edge * PARTS, weight[row] > 0
            values[offset + SIMILARITY] = (
                weight[row] * edges.similarities[edge] if has_weight else FORBIDDEN_SIMILARITY
            )
            values[offset + RESPONSIBILITY] = values[offset + AVAILABILITY] = 0
            if len(start.partition):
                values[offset + AVAILABILITY] = get_initial_availability(
                    start, row, edges.indices[edge]
                )


@jit_inline_llvm
def _read_clock(state: _State) -> IterationState:
    damping, last_damping, log_decay = state.dampings
    return IterationState(
        state.counters[_ITERATIONS], damping, last_damping, log_decay, -np.expm1(log_decay)
    )


@jit_inline_llvm
def _update_rows(arrays: ProblemArrays, state: _State, group: int) -> None:
    """Run one iteration on a row group of a sparse problem."""
    nodes, entries, cursor = state.nodes, state.entries, state.cursors[group]
    _, damping, last_damping, _, _ = _read_clock(state)
    supports = nodes.supports[group]
    for row in range(cursor[_FIRST], cursor[_LAST]):
        span = Span(row, arrays.by_row.starts[row], arrays.by_row.starts[row + 1])
        like = cast_like(zero(), nodes.weight)
        top_two = update_availability(nodes, entries, span, last_damping, like)
        update_responsibility(nodes, entries, span, damping, top_two, supports)


@jit_inline_llvm
def _update_blocks(arrays: ProblemArrays, state: _State, group: int, scratch: Floats) -> None:
    """Run one iteration on a group of blocks. Stop early if the entry pool is full."""
    nodes, entries, pruning, cursors, _, _ = state
    clock, cursor = _read_clock(state), cursors[group]
    context = BlockContext(arrays, nodes, entries, pruning, clock, scratch)
    for block in range(cursor[_NEXT], cursor[_LAST]):
        segment, row = pruning.layout.segments[block], block * LANES
        span = Span(row, segment[START], segment[START] + segment[ACTIVE])
        last_damping = 1.0 if cursor[_IS_HALF_DONE] else clock.last_damping
        weight = load(nodes.weight, row)
        best, second = update_availability(nodes, entries, span, last_damping, weight)
        if pack_mask(weight > 0):
            top_two = compute_top_two(nodes, clock, row, best, second)
            if clock.iteration > 0 and not cursor[_IS_HALF_DONE]:
                add_drift(nodes, pruning, block, top_two)
            has_capacity, top_two = activate_strips(context, group, block, top_two)
            cursor[_IS_HALF_DONE] = not has_capacity
            if not has_capacity:
                return
            if clock.iteration % _DEACTIVATION_INTERVAL == _DEACTIVATION_INTERVAL - 1:
                deactivate_strips(context, block, top_two)
            best, second, _ = top_two
        span = Span(row, segment[START], segment[START] + segment[ACTIVE])
        update_responsibility(
            nodes, entries, span, clock.damping, (best, second), nodes.supports[group]
        )
        cursor[_NEXT] = block + 1


@jit_inline_llvm
def _end_iteration(state: _State, horizon: float, max_unconverged_rows: int) -> None:
    """Update the columns, the counters and the clock, and rewind the cursors."""
    dampings, counters = state.dampings, state.counters
    exemplars, flip_count, moving_count = update_columns(state.nodes, dampings[_DAMPING], horizon)
    flip_count, moving_count = (
        max(flip_count - max_unconverged_rows, 0),
        max(moving_count - max_unconverged_rows, 0),
    )
    counters[_ITERATIONS] += 1
    counters[_STABLE] = 1 if flip_count else counters[_STABLE] + 1
    counters[_FLIPS] += flip_count
    counters[_EXEMPLARS], counters[_STEADY] = (
        exemplars,
        0 if moving_count else counters[_STEADY] + 1,
    )
    dampings[_LOG_DECAY] += np.log(dampings[_DAMPING])
    dampings[_LAST_DAMPING] = dampings[_DAMPING]
    for cursor in state.cursors:
        cursor[_NEXT] = cursor[_FIRST]


@jit_inline_llvm
def _has_converged(counters: Ints, rule: tuple[int, int, float, int]) -> bool:
    window, earliest, horizon, _ = rule
    is_steady = counters[_STABLE] >= window and counters[_STEADY] >= horizon / 2
    return bool(is_steady and counters[_EXEMPLARS] > 0 and counters[_ITERATIONS] >= earliest)


@kernel
def _run_iterations(
    work_counters: Ints,
    thread: int,
    arrays: ProblemArrays,
    state: _State,
    scratch: Floats,
    end_iteration: int,
    rule: tuple[int, int, float, int],
) -> int:
    """Iterate to `end_iteration`. Return 1 on convergence, -1 if the entry pool is full, else 0."""
    while (
        state.counters[_ITERATIONS] < end_iteration if thread == 0 else wait_for_work(work_counters)
    ):
        if thread == 0:
            publish_work(work_counters, len(state.cursors))
        group = claim_item(work_counters)
        while group >= 0:
            if arrays.is_sparse:
                _update_rows(arrays, state, group)
            else:
                _update_blocks(arrays, state, group, scratch[thread])
            finish_item(work_counters)
            group = claim_item(work_counters)
        if thread == 0:
            wait_for_items(work_counters)
            for cursor in state.cursors:
                if cursor[_IS_HALF_DONE]:
                    return -1
            _end_iteration(state, rule[2], rule[3])
            if _has_converged(state.counters, rule):
                return 1
    return 0


class StopRule(NamedTuple):
    """The convergence criterion.

    The exemplar set is nonempty and unchanged for `window` iterations, at least `earliest`
    iterations have run, and for `horizon` / 2 iterations no evidence has changed fast enough to
    double or reach zero within `horizon`. Each iteration exempts up to `max_unconverged_rows` rows.
    """

    window: int
    min_iterations: int
    horizon: float = 0.0
    max_unconverged_rows: int = 0


class Propagation:
    """A run of Affinity Propagation. Costs and damping may change between calls to `advance`.
    Similarities and messages have the given `dtype`."""

    def __init__(
        self, problem: Problem, start: InitialAvailabilities | None = None, dtype: type = np.float32
    ) -> None:
        arrays = problem.float64_arrays if dtype is np.float64 else problem.arrays
        self.problem, self.dtype, self._arrays = problem, dtype, arrays
        padded, blocks = len(arrays.weights), count_blocks(problem.n)
        start = start or InitialAvailabilities()
        # A forced exemplar selects no exemplar, and a zero-weight row needs none.
        weight = problem.pad_to_blocks(np.where(problem.is_forced, 0, problem.weights), 0, dtype)
        is_weightless = (problem.weights == 0) & ~problem.is_forced
        outlier_similarity = problem.pad_to_blocks(
            np.where(is_weightless, 0, NO_SECOND_BEST), 0, dtype
        )
        if arrays.is_sparse:
            edges = arrays.by_row
            if dtype is np.float64:
                assert isinstance(problem.space, GraphSpace)
                edges = edges._replace(similarities=problem.space.compute_scaled_values())
            count = len(edges.indices)
            groups = int(np.clip(min(count // (2 * padded), count // 20_000), 1, 16))
            groups = max(groups, 2 * (padded > 20_000))
            bounds = np.searchsorted(edges.starts, np.linspace(0, count, groups + 1))
            bounds[-1] = problem.n
            entries = Entries(memory.allocate(count * PARTS, dtype, "messages"), edges.indices)
            _fill_edge_entries(edges, weight, start, entries.values)
            blocks = 0
        else:
            groups = min(max(blocks // 12, 1), 12 if blocks < 1024 else 32)
            bounds = np.arange(groups + 1) * blocks // groups
            entries = Entries(np.empty(0, dtype), np.empty(0, np.int32))
        per_node = memory.allocate((7 + groups) * padded, dtype, "messages").reshape(-1, padded)
        per_node[:] = 0
        preference, *messages = per_node[:7]
        max_baseline: Floats = np.zeros(count_blocks(padded // LANES) * LANES, dtype)
        nodes = Nodes(preference, weight, outlier_similarity, *messages, max_baseline, per_node[7:])  # type: ignore[call-arg]
        nodes.self_availability[: len(start.diagonal_values)] = start.diagonal_values
        layout = Layout.create_empty(blocks, groups)
        if blocks and layout.max_size <= _MIN_ENTRIES:
            entries = allocate_full_segments(layout, dtype)
        pruning = Pruning(
            layout=layout,
            watched=np.zeros((blocks, count_blocks(blocks)), np.uint16),
            drift=np.zeros((blocks, 2), dtype),
            reference=np.zeros((2, blocks * LANES), dtype),
            start=start,
        )
        cursors = np.zeros((groups, 8), np.int64)  # a cache line each
        cursors[:, _FIRST] = cursors[:, _NEXT] = bounds[:-1]
        cursors[:, _LAST] = bounds[1:]
        dampings, counters = np.array([1.0, 1.0, 0.0]), np.zeros(_COUNTERS, np.int64)
        self._state = _State(nodes, entries, pruning, cursors, dampings, counters)
        self._scratch = allocate_scratch_tiles()

    def set_costs(self, costs: Floats) -> None:
        problem, preference = self.problem, self._state.nodes.preference
        preference[: problem.n] = -clip_values(costs, -_MAX_COST, _MAX_COST)
        preference[problem.n :] = FORBIDDEN_SIMILARITY
        if problem.has_roles:
            preference[: problem.n][problem.is_forced] = 0
            preference[: problem.n][~problem.is_candidate] = FORBIDDEN_SIMILARITY

    def advance(self, iterations: int, damping: float, rule: StopRule) -> bool:
        """Run up to `iterations` more iterations. Return whether `rule` was met."""
        end_iteration, arrays = self.iterations + iterations, self._arrays
        self._state.dampings[_DAMPING] = damping
        work = self.problem.work * iterations / 8 if len(self._state.cursors) > 1 else 0
        limits = (
            int(rule.window),
            int(rule.min_iterations),
            float(rule.horizon),
            int(rule.max_unconverged_rows),
        )
        if not arrays.is_sparse and not len(self._state.entries.columns):
            self._enlarge_pool(self._estimate_entry_counts(damping))
        while True:
            arguments = arrays, self._state, self._scratch, end_iteration, limits
            if (outcome := threads.run_parallel(_run_iterations, *arguments, work=work)) >= 0:
                return outcome == 1
            self._enlarge_pool(np.zeros(1, np.int64))

    def _estimate_entry_counts(self, damping: float) -> Ints:
        """Estimate each block's entry count. Availabilities start at (1 - damping)² times the
        preference, and that initial drop activates about as many strips as the whole run needs."""
        preference = np.median(
            self._state.nodes.preference[: self.problem.n][self.problem.is_candidate]
        )
        tiles = np.count_nonzero(self._arrays.tile_maxima > preference * (1 - damping) ** 2, axis=1)
        return np.asarray(np.maximum((LANES + 1) * tiles, _MIN_ENTRIES))

    def _enlarge_pool(self, expected: Ints) -> None:
        state = self._state
        entries = enlarge_pool(
            state.entries, state.pruning.layout, state.cursors[:, _FIRST], expected
        )
        self._state = state._replace(entries=entries)

    @property
    def iterations(self) -> int:
        return int(self._state.counters[_ITERATIONS])

    @property
    def stable_iterations(self) -> int:
        """The number of iterations since the exemplar set changed."""
        return int(self._state.counters[_STABLE])

    @property
    def is_stable(self) -> bool:
        """Whether the last iteration met the `StopRule` limit on the evidence's rate of change."""
        return bool(self._state.counters[_STEADY])

    @property
    def n_exemplars(self) -> int:
        return int(self._state.counters[_EXEMPLARS])

    @property
    def flip_count(self) -> int:
        """The total number of changes in any row's exemplar status."""
        return int(self._state.counters[_FLIPS])

    @property
    def evidence(self) -> Floats:
        """r(k, k) + a(k, k)."""
        return self._state.nodes.evidence[: self.problem.n]

    @property
    def active_entry_count(self) -> int:
        """The number of entries that an iteration visits."""
        if self._arrays.is_sparse:
            return len(self._state.entries.columns)
        return int(self._state.pruning.layout.segments[:, ACTIVE].sum())

    def get_exemplars(self) -> Ints:
        """Return the selected and forced exemplars, or if none, the candidate of highest
        evidence."""
        chosen = get_exemplar_columns(self._state.nodes)
        if self.problem.has_roles:
            chosen = np.union1d(chosen, np.flatnonzero(self.problem.is_forced))
        if len(chosen):
            return chosen
        return np.array([np.where(self.problem.is_candidate, self.evidence, -np.inf).argmax()])
