"""The incidence matrix of a set cover: which candidates (columns) can cover which rows."""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.runtime.jit import jit_inline_ir, kernel
from exemplar_core.runtime.memory import require_bytes
from exemplar_core.runtime.simd import LANES
from exemplar_core.similarity.graph import import_scipy_sparse
from exemplar_core.similarity.tiles import FORBIDDEN_THRESHOLD
from exemplar_core.solver.panels import (
    RowThresholds,
    allocate_gather_buffers,
    count_panels,
    gather_rows,
    get_panel_width,
)
from exemplar_core.solver.problem import Problem, ProblemArrays

_BYTES_PER_EDGE = 24


class Incidence(NamedTuple):
    """A boolean matrix in both CSR and CSC form, with ascending indices."""

    row_starts: Ints
    columns: Ints
    column_starts: Ints
    rows: Ints

    @classmethod
    def from_columns(cls, starts: Ints, rows: Ints, is_row: Bools, is_column: Bools) -> Incidence:
        """Build from the CSC arrays `starts` and `rows`, keeping only the entries whose row is
        in the mask `is_row` and whose column is in the mask `is_column`. The shape is unchanged."""
        is_kept = is_row[rows] & np.repeat(is_column, np.diff(starts))
        starts, rows = np.concatenate([[0], np.cumsum(is_kept)])[starts], rows[is_kept]
        shape = len(is_row), len(is_column)
        by_row = (
            import_scipy_sparse().csc_array((np.ones(len(rows), bool), rows, starts), shape).tocsr()
        )
        by_column = by_row.tocsc()
        return cls(
            by_row.indptr.astype(np.int64),
            by_row.indices.astype(np.int32, copy=False),
            by_column.indptr.astype(np.int64),
            by_column.indices.astype(np.int32, copy=False),
        )


@jit_inline_ir
def get_columns(incidence: Incidence, row: int) -> Ints:
    return incidence.columns[incidence.row_starts[row] : incidence.row_starts[row + 1]]


@jit_inline_ir
def get_rows(incidence: Incidence, column: int) -> Ints:
    return incidence.rows[incidence.column_starts[column] : incidence.column_starts[column + 1]]


@kernel
def _list_edges(
    arrays: ProblemArrays,
    levels: RowThresholds,
    gathered_rows: Ints,
    similarities: Floats,
    starts: Ints,
    rows: Ints,
) -> None:
    """Write the CSC arrays `starts`, shape (n + 1,), and `rows` of the permitted pairs.

    `starts` is complete even if `rows` is too short. `gathered_rows` and `similarities` are scratch
    buffers.
    """
    edge_count, width = 0, get_panel_width(arrays)
    for panel in range(count_panels(arrays)):
        entry_count, _ = gather_rows(arrays, levels, panel, gathered_rows, similarities)
        for lane in range(min(width, arrays.n - panel * width)):
            for entry in range(entry_count):
                rows[min(edge_count, len(rows) - 1)] = gathered_rows[entry]
                edge_count += similarities[entry * LANES + lane] > FORBIDDEN_THRESHOLD
            starts[panel * width + lane + 1] = edge_count


def build_incidence(problem: Problem, is_row: Bools, expected_edge_count: int) -> Incidence:
    """Return the incidence of the rows in the mask `is_row`, shape (n,), with the candidates.

    `expected_edge_count` sizes the first buffer; if it is too small, the edges are listed twice.
    """
    levels = RowThresholds.from_rows(problem, np.where(is_row, FORBIDDEN_THRESHOLD, np.inf))
    buffers, starts = allocate_gather_buffers(problem.arrays), np.zeros(problem.n + 1, np.int64)
    while True:
        require_bytes(expected_edge_count * _BYTES_PER_EDGE, "its links")
        rows = np.empty(expected_edge_count + 1, np.int32)
        _list_edges(problem.arrays, levels, buffers.rows[0], buffers.similarities[0], starts, rows)
        if starts[-1] <= expected_edge_count:
            return Incidence.from_columns(starts, rows[: starts[-1]], is_row, problem.is_candidate)
        expected_edge_count = int(starts[-1])
