"""Infers the name, type and metadata of each column of a grid."""

import math
import re
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from exemplar_jobs.formats.npy import find_non_finite
from exemplar_jobs.formats.stored_structs import (
    ColumnMetadata,
    DatasetHeader,
    NonFiniteLocations,
    WarningMessage,
)
from exemplar_jobs.schemas import Limits, UploadOptions
from exemplar_jobs.schemas.messages import serialize_message
from exemplar_jobs.schemas.problems import make_file_error, quote, quote_values
from exemplar_jobs.tables.column_names import POSTCODE, has_name_like
from exemplar_worker.files.cells import count_true, find_first_true, match_cells
from exemplar_worker.files.contents import detect_content, is_bits_or_dates
from exemplar_worker.files.coordinates import find_axis_order
from exemplar_worker.files.durations import is_time_axis
from exemplar_worker.files.grid import Grid, is_blank
from exemplar_worker.files.missing_codes import flag_missing_codes, mask_missing_codes
from exemplar_worker.files.numbers import NOT_A_NUMBER, NumberReader, ParsedNumbers, sample_cells
from exemplar_worker.files.patterns import MISSING_TOKENS
from exemplar_worker.files.table import Table, TypedColumn, fold_category
from exemplar_worker.files.totals import drop_totals

# Up to this cell count, numbers keep their source text for result.csv, which doubles the size.
MAX_SOURCE_TEXT_CELLS = 1_000_000
# A wider table holds measurements, not edges or codes, and sampling each column would be slow.
MAX_SAMPLED_COLUMNS = 100
ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*)|.*[a-z](Id|ID)")
# Names of the index columns that pandas, R and GIS programs add.
INDEX_NAME = re.compile(
    r"unnamed: \d+(\.\d+)?|\.\.\.1|__index_level_\d+__|rownames|objectid(_\d+)?|(ogc_)?fid|rowid",
    re.IGNORECASE,
)
COUNTER_NAME = re.compile(
    r"#|index|idx|[go]id|((row|s|sl|sr|serial)[\W_]*)?(no|nr|num|number)\.?|row|key", re.IGNORECASE
)
# A column with more distinct values is not categorical, so case folding is skipped.
MAX_FOLDED_VALUES = 10_000
# Arrow string arrays have 32-bit offsets.
MAX_TEXT_BYTES = 2_000_000_000


def infer_column_types(grid: Grid, options: UploadOptions, limits: Limits) -> Table:
    if not grid.is_typed:
        grid.drop_empty_rows()
    if not grid.n_rows:
        raise make_file_error("the table has no rows of data")
    limits.check_shape(grid.n_rows, len(grid.columns), "file", row_limit="max_edges")
    grid.declared_text = frozenset(map(_normalize_name, grid.declared_text))
    grid.nested = frozenset(map(_normalize_name, grid.nested))
    originals = {_normalize_name(name): cells for name, cells in grid.originals.items()}
    names = _name_columns(grid, limits)
    texts = [column for column in grid.columns if pa.types.is_string(column.type)]
    reader = NumberReader(texts, "." if grid.is_typed else options.decimal, grid.delimiter)
    drop_totals(grid, reader)
    with ThreadPoolExecutor(min(pa.cpu_count(), 8)) as pool:
        columns = list(
            pool.map(lambda *c: _infer_column_type(grid, reader, *c), names, grid.columns)
        )
        spellings = MISSING_TOKENS.union(*(column.metadata.missing_spellings for column in columns))
        text_columns = [column for column in columns if column.numbers is None]
        list(pool.map(lambda column: _describe_text(column, spellings, grid), text_columns))
    for index, column in enumerate(columns):
        _flag_identifier(column, index, grid)
        column.keep_original(originals.get(column.metadata.name))
    if options.missing_values:
        for column in mask_missing_codes(columns, options.missing_values):
            _count_missing_values(column, grid)
    else:
        flag_missing_codes(columns, grid)
    header = DatasetHeader(
        "table",
        grid.n_rows,
        len(columns),
        [column.metadata for column in columns],
        has_header=grid.names is not None,
        skipped_rows=grid.skipped_rows,
        warnings=grid.warnings,
        first_line=None if grid.lines is None else grid.lines.first,
        day_first=options.day_first,
        read_as=grid.read_as,
        min_year=options.min_year,
        similarity_evidence=grid.similarity_evidence,
    )
    return Table(header, columns, grid.lines)


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))


