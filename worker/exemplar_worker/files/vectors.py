"""Reads vectors and bit strings that are written as text, one in each cell."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from exemplar_jobs.schemas.problems import quote
from exemplar_worker.files.cells import (
    CellError,
    count_true,
    find_first_true,
    match_cells,
    translate_cells,
)

NUMBER = r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|(?i:nan|inf(inity)?))"
# NumPy abbreviates a long array with an ellipsis. It is detected as a vector, then rejected.
ELEMENT = rf"({NUMBER}|\.\.\.)"
# Regex replacements for the wrappers that Python, PyTorch and R print, and for literals.
REPLACEMENTS = {
    r",\s*(dtype|device|shape)=.*|\b(np\.\w+|array|tensor|c)\(": " ",
    r"\b(null|None|NA)\b": "nan",
    r"\b[Tt]rue\b": "1",
    r"\b[Ff]alse\b": "0",
}
BRACKETS = r"[][(){}]"
PUNCTUATION_AS_SPACES = bytes.maketrans(b"[](){},;|", b" " * 9)
# One separator throughout, so that 1,5;2,5 is not four numbers.
LIST = "|".join(
    rf"{ELEMENT}({separator}{ELEMENT})+" for separator in (r"\s*,\s*", r"\s*;\s*", r"\|", r"\s+")
)
# Fewer integers without brackets may be a telephone number, and fewer bits a count.
MIN_BARE_LENGTH = 8
MIN_BIT_COUNT = 4
MIN_MATCH_FRACTION = 0.8


def infer_vector_length(sample: pa.ChunkedArray) -> int | None:
    """Return the dominant vector length, 0 if there is none, or None if the cells are not lists."""
    sample = sample.filter(pc.not_equal(sample, "[]"))
    normalized = _normalize_literals(sample)
    inner = pc.utf8_trim_whitespace(pc.replace_substring_regex(normalized, BRACKETS, " "))
    is_list = match_cells(inner, LIST)
    if not len(sample) or 2 * count_true(is_list) < len(sample):
        return None
    lengths = pc.list_value_length(_split_elements(normalized)).to_pylist()
    length, n_dominant = Counter(lengths).most_common(1)[0]
    is_dominant = n_dominant >= MIN_MATCH_FRACTION * len(sample)
    if count_true(pc.match_substring_regex(sample, r"^[\w.]*[\[({]")):
        return int(length) if is_dominant else 0
    has_fractions = count_true(pc.match_substring(sample, ".")) > 0
    return int(length) if is_dominant and (has_fractions or length >= MIN_BARE_LENGTH) else None


def infer_bit_count(sample: pa.ChunkedArray) -> int | None:
    """Return the most common bit string length, or None if the cells are not bit strings."""
    if not len(sample) or count_true(match_cells(sample, "[01]+")) < MIN_MATCH_FRACTION * len(
        sample
    ):
        return None
    lengths = Counter(pc.binary_length(sample).to_pylist())
    length: int = lengths.most_common(1)[0][0]
    if len(lengths) > 1:
        return length if length >= 2 * MIN_BARE_LENGTH else None
    if count_true(pc.starts_with(sample, "0")) and len(pc.unique(sample)) > 2:
        return length if length >= MIN_BIT_COUNT else None
    is_round = count_true(pc.ends_with(sample, "000")) == len(sample)
    return length if length >= (2 * MIN_BARE_LENGTH if is_round else MIN_BARE_LENGTH) else None


def read_vectors(cells: pa.ChunkedArray, length: int) -> NDArray[np.float64]:
    """Parse `cells` to shape (n_rows, length), with NaN rows for null cells and empty lists."""
    lists = _split_elements(cells)
    try:
        # A cast is slow for each invalid element, so the first cell is tried first.
        pc.list_flatten(lists[:1]).cast(pa.float64())
        numbers = pc.list_flatten(lists).cast(pa.float64())
    except pa.ArrowInvalid:
        lists = _split_elements(_normalize_literals(cells))
        elements = pc.list_flatten(lists)
        if (index := find_first_true(pc.invert(match_cells(elements, NUMBER)))) >= 0:
            reason = f"holds {quote(elements[index].as_py())}, which is not a number"
            raise CellError(pc.list_parent_indices(lists)[index].as_py(), reason) from None
        numbers = elements.cast(pa.float64())
    if (index := find_first_true(pc.is_inf(numbers))) >= 0:
        raise CellError(pc.list_parent_indices(lists)[index].as_py(), "holds an infinite value")
    return _reshape_to_rows(numbers.to_numpy(), pc.list_value_length(lists), length, "numbers")


def read_bits(cells: pa.ChunkedArray, length: int) -> NDArray[np.float32]:
    if (row := find_first_true(pc.invert(match_cells(cells, "[01]+")))) >= 0:
        raise CellError(row, "is not a string of 0 and 1")
    digits = np.frombuffer("".join(cells.drop_null().to_pylist()).encode(), np.uint8)
    return _reshape_to_rows(
        (digits - ord("0")).astype(np.float32), pc.binary_length(cells), length, "bits"
    )


def _reshape_to_rows(
    values: NDArray[Any], lengths: pa.ChunkedArray, length: int, unit: str
) -> NDArray[Any]:
    actual = pc.fill_null(lengths, 0).to_numpy()
    if len(invalid_rows := np.flatnonzero((actual != 0) & (actual != length))):
        reason = f"has {actual[invalid_rows[0]]:,} {unit}, but most cells have {length:,}"
        raise CellError(int(invalid_rows[0]), reason)
    rows = np.full((len(actual), length), np.nan, values.dtype)
    rows[actual != 0] = values.reshape(-1, length)
    return rows


def _normalize_literals(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    for pattern, replacement in REPLACEMENTS.items():
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _split_elements(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    spaced = pc.ascii_trim_whitespace(translate_cells(cells, PUNCTUATION_AS_SPACES))
    return pc.ascii_split_whitespace(pc.if_else(pc.equal(spaced, ""), None, spaced))
