"""Selects the features of a table of points, and the metric that their content implies."""

from exemplar_jobs.formats.stored_structs import InputSchema, WarningMessage
from exemplar_jobs.schemas import Candidates
from exemplar_jobs.schemas.problems import make_field_error, quote, quote_values
from exemplar_jobs.tables.column_names import (
    LATITUDE,
    LONGITUDE,
    SOURCE,
    TARGET,
    get_vector_name,
    has_name_like,
    mask_digits,
)
from exemplar_jobs.tables.context import TableContext
from exemplar_jobs.tables.features import FeatureSelector, is_category

EDGE_ADVICE = (
    t" or {'read_as', 'points':field}; to cluster the graph, set "
    t"{'read_as', 'similarity_edges':field} or {'read_as', 'distance_edges':field}"
)
UNMATCHED_ADVICE = (
    t". The candidates need each column that the rows are clustered on, so name those in "
    t"{'columns':field}, or name the candidates' own in {'candidates.columns':field}"
)


def select_point_columns(context: TableContext) -> None:
    columns, roles, parent = context.columns, context.roles, context.parent
    location, stated_metric = context.features_location, context.row_options.metric
    if parent is None:
        _select_new_features(context)
    else:
        _select_fitted_features(context, parent)
    numeric = sorted(set(roles.features) - set(roles.categories))
    for index in numeric:
        if columns[index].holds == "nested":
            reason = "holds objects, or lists that are not numbers of one length"
            reason += "; fill short series up with nulls" * (stated_metric == "dtw")
            raise make_field_error(location, f"column {quote(columns[index].name)} {reason}")
    advice = (
        t". Correct it, omit it from {'columns':field}, or add it to {'category_columns':field}"
    )
    scalars = [index for index in numeric if columns[index].holds is None]
    columns.require_numeric(scalars, location, "" if parent else advice)
    if (parent.metric if parent else stated_metric or context.schema.metric) == "haversine":
        _order_latitude_first(context)
    if parent is None or parent.checks_missing_codes:
        for index in numeric:
            if message := columns[index].suspected_code:
                raise make_field_error(
                    "input.dataset", columns[index].suspected_code_parts or message
                )


def _order_latitude_first(context: TableContext) -> None:
    columns, roles = context.columns, context.roles
    match columns.get_names(roles.features):
        case [first, second]:
            is_in_order = has_name_like(first, LATITUDE) or has_name_like(second, LONGITUDE)
            is_swapped = has_name_like(first, LONGITUDE) or has_name_like(second, LATITUDE)
            if is_swapped and not is_in_order:
                roles.features.reverse()
        case [name] if columns[roles.features[0]].axis_order == "lon_lat":
            # A model that was fitted on the elements in file order keeps that order.
            roles.swaps_axes = context.fitted_names != [f"{name}[0]", f"{name}[1]"]


def _select_new_features(context: TableContext) -> None:
    options, columns, roles = context.row_options, context.columns, context.roles
    explicit = columns.expand_names(options.category_columns, "input.category_columns")
    if not roles.features:
        unassigned = context.list_unassigned()
        data = [index for index in unassigned if not columns[index].is_saved_index]
        if options.read_as is None and len(data) <= 3 and columns.find_pair(data, SOURCE, TARGET):
            raise make_field_error(
                "input.dataset",
                t"the table has a source and a target, like a list of edges; to cluster its rows, "
                t"set {'columns':field}{EDGE_ADVICE:optional}",
            )
        roles.features = FeatureSelector(
            columns, unassigned, explicit, options.metric
        ).select_features()
    if unused := [index for index in explicit if index not in roles.features]:
        message = f"{quote_values(columns.get_names(unused))} is not among the columns clustered on"
        raise make_field_error("input.category_columns", message)
    roles.categories = [
        i for i in roles.features if i in explicit or is_category(columns[i], options.metric)
    ]
    if options.metric is None and options.scale in (None, "auto", "none"):
        context.schema.metric = _infer_metric(context)


def _infer_metric(context: TableContext) -> str | None:
    columns, roles = context.columns, context.roles
    coordinates = columns.find_coordinates(roles.features)
    if not roles.categories and all(columns[i].holds == "bits" for i in roles.features):
        return "jaccard"
    if not roles.categories and len(coordinates) == len(roles.features):
        if (column := columns[coordinates[0]]).axis_order == "unknown":
            raise make_field_error(
                context.features_location,
                t"column {quote(column.name)} may hold the latitude or the longitude first; "
                t"rename it lat_lon or lon_lat, or set {'metric', 'haversine':field} if the "
                t"latitude is first, or {'metric', 'sqeuclidean':field} for points on a plane",
            )
        return "haversine"
    if coordinates and context.request.columns is None:
        message = (
            t"Latitude and longitude are two features among others here. To cluster by "
            t"great-circle distance alone, set {'metric', 'haversine':field}."
        )
        context.warnings.append(WarningMessage.from_message("looks_like_coordinates", message))
    return None


def _select_fitted_features(context: TableContext, parent: InputSchema) -> None:
    """For `predict` and for candidates: match `parent`'s columns by name, or else by position."""
    columns, roles = context.columns, context.roles
    roles.features = roles.features or _match_by_name(context, parent)
    if not roles.features:
        roles.features = [i for i in context.list_unassigned() if not columns[i].identifies_rows]
        if len(context.list_coordinates()) > parent.n_columns:
            # The fit did not use these.
            roles.features = [
                i for i in roles.features if columns[i].holds not in ("durations", "points")
            ]
    roles.features = context.sort_as_fitted(roles.features)
    # A column that was fitted as categories is one coordinate, whatever its content.
    roles.categories = [i for i in roles.features if columns[i].name in parent.category_names]
    pairs = zip(context.list_coordinates(), context.fitted_names, strict=False)
    roles.categories = [index for (_, index), name in pairs if name in parent.category_names]


def _match_by_name(context: TableContext, parent: InputSchema) -> list[int]:
    """Return the indices of `parent`'s features, or none if only positions can identify them."""
    columns, fitted, unassigned = context.columns, context.fitted_names, context.list_unassigned()
    is_renamed = parent.metric == "haversine" and not all(map(columns.find_matches, fitted))
    if is_renamed and (coordinates := columns.find_coordinates(unassigned)):
        return coordinates
    if not columns.table.has_header:
        return []
    if not fitted:
        return FeatureSelector(columns, unassigned, [], parent.metric).select_features()
    if parent.metric == "dtw":
        # A series may be longer or shorter than the fitted ones: t61 follows t60.
        stems = set(map(mask_digits, fitted))
        if series := [index for index in unassigned if mask_digits(columns[index].name) in stems]:
            return series
    vectors = {column.name.casefold() for column in columns.table.column_details if column.length}
    names = (
        vector if (vector := (get_vector_name(name) or "").casefold()) in vectors else name
        for name in fitted
    )
    advice = UNMATCHED_ADVICE if isinstance(context.request, Candidates) else t""
    return [columns.find_column(name, "input.dataset", advice) for name in dict.fromkeys(names)]