def _name_columns(grid: Grid, limits: Limits) -> list[str]:
    """Drop empty unnamed columns from `grid`, and return unique names for the others."""
    header_names = list(map(_normalize_name, grid.names or ()))
    header_names += [""] * (len(grid.columns) - len(header_names))
    kept = [
        (name, column)
        for name, column in zip(header_names, grid.columns, strict=False)
        if name or not pa.types.is_string(column.type) or not _is_empty(column)
    ]
    grid.columns = [column for _, column in kept]
    if grid.names is not None and len(kept) > 1 and not kept[0][0]:
        grid.index_columns = 1
    names: dict[str, None] = {}
    renamed = []
    for position, (name, _) in enumerate(kept, 1):
        limits.check("max_string_length", len(name), "file", f"characters in name {position}")
        unique_name = name or f"column_{position}"
        while unique_name in names:
            unique_name += f"_{position}"
        names[unique_name] = None
        renamed += [unique_name] if name and unique_name != name else []
    if renamed:
        message = f"Columns that repeat an earlier name were renamed: {quote_values(renamed)}."
        grid.warnings.append(WarningMessage("columns_renamed", message))
    return list(names)


def _is_empty(cells: pa.ChunkedArray) -> bool:
    return bool(is_blank(cells[:100]).all() and is_blank(cells).all())


def _infer_column_type(
    grid: Grid, reader: NumberReader, name: str, cells: pa.ChunkedArray
) -> TypedColumn:
    is_id = bool(ID_NAME.fullmatch(name))
    parsed: ParsedNumbers | None
    if pa.types.is_decimal(cells.type):
        strings = cells.cast(pa.string())
        parsed = ParsedNumbers(strings.cast(pa.float64()), strings)
    elif not pa.types.is_string(cells.type):
        return _describe_numbers(TypedColumn(ColumnMetadata(name, "number", 0), cells), grid)
    elif (
        name in grid.declared_text
        or has_name_like(name, POSTCODE)
        or (not is_id and is_bits_or_dates(cells))
    ):
        parsed = None
    else:
        parsed = reader.parse_column(cells)
    if parsed is None:
        return TypedColumn(ColumnMetadata(name, "text", 0), text=cells)
    if parsed.numbers is None:
        cell = quote(cells[parsed.bad_row].as_py().strip())
        problem = t"{grid.format_location(parsed.bad_row, name)}: {cell} {parsed.reason}"
        if parsed.bad_row == 0 and grid.header_rows and parsed.reason == NOT_A_NUMBER:
            problem += (
                t" (if this row is part of the header, set "
                t"{'header_rows', grid.header_rows + 1:field})"
            )
        text, parts = serialize_message(problem)
        metadata = ColumnMetadata(name, "mixed", 0, problem=text, problem_parts=parts)
        return TypedColumn(metadata, text=cells)
    metadata = ColumnMetadata(name, "number", 0, missing_spellings=sorted(parsed.missing_spellings))
    column = _describe_numbers(TypedColumn(metadata, parsed.numbers, parsed.normalized_text), grid)
    is_exact = metadata.type == "number" and _cast_to_integers(column)
    is_large = grid.n_rows * len(grid.columns) > MAX_SOURCE_TEXT_CELLS
    if (
        is_exact
        and is_large
        and (column.has_integers or not (is_id or _has_significant_zeros(column, grid)))
    ):
        column.text = None
    return column


