"""Detects the delimiter of a text file."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from exemplar_jobs.schemas.problems import make_file_error, quote
from exemplar_worker.files.header import INTEGER, NUMBER, is_word
from exemplar_worker.files.patterns import DATE

# Earlier ones win a tie: commas are often inside the cells of a file with semicolons.
DELIMITERS = "\t;|,"
COMMA_NUMBER = re.compile(r"-?\d+(,\d+)?")
COMMA_OUTSIDE_NUMBERS = re.compile(r"\D,|,\D")
QUOTED = re.compile(r'"[^"]*"')
SINGLE_VALUE = re.compile(rf"{DATE}|(SRID=\d+;)?(?i:POINT) ?Z?M? ?\([^()]*\)")
MAX_SAMPLED_COLUMNS = 100


def split_rows(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    """Return a `csv.reader` over `lines`. Its `line_num` counts the lines consumed."""
    csv.field_size_limit(2**31 - 1)
    if delimiter == " ":
        lines = (line.strip(" \r\n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def is_lower_triangular(widths: list[int]) -> bool:
    """Whether the row `widths` increase by one, as in a lower-triangular matrix."""
    return len(widths) > 2 and widths == list(range(widths[0], widths[0] + len(widths)))


def detect_delimiter(sample: list[str]) -> str:
    """Return the delimiter that splits the most lines of `sample` into equal cell counts."""
    lines = [line for line in sample if line.strip()]
    if 2 * sum(bool(SINGLE_VALUE.fullmatch(line.strip())) for line in lines) > len(lines):
        # A single column of dates or points, which may contain spaces and commas.
        return "\t"
    scores = {delimiter: _score_delimiter(lines, delimiter) for delimiter in DELIMITERS}
    best_score = max(scores.values())
    if best_score < 0.4:
        if _is_space_delimited(lines):
            return " "
        # A single column. The least frequent delimiter avoids splitting its cells.
        return "," if lines and "," in lines[0] else min(DELIMITERS, key="".join(lines).count)
    delimiter = next(mark for mark, score in scores.items() if score >= 0.8 * best_score)
    if best_score == 1 and delimiter not in lines[0]:
        # It separates values inside a cell, since another delimiter also splits the header.
        delimiter = max(scores, key=scores.__getitem__)
    if delimiter != ",":
        return delimiter
    if _is_one_column_with_commas(lines):
        return ";"
    are_decimal = not any(COMMA_OUTSIDE_NUMBERS.search(QUOTED.sub("", line)) for line in lines)
    return " " if are_decimal and min(map(_count_numbers, _split_lower_half(lines))) > 1 else ","


def _score_delimiter(lines: list[str], delimiter: str) -> float:
    """Return the fraction of `lines` that have the most common cell count above 1."""
    widths = list(map(len, split_rows(lines, delimiter)))
    if is_lower_triangular(widths[1:]):
        return 1
    counts = Counter(widths)
    return max((n for width, n in counts.items() if width > 1), default=0) / max(len(widths), 1)


def _split_lower_half(lines: list[str]) -> list[list[str]]:
    """Split the second half of `lines`, which is below any title, at spaces."""
    rows = list(split_rows(lines, " "))
    return rows[len(rows) // 2 :]


def _count_numbers(row: list[str]) -> int:
    return sum(
        not is_word(cell) for cell in row[:MAX_SAMPLED_COLUMNS] if any(map(str.isalnum, cell))
    )


def _is_space_delimited(lines: list[str]) -> bool:
    """Whether spaces separate columns, rather than the words of one text such as an address."""
    rows = _split_lower_half(lines)
    if not rows or max(map(len, rows)) < 2:
        return False
    width, n_regular = Counter(map(len, rows)).most_common(1)[0]
    if all(QUOTED.match(line) for line in lines):
        return True
    n_numbers = sorted(map(_count_numbers, rows))[len(rows) // 2]
    if n_numbers > 1 and 2 * n_numbers >= min(width, MAX_SAMPLED_COLUMNS):
        return True
    if not n_numbers or n_regular < 0.8 * len(rows):
        return False
    upper_rows = [line.split() for line in lines[: max(len(lines) // 2, 1)]]
    has_header = any(len(row) == width and all(map(is_word, row)) for row in upper_rows)
    numbers = [cell for row in rows for cell in row if NUMBER.fullmatch(cell)]
    if has_header or len(upper_rows[0]) != width:
        return has_header
    has_measurements = n_regular == len(rows) and not all(map(INTEGER.fullmatch, numbers))
    pairs = [row for row in map(str.split, lines) if len(row) == width > 2]
    is_edge_list = not {row[0] for row in pairs}.isdisjoint(row[1] for row in pairs)
    if has_measurements or is_edge_list:
        return True
    if width > 3 or any(is_word(row[-1]) for row in rows):
        return False
    raise make_file_error(
        t"{quote(lines[0].strip())} may be one text or several cells; "
        t"set {'delimiter':field} to a space, or to a tab to keep each line whole"
    )


def _is_one_column_with_commas(lines: list[str]) -> bool:
    """Whether `lines` are a name above numbers such as 1,5, not a title above integer pairs."""
    first, *cells = (line.strip() for line in lines)
    if "," in first or not is_word(first) or not all(map(COMMA_NUMBER.fullmatch, cells)):
        return False
    if " " not in first or any(re.search(r"^[^,]*$|,0\d|^-0,", cell) for cell in cells):
        return True
    raise make_file_error(
        t"{quote(cells[0])} below {quote(first)} may be two numbers or one with a decimal comma; "
        t"set {'delimiter':field} to a comma or a semicolon"
    )
