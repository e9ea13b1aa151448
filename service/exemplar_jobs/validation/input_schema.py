"""Completes an input's schema, and validates inline points against it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from exemplar_jobs.formats.stored_structs import (
    MATRIX_KINDS,
    InputSchema,
)
from exemplar_jobs.schemas import Input
from exemplar_jobs.schemas.messages import Message
from exemplar_jobs.schemas.problems import make_field_error
from exemplar_jobs.validation import rules
from exemplar_jobs.validation.planning import RECTANGLE_ADVICE

MISSING_ADVICE = t"set {'missing', 'mean':field} or {'missing', 'drop':field}"


class Method(NamedTuple):
    """A job's variant and parameters. For `predict`, `fitted` is the schema of the parent job."""

    variant: str
    parameters: dict[str, Any]
    fitted: InputSchema | None = None


def complete_schema(schema: InputSchema, request: Input, method: Method, location: str) -> None:
    """Set the metric, scale and missing policy of `schema`, from `request` or the fitted job."""
    schema.has_groups = request.groups is not None or schema.group_column is not None
    if (parent := method.fitted) is None:
        schema.metric = rules.choose_metric(request, schema, method.variant)
        schema.scale, schema.missing = (request.scale or "none", request.missing or "error")
        schema.checks_missing_codes = True
        schema.has_threshold = _has_threshold(schema, method)
        rules.check_metric_columns(schema)
        if schema.kind in MATRIX_KINDS or schema.is_sparse:
            _resolve_matrix_shape(schema, location)
        return
    schema.metric, schema.scale, schema.missing = parent.metric, parent.scale, parent.missing
    schema.column_weights = parent.column_weights
    if schema.description != parent.description:
        raise make_field_error(
            location, f"the model was fitted on {parent.description}, so new items must be too"
        )
    has_any_width = schema.kind == "edges" or schema.metric == "dtw"
    if not has_any_width and schema.n_columns != parent.n_columns:
        noun = "candidate" if parent.has_candidates else "row"
        noun = noun if schema.kind in MATRIX_KINDS else "column"
        message = f"each new item needs {parent.n_columns:,} values, one per {noun} of the fit"
        raise make_field_error(location, f"{message}; these have {schema.n_columns:,}")
    if parent.category_names and not schema.category_names:
        raise make_field_error(
            location, "the model has category columns, so new items must be a table"
        )


def _has_threshold(schema: InputSchema, method: Method) -> bool:
    params = method.parameters.keys()
    is_automatic = (
        method.variant == "auto" and schema.metric == "ngram" and "n_clusters" not in params
    )
    return is_automatic or bool(params & {"max_distance", "min_similarity", "outlier_distance"})


def _resolve_matrix_shape(schema: InputSchema, location: str) -> None:
    if schema.has_candidates:
        schema.n_candidates = schema.n_columns
    elif schema.n_rows != schema.n_columns:
        raise make_field_error(
            location,
            t"a {'sparse' if schema.is_sparse else schema.kind} matrix must be square; this one "
            t"has {schema.n_rows:,} rows and {schema.n_columns:,} columns"
            t"{RECTANGLE_ADVICE:optional}",
        )


def check_inline_points(
    schema: InputSchema, values: NDArray[Any], has_nulls: bool, is_predict: bool
) -> None:
    if has_nulls and not schema.accepts_blanks:
        row, column = divmod(int(np.isnan(values).argmax()), schema.n_columns)
        advice = get_missing_advice(is_predict)
        message = t"row {row}, column {column} is missing (blank, null or NaN); {advice}"
        raise make_field_error(f"input.points[{row}][{column}]", message)
    if schema.metric == "haversine":
        check_degrees(values, "input.points")


def check_degrees(coordinates: NDArray[Any], location: str) -> None:
    for column, (name, limit) in enumerate((("latitude", 90), ("longitude", 360))):
        if len(invalid_rows := np.flatnonzero(np.abs(coordinates[:, column]) > limit)):
            row = invalid_rows[0]
            raise make_field_error(
                f"{location}[{row}][{column}]" if location == "input.points" else location,
                t"row {row} has the {name} {coordinates[row, column]:g}, beyond {limit} degrees; "
                t"haversine takes latitude, then longitude, and other units need another "
                t"{'metric':field}",
            )


def get_missing_advice(is_predict: bool) -> Message:
    return t"fit again and {MISSING_ADVICE}" if is_predict else MISSING_ADVICE