def _has_significant_zeros(column: TypedColumn, grid: Grid) -> bool:
    """Whether trailing zeros distinguish values, as in 250.1 and 250.10, which may be ids."""
    if len(grid.columns) > MAX_SAMPLED_COLUMNS or column.text is None:
        return False
    fractions = [cell.partition(".")[2] for cell in sample_cells(column.text).to_pylist()]
    has_trailing_zeros = any(
        digits[1:].endswith("0") and digits.isdecimal() for digits in fractions
    )
    return has_trailing_zeros and len(set(map(len, fractions))) > 1


def _describe_numbers(column: TypedColumn, grid: Grid) -> TypedColumn:
    assert column.numbers is not None
    numbers, metadata, rows = column.numbers, column.metadata, {}
    if not math.isfinite(pc.sum(numbers, min_count=0).as_py()):
        rows = find_non_finite(column.to_numbers())
        column.numbers = numbers = pc.if_else(pc.is_nan(numbers), None, numbers)
    elif numbers.null_count:
        rows = {"missing": find_first_true(pc.is_null(numbers))}
    metadata.non_finite = NonFiniteLocations(
        **{kind: grid.format_location(row, metadata.name) for kind, row in rows.items()}
    )
    metadata.n_missing = numbers.null_count
    if metadata.n_missing == len(numbers):
        metadata.type = "empty"
    if len(grid.columns) <= MAX_SAMPLED_COLUMNS and pa.types.is_floating(numbers.type):
        head = numbers[:100].to_numpy()
        metadata.has_fractions = bool((np.floor(head) < head).any())
    return column


def _count_missing_values(column: TypedColumn, grid: Grid) -> None:
    is_missing = pc.is_null(column.to_nullable_text() if column.numbers is None else column.numbers)
    column.metadata.n_missing = count_true(is_missing)
    column.metadata.non_finite.missing = grid.format_location(
        find_first_true(is_missing), column.metadata.name
    )


def _cast_to_integers(column: TypedColumn) -> bool:
    """Cast an integral column to int32 or int64. False if that would lose digits, as in 007."""
    assert column.numbers is not None
    numbers, text = column.numbers, column.text
    if any(count_true(pc.not_equal(pc.floor(part), part)) for part in (numbers[:100], numbers)):
        return True
    max_magnitude = max(map(abs, pc.min_max(numbers).as_py().values()))
    # Strings with a leading zero or a sign sort before "1".
    prefixed = pc.filter(text, pc.less(text, "1"))
    if max_magnitude >= 2**53 or count_true(match_cells(pc.unique(prefixed), r"0[0-9]+|\+[0-9]+")):
        return False
    column.numbers = numbers.cast(pa.int32() if max_magnitude < 2**31 else pa.int64(), safe=False)
    return True


def _normalize_text(column: TypedColumn) -> pa.Array:
    """Trim and NFC-normalize `column.text` in place, and return its distinct values."""
    distinct = pc.unique(column.text)
    normalized = pc.utf8_trim_whitespace(distinct)
    if count_true(is_non_ascii := pc.invert(pc.string_is_ascii(normalized))):
        composed = [
            unicodedata.normalize("NFC", w) for w in normalized.filter(is_non_ascii).to_pylist()
        ]
        normalized = pc.replace_with_mask(normalized, is_non_ascii, pa.array(composed))
    if normalized.equals(distinct):
        return distinct
    column.text = normalized.take(pc.index_in(column.text, distinct))
    return pc.unique(normalized)


