"""Assigns a role to each of a table's columns: feature, id, label, weight and so on."""

from collections.abc import Sequence

from exemplar_jobs.formats.stored_structs import MATRIX_KINDS
from exemplar_jobs.schemas import Candidates
from exemplar_jobs.schemas.problems import make_field_error, quote
from exemplar_jobs.tables.column_lookup import ColumnPredicate
from exemplar_jobs.tables.column_names import SITE
from exemplar_jobs.tables.context import AMOUNT_ROLES, SINGLE_ROLES, TableContext
from exemplar_jobs.tables.edges import select_edge_columns
from exemplar_jobs.tables.matrices import select_matrix_columns
from exemplar_jobs.tables.points import select_point_columns
from exemplar_jobs.tables.strings import select_string_columns

FEATURE_SELECTORS = {
    "points": select_point_columns,
    "strings": select_string_columns,
    "edges": select_edge_columns,
    **dict.fromkeys(MATRIX_KINDS, select_matrix_columns),
}
# In order of priority.
ID_PREDICATES: tuple[ColumnPredicate, ...] = (
    lambda column: column.name.casefold() == "id",
    lambda column: column.is_named_index,
    lambda column: column.identifies_rows and not (column.is_saved_index or column.holds),
    lambda column: column.identifies_rows and not column.is_saved_index,
    lambda column: column.is_saved_index,
)


def assign_roles(context: TableContext) -> None:
    """Fill in `context.roles`, and the column fields of the input's schema."""
    columns, roles, schema = context.columns, context.roles, context.schema
    _assign_stated_roles(context)
    if context.row_options.category_columns and schema.kind != "points":
        raise make_field_error("input.category_columns", f"applies to points, not to {schema.kind}")
    FEATURE_SELECTORS[schema.kind](context)
    if schema.kind in ("points", "strings"):
        _assign_default_id(context)
    weights = _apply_column_weights(context)
    if context.request.ids is not None:
        roles.id = None
    if context.request.columns is None:
        _warn_unused_columns(context, [*roles.features, roles.row_names])
    _check_text_lengths(context)
    coordinates = context.list_coordinates()
    schema.n_columns = len(coordinates)
    if schema.kind not in MATRIX_KINDS:
        schema.column_names = [name for name, _ in coordinates]
        schema.category_names = columns.get_names(roles.categories)
    if weights:
        schema.column_weights = [weights.get(index, 1) for _, index in coordinates]
    if roles.group is not None:
        schema.group_column = columns[roles.group].name


def assign_roles_without_features(context: TableContext) -> None:
    """Fill in `context.roles` for a table that only lists the candidates of a matrix or edges."""
    _assign_stated_roles(context)
    if context.request.ids is None:
        _assign_default_id(context)
    # A column of text, or one named like `site`, becomes the id if its cells match the targets.
    unassigned = context.list_unassigned()
    texts = [index for index in unassigned if context.columns[index].type == "text"]
    _warn_unused_columns(context, texts + context.columns.filter_by_name(unassigned, SITE))
    _check_text_lengths(context)


def _assign_stated_roles(context: TableContext) -> None:
    request, columns, roles, schema = (
        context.request,
        context.columns,
        context.roles,
        context.schema,
    )
    roles.features = columns.expand_names(request.columns, "input.columns")
    roles.is_id_stated = request.id_column is not None
    for role in SINGLE_ROLES:
        if (name := getattr(request, f"{role}_column", None)) is None:
            continue
        location = f"input.{role}_column"
        if schema.kind == "edges" and not (schema.has_candidates and role in AMOUNT_ROLES):
            message = "an edge table's rows are edges; give ids and per-row values as arrays"
            raise make_field_error(location, message)
        setattr(roles, role, index := columns.find_column(name, location))
        if role in AMOUNT_ROLES:
            columns.require_numeric([index], location)
    fitted_group = context.parent and context.parent.group_column
    if fitted_group and roles.group is None and context.row_options.groups is None:
        roles.group = next(iter(columns.find_matches(fitted_group)), None)


def _assign_default_id(context: TableContext) -> None:
    """Ids must be distinct, so a column with duplicates is never the default."""
    columns, roles = context.columns, context.roles
    if roles.id is None:
        eligible = [
            index
            for index in sorted(set(context.list_unassigned()) - set(roles.features))
            if columns[index].is_distinct
            and columns[index].max_text_length <= context.limits.max_string_length
        ]
        roles.id = next((i for is_id in ID_PREDICATES for i in eligible if is_id(columns[i])), None)


def _apply_column_weights(context: TableContext) -> dict[int, float]:
    """Drop the features of weight 0, and return the other stated weights by column index."""
    columns, roles, kind = context.columns, context.roles, context.schema.kind
    location = "input.column_weights"
    if not (explicit := context.row_options.column_weights):
        return {}
    if kind not in ("points", "strings"):
        raise make_field_error(location, f"applies to points and strings, not to {kind}")
    weights: dict[int, float] = {}
    for name, weight in explicit.items():
        for index in columns.expand_name(name, location):
            if index in weights:
                raise make_field_error(location, "names a column twice")
            if index not in roles.features and weight:
                message = f"{quote(name)} is not among the columns clustered on"
                raise make_field_error(location, t"{message}; name it in {'columns':field} too")
            weights[index] = weight
    dropped = [index for index in roles.features if weights.get(index) == 0]
    roles.features = columns.exclude_columns(roles.features, dropped, "their weight is 0")
    roles.categories = [index for index in roles.categories if index not in dropped]
    if not roles.features:
        raise make_field_error(location, "leaves no column to cluster on")
    return {index: weight for index, weight in weights.items() if weight}


def _warn_unused_columns(context: TableContext, used: Sequence[int | None]) -> None:
    advice = t"{'columns':field} overrides this."
    if isinstance(context.request, Candidates):
        advice = (
            t"Costs are read only from {'candidates.opening_cost_column':field}, and capacities "
            t"from {'candidates.capacity_column':field}."
        )
    assigned = [getattr(context.roles, role) for role in SINGLE_ROLES]
    context.warnings += context.columns.build_unused_warnings([*used, *assigned], advice)


def _check_text_lengths(context: TableContext) -> None:
    roles = context.roles
    texts = roles.features if context.schema.kind in ("strings", "edges") else roles.categories
    for index in (*texts, roles.id, roles.label, roles.group):
        if index is not None:
            column = context.columns[index]
            unit = f"characters in a cell of column {quote(column.name)}"
            context.limits.check("max_string_length", column.max_text_length, "input.dataset", unit)
