"""Reads PHYLIP's distance matrices: a count, and then each row's name and distances.

The matrix is square or one triangle, and a long row may span several lines.
"""

import re
from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from exemplar_jobs.schemas import Limits
from exemplar_jobs.schemas.problems import make_file_error, quote
from exemplar_worker.files.grid import Grid
from exemplar_worker.files.header import is_word
from exemplar_worker.files.patterns import NUMERIC_MISSING_TOKENS
from exemplar_worker.files.text import LineIterator

COUNT = re.compile(rb"\s*([0-9]{1,9})[ \t]*[\r\n]")
NAME = re.compile(r"\s*(\S+( +(?!(?i:n/?a|nan|null|inf|\?)(?!\S))[^-+.0-9\s]\S*)*)")
# After this many valid rows the file counts as PHYLIP, and an invalid row is an error.
MIN_RECOGNIZED_ROWS = 3
MAX_SAMPLED_ROWS = 60
STRICT_NAME_LENGTH = 10
# The column range of row i of n: square, then each triangle without and with its diagonal.
SHAPES: tuple[Callable[[int, int], range], ...] = (
    lambda i, n: range(n),
    lambda i, n: range(i),
    lambda i, n: range(i + 1),
    lambda i, n: range(i + 1, n),
    lambda i, n: range(i, n),
)


def read_phylip(utf8: memoryview, limits: Limits) -> Grid | None:
    """Parse a PHYLIP matrix. Return None if the file does not start like one."""
    if not (start := COUNT.match(utf8[:100])) or (n := int(start[1])) < 2:
        return None
    valid_rows: list[tuple[str, NDArray[np.float64]]] = []
    for is_strict in (False, True):
        for shape in SHAPES:
            lines = (line for line in LineIterator(utf8[start.end() :]) if line.strip())
            rows = []
            try:
                for row in range(n):
                    rows.append(_parse_row(lines, len(shape(row, n)), is_strict))
                    if row == 2:
                        limits.check_shape(n, n, "file")
            except ValueError, StopIteration:
                pass
            if len(rows) == n and next(lines, None) is None:
                return _build_grid(rows, shape)
            valid_rows = max(valid_rows, rows, key=len)
    if len(valid_rows) >= MIN_RECOGNIZED_ROWS and all(is_word(name) for name, _ in valid_rows):
        reason = "is missing, has the wrong number of values, or has one that is not a number"
        raise make_file_error(
            f"this PHYLIP matrix declares {n:,} rows, but the row after {quote(valid_rows[-1][0])} "
            + ("is one too many" if len(valid_rows) == n else reason)
        )
    return None


def _parse_row(
    lines: Iterator[str], length: int, is_strict: bool
) -> tuple[str, NDArray[np.float64]]:
    """Parse a name and `length` values. A name has 10 characters if `is_strict`."""
    line = next(lines)
    end = STRICT_NAME_LENGTH if is_strict or not (name := NAME.match(line)) else name.end()
    numbers = line[end:].split()
    while 0 < len(numbers) < length:
        numbers += next(lines).split()
    if len(numbers) != length:
        raise ValueError(f"the row has {len(numbers)} values, not {length}")
    return line[:end].strip(), _parse_values(numbers)


def _parse_values(cells: list[str]) -> NDArray[np.float64]:
    try:
        return np.array(cells, np.float64)
    except ValueError:
        return np.array(
            ["nan" if c.lower() in NUMERIC_MISSING_TOKENS else c for c in cells], np.float64
        )


def _find_similarity_evidence(matrix: NDArray[np.float64], has_diagonal: bool) -> str | None:
    """Return why `matrix` seems to hold similarities, which PHYLIP files also do, or None."""
    rows = np.unique(np.linspace(0, len(matrix) - 1, MAX_SAMPLED_ROWS).astype(int))
    max_value = np.fmax.reduce(matrix, axis=None)
    if has_diagonal and (diagonal := matrix.diagonal()[rows]).any():
        is_highest = (diagonal >= np.fmax.reduce(matrix[rows], axis=1)).mean() > 0.5
        return "each row has its highest value with itself" if is_highest else None
    if has_diagonal or not (0.5 <= max_value <= 1 or 50 <= max_value <= 100):
        return None
    # Of the values among three rows, the two largest distances are nearly equal on a tree, and so
    # are the two smallest similarities.
    first, second, third = np.array(list(combinations(rows, 3)), int).reshape(-1, 3).T
    triples = np.sort([matrix[first, second], matrix[first, third], matrix[second, third]], axis=0)
    lower_gap, upper_gap = np.diff(triples[:, np.isfinite(triples).all(axis=0)], axis=0).sum(axis=1)
    is_far_from_zero = not (triples <= max_value / 2).any()
    if upper_gap >= (0.5 if is_far_from_zero else 2) * lower_gap:
        return f"the values, up to {max_value:g}, are distributed like sequence identities"
    return None


def _build_grid(
    rows: list[tuple[str, NDArray[np.float64]]], shape: Callable[[int, int], range]
) -> Grid:
    n = len(rows)
    matrix = np.zeros((n, n), order="F")
    for row, (_, distances) in enumerate(rows):
        span = slice(shape(row, n).start, shape(row, n).stop)
        matrix[row, span] = distances
        if shape is not SHAPES[0]:
            matrix[span, row] = distances
    names = [name for name, _ in rows]
    columns = [pa.chunked_array([values]) for values in (names, *matrix.T)]
    return Grid(
        columns,
        ["", *names],
        declared_text=frozenset({"column_1"}),
        is_typed=True,
        read_as="distance",
        similarity_evidence=_find_similarity_evidence(matrix, 0 in shape(0, n)),
    )
