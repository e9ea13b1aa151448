"""Selects the source, target and value columns of an edge table."""

from exemplar_jobs.formats.stored_structs import WarningMessage
from exemplar_jobs.schemas.problems import make_field_error, quote, quote_values
from exemplar_jobs.tables.column_lookup import Columns
from exemplar_jobs.tables.column_names import (
    CUSTOMER,
    DISTANCE,
    SIDE,
    SIMILARITY,
    SITE,
    SOURCE,
    TARGET,
    has_name_like,
)
from exemplar_jobs.tables.context import TableContext
from exemplar_jobs.validation.matrices import make_distance_edges_error

COLUMNS_ADVICE = t"name the rows, the candidates and the values in {'columns':field}, in that order"


def select_edge_columns(context: TableContext) -> None:
    columns, location = context.columns, context.features_location
    features = context.roles.features = context.roles.features or _find_edge_columns(context)
    value_name = "distance" if context.schema.is_distance else "similarity"
    if len(features) not in (2, 3):
        message = t"an edge table needs a source, a target and a {value_name}"
        if len(columns) == 1:
            message += t"; its lines were not split, so set {'delimiter':field}"
        raise make_field_error(location, message)
    if len(features) == 2:
        warning = f"The edges have no third column, so each has the {value_name} 1."
        context.warnings.append(WarningMessage("unweighted_edges", warning))
        return
    advice = t"; correct it, or name the source, the target and the value in {'columns':field}"
    columns.require_numeric(features[2:], location, advice)
    name = columns[features[2]].name
    is_distance = has_name_like(name, DISTANCE) and not has_name_like(name, SIMILARITY)
    if is_distance and context.row_options.read_as == "edges":
        raise make_distance_edges_error(f"the values' column is called {quote(name)}")


def _find_edge_columns(context: TableContext) -> list[int]:
    """Return the indices of the source, the target and any value column."""
    columns, is_distance, has_candidates = (
        context.columns,
        context.schema.is_distance,
        context.has_candidates,
    )
    remaining = [index for index in context.list_unassigned() if not columns[index].is_saved_index]
    endpoints = columns.find_pair(remaining, CUSTOMER, SITE) if has_candidates else []
    endpoints = endpoints or columns.find_pair(remaining, SOURCE, TARGET)
    # In `id, neighbour, score` the id is an endpoint. Elsewhere it numbers the edges.
    remaining = [
        index
        for index in remaining
        if columns[index].name.casefold() != "id"
        or not (endpoints or (len(remaining) > 3 and columns[index].is_distinct))
    ]
    if not endpoints:
        endpoints = remaining[:2]
        _check_default_endpoints(columns, remaining)
        if has_candidates and (
            columns.filter_by_name(endpoints[:1], SITE)
            or columns.filter_by_name(endpoints[1:], CUSTOMER)
        ):
            message = f"{quote_values(columns.get_names(endpoints))} may have the candidates first"
            raise make_field_error("input.dataset", t"{message}; {COLUMNS_ADVICE}")
    others = [index for index in remaining if index not in endpoints]
    values = columns.filter_by_name(others, DISTANCE if is_distance else SIMILARITY) or others
    if has_candidates:
        # Such a list often has demands and fixed costs beside its distances.
        values = [index for index in values if columns[index].type != "text"] or values
        if len(values) > 1:
            message = f"any of {quote_values(columns.get_names(values))} could be the edges' values"
            raise make_field_error("input.dataset", t"{message}; {COLUMNS_ADVICE}")
    return endpoints + values[:1]


def _check_default_endpoints(columns: Columns, indices: list[int]) -> None:
    """Reject the first two of `indices` as the endpoints if other columns fit better."""
    if len(indices) < 3:
        return
    endpoints = indices[:2]
    scores = {
        index
        for index in indices
        if columns[index].has_fractions
        or (
            columns[index].type == "number"
            and not columns[index].identifies_rows
            and any(
                has_name_like(columns[index].name, pattern) for pattern in (SIMILARITY, DISTANCE)
            )
        )
    }
    stems = [SIDE.sub("#", name) for name in columns.get_names(indices)]
    # In `id_l, name_l, id_r, name_r` the first column's counterpart is not the second.
    is_split_pair = stems[0] != stems[1] and any(
        stem != "#" and stem in stems[2:] for stem in stems[:2]
    )
    if (scores.intersection(endpoints) and len(indices) - len(scores) >= 2) or is_split_pair:
        raise make_field_error(
            "input.dataset",
            t"the first two columns, {quote_values(columns.get_names(endpoints))}, "
            t"do not look like the "
            t"ends of edges; name the source, the target and the value in {'columns':field}, out "
            t"of {quote_values(columns.get_names(indices), max_count=20)}",
        )
