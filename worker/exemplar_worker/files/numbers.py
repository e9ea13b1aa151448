"""Detects and parses numeric text columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from exemplar_jobs.schemas.messages import Message
from exemplar_jobs.schemas.problems import quote
from exemplar_worker.files.cells import count_true, find_first_true, match_cells, translate_cells
from exemplar_worker.files.patterns import (
    CURRENCY,
    GROUP_SEPARATOR,
    NUMBER_LIKE,
    NUMBER_WITH_UNIT,
    NUMERIC_MISSING_TOKENS,
    build_number_pattern,
)

SAMPLE_CELLS = 1_000
SAMPLE_COLUMNS = 24
NOT_A_NUMBER = "is not a number"
# Swaps commas and points, so that a cell with a point fails to parse as a float.
SWAPPED_MARKS = bytes.maketrans(b",.", b".,")
MISSING = pa.array(sorted(NUMERIC_MISSING_TOKENS))


@dataclass
class ParsedNumbers:
    """The result of parsing a numeric column: its numbers, or its first invalid cell."""

    numbers: pa.ChunkedArray | None = None
    normalized_text: pa.ChunkedArray | None = None
    """The source text, normalized to a decimal point and no separators or currency signs."""
    missing_spellings: set[str] = field(default_factory=set)
    bad_row: int = 0
    reason: Message = ""
    """If `numbers` is None, why the cell in `bad_row` is invalid."""


@dataclass
class NumberReader:
    """Parses one file's columns. An ambiguous decimal mark is inferred from the other columns."""

    columns: Sequence[pa.ChunkedArray]
    decimal: str | None
    delimiter: str | None

    def __post_init__(self) -> None:
        marks = {self.decimal} if self.decimal else self._file_marks
        self._is_decimal_point = marks == {"."} or (not marks and self.delimiter != ";")

    def parse_column(self, cells: pa.ChunkedArray) -> ParsedNumbers | None:
        """Parse `cells` as numbers. Return None for a text column."""
        if self._is_decimal_point and (parsed := _parse_floats(cells)):
            return parsed
        sample = sample_cells(cells)
        is_number = match_cells(sample, f"{NUMBER_LIKE}|{NUMBER_WITH_UNIT}")
        if 2 * count_true(is_number) < len(sample):
            return None
        # The only cell that determines the decimal mark may be outside the sample.
        decimal = self._infer_decimal_mark(_strip_symbols(sample)) or self._infer_decimal_mark(
            _strip_symbols(_mask_missing(cells).drop_null())
        )
        # Fast path: most columns use the same missing-value tokens throughout, without padding.
        tokens = _find_missing_tokens(cells[:SAMPLE_CELLS]) | {""}
        values = _set_null(cells, pc.is_in(cells, pa.array(tokens)))
        if not decimal or not (parsed := _parse_unformatted(values, decimal)):
            cells = pc.utf8_trim_whitespace(cells)
            values, tokens = _mask_missing(cells), _find_missing_tokens(cells)
            parsed = (
                _parse_formatted(values, decimal) if decimal else _report_ambiguous_mark(values)
            )
        parsed.missing_spellings = {token.lower() for token in tokens} - {""}
        if parsed.normalized_text is not None and parsed.missing_spellings:
            parsed.normalized_text = pc.coalesce(parsed.normalized_text, cells)
        return parsed

    @cached_property
    def _file_marks(self) -> set[str]:
        step = 1 + len(self.columns) // SAMPLE_COLUMNS
        chunks = [chunk for column in self.columns[::step] for chunk in sample_cells(column).chunks]
        # Arrow recompiles a regex for each chunk.
        joined = pa.chunked_array(chunks, pa.string()).combine_chunks()
        votes = _count_mark_votes(_strip_symbols(pa.chunked_array([joined])))
        return {mark for mark, n_votes in votes.items() if 20 * n_votes > sum(votes.values())}

    def _infer_decimal_mark(self, sample: pa.ChunkedArray) -> str | None:
        """Return the decimal mark of `sample`, or None if it is ambiguous, as in 1,234."""
        votes = _count_mark_votes(sample)
        # A workbook's numeric cells have a decimal point, even if its text cells have commas.
        if self.decimal and (self.delimiter or not votes["."]):
            return self.decimal
        if any(votes.values()):
            return max(votes, key=votes.__getitem__)
        dots, commas = (count_true(pc.match_substring(sample, mark)) for mark in ".,")
        if (not commas and not dots) or (dots and self.delimiter == ","):
            return "."
        if len(self._file_marks) == 1:
            return next(iter(self._file_marks))
        return None if self._file_marks or commas or self.delimiter == ";" else "."