def _describe_text(column: TypedColumn, missing_tokens: frozenset[str], grid: Grid) -> None:
    if column.to_text().nbytes > MAX_TEXT_BYTES:
        raise make_file_error(
            f"the column {quote(column.metadata.name)} holds more than 2 GB of text; save vectors "
            "as .npy or as lists in Parquet, and leave out text that is not needed"
        )
    distinct = _normalize_text(column)
    metadata, text = column.metadata, column.to_text()
    is_missing = pc.is_in(pc.ascii_lower(distinct), pa.array(sorted(missing_tokens)))
    missing, values = (
        distinct.filter(is_missing).to_pylist(),
        distinct.filter(pc.invert(is_missing)),
    )
    metadata.max_text_length = pc.max(pc.utf8_length(distinct)).as_py()
    if "NA" in missing and _has_only_country_codes(values):
        missing.remove("NA")
    n_distinct = len(distinct) - len(missing)
    if len(distinct) <= MAX_FOLDED_VALUES and metadata.type == "text":
        n_distinct = len(
            {fold_category(word) for word in distinct.to_pylist() if word not in missing}
        )
    metadata.n_distinct = n_distinct
    metadata.missing_spellings = missing
    if missing:
        missing_mask = pc.is_in(text, pa.array(missing))
        metadata.n_missing = count_true(missing_mask)
        metadata.non_finite = NonFiniteLocations(
            missing=grid.format_location(find_first_true(missing_mask), metadata.name)
        )
    metadata.is_distinct = len(distinct) == len(text) and "" not in missing
    # Categories that never repeat carry no information for clustering.
    n_values = len(text) - metadata.n_missing
    metadata.is_constant = n_distinct == 1 and len(text) > 2
    is_mostly_unique = len(text) >= 20 and n_distinct >= 0.9 * n_values
    is_unique = metadata.is_distinct and n_distinct == n_values > 2
    if metadata.type == "text":
        metadata.holds, metadata.length = detect_content(text)
        metadata.holds = metadata.holds or ("nested" if metadata.name in grid.nested else None)
        if metadata.length == 2:
            metadata.axis_order = find_axis_order(metadata, text)
        is_text_or_time = metadata.holds in (None, "times")
        metadata.identifies_rows = is_text_or_time and (is_mostly_unique or is_unique)


def _has_only_country_codes(values: pa.Array) -> bool:
    return len(values) > 0 and count_true(match_cells(values, "[A-Z]{2}")) >= 0.8 * len(values)


def _flag_identifier(column: TypedColumn, index: int, grid: Grid) -> None:
    metadata = column.metadata
    is_counter = bool(COUNTER_NAME.fullmatch(metadata.name))
    # Without a header, a saved index can only be detected from its values.
    is_unnamed = grid.names is None and index == 0 and len(grid.columns) > 2 and grid.n_rows > 9
    is_marked = index < grid.index_columns and (grid.is_typed or not _is_measurement(column))
    has_index_name = bool(INDEX_NAME.fullmatch(metadata.name))
    metadata.is_saved_index = is_marked or has_index_name
    metadata.is_named_index = is_marked and grid.is_typed and not has_index_name
    metadata.identifies_rows |= metadata.is_saved_index or bool(ID_NAME.fullmatch(metadata.name))
    metadata.is_row_counter = column.has_integers and _is_consecutive(column.numbers)
    metadata.is_row_counter |= metadata.holds == "durations" and bool(
        is_time_axis(column.to_text())
    )
    if metadata.type != "number" or not (metadata.identifies_rows or is_counter or is_unnamed):
        return
    metadata.is_distinct = metadata.is_row_counter or _has_distinct_names(column.to_ids())
    if metadata.is_distinct and column.has_integers:
        metadata.is_saved_index |= is_counter and index == 0 and metadata.name.lower() == "index"
        metadata.identifies_rows |= is_counter or (
            metadata.is_row_counter and column.to_numbers()[0] in (0, 1)
        )


def _has_distinct_names(names: pa.ChunkedArray) -> bool:
    has_blanks = pa.types.is_string(names.type) and is_blank(names).any()
    return not has_blanks and len(pc.unique(names)) == len(names)


def _is_consecutive(numbers: pa.ChunkedArray) -> bool:
    first = numbers[0].as_py()
    if numbers.null_count or numbers[-1].as_py() != first + len(numbers) - 1:
        return False
    return bool((np.diff(numbers.to_numpy()) == 1).all())


def _is_measurement(column: TypedColumn) -> bool:
    """Whether the column has unsorted non-integers, and so is an unnamed feature, not an index."""
    if column.metadata.type != "number" or column.has_integers:
        return False
    values = column.to_numbers()
    return bool((values != np.floor(values)).any() and not (np.diff(values) > 0).all())
