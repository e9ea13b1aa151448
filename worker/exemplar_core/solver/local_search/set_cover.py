"""Unweighted set cover by row weighting local search (Gao, Yao, Weise and Li 2015).

The search runs on the instance that remains after `reductions.py`. It ignores similarities.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Bools, Ints
from exemplar_core.runtime.jit import index, jit_inline_llvm, jit_internal, kernel
from exemplar_core.solver.local_search.incidence import Incidence, get_columns, get_rows
from exemplar_core.solver.local_search.perturbation import create_rng_state, sample_uniform
from exemplar_core.solver.local_search.reductions import Reduction, Stack, pop_item, push_unique
from exemplar_core.solver.local_search.sweeps import find_cover_by_sweeps

_MAX_KEY = np.iinfo(np.int64).max


class _SearchState(NamedTuple):
    # Per column.
    is_open: Bools
    score: Ints  # the weight of the rows that only it covers or, if closed, would newly cover
    changed_at: Ints  # the iteration of its last toggle
    may_open: Bools  # false from its closing until one of its rows changes state
    tournament: Ints  # a tournament tree of minimum keys, with the columns as leaves
    tabu: Ints  # shape (1,): the last opened column, which may not close next
    toggled: Stack  # the columns toggled since the best cover
    # Per row.
    weight: Ints
    cover_counts: Ints
    column_sums: Ints  # the sum of its open columns' indices, which identifies a single one
    uncovered: Ints  # the first `uncovered_count` entries, unordered
    uncovered_index: Ints  # its index in `uncovered`
    uncovered_count: Ints  # shape (1,)


@jit_inline_llvm
def _update_tournament(state: _SearchState, column: int) -> None:
    """Update the key of `column` in the tree. Keys order by score, then by `changed_at`."""
    tree, node = state.tournament, len(state.is_open) + column
    key = (min(state.score[column], 2**30) << 32) + state.changed_at[column]
    tree[node] = key if state.is_open[column] and column != state.tabu[0] else _MAX_KEY
    while node > 1 and tree[node >> 1] != min(tree[node], tree[node ^ 1]):
        tree[node >> 1] = min(tree[node], tree[node ^ 1])
        node >>= 1


@jit_inline_llvm
def _make_tabu(state: _SearchState, column: int) -> None:
    previous, state.tabu[0] = index(state.tabu[0]), column
    _update_tournament(state, previous)
    _update_tournament(state, column)


@jit_inline_llvm
def _select_leaving_column(state: _SearchState) -> int:
    """Return the open column with the lowest key, or the tabu column if no other is open."""
    tree, node = state.tournament, 1
    if tree[node] == _MAX_KEY:
        return index(state.tabu[0])
    while node < len(state.is_open):
        node = 2 * node + (tree[2 * node] != tree[node])
    return node - len(state.is_open)


@jit_internal
def _toggle_column(incidence: Incidence, state: _SearchState, column: int, iteration: int) -> int:
    """Open `column` if it is closed, else close it, and update `state`. Return the work done."""
    opens, work = not state.is_open[column], 20
    sign = 1 if opens else -1
    for row in get_rows(incidence, column):
        other_count = state.cover_counts[row] - (not opens)
        other_open_column = state.column_sums[row] - column * (not opens)
        state.cover_counts[row] += sign
        state.column_sums[row] += sign * column
        work += 2
        if other_count == 1:
            state.score[other_open_column] -= sign * state.weight[row]
            _update_tournament(state, other_open_column)
            work += 8
        elif other_count == 0:
            change = sign * state.weight[row]
            for other_column in get_columns(incidence, row):
                state.score[other_column] -= change
                state.may_open[other_column] = True
            state.score[column] += change
            work += incidence.row_starts[row + 1] - incidence.row_starts[row]
            state.uncovered_count[0] -= sign
            if opens:
                last_row = state.uncovered[state.uncovered_count[0]]
                position = state.uncovered_index[row]
                state.uncovered[position], state.uncovered_index[last_row] = last_row, position
            else:
                state.uncovered_index[row] = state.uncovered_count[0] - 1
                state.uncovered[state.uncovered_index[row]] = row
    state.is_open[column], state.may_open[column] = opens, False
    state.changed_at[column] = iteration
    _update_tournament(state, column)
    push_unique(state.toggled, column)
    return work


@jit_inline_llvm
def _select_entering_column(incidence: Incidence, state: _SearchState, row: int) -> int:
    """Return the column of `row` with the highest score; ties go to the least recently changed."""
    best_column, best_key = -1, -_MAX_KEY
    for column in get_columns(incidence, row):
        gain = min(state.score[column], 2**30) if state.may_open[column] else 0
        key = (gain << 32) - state.changed_at[column]
        if key > best_key:
            best_column, best_key = column, key
    return best_column


@kernel
def _shrink_cover(
    incidence: Incidence,
    state: _SearchState,
    best_cover: Bools,
    target_size: int,
    work_budget: float,
    random: Ints,
) -> bool:
    """Complete the mask `best_cover`, shape (n,), and overwrite it with each smaller cover found.

    An iteration closes the column of lowest score, opens the best column of a random uncovered row,
    and increments the weights of the uncovered rows. Return True at `target_size` columns, or False
    once `work_budget` is spent; another call then resumes from `state`.
    """
    cover_size = iteration = index(0)
    for column in range(len(best_cover)):
        cover_size, iteration = (
            cover_size + state.is_open[column],
            max(iteration, state.changed_at[column]),
        )
    for column in range(0 if iteration else len(best_cover)):
        if best_cover[column]:
            _toggle_column(incidence, state, column, iteration)
            cover_size += 1
    while state.uncovered_count[0] and not iteration:
        _toggle_column(
            incidence,
            state,
            _select_entering_column(incidence, state, index(state.uncovered[0])),
            iteration,
        )
        cover_size += 1
    while work_budget > 0 or not state.uncovered_count[0]:
        iteration += 1
        if not state.uncovered_count[0]:
            while state.toggled.size[0]:
                column = pop_item(state.toggled)
                best_cover[column] = state.is_open[column]
            if cover_size <= max(target_size, 1):
                return True
            work_budget -= _toggle_column(
                incidence, state, _select_leaving_column(state), iteration
            )
            cover_size -= 1
            continue
        work_budget -= _toggle_column(incidence, state, _select_leaving_column(state), iteration)
        row = state.uncovered[int(sample_uniform(random) * state.uncovered_count[0])]
        entering = _select_entering_column(incidence, state, index(row))
        work_budget -= _toggle_column(incidence, state, entering, iteration)
        _make_tabu(state, entering)
        for row in state.uncovered[: state.uncovered_count[0]]:
            state.weight[row] += 1
            for column in get_columns(incidence, row):
                state.score[column] += 1
            work_budget -= incidence.row_starts[row + 1] - incidence.row_starts[row]
    return False


def find_min_cover(
    incidence: Incidence,
    reduction: Reduction,
    start: Ints | None,
    target_size: int,
    work_budgets: Iterable[float],
    seed: int,
) -> Ints:
    """Return the columns, ascending, of the smallest cover found.

    The search starts from the columns `start`, or from `find_cover_by_sweeps` if that is None. It
    stops at `target_size` columns, or after one kernel call for each of `work_budgets`.
    """
    chosen, n = np.flatnonzero(reduction.is_chosen), len(reduction.dominator)
    if not reduction.is_live_row.any():
        return chosen
    incidence = Incidence.from_columns(
        incidence.column_starts, incidence.rows, reduction.is_live_row, reduction.is_live_column
    )
    best_cover, live_rows = np.zeros(n, bool), np.flatnonzero(reduction.is_live_row)
    if start is None:
        best_cover = find_cover_by_sweeps(incidence)
    else:
        best_cover[reduction.dominator[start]] = True
        best_cover &= reduction.is_live_column
    state = _SearchState(
        is_open=np.zeros(n, bool),
        score=np.diff(incidence.column_starts),
        changed_at=np.zeros(n, np.int64),
        may_open=np.ones(n, bool),
        tournament=np.full(2 * n, _MAX_KEY),
        tabu=np.zeros(1, np.int64),
        toggled=Stack(np.empty(n, np.int64), np.zeros(1, np.int64), np.zeros(n, bool)),
        weight=np.ones(n, np.int64),
        cover_counts=np.zeros(n, np.int64),
        column_sums=np.zeros(n, np.int64),
        uncovered=np.resize(live_rows, n),
        uncovered_index=np.cumsum(reduction.is_live_row) - 1,
        uncovered_count=np.array([len(live_rows)]),
    )
    random = create_rng_state(seed)
    for work_budget in work_budgets:
        if _shrink_cover(
            incidence, state, best_cover, target_size - len(chosen), float(work_budget), random
        ):
            break
    return np.union1d(chosen, np.flatnonzero(best_cover))
