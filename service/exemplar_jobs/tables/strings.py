"""Detects a table of names or records, and selects its text columns."""

from exemplar_jobs.formats.stored_structs import ColumnMetadata
from exemplar_jobs.schemas import Input
from exemplar_jobs.schemas.inputs import STRING_METRICS
from exemplar_jobs.schemas.problems import make_field_error, quote_values
from exemplar_jobs.tables.column_lookup import ColumnPredicate, Columns
from exemplar_jobs.tables.column_names import (
    CONTACT,
    KEY,
    POSTCODE,
    has_name_like,
    is_label,
)
from exemplar_jobs.tables.context import TableContext
from exemplar_jobs.tables.features import DATE_REASON, get_default_exclusions

# Free text, unlike a category, has over this many distinct values, and over one per this many rows.
MIN_DISTINCT_TEXTS, ROWS_PER_TEXT = 50, 20


def select_string_columns(context: TableContext) -> None:
    columns, metric, fitted = context.columns, context.schema.metric, context.fitted_names
    if features := context.roles.features:
        features = context.sort_as_fitted(features)
    elif len(fitted) > 1:
        features = [columns.find_column(name, "input.dataset") for name in fitted]
    elif fitted:
        features = columns.find_matches(fitted[0])[:1]
    if not features:
        is_record = metric == "ngram" and not context.parent
        find_columns = _find_record_columns if is_record else _find_string_column
        features = find_columns(columns, context.list_unassigned())
    accepts_multiple = metric == "ngram" or (metric is None and context.request.columns is not None)
    if not features or (len(features) > 1 and not accepts_multiple):
        names = quote_values(list(columns.index_by_name))
        raise make_field_error(
            context.features_location,
            t"name the one column of strings in {'columns':field}, out of {names}; "
            t"{'metric', 'ngram':field} takes several",
        )
    context.roles.features = features


def _is_text(column: ColumnMetadata) -> bool:
    is_code = has_name_like(column.name, POSTCODE) or has_name_like(column.name, CONTACT)
    return column.holds is None and (column.type == "text" or is_code)


def _is_free_text(column: ColumnMetadata, n_rows: int) -> bool:
    threshold = min(n_rows // 2, max(MIN_DISTINCT_TEXTS, n_rows // ROWS_PER_TEXT))
    return column.type == "text" and column.holds is None and column.n_distinct > threshold


def _has_no_distinct_count(column: ColumnMetadata, n_rows: int) -> bool:
    """Store format 1 lacks `n_distinct`, so it is 0 there even for a column that has values."""
    return column.type == "text" and not column.n_distinct and column.n_missing < n_rows


def _drop_non_features(columns: Columns, indices: list[int]) -> list[int]:
    """Return `indices` without the columns that are empty, or that hold ids, dates or labels."""
    reasons = get_default_exclusions(columns) | {
        DATE_REASON: lambda column: column.holds == "times",
        "they number the rows": lambda column: (
            column.is_saved_index
            or column.is_row_counter
            or has_name_like(column.name, KEY)
            or (column.identifies_rows and column.type == "number")
        ),
    }
    for reason, predicate in reasons.items():
        if len(excluded := [i for i in indices if predicate(columns[i])]) < len(indices):
            indices = columns.exclude_columns(indices, excluded, reason)
    return indices


def is_string_table(request: Input, columns: Columns, variant: str) -> bool:
    """Whether a table without `read_as` is strings: by `metric`, or for `auto` by its columns."""
    if request.metric is not None or variant != "auto":
        return request.metric in STRING_METRICS
    return bool(find_text_columns(request, columns))


def find_text_columns(request: Input, columns: Columns) -> list[int]:
    """Return the text column indices of a table of names or records, and [] for any other."""
    if request.category_columns or request.scale not in (None, "none") or request.missing:
        return []
    if not (indices := columns.expand_names(request.columns, "input.columns")):
        explicit = [
            value for name, value in request if name.endswith("_column") and value is not None
        ]
        assigned = {index for name in explicit for index in columns.find_matches(name)}
        indices = _drop_non_features(columns, [i for i in range(len(columns)) if i not in assigned])
    metadata = [columns[index] for index in indices]
    if not metadata or not all(map(_is_text, metadata)):
        return []
    if len(metadata) > 1 and any(
        _has_no_distinct_count(column, columns.table.n_rows) for column in metadata
    ):
        raise make_field_error(
            "input.metric",
            t"an earlier release stored this table without the counts that tell records from "
            t"categories; set {'metric', 'ngram':field} for records or {'metric', 'gower':field} "
            t"for categories, or upload it again",
        )
    n_free_text = sum(_is_free_text(column, columns.table.n_rows) for column in metadata)
    n_categories = sum(column.type == "text" for column in metadata) - n_free_text
    return (
        indices if len(metadata) == 1 == n_categories or 0 < n_free_text**2 >= n_categories else []
    )


def _find_record_columns(columns: Columns, indices: list[int]) -> list[int]:
    """For `ngram`: return those of `indices` that hold a record's text."""
    indices = _drop_non_features(columns, indices)
    non_text = [
        index
        for index in indices
        if not _is_text(columns[index]) and columns[index].type != "mixed"
    ]
    if len(non_text) == len(indices):
        return indices
    return columns.exclude_columns(indices, non_text, "they hold no text")


def _find_string_column(columns: Columns, indices: list[int]) -> list[int]:
    """For an edit distance: return the likeliest of `indices`, or several if they tie."""
    indices = [index for index in indices if columns[index].type != "empty"]
    predicate: ColumnPredicate
    for predicate in (
        lambda column: column.name.casefold() != "id" and not column.is_saved_index,
        lambda column: column.type != "number",
        lambda column: column.holds is None,
        lambda column: not is_label(column.name),
        lambda column: column.identifies_rows,
    ):
        indices = [index for index in indices if predicate(columns[index])] or indices
    return indices
