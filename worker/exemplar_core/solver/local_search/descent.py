"""Iterated local search over exemplar sets, with add, drop and swap moves.

A round computes the gains of the stale candidates in parallel. It then applies the improving moves,
best first, recomputing each gain just before. If the work budget allows, a Lagrangian relaxation
proposes whole sets instead of some perturbations, and ends the search once it proves the best set
optimal. Work is counted, never timed, so runs are reproducible.
"""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime import threads
from exemplar_core.runtime.jit import (
    allocating_kernel,
    index,
    jit_allocating_internal,
    jit_inline_llvm,
)
from exemplar_core.runtime.threads import (
    claim_item,
    finish_item,
    publish_work,
    wait_for_items,
    wait_for_work,
)
from exemplar_core.solver.local_search.exemplar_set import (
    ANY_COUNT,
    NO_INDEX,
    ExemplarSet,
    compute_excess_cost,
    create_empty_set,
    set_exemplars,
)
from exemplar_core.solver.local_search.gains import allocate_gains, compute_gains, list_stale_panels
from exemplar_core.solver.local_search.moves import (
    RemovalCandidates,
    Search,
    apply_moves,
    drop_exemplars,
    list_closable,
    list_moves,
)
from exemplar_core.solver.local_search.perturbation import (
    Snapshot,
    keep_improved_regions,
    perturb_solution,
    sample_by_usage,
    save_snapshot,
)
from exemplar_core.solver.local_search.relaxation import (
    Relaxation,
    allocate_relaxation,
    initialize_multipliers,
    raise_bound,
)
from exemplar_core.solver.problem import Problem

_MAX_ROUNDS = 500
_RESTRICTED_ROUNDS = 3
# With less work per row, the relaxation would exhaust the budget before giving a useful bound. The
# row limit keeps its core within about 25 MB.
RELAXING_WORK_PER_ROW, _MAX_RELAXED_ROWS = 8000, 32_000
# The relaxation runs several rounds before its first proposal, and guides the first trials, in
# which most small problems are proved optimal. It then alternates with the perturbations.
_INITIAL_ROUNDS, _INITIAL_TRIALS = 5, 6
# The relaxation's fraction of the work. If the bound stays loose, as in high dimensions,
# perturbations do better.
_GUIDED_FRACTION, _LOOSE_FRACTION, _LOOSE_GAP = 0.6, 0.2, 0.01


@jit_inline_llvm
def _compute_stale_gains(work_counters: Ints, thread: int, search: Search) -> None:
    """Compute the stale panels' gains, claimed in batches to reduce contention on the counter."""
    while True:
        item_index = claim_item(work_counters)
        if item_index < 0:
            return
        count, size = search.stale_count[0], 1 + search.stale_count[0] // 256
        for panel in search.panels[item_index * size : min((item_index + 1) * size, count)]:
            compute_gains(search.arrays, search.chosen, search.gains, panel, thread)
        finish_item(work_counters)


