"""Exact reduction rules for set cover. They solve paths, intervals and trees completely."""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Bools, Ints
from exemplar_core.runtime.jit import index, jit_inline_llvm, jit_internal, kernel
from exemplar_core.solver.local_search.incidence import Incidence, get_columns, get_rows


class Reduction(NamedTuple):
    """The chosen columns plus a minimum cover of the live rows by the live columns form a
    minimum cover of the whole instance. Every array has shape (n,)."""

    is_live_row: Bools
    is_live_column: Bools
    is_chosen: Bools
    dominator: Ints  # per column: the column that dominates it, or itself
    degree: Ints  # per row: the number of its live columns
    size: Ints  # per column: the number of its live rows

    @classmethod
    def create_initial(cls, degree: Ints | Bools, size: Ints | Bools) -> Reduction:
        """Return the state before any reduction, from row `degree` and column `size`, shape
        (n,)."""
        n = len(size)
        return cls(degree > 0, size > 0, np.zeros(n, bool), np.arange(n), degree + 0, size + 0)


class Stack(NamedTuple):
    items: Ints
    size: Ints  # shape (1,)
    contains: Bools  # per possible item


@jit_inline_llvm
def push_unique(stack: Stack, item: int) -> None:
    if not stack.contains[item]:
        stack.items[stack.size[0]], stack.contains[item] = item, True
        stack.size[0] += 1


@jit_inline_llvm
def pop_item(stack: Stack) -> int:
    stack.size[0] -= 1
    item = index(stack.items[stack.size[0]])
    stack.contains[item] = False
    return item


@jit_inline_llvm
def _covers_row(incidence: Incidence, column: int, row: int) -> bool:
    """Return whether `column` covers `row`, by binary search."""
    low, high = incidence.column_starts[column], incidence.column_starts[column + 1] - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if incidence.rows[middle] < row else (low, middle)
    return bool(incidence.rows[low] == row)


@jit_inline_llvm
def _find_min_degree_row(incidence: Incidence, state: Reduction, column: int) -> int:
    """Return the live row of `column` that has the fewest live columns, or -1."""
    best_row = -1
    for row in get_rows(incidence, column):
        if state.is_live_row[row] and (best_row < 0 or state.degree[row] < state.degree[best_row]):
            best_row = index(row)
    return best_row


@jit_internal
def _find_dominator(
    incidence: Incidence, state: Reduction, column: int, row: int
) -> tuple[int, int]:
    """Return (another live column of `row` that covers all live rows of `column`, or -1; work)."""
    witness, work = row, 0  # the last uncovered row is tested first, as it often fails again
    for other in get_columns(incidence, row):
        work += 1
        if other == column or state.size[other] < state.size[column]:
            continue
        if not (state.is_live_column[other] and _covers_row(incidence, other, witness)):
            continue
        for other_row in get_rows(incidence, column):
            work += 4
            if state.is_live_row[other_row] and not _covers_row(incidence, other, other_row):
                witness = other_row
                break
        else:
            return index(other), work
    return -1, work


@kernel
def _reduce_columns(
    incidence: Incidence, state: Reduction, pending: Stack, work_budget: float
) -> float:
    """For the columns in `pending`, choose each that is a row's only column, and remove each
    that is dominated. Updates `state`, and returns the remaining `work_budget`."""
    while pending.size[0] and work_budget > 0:
        column = pop_item(pending)
        if not state.is_live_column[column]:
            continue
        best_row = _find_min_degree_row(incidence, state, column)
        work_budget -= len(get_rows(incidence, column))
        if best_row < 0:
            state.is_live_column[column] = False
        elif state.degree[best_row] == 1:
            state.is_live_column[column], state.is_chosen[column] = False, True
            for row in get_rows(incidence, column):
                if state.is_live_row[row]:
                    state.is_live_row[row] = False
                    for other in get_columns(incidence, row):
                        state.size[other] -= 1
                        push_unique(pending, other)
        else:
            dominator, search_work = _find_dominator(incidence, state, column, best_row)
            work_budget -= search_work
            if dominator >= 0:
                state.is_live_column[column], state.dominator[column] = False, dominator
                for row in get_rows(incidence, column):
                    state.degree[row] -= 1
                    if state.is_live_row[row] and state.degree[row] == 1:
                        push_unique(pending, dominator)
    return work_budget


@kernel
def _remove_dominated_rows(
    transposed: Incidence, state: Reduction, pending: Stack, work_budget: float
) -> float:
    """Remove each row whose columns include all the columns of another row.

    This is column dominance on the transpose, so `state` must be transposed too. Pushes the
    affected columns onto `pending`, and returns the remaining `work_budget`.
    """
    for row in range(len(state.size)):
        if work_budget <= 0 or not state.is_live_column[row]:
            continue
        smallest_column = _find_min_degree_row(transposed, state, row)
        while True:
            dominated_row, search_work = _find_dominator(transposed, state, row, smallest_column)
            work_budget -= search_work
            if dominated_row < 0:
                break
            state.is_live_column[dominated_row] = False
            for column in get_rows(transposed, dominated_row):
                state.degree[column] -= 1
                push_unique(pending, column)
    return work_budget


def reduce_cover(
    incidence: Incidence, work_budget: float, removes_dominated_rows: bool
) -> Reduction:
    """Apply the rules to `incidence` until none applies or `work_budget` is spent.

    Row dominance is applied only if `removes_dominated_rows`.
    """
    state = Reduction.create_initial(
        np.diff(incidence.row_starts), np.diff(incidence.column_starts)
    )
    n = len(state.dominator)
    pending = Stack(np.arange(n), np.array([n]), np.ones(n, bool))
    transpose = Incidence(
        incidence.column_starts, incidence.rows, incidence.row_starts, incidence.columns
    )
    transposed = state._replace(
        is_live_row=state.is_live_column,
        is_live_column=state.is_live_row,
        degree=state.size,
        size=state.degree,
    )
    while pending.size[0] and work_budget > 0:
        work_budget = _reduce_columns(incidence, state, pending, float(work_budget))
        if removes_dominated_rows:
            work_budget = _remove_dominated_rows(transpose, transposed, pending, work_budget)
    while ((dominators := state.dominator[state.dominator]) != state.dominator).any():
        state.dominator[:] = dominators
    return state
