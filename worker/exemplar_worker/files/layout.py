"""Locates the header and the first data row among a sheet's first rows, below any title."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise, repeat

from exemplar_jobs.formats.stored_structs import WarningMessage
from exemplar_jobs.schemas import UploadOptions
from exemplar_jobs.schemas.problems import make_file_error, quote
from exemplar_worker.files.header import (
    COMMON_NAME,
    INTEGER,
    NUMBER,
    ColumnSample,
    HeaderCandidate,
    Row,
    RowKind,
    is_word,
)

HEAD_ROWS = 200
MAX_PREAMBLE_ROWS = 50
MAX_HEADER_ROWS = 4
# With more columns, a title rarely has as many cells as the table.
MAX_NARROW_COLUMNS = 3


@dataclass
class Layout:
    start: int
    """The first row below any title and header."""
    names: list[str] | None
    warnings: list[WarningMessage] = field(default_factory=list)
    header_rows: int = 0

    @property
    def skipped_rows(self) -> int:
        return self.start - (self.names is not None)


def find_layout(head: Sequence[Row], options: UploadOptions, lines: Sequence[int]) -> Layout:
    """`head` is the file's first rows, and `lines` the line number on which each starts."""
    stripped = enumerate([cell.strip() for cell in row] for row in head)
    rows = {index: row for index, row in stripped if any(row)}
    if not rows:
        raise make_file_error("the file holds no table")
    start = _find_table_start(rows) if options.skip_rows is None else min(rows)
    body = [row for index, row in rows.items() if index > start]
    first_row = _align_header(rows[start], body)
    if options.header_rows and options.header is False:
        raise make_file_error(
            t"cannot be combined with {'header', False:field}", "query.header_rows"
        )
    is_header, warnings = True if options.header_rows else options.header, list[WarningMessage]()
    if is_header is None:
        is_header, warnings = _detect_header(HeaderCandidate(first_row, body), lines[start])
    if start > min(rows):
        title = quote(next(filter(None, rows[min(rows)])))
        message = (
            t"The text above line {lines[start]}, starting with {title}, was skipped as a title. "
            t"{'skip_rows':field} overrides this."
        )
        warnings.append(WarningMessage.from_message("rows_skipped", message))
    if not is_header:
        return Layout(start, None, warnings)
    header_rows = options.header_rows or _count_header_rows(first_row, body)
    if header_rows > len(body) + 1:
        raise make_file_error("the table has no rows of data")
    end = [index for index in rows if index >= start][header_rows - 1]
    if header_rows > 1 and options.header_rows is None:
        message = (
            t"The header was taken to end on line {lines[end]}. "
            t"{'header_rows':field} overrides this."
        )
        warnings.append(WarningMessage.from_message("rows_skipped", message))
    return Layout(end + 1, _join_names(first_row, body[: header_rows - 1]), warnings, header_rows)


def _count_header_rows(names: Row, body: Sequence[Row]) -> int:
    """Count the header rows, given the first one, `names`, and the rows below it, `body`."""
    count = 1
    while count < min(MAX_HEADER_ROWS, len(body) - 1):
        # A name that is merged across the header's rows is repeated in each.
        cells = zip(body[count - 1], chain(names, repeat("")), strict=False)
        row = ["" if cell == name else cell for cell, name in cells]
        if not HeaderCandidate(row, body[count:]).is_header_continuation:
            break
        count += 1
    return count


def _join_names(names: list[str], lower_rows: Sequence[Row]) -> list[str]:
    """Append the cells of `lower_rows` to those `names` that are blank or duplicated."""
    names = list(names)
    for row in lower_rows:
        cells = [*row, *[""] * len(names)][: len(names)]
        # A name that is merged across columns is stored only in the first.
        for index in range(1, len(names)):
            if not names[index] and cells[index] and cells[index - 1]:
                names[index] = names[index - 1]
        counts = Counter(names)
        names = [
            name if name and counts[name] == 1 else f"{name} {cell}".strip()
            for name, cell in zip(names, cells, strict=True)
        ]
    return names


def _detect_header(candidate: HeaderCandidate, line: int) -> tuple[bool, list[WarningMessage]]:
    """Return whether `candidate` is the header, and any warnings. Raise if it is ambiguous."""
    if word := candidate.find_invalid_cell():
        raise make_file_error(
            t"line {line} has the word {quote(word)} in column {candidate.row.index(word) + 1} "
            t"but numbers in others; correct it, or set {'header', True:field} if it holds the "
            t"column names"
        )
    start = f"{line}, which starts with {quote(next(filter(None, candidate.row), ''))},"
    match candidate.classify_row():
        case RowKind.AMBIGUOUS:
            raise make_file_error(
                t"line {start} may hold the column names or data; set {'header', True:field} or "
                t"{'header', False:field}, or {'skip_rows':field} if it is a title"
            )
        case RowKind.LIKELY_HEADER:
            message = (
                t"Line {start} was taken as the column names. If it is data, set "
                t"{'header', False:field}."
            )
            return True, [WarningMessage.from_message("header_assumed", message)]
        case RowKind.LIKELY_DATA:
            message = (
                t"Line {start} was taken as data. If it names the columns, set "
                t"{'header', True:field}."
            )
            return False, [WarningMessage.from_message("header_assumed", message)]
        case verdict:
            return verdict == RowKind.HEADER, []