@jit_allocating_internal
def _run_descent(
    work_counters: Ints, search: Search, restricted_rounds: int
) -> tuple[float, float]:
    """Apply moves until none improves. Return (excess cost, tolerance).

    In the first `restricted_rounds`, exemplars only move within their clusters, as otherwise the
    best move after a perturbation is usually to undo it.
    """
    arrays, chosen, gains = search.arrays, search.chosen, search.gains
    rounds, is_moving = 0, True
    while True:
        has_count = search.target in (ANY_COUNT, chosen.size[0])
        excess_cost, tolerance = compute_excess_cost(arrays, chosen, has_count)
        if not is_moving or (has_count and (rounds > _MAX_ROUNDS or excess_cost == 0)):
            search.was_truncated[0] |= is_moving and excess_cost > 0
            return excess_cost, tolerance
        rounds += 1
        exemplars = search.closable[: list_closable(search)]
        by_saving = exemplars[np.argsort(-chosen.saving[exemplars])]
        removable = RemovalCandidates(by_saving, chosen.saving[by_saving])
        if rounds > restricted_rounds and drop_exemplars(search, removable, tolerance):
            continue
        count = list_stale_panels(arrays, chosen, gains, tolerance, search.panels)
        search.stale_count[0], size = count, 1 + count // 256
        publish_work(work_counters, (count + size - 1) // size)
        _compute_stale_gains(work_counters, 0, search)
        wait_for_items(work_counters)
        count = list_moves(search, removable, tolerance, rounds <= restricted_rounds)
        order = np.argsort(search.keys[:count].copy())
        moves = apply_moves(search, order, removable, tolerance, rounds <= restricted_rounds)
        is_moving = moves > 0 or rounds <= restricted_rounds
        restricted_rounds = restricted_rounds if moves else 0


@allocating_kernel
def _run_iterated_search(
    work_counters: Ints,
    thread: int,
    search: Search,
    snapshot: Snapshot,
    relaxation: Relaxation,
    start: Ints,
    limits: tuple[int, float],
    best: Ints,
) -> tuple[int, float, bool]:
    """Descend from `start`, then after each perturbation. Write the best set to `best`, and return
    (its size, its excess cost, whether it is proved optimal)."""
    arrays, chosen, gains = search.arrays, search.chosen, search.gains
    if thread > 0:
        while wait_for_work(work_counters):
            _compute_stale_gains(work_counters, thread, search)
        return 0, 0.0, False
    (kicks, work), keeps_count = limits, search.target != ANY_COUNT
    set_exemplars(arrays, chosen, start, search.is_marked)
    proposal, best_count, best_excess_cost = np.empty(arrays.n + 1, np.int32), 0, np.inf
    excess_cost, tolerance = _run_descent(work_counters, search, index(0))
    # A trial costs about as much as the last descent, and runs only if the budget allows.
    total_work, last_work, bound, target_bound, guided_work = (
        0,
        index(gains.work.sum()) // 2,
        0.0,
        excess_cost,
        0,
    )
    is_loose = False
    for trial in range(kicks + 1):
        # The search accepts ties, but `best` changes only on a strict improvement.
        if trial == 0 or excess_cost < best_excess_cost - tolerance - 1e-13 * excess_cost:
            best_count, best_excess_cost = chosen.size[0], excess_cost
            for position in range(best_count):
                best[position] = chosen.exemplars[position]
        target_bound = excess_cost - 2 * chosen.size[0] * tolerance
        if trial == kicks or bound >= target_bound or total_work + last_work > work:
            break
        gains.work[:] = 0
        fraction = _LOOSE_FRACTION if is_loose else _GUIDED_FRACTION
        is_due = guided_work <= fraction * (work if trial < _INITIAL_TRIALS else total_work)
        is_guided = is_due and len(relaxation.usage) > 0 and excess_cost < chosen.cap[0]
        if is_guided and not guided_work:
            initialize_multipliers(arrays, chosen, relaxation, search.target, excess_cost)
        for _ in range(is_guided * (1 if guided_work else _INITIAL_ROUNDS)):
            new_bound, round_work = raise_bound(
                arrays, chosen, relaxation, gains.buffers, search.target, target_bound
            )
            bound, total_work, guided_work = (
                max(bound, new_bound),
                total_work + round_work,
                guided_work + round_work,
            )
            if bound >= target_bound or guided_work > _LOOSE_FRACTION * work:
                break
        if bound >= target_bound:
            break
        # A sampled set needs a long descent, seldom worthwhile with a loose bound and few trials.
        is_loose = bound < (1 - _LOOSE_GAP) * excess_cost
        is_guided &= not is_loose or _INITIAL_TRIALS * last_work < _LOOSE_FRACTION * work
        save_snapshot(arrays, chosen, snapshot)
        sample_size = (
            sample_by_usage(chosen, snapshot, relaxation.usage, proposal) if is_guided else 0
        )
        if sample_size:
            set_exemplars(arrays, chosen, proposal[:sample_size], search.is_marked)
        else:
            perturb_solution(arrays, chosen, snapshot, relaxation.usage, keeps_count)
        _, tolerance = _run_descent(
            work_counters, search, index(_RESTRICTED_ROUNDS * (trial % 3 > 0 and not sample_size))
        )
        guided_work += index(gains.work.sum()) * is_guided
        count, is_any_kept = keep_improved_regions(
            arrays, chosen, snapshot, keeps_count, tolerance, proposal
        )
        set_exemplars(arrays, chosen, proposal[:count], search.is_marked)
        if not is_any_kept:
            # This set was a local optimum, so nothing about it is stale.
            compute_excess_cost(arrays, chosen, is_any_kept)
            list_stale_panels(arrays, chosen, gains, tolerance, search.panels)
            gains.is_stale[:] = False
            gains.add_gain[:] = gains.swap_gain[:] = -np.inf
        else:
            excess_cost, tolerance = _run_descent(work_counters, search, index(0))
        last_work = index(gains.work.sum())
        total_work += last_work
    return best_count, best_excess_cost, bound >= target_bound


class LocalOptimum(NamedTuple):
    exemplars: Ints  # ascending
    excess_cost: float
    chosen: ExemplarSet
    serves_all: bool
    was_truncated: bool
    is_optimal: bool  # proved so, to within rounding


def find_local_optimum(
    problem: Problem,
    costs: Floats,
    start: Ints,
    count: int | None = None,
    max_perturbations: int = 0,
    work: float = np.inf,
    seed: int = 0,
) -> LocalOptimum:
    """Find a local optimum from `start`, with exactly `count` exemplars if given.

    Then try up to `kicks` perturbations, until `work` vector operations are spent or the set is
    proved optimal.
    """
    arrays, chosen = problem.arrays, create_empty_set(problem, costs, count)
    scratch = np.empty(problem.n + 1, np.int64), np.empty(problem.n), np.zeros(problem.n, bool)
    closable = np.empty(problem.n + 1, np.int32)
    gains, was_cut_off = allocate_gains(arrays), np.zeros(1, bool)
    search = Search(
        arrays,
        chosen,
        gains,
        count or ANY_COUNT,
        was_cut_off,
        np.zeros(1, np.int64),
        *scratch,
        closable,
    )
    is_open = problem.is_forced.copy()
    is_open[start] = True
    start = is_open.nonzero()[0].astype(np.int32)
    best, snapshot = np.empty(problem.n, np.int32), Snapshot.create_empty(problem.n, seed)
    limits = max_perturbations, float(work)
    can_relax = problem.n <= _MAX_RELAXED_ROWS and work >= RELAXING_WORK_PER_ROW * problem.n
    relaxation = allocate_relaxation(arrays, max_perturbations > 0 and can_relax)
    arguments, n_threads = (search, snapshot, relaxation, start, limits, best), len(gains.recovery)
    size, excess_cost, is_optimal = threads.run_parallel(
        _run_iterated_search, *arguments, work=problem.work, n_threads=n_threads
    )
    serves_all = not np.count_nonzero(problem.weights[chosen.nearest[: problem.n] == NO_INDEX])
    exemplars = np.sort(best[:size]).astype(np.int64)
    return LocalOptimum(
        exemplars, excess_cost, chosen, serves_all, bool(was_cut_off[0]), is_optimal
    )