def sample_cells(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return up to `SAMPLE_CELLS` non-missing cells, from ten evenly spaced slices."""
    if len(cells) > SAMPLE_CELLS:
        starts = np.linspace(0, len(cells) - SAMPLE_CELLS // 10, 10).astype(int)
        slices = [
            chunk for start in starts for chunk in cells.slice(start, SAMPLE_CELLS // 10).chunks
        ]
        joined = pa.chunked_array([pa.concat_arrays(slices)])
        if len(sample := _mask_missing(joined).drop_null()) >= 20:
            return sample
    return _mask_missing(cells).drop_null()[:SAMPLE_CELLS]


def _mask_missing(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trim `cells`, and replace missing-value tokens with null."""
    cells = pc.utf8_trim_whitespace(cells)
    return _set_null(cells, pc.is_in(pc.ascii_lower(cells), MISSING))


def _find_missing_tokens(cells: pa.ChunkedArray) -> set[str]:
    return set(pc.unique(cells.filter(pc.is_in(pc.ascii_lower(cells), MISSING))).to_pylist())


def _set_null(cells: pa.ChunkedArray, mask: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(mask, None, cells) if count_true(mask) else cells


def _strip_symbols(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Remove currency and percent signs, and normalize negatives to a leading ASCII minus."""
    cells = pc.replace_substring(cells, "\u2212", "-")
    cells = pc.replace_substring_regex(
        cells, f"{GROUP_SEPARATOR}?({CURRENCY}{GROUP_SEPARATOR}?|%$)", ""
    )
    return pc.replace_substring_regex(cells, r"^(?:\((.+)\)|(.+)-)$", r"-\1\2")


def _count_mark_votes(cells: pa.ChunkedArray) -> dict[str, int]:
    """Count, for each decimal mark, the cells that are valid numbers only with that mark."""
    point, comma = (match_cells(cells, build_number_pattern(mark)) for mark in ".,")
    return {".": count_true(pc.and_not(point, comma)), ",": count_true(pc.and_not(comma, point))}


def _parse_floats(cells: pa.ChunkedArray) -> ParsedNumbers | None:
    try:
        # A cast is slow for each invalid cell, so short prefixes are tried first.
        for part in (cells[:10], cells[:SAMPLE_CELLS], cells):
            numbers = part.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return ParsedNumbers(numbers, cells)


def _parse_unformatted(cells: pa.ChunkedArray, decimal: str) -> ParsedNumbers | None:
    """Parse numbers that consist of digits, a sign and the `decimal` mark. None on failure."""
    if decimal == ".":
        return _parse_floats(cells)
    return _parse_floats(translate_cells(cells, SWAPPED_MARKS))


def _parse_formatted(cells: pa.ChunkedArray, decimal: str) -> ParsedNumbers:
    if parsed := _parse_unformatted(cells, decimal):
        return parsed
    stripped = _strip_symbols(cells)
    if (
        row := find_first_true(pc.invert(match_cells(stripped, build_number_pattern(decimal))))
    ) >= 0:
        return ParsedNumbers(bad_row=row, reason=NOT_A_NUMBER)
    signs = pc.struct_field(pc.extract_regex(cells, f"(?P<sign>{CURRENCY})"), "sign")
    if len(currencies := pc.unique(signs).drop_null()) > 1:
        reason = f"is in another currency than the cells with {quote(currencies[0].as_py())}"
        return ParsedNumbers(bad_row=find_first_true(pc.equal(signs, currencies[1])), reason=reason)
    plain = pc.replace_substring_regex(
        stripped, f"{GROUP_SEPARATOR}|[{',' if decimal == '.' else '.'}]", ""
    )
    plain = pc.replace_substring(plain, ",", ".")
    numbers = plain.cast(pa.float64())
    is_percentage = pc.ends_with(cells, "%")
    if not count_true(is_percentage):
        return ParsedNumbers(numbers, plain)
    if (row := find_first_true(pc.invert(is_percentage))) >= 0:
        return ParsedNumbers(bad_row=row, reason="has no % sign, though other cells do")
    return ParsedNumbers(pc.divide(numbers, 100.0), pc.binary_join_element_wise(plain, "%", ""))


def _report_ambiguous_mark(cells: pa.ChunkedArray) -> ParsedNumbers:
    row = max(find_first_true(pc.match_substring_regex(cells, "[0-9][.,][0-9]")), 0)
    reason = (
        t"may hold a decimal mark or a thousands separator; read the file with {'decimal':field}"
    )
    return ParsedNumbers(bad_row=row, reason=reason)