def _align_header(row: Row, body: Sequence[Row]) -> list[str]:
    """Align a header `row` with `body`: NumPy prefixes it with `#`, and R omits its first cell."""
    widths = set(map(len, body))
    cells = list(row[1:] if row[0] == "#" and widths == {len(row) - 1} else row)
    cells[0] = cells[0].removeprefix("# ")
    if widths == {len(cells) + 1} and (any(other[-1] for other in body) or body[0][0] == cells[0]):
        names = [other[0] for other in body]
        is_header = all(map(is_word, cells)) or cells[: len(names)] == names
        are_names = all(INTEGER.fullmatch(name) or not NUMBER.fullmatch(name) for name in names)
        if are_names and len(set(names)) == len(names) > 1 and is_header:
            return ["", *cells]
    return cells


def _find_table_start(rows: dict[int, list[str]]) -> int:
    """Return the index of the table's first row, given the non-empty `rows` by index.

    Any rows above a header are skipped, but only titles above a table without one.
    """
    indices = list(rows)
    lower_half = [rows[index] for index in indices[len(indices) // 2 :]]
    used_columns = sorted({column for row in lower_half for column, cell in enumerate(row) if cell})
    upper_rows = indices[: min(MAX_PREAMBLE_ROWS, len(indices) - 1)]
    full_rows = [
        index
        for index in upper_rows
        if len(rows[index]) > used_columns[-1]
        and all(rows[index][column] for column in used_columns[1:] or used_columns)
    ]

    def create_candidate(index: int) -> HeaderCandidate:
        return HeaderCandidate(rows[index], [rows[other] for other in indices if other > index])

    for above, index in pairwise(full_rows[:5] if len(used_columns) <= MAX_NARROW_COLUMNS else ()):
        title, header = create_candidate(above), create_candidate(index)
        is_data = title.numbers and not (above == full_rows[0] and title.words)
        if is_data or all(map(COMMON_NAME.fullmatch, title.row)):
            break
        is_separated = index - 1 not in rows or title.row[0].startswith("#")
        is_prose = above == full_rows[0] and _count_spaces(title.row) > _count_spaces(header.row)
        is_prose &= not header.has_units
        is_named = above == full_rows[0] and all(map(COMMON_NAME.fullmatch, header.row))
        # Directly below a header, a single word among numbers is more likely an invalid cell.
        has_words = len(set(header.words)) >= (1 if is_separated else 2) and not header.numbers
        if (is_separated or is_prose) and (has_words or is_named):
            return index
    if (
        full_rows
        and full_rows[0] > indices[0]
        and _is_header_below_title(create_candidate(full_rows[0]), full_rows[0], rows)
    ):
        return full_rows[0]
    non_titles = (
        n for n in indices[: len(upper_rows) + 1] if not _is_title(n, rows, len(used_columns))
    )
    return next(non_titles, indices[0])


def _is_header_below_title(header: HeaderCandidate, index: int, rows: dict[int, list[str]]) -> bool:
    """False if `header` may be data with an invalid cell, or the row above may be the header."""
    is_below_names = header.has_units and sum(map(bool, rows.get(index - 1, ()))) > 1
    if header.classify_row() != RowKind.HEADER or is_below_names:
        return False
    above = [row for other, row in rows.items() if other < index]
    width = sum(map(bool, header.row))
    if header.words and header.has_measurements:
        return all(len(row) < width for row in above) and not header.find_invalid_cell()
    is_sparse = [2 * sum(map(bool, row)) <= width + (not header.row[0]) for row in above]
    if not header.words:
        return all(is_sparse)
    is_separated = index - 1 not in rows or above[-1][0].startswith("#")
    is_invalid_data = len(set(header.words)) == 1 < len(header.words)
    return (
        is_separated or len(above[-1]) != len(header.row) or (is_sparse[-1] and not is_invalid_data)
    )


def _count_spaces(row: Row) -> int:
    return sum(cell.count(" ") for cell in row)


def _is_title(index: int, rows: dict[int, list[str]], table_width: int) -> bool:
    """Whether `rows[index]` is a title. A padded single cell may also be data or a header."""
    row = rows[index]
    cells = [cell for cell in row if cell]
    if cells[0].startswith("#") and len(row) not in (table_width, table_width + 1):
        return True
    if table_width < 2 or cells != [row[0]] or not is_word(row[0]):
        return False
    below = [other for later, other in rows.items() if later > index]
    if below and len(row) + 1 == len(below[0]) < len(below[-1]) and is_word(below[0][0]):
        # The first row of a lower-triangular matrix.
        return not any(map(NUMBER.fullmatch, below[0][1:]))
    if ColumnSample(row[0], [other[0] for other in below]).is_code:
        return False
    if len(row) < table_width or index + 1 not in rows:
        return True
    is_above_names = HeaderCandidate(
        below[0], below[1:]
    ).classify_row() == RowKind.HEADER and not any(map(NUMBER.fullmatch, below[0]))
    return is_above_names or row[0].count(" ") > 1 + max(other[0].count(" ") for other in below)
