"""Classifies a row as header or data, by comparing it with the rows below."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from exemplar_worker.files.patterns import DATE, NUMBER_LIKE, NUMERIC_MISSING_TOKENS

Row = Sequence[str]

MAX_SAMPLED_COLUMNS = 60
SAMPLE_SIZE = 20
NUMBER = re.compile(NUMBER_LIKE)
INTEGER = re.compile(r"[0-9]{1,9}")
COMMON_NAME = re.compile(
    r"(\w+\W|\S+_)?(id|name|text|string|word|title|label|class|category|source|target|index|sample"
    r"|item|value|city|company|product|description|address|query)s?|unnamed: 0"
    r"|(surname|town|country|customer|supplier|vendor|term|keyword|sequence|sentence|from|to)s?",
    re.IGNORECASE,
)
# A placeholder for a number: a spreadsheet error, a bound, or a note such as n.d.
ERROR_TOKEN = re.compile(r"#[A-Z/0]+[!?]|[<>~≤≥] ?[.\d]+|n\.[a-z]\.")
# A unit: in brackets, with a symbol, a quotient, or a common abbreviation.
UNIT = re.compile(
    r"[\[(].+[\])]|.{0,8}[%‰°µμ²³$€£].{0,8}|[a-zA-Z]{1,5}/[a-zA-Z]{1,4}[23]?|deg(rees?)? ?[CFNE]?"
    r"|[kcmnu]?(m[23]?|g|s|[lL]|mol)|[kMGh]?(Pa|Wh?|Hz|V)|h|min|sec|(year|day|hour)s?|pp[mb]|EUR|USD"
)
BRACKET = re.compile(r"[\[{(] *[-.\d]")
ANY_DATE = re.compile(DATE)
# Patterns that all of a column's values may match while its name does not.
STYLE_PATTERNS = tuple(map(re.compile, (r"\d", r"^[^a-z]", r"\s", r"^[^_]*$", r"[^A-Z_ ]")))


class RowKind(Enum):
    HEADER = auto()
    LIKELY_HEADER = auto()
    AMBIGUOUS = auto()
    LIKELY_DATA = auto()
    DATA = auto()


def is_word(cell: str) -> bool:
    """Whether `cell` is neither a number nor a missing-value token."""
    return cell.lower() not in NUMERIC_MISSING_TOKENS and not NUMBER.fullmatch(cell)


def is_integer_sequence(cells: Sequence[str]) -> bool:
    """Whether `cells` are an increasing arithmetic sequence of integers, such as years."""
    if len(cells) < 2 or not all(map(INTEGER.fullmatch, cells)):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(cells)}
    return len(steps) == 1 and min(steps) > 0


class ColumnSample(NamedTuple):
    """One cell of the candidate header row, and the non-missing values below it."""

    cell: str
    values: list[str]

    @property
    def is_numeric(self) -> bool:
        sample = self.values[-SAMPLE_SIZE:]
        return 2 * sum(map(is_word, sample)) < len(sample)

    @property
    def is_above_dates_or_lists(self) -> bool:
        return any(
            not predicate(self.cell) and 2 * self._count_matches(predicate) > len(self.values)
            for predicate in (ANY_DATE.fullmatch, BRACKET.match)
        )

    @property
    def has_distinct_style(self) -> bool:
        """Whether the cell fails one of `STYLE_PATTERNS` that 95% of the values match."""
        return any(
            not pattern.search(self.cell)
            and self._count_matches(pattern.search) >= 0.95 * len(self.values)
            for pattern in STYLE_PATTERNS
        )

    @property
    def is_code(self) -> bool:
        """Whether the cell has digits, and the same letter and digit pattern as some value."""
        pattern = _mask_characters(self.cell)
        return "0" in pattern and any(_mask_characters(value) == pattern for value in self.values)

    @property
    def is_data_like(self) -> bool:
        """Whether the cell is a date, a phrase or a code, all of which are rare as column names."""
        return self.is_code or self.cell.count(" ") > 2 or bool(ANY_DATE.fullmatch(self.cell))

    def _count_matches(self, predicate: Callable[[str], object]) -> int:
        return sum(bool(predicate(value)) for value in self.values)

    @property
    def is_outlier(self) -> bool:
        """Whether the cell, an integer, differs from the values in type or range."""
        if not self.is_numeric or 10 * sum(map(str.isdecimal, self.values)) < len(self.values):
            return not all(value.lstrip("-").isdecimal() for value in self.values)
        if 1900 <= int(self.cell) <= 2100 or len(self.values) >= SAMPLE_SIZE:
            with suppress(ValueError):
                numbers = [float(value) for value in self.values]
                return not min(numbers) - 1 <= int(self.cell) <= max(numbers) + 1
        return False


class HeaderCandidate:
    """A row that may be the header."""

    def __init__(self, row: Row, body: Sequence[Row]) -> None:
        self.row, self.body = row, body
        self.columns = [
            ColumnSample(
                cell,
                [r[n] for r in body if n < len(r) and r[n].lower() not in NUMERIC_MISSING_TOKENS],
            )
            for n, cell in enumerate(row[:MAX_SAMPLED_COLUMNS])
        ]
        self.text_columns = [
            column for column in self.columns if column.values and not column.is_numeric
        ]
        numeric_columns = [column for column in self.columns if column.is_numeric]
        self.words = [column.cell for column in numeric_columns if is_word(column.cell)]
        self.numbers = [column for column in numeric_columns if NUMBER.fullmatch(column.cell)]

    @property
    def has_measurements(self) -> bool:
        """Whether the row has numbers in numeric columns, other than a sequence such as years."""
        return bool(self.numbers) and not is_integer_sequence(
            [column.cell for column in self.numbers]
        )

    @property
    def has_units(self) -> bool:
        return bool(self.words) and not self.numbers and all(map(UNIT.fullmatch, self.words))

    @property
    def is_header_continuation(self) -> bool:
        """Whether this row, below a header, is a further header row, such as one of units."""
        if self.numbers or any(map(ERROR_TOKEN.fullmatch, self.words)):
            return False
        has_data = any(
            column.cell in column.values or column.is_code or ANY_DATE.fullmatch(column.cell)
            for column in self.text_columns
        )
        # `closed, unknown` may be data, unless the row's text columns are also blank.
        is_unnamed = all(not column.cell for column in self.text_columns) and bool(
            self.text_columns
        )
        are_phrases = all(" " in word for word in self.words)
        is_description = len(set(self.words)) > 1 and (is_unnamed or are_phrases)
        is_dimensionless = is_unnamed and set(filter(None, self.row)) == {"-"}
        return not has_data and (self.has_units or is_description or is_dimensionless)

    def find_invalid_cell(self) -> str | None:
        """Return a word in a row of measurements, which would be lost if read as the header."""
        if not 0 < len(self.words) <= len(self.numbers) or COMMON_NAME.fullmatch(self.words[0]):
            return None
        return self.words[0] if self.has_measurements and not self._is_above_row_names() else None

    def classify_row(self) -> RowKind:
        if not self.body:
            return RowKind.DATA if any(map(NUMBER.fullmatch, self.row)) else RowKind.HEADER
        if self._is_above_row_names():
            return RowKind.HEADER
        n_repeats = sum(cell in values for cell, values in self.text_columns)
        if not n_repeats and any(_is_common_name(*column) for column in self.text_columns):
            return RowKind.HEADER
        if self.words:
            return RowKind.AMBIGUOUS if self._is_possibly_invalid_data() else RowKind.HEADER
        if self.numbers or is_integer_sequence(self.row):
            if self._has_numeric_names():
                return RowKind.LIKELY_HEADER
            is_default_header = list(self.row[:3]) == ["0", "1", "2"] and is_integer_sequence(
                self.row
            )
            return RowKind.LIKELY_DATA if is_default_header else RowKind.DATA
        return self._classify_text_row(n_repeats)

    def _is_possibly_invalid_data(self) -> bool:
        """Whether the words in numeric columns may be invalid data cells rather than names."""
        if len(set(self.words)) > 1 or any(map(COMMON_NAME.fullmatch, self.row)):
            return False
        is_single_cell = not any(self.row[1:]) and any(any(row[1:]) for row in self.body)
        has_data = any(
            column.cell in column.values or column.is_data_like for column in self.text_columns
        )
        return is_single_cell or has_data or bool(ERROR_TOKEN.fullmatch(self.words[0]))

    def _classify_text_row(self, n_repeats: int) -> RowKind:
        text_columns = [column for column in self.text_columns if column.cell]
        categories = [cell for cell, values in text_columns if 2 * len(set(values)) <= len(values)]
        if not text_columns or 2 * n_repeats > len(categories):
            return RowKind.DATA
        if categories or any(column.is_above_dates_or_lists for column in text_columns):
            return RowKind.HEADER
        has_blanks = any(column.is_numeric for column in self.columns)
        if any(column.has_distinct_style for column in text_columns):
            return RowKind.AMBIGUOUS if has_blanks else RowKind.LIKELY_HEADER
        # In an edge list, a source also occurs as a target.
        is_edge = any(
            column.cell in other.values for column in text_columns for other in text_columns
        )
        if is_edge or any(column.is_data_like for column in text_columns):
            return RowKind.DATA
        return RowKind.LIKELY_DATA if has_blanks else RowKind.AMBIGUOUS

    def _is_above_row_names(self) -> bool:
        """Whether the row lists a matrix's row names, or has a blank cell above a saved index."""
        names, cells = [row[0] for row in self.body], list(self.row[1:])
        is_matrix = len(set(names)) == len(names) > 1 and set(names) <= set(cells)
        if self.row[0] or not cells:
            return is_matrix and len(set(cells)) == len(cells) > 2 and is_word(self.row[0])
        return (
            is_matrix
            or is_integer_sequence(cells)
            or (names[0] in ("0", "1") and is_integer_sequence(names))
        )

    def _has_numeric_names(self) -> bool:
        """Whether the row's numbers are column names, such as pandas' 0, 1, 2 or years."""
        columns = self.columns if is_integer_sequence(self.row) else self.numbers
        if not is_integer_sequence([column.cell for column in columns]):
            return False
        if 2 * sum(column.is_outlier for column in columns) > len(columns):
            return True
        # A sequence this long is a header, unless the first column repeats it, as in a matrix.
        first_column = [self.row[0], *(row[0] for row in self.body)]
        return len(columns) > 5 and first_column[:5] != list(self.row[:5])


def _mask_characters(cell: str) -> str:
    """Return `cell` with `a` for each letter and `0` for each number."""
    return re.sub(r"[-+]?\d+", "0", re.sub(r"[^\W\d]", "a", cell))


def _is_common_name(cell: str, values: Sequence[str]) -> bool:
    n_common = sum(bool(COMMON_NAME.fullmatch(value)) for value in values)
    return bool(COMMON_NAME.fullmatch(cell)) and 10 * n_common < len(values)
