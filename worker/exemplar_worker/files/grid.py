"""The untyped table that each format reader passes to type inference."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from exemplar_jobs.formats.stored_structs import WarningMessage
from exemplar_jobs.schemas import Limits
from exemplar_jobs.schemas.problems import quote

BATCH_CELLS = 500_000


@dataclass(frozen=True)
class RowLines:
    """Maps row indices to the line numbers on which the rows start in the file."""

    first: int
    line_numbers: NDArray[np.int64] | None = None
    """Each row's line number. None if the rows are on consecutive lines."""

    def get_lines(self, rows: Any) -> Any:
        return self.first + rows if self.line_numbers is None else self.line_numbers[rows]

    def take_rows(self, rows: NDArray[np.intp]) -> RowLines:
        return RowLines(self.first, self.get_lines(rows))


def format_cell_location(row: int, name: str, lines: RowLines | None) -> str:
    """Format a cell's location for an error message. `row` counts from 0, as in results."""
    line = "" if lines is None else f" (line {lines.get_lines(row)} of the file)"
    return f"row {row}{line}, column {quote(name)}"


@dataclass
class Grid:
    """The columns below a header: strings, or numbers where the format has types."""

    columns: list[pa.ChunkedArray]
    names: list[str] | None
    lines: RowLines | None = None
    skipped_rows: int = 0
    delimiter: str | None = None
    warnings: list[WarningMessage] = field(default_factory=list)
    header_rows: int = 0
    """The number of header rows, in a format that has them."""
    index_columns: int = 0
    """How many of the first columns the format marks as a saved index."""
    is_typed: bool = False
    """Whether the format has types (Parquet, JSON Lines), and so no totals or empty rows."""
    declared_text: frozenset[str] = frozenset()
    """Columns that the format declares as text, even if they look numeric."""
    nested: frozenset[str] = frozenset()
    """Columns that hold the JSON of lists or objects."""
    read_as: str | None = None
    similarity_evidence: str | None = None
    originals: dict[str, pa.ChunkedArray] = field(default_factory=dict)
    """A typed format's unconverted columns, by name."""

    @property
    def n_rows(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def format_location(self, row: int, name: str) -> str:
        return format_cell_location(row, name, self.lines)

    def drop_rows(self, rows: NDArray[np.intp]) -> None:
        is_kept = np.ones(self.n_rows, bool)
        is_kept[rows] = False
        self.columns = [column.filter(is_kept) for column in self.columns]
        self.skipped_rows += len(rows)
        if self.lines is not None:
            self.lines = self.lines.take_rows(np.flatnonzero(is_kept))

    def drop_empty_rows(self) -> None:
        is_empty = is_blank(self.columns[0])
        empty_rows = np.flatnonzero(is_empty)
        for column in self.columns[1:]:
            if len(empty_rows):
                empty_rows = empty_rows[is_blank(column.take(empty_rows))]
        if not len(empty_rows):
            return
        is_empty[:] = False
        is_empty[empty_rows] = True
        kept_rows = np.flatnonzero(~is_empty)
        end = int(kept_rows.max(initial=-1)) + 1
        self.columns = [column[:end] for column in self.columns]
        if (n_empty := end - len(kept_rows)) and self.lines is not None:
            message = f"Empty rows were skipped: {n_empty:,}, the first on line"
            self.warnings.append(
                WarningMessage("rows_skipped", f"{message} {self.lines.get_lines(empty_rows[0])}.")
            )
            self.drop_rows(empty_rows[:n_empty])


def is_blank(cells: pa.ChunkedArray) -> NDArray[np.bool_]:
    blank: NDArray[np.bool_] = pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells)).to_numpy()
    return blank


def build_columns(
    rows: Iterable[Sequence[str]], width: int, limits: Limits
) -> list[pa.ChunkedArray]:
    """Convert `rows`, truncated or padded to `width`, to string columns in batches."""
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    remaining, n_rows, padding = iter(rows), 0, [""] * width
    while batch := list(islice(remaining, max(BATCH_CELLS // width, 100))):
        n_rows += len(batch)
        limits.check_shape(n_rows, width, "file", row_limit="max_edges")
        padded = (row if len(row) == width else [*row, *padding][:width] for row in batch)
        for column, cells in zip(chunks, zip(*padded, strict=True), strict=True):
            column.append(pa.array(cells, pa.string()))
    return [pa.chunked_array(column, pa.string()) for column in chunks]
