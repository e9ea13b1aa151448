"""Helpers for Arrow string columns and boolean masks."""

import pyarrow as pa
import pyarrow.compute as pc

from exemplar_jobs.schemas.messages import Message


class CellError(Exception):
    """The cell at `row` cannot be parsed as its column's type."""

    def __init__(self, row: int, reason: Message) -> None:
        super().__init__(row, reason)
        self.row, self.reason = row, reason


def match_cells(cells: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(cells, f"^({pattern})$")


def count_true(mask: pa.ChunkedArray) -> int:
    return int(pc.sum(mask, min_count=0).as_py())


def find_first_true(mask: pa.ChunkedArray) -> int:
    """Return the index of the first true value in `mask`, or -1."""
    return int(pc.index(mask, True).as_py())


def translate_cells(cells: pa.ChunkedArray, table: bytes) -> pa.ChunkedArray:
    """Apply `bytes.translate` with the ASCII `table` to each cell; faster than a regex replace."""
    chunks = []
    for chunk in cells.chunks:
        validity, offsets, characters = chunk.buffers()
        buffers = [validity, offsets, pa.py_buffer(bytes(characters or b"").translate(table))]
        chunks.append(pa.Array.from_buffers(pa.string(), len(chunk), buffers, offset=chunk.offset))
    return pa.chunked_array(chunks, pa.string())
