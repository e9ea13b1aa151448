"""A table's typed columns, as they are stored with a dataset."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from exemplar_jobs.formats import Bytes
from exemplar_jobs.formats.packing import Arrays, pack, unpack
from exemplar_jobs.formats.stored_structs import ColumnMetadata, DatasetHeader
from exemplar_worker.files.cells import match_cells
from exemplar_worker.files.grid import RowLines, format_cell_location

# Digits that a number would lose: a leading zero or plus, and more than a float64 holds.
CODE, LONG_CODE = r"[+0]\d+", r"-?\d{16,}"
PARTS = "numbers", "text", "original"


def fold_category(text: str) -> str:
    """Return the category key of `text`: case-folded, in NFC, with whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFC", text.casefold()).split())


@dataclass
class TypedColumn:
    metadata: ColumnMetadata
    numbers: pa.ChunkedArray | None = None
    text: pa.ChunkedArray | None = None
    """The source text. None if `numbers` is sufficient."""
    original: pa.ChunkedArray | None = None
    """A typed file's unconverted values, if they differ from `numbers` and `text`."""

    def keep_original(self, cells: pa.ChunkedArray | None) -> None:
        if cells is None or (self.numbers is not None and self.numbers.type == cells.type):
            return
        is_text = cells.type in (pa.string(), pa.large_string(), pa.string_view())
        if not (is_text and self.text is not None and self.text.equals(cells.cast(pa.string()))):
            self.original = cells.cast(pa.string()) if is_text else cells

    @property
    def has_integers(self) -> bool:
        return self.numbers is not None and pa.types.is_integer(self.numbers.type)

    def take_rows(self, rows: NDArray[np.intp]) -> TypedColumn:
        parts = (getattr(self, name) for name in PARTS)
        return TypedColumn(
            self.metadata, *(None if part is None else part.take(rows) for part in parts)
        )

    def to_numbers(self) -> NDArray[Any]:
        """Return the numbers, with NaN for missing values."""
        assert self.numbers is not None
        values: NDArray[Any] = self.numbers.to_numpy()
        return values

    def to_text(self) -> pa.ChunkedArray:
        """Return every cell as text, including missing-value tokens."""
        text = self.text
        if text is None:
            assert self.numbers is not None
            text = self.numbers.cast(pa.string())
        return pc.fill_null(text, "")

    def to_ids(self) -> pa.ChunkedArray:
        """Return the cells as ids: integers if all of them are, and otherwise text."""
        numbers = self.numbers
        if numbers is not None and pa.types.is_integer(numbers.type) and not numbers.null_count:
            return numbers
        return self.to_text()

    def to_typed_array(self, is_id: bool = False) -> pa.ChunkedArray:
        """Return numbers if that is lossless, and otherwise text. If `is_id`, 1.10 stays text."""
        if self.metadata.type != "number" or self.numbers is None:
            return self.to_text()
        if self.text is None:
            return self.numbers
        if pc.any(
            match_cells(self.text, CODE if self.has_integers else f"({CODE}|{LONG_CODE})")
        ).as_py():
            return self.text
        return self.to_ids() if is_id else self.numbers

    def to_nullable_text(self, known: Collection[str] = ()) -> pa.ChunkedArray:
        """Return the text, with null for missing values.

        Values in `known` are never missing: a few new rows cannot show that NA is a country.
        """
        text, numbers = self.to_text(), self.numbers
        if numbers is None:
            is_missing = pc.is_in(text, pa.array(["", *self.metadata.missing_spellings]))
        else:
            is_missing = pc.is_null(numbers)
            if self.has_integers:
                # 2 and 2.0 are one category.
                text = pc.coalesce(numbers.cast(pa.string()), text)
        is_missing = pc.and_not(is_missing, pc.is_in(text, pa.array(known, pa.string())))
        return pc.if_else(is_missing, None, text)

    def to_categories(self, known: Sequence[str] = ()) -> tuple[NDArray[np.float64], list[str]]:
        """Return category codes (NaN if missing) and the vocabulary, which starts with `known`."""
        encoded = self.to_nullable_text(known).dictionary_encode().combine_chunks()
        vocabulary = list(known)
        exact = {text: code for code, text in enumerate(vocabulary)}
        folded = {fold_category(text): code for text, code in exact.items()}
        codes = []
        for text in encoded.dictionary.to_pylist():
            codes.append(exact.get(text, folded.setdefault(fold_category(text), len(vocabulary))))
            if codes[-1] == len(vocabulary):
                vocabulary.append(text)
        values = pa.array(codes, pa.float64()).take(encoded.indices)
        return values.to_numpy(zero_copy_only=False), vocabulary


@dataclass
class Table:
    header: DatasetHeader
    columns: Sequence[TypedColumn]
    lines: RowLines | None = None

    def format_location(self, row: int, column: int) -> str:
        return format_cell_location(row, self.columns[column].metadata.name, self.lines)

    def take_rows(self, rows: NDArray[np.intp]) -> Table:
        lines = None if self.lines is None else self.lines.take_rows(rows)
        return Table(self.header, [column.take_rows(rows) for column in self.columns], lines)

    def to_payload(self) -> list[memoryview]:
        fields = {
            f"{part}{index}": values
            for index, column in enumerate(self.columns)
            for part in PARTS
            if (values := getattr(column, part)) is not None
        }
        table, sink = pa.table(fields), _BufferSink()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        arrays: Arrays = {}
        if self.lines is not None and self.lines.line_numbers is not None:
            arrays["lines"] = self.lines.line_numbers
        return pack(self.header, arrays, ("arrow", sink.buffers))

    @classmethod
    def from_payload(cls, payload: Bytes) -> Self:
        header, arrays = unpack(payload, DatasetHeader)
        stored = pa.ipc.open_stream(pa.py_buffer(arrays["arrow"])).read_all()
        fields = dict(zip(stored.column_names, stored.columns, strict=True))
        columns = [
            TypedColumn(metadata, *(fields.get(f"{part}{index}") for part in PARTS))
            for index, metadata in enumerate(header.column_details)
        ]
        first_line = header.first_line
        return cls(
            header,
            columns,
            None if first_line is None else RowLines(first_line, arrays.get("lines")),
        )


class _BufferSink:
    """A file-like sink for Arrow that references the written buffers without copying them."""

    closed = False

    def __init__(self) -> None:
        self.buffers: list[Bytes] = []

    def write(self, buffer: Bytes) -> None:
        self.buffers.append(memoryview(buffer).cast("B"))
