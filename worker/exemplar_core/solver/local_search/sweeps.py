"""An initial set cover for a large graph, by a penalty method.

An open column has a fixed cost, and an uncovered row a penalty. Penalties start low, so that only
the largest columns open. They grow quickly on uncovered rows, and slowly on all rows, until each
exceeds the cost of a column. A sweep is one sequential pass over the columns, so it improves every
region of the graph, whereas `set_cover.py` changes a few rows per iteration.
"""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Bools, Ints
from exemplar_core.runtime.jit import index, jit_inline_llvm, kernel
from exemplar_core.solver.local_search.incidence import Incidence, get_columns, get_rows

# Penalties are integers, so that sums are exact. This cost sets their resolution.
_COLUMN_COST = 4096
# Initially, opening a row's largest column breaks even if 1 / this of its rows are uncovered.
_INITIAL_PENALTY_FACTOR = 2
# Over all sweeps, the penalty of a row that stays uncovered can grow by e to this power.
_LOG_TOTAL_GROWTH = 22
# The minimum penalty grows as this power of the progress, and exceeds `_COLUMN_COST` after this
# fraction of the sweeps. The remaining sweeps improve a complete cover.
_MIN_PENALTY_EXPONENT, _RAMP_FRACTION = 4, 0.9
# The sweep count is `_EDGE_VISITS` / edges, clipped to this range. More sweeps save few columns.
_MIN_SWEEPS, _MAX_SWEEPS, _EDGE_VISITS = 30, 100, 6e8


class _SweepState(NamedTuple):
    is_open: Bools  # per column
    # Per row.
    penalty: Ints  # 0 if it needs no cover
    cover_counts: Ints
    column_xor: Ints  # the exclusive or of its open columns' indices
    owner: Ints  # its only open column; n means none and n + 1 several
    # Per owner, shape (n + 2,).
    owned_penalty: Ints  # the sum of its rows' penalties
    shared_penalty: Ints  # scratch: the part of that sum that the evaluated column also covers


@jit_inline_llvm
def _toggle_column(incidence: Incidence, state: _SweepState, column: int) -> None:
    no_owner, change = len(state.is_open), -1 if state.is_open[column] else 1
    state.is_open[column] = change > 0
    for row in get_rows(incidence, column):
        state.cover_counts[row] += change
        state.column_xor[row] ^= column
        count = state.cover_counts[row]
        state.owned_penalty[state.owner[row]] -= state.penalty[row]
        state.owner[row] = state.column_xor[row] if count == 1 else no_owner + (count > 1)
        state.owned_penalty[state.owner[row]] += state.penalty[row]


@jit_inline_llvm
def _evaluate_opening(incidence: Incidence, state: _SweepState, column: int) -> tuple[int, int]:
    """Return (minimum cost change from opening `column`, the column to close with it or -1)."""
    no_owner, rows = len(state.is_open), get_rows(incidence, column)
    for row in rows:
        state.shared_penalty[np.uint32(state.owner[np.uint32(row)])] += state.penalty[
            np.uint32(row)
        ]
    # The key is (cost << 32) + leaving column, so one minimum finds both without a branch.
    gain, best_key = state.shared_penalty[no_owner], (_COLUMN_COST << 32) + no_owner
    for row in rows:
        owner = np.uint32(state.owner[np.uint32(row)])
        loss = min(
            index(state.owned_penalty[owner] - state.shared_penalty[owner]), 2 * _COLUMN_COST
        )
        best_key = min(
            best_key, ((loss + 2 * _COLUMN_COST * index(owner >= no_owner)) << 32) + index(owner)
        )
        state.shared_penalty[owner] = 0
    leaving = best_key & 0xFFFFFFFF
    return (best_key >> 32) - gain, leaving if leaving < no_owner else -1


@kernel
def _initialize_penalties(incidence: Incidence, state: _SweepState) -> None:
    for row in range(len(state.penalty)):
        max_size = 0
        for column in get_columns(incidence, row):
            max_size = max(max_size, len(get_rows(incidence, column)))
        state.penalty[row] = (
            1 + _INITIAL_PENALTY_FACTOR * _COLUMN_COST // max_size if max_size else 0
        )
        state.owned_penalty[state.owner[row]] += state.penalty[row]


@kernel
def _run_sweep(
    incidence: Incidence, state: _SweepState, columns: Ints, growth: float, min_penalty: int
) -> None:
    """Close, open or swap in each of `columns` where the cost does not increase.

    Then multiply the uncovered rows' penalties by `growth`, and raise all to `min_penalty`.
    """
    for column in columns:
        if state.is_open[column]:
            cost_change, leaving = state.owned_penalty[column] - _COLUMN_COST, -1
        else:
            cost_change, leaving = _evaluate_opening(incidence, state, column)
        if cost_change <= 0:
            _toggle_column(incidence, state, column)
            if leaving >= 0:
                _toggle_column(incidence, state, leaving)
    for row, old_penalty in enumerate(state.penalty):
        if old_penalty:
            new_penalty = old_penalty if state.cover_counts[row] else int(old_penalty * growth) + 1
            state.penalty[row] = min(max(new_penalty, min_penalty), _COLUMN_COST + 1)
            state.owned_penalty[state.owner[row]] += state.penalty[row] - old_penalty


def find_cover_by_sweeps(incidence: Incidence) -> Bools:
    """Return the mask of open columns, shape (n,). A few rows may remain uncovered."""
    sizes = np.diff(incidence.column_starts)
    n, columns = len(sizes), np.flatnonzero(sizes)
    per_row, per_owner = np.zeros((4, n), np.int32), np.zeros((2, n + 2), np.int64)
    state = _SweepState(np.zeros(n, bool), *per_row, *per_owner)
    state.owner[:] = n
    _initialize_penalties(incidence, state)
    sweep_count = int(np.clip(_EDGE_VISITS / len(incidence.rows), _MIN_SWEEPS, _MAX_SWEEPS))
    for progress in np.linspace(0, 1 / _RAMP_FRACTION, sweep_count):
        min_penalty = int((_COLUMN_COST + 1) * progress**_MIN_PENALTY_EXPONENT)
        _run_sweep(incidence, state, columns, np.exp(_LOG_TOTAL_GROWTH / sweep_count), min_penalty)
    return state.is_open
