"""Selects the columns of a table that holds a matrix."""

from exemplar_jobs.schemas.problems import make_field_error, quote
from exemplar_jobs.tables.column_lookup import Columns
from exemplar_jobs.tables.column_names import AMOUNT, CUSTOMER, PLACE_NAME, SOURCE, has_name_like
from exemplar_jobs.tables.context import TableContext


def select_matrix_columns(context: TableContext) -> None:
    columns, roles, unassigned = context.columns, context.roles, context.list_unassigned()
    width = context.parent.n_columns if context.parent else columns.table.n_rows
    numeric = [i for i in unassigned if columns[i].type != "text" and not columns[i].is_saved_index]
    if context.schema.has_candidates:
        numeric = numeric if roles.features else _find_candidate_columns(columns, numeric)
        width = len(numeric) or width
    elif len(numeric) - 1 == width and _starts_with_row_names(context, numeric):
        numeric.pop(0)
    if roles.id is None:
        names = sorted(set(unassigned).difference(numeric, roles.features))
        names.sort(
            key=lambda index: (not columns[index].is_distinct, columns[index].is_row_counter)
        )
        roles.id = names[0] if names and numeric else None
    if len(numeric) != width:
        # The matrix is not square without the text columns, so they may be invalid value columns.
        numeric = context.list_unassigned()
    roles.row_names = roles.id
    roles.features = roles.features or numeric
    columns.require_numeric(roles.features, context.features_location)


def _starts_with_row_names(context: TableContext, numeric: list[int]) -> bool:
    """Whether the first of the n + 1 `numeric` columns of an n-column matrix names the rows."""
    first = context.columns[numeric[0]]
    has_numeric_names = all(name.isdecimal() for name in context.columns.get_names(numeric[1:]))
    return (
        first.type != "number"
        or first.identifies_rows
        or has_numeric_names
        or context.has_candidates
    )


def _find_candidate_columns(columns: Columns, numeric: list[int]) -> list[int]:
    """Return those of the `numeric` columns that hold a rectangular matrix's values."""
    if amounts := columns.filter_by_name(numeric, AMOUNT):
        raise make_field_error(
            "input.dataset",
            t"the column {quote(columns[amounts[0]].name)} would be a candidate; name it in "
            t"{'weight_column':field} or {'demand_column':field}, or name the candidates in "
            t"{'columns':field}",
        )
    if len(numeric) < 2 or numeric[0] != 0:
        return numeric
    name = columns[0].name
    # `site 1` is a candidate, though it has the words of a heading.
    is_heading = any(has_name_like(name, pattern) for pattern in (CUSTOMER, SOURCE, PLACE_NAME))
    is_heading &= not any(map(str.isdigit, name))
    is_only_named = not name.isdecimal() and all(map(str.isdecimal, columns.get_names(numeric[1:])))
    return numeric[1:] if columns[0].identifies_rows or is_heading or is_only_named else numeric
