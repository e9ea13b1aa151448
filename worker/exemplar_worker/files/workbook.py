"""Reads Excel's xlsx."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, islice

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from exemplar_jobs.formats import Bytes
from exemplar_jobs.formats.stored_structs import WarningMessage
from exemplar_jobs.schemas import Limits, UploadOptions
from exemplar_jobs.schemas.problems import make_file_error, quote, quote_values
from exemplar_worker.files.grid import Grid, RowLines, build_columns
from exemplar_worker.files.layout import HEAD_ROWS, find_layout

FILLED_CELL = re.compile(rb"""c\s[^<>]*?\br\s*=\s*["']([A-Za-z]{1,7})(\d{1,12})["'][^<>]*(?<!/)>""")
SHARED_STRING = re.compile(rb't="s"[^<>]*><(?:\w+:)?v>(\d{1,12})')
LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
# Bytes that calamine allocates per cell of a sheet's used range, including empty cells.
CELL_BYTES = 32


def is_workbook(members: Mapping[str, bytes]) -> bool:
    return "xl/workbook.xml" in members


def read_workbook(
    file: Bytes, members: Mapping[str, bytes], options: UploadOptions, limits: Limits
) -> Grid:
    _check_extent(members, len(file), limits)
    with _translate_calamine_errors():
        book = CalamineWorkbook.from_filelike(io.BytesIO(file))
        # Loading merged ranges parses a sheet a second time.
        has_merged_cells = any(b"mergeCell" in xml for xml in members.values())
        sheet, warnings = _select_sheet(book, options, has_merged_cells)
    n_skipped = options.skip_rows or 0
    rows = _fill_merged_cells(sheet) if has_merged_cells else _iterate_rows(sheet)
    rows = islice(rows, n_skipped, None)
    head = list(islice(rows, HEAD_ROWS))
    layout = find_layout(head, options, range(n_skipped + 1, n_skipped + 1 + len(head)))
    columns = build_columns(chain(head[layout.start :], rows), len(head[0]), limits)
    return Grid(
        columns,
        layout.names,
        RowLines(n_skipped + layout.start + 1),
        skipped_rows=n_skipped + layout.skipped_rows,
        warnings=warnings + layout.warnings,
        header_rows=layout.header_rows,
    )


@contextmanager
def _translate_calamine_errors() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # A panic in calamine raises a class that derives from BaseException and has no module.
        is_panic = type(error).__name__ == "PanicException"
        if is_panic or isinstance(error, OverflowError):
            raise make_file_error(
                "the workbook is damaged, or has a date that is out of range"
            ) from None
        if isinstance(error, CalamineError):
            raise make_file_error("the workbook is damaged") from None
        raise


def _check_extent(members: Mapping[str, bytes], file_size: int, limits: Limits) -> None:
    """Check the expanded size: a small file can address a distant cell or repeat a long string."""
    texts = re.split(rb"<(?:\w+:)?si[ >/]", members.get("xl/sharedStrings.xml", b""))[1:]
    for name, xml in members.items():
        if not name.startswith("xl/worksheets/"):
            continue
        n_rows, letters = 0, set()
        for cell in FILLED_CELL.finditer(xml):
            letters.add(cell[1])
            n_rows = max(n_rows, int(cell[2]))
        n_columns = max(map(_parse_column_letters, letters), default=0)
        limits.check_shape(n_rows, n_columns, "file", row_limit="max_edges")
        shared = (int(match[1]) for match in SHARED_STRING.finditer(xml))
        size = sum(len(texts[index]) for index in shared if index < len(texts))
        size += CELL_BYTES * n_rows * n_columns
        limits.check_unpacked_size(size, file_size)


def _parse_column_letters(letters: bytes) -> int:
    return sum(
        (letter - ord("@")) * 26**power for power, letter in enumerate(reversed(letters.upper()))
    )


def _select_sheet(
    book: CalamineWorkbook, options: UploadOptions, has_merged_cells: bool
) -> tuple[CalamineSheet, list[WarningMessage]]:
    worksheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if options.sheet is not None:
        for candidate in worksheets:
            if candidate.name.casefold() == options.sheet.casefold():
                return book.get_sheet_by_name(
                    candidate.name, load_merged_cells=has_merged_cells
                ), []
        names = quote_values([sheet.name for sheet in worksheets])
        raise make_file_error(
            f"there is no sheet {quote(options.sheet)}; there are {names}", "query.sheet"
        )
    visible = [sheet.name for sheet in worksheets if sheet.visible == SheetVisibleEnum.Visible]
    sheets = {
        name: book.get_sheet_by_name(name, load_merged_cells=has_merged_cells) for name in visible
    }
    sizes = {name: _count_cells(sheet) for name, sheet in sheets.items()}
    if not any(sizes.values()):
        raise make_file_error("the workbook holds no table")
    # A sheet of notes is far smaller than the data beside it.
    tables = [name for name, size in sizes.items() if 4 * size > max(sizes.values())]
    if len(tables) > 1:
        message = (
            t"several sheets hold a table: {quote_values(tables)}; name one in {'sheet':field}"
        )
        raise make_file_error(message)
    others = [name for name, size in sizes.items() if size and name != tables[0]]
    message = (
        t"The sheet {quote(tables[0])} was read; {'sheet':field} selects {quote_values(others)}."
    )
    warnings = [WarningMessage.from_message("sheets_ignored", message)] if others else []
    return sheets[tables[0]], warnings


def _count_cells(sheet: CalamineSheet) -> int:
    return sheet.height * sheet.width


def _iterate_rows(sheet: CalamineSheet) -> Iterator[list[str]]:
    if _count_cells(sheet):
        with _translate_calamine_errors():
            for row in sheet.iter_rows(preserve_errors=True):
                yield [_format_cell(cell) for cell in row]


def _fill_merged_cells(sheet: CalamineSheet) -> Iterator[list[str]]:
    """Repeats a merged cell's value in each row that it spans, unless that row is empty.

    It is not repeated across columns, where it is a title or a label rather than a value of each.
    """
    # The rows start at the sheet's first row, but at its first used column.
    first_column = sheet.start[1] if sheet.start else 0
    ranges_by_row = defaultdict(list)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        if bottom > top:
            ranges_by_row[top].append((left - first_column, bottom))
    active: dict[int, tuple[int, str]] = {}
    for index, row in enumerate(_iterate_rows(sheet)):
        if active and any(row):
            active = {column: merged for column, merged in active.items() if merged[0] >= index}
            for column, (_, value) in active.items():
                row[column] = value
        for column, bottom in ranges_by_row.get(index, ()):
            if 0 <= column < len(row):
                active[column] = bottom, row[column]
        yield row


def _format_cell(cell: object) -> str:
    """Format `cell` as CSV text, so that both formats share one type inference."""
    if isinstance(cell, float):
        # A fourth decimal keeps the number 1.234 from being parsed as 1234.
        text = repr(cell).removesuffix(".0")
        return text + "0" if LIKE_THOUSANDS.fullmatch(text) else text
    return cell.value if isinstance(cell, CellError) else str(cell)
