"""Validates that a model file's header describes an input that a job accepts."""

from typing import get_args

from exemplar_jobs.formats.model_file import make_invalid_model_error
from exemplar_jobs.formats.stored_structs import MATRIX_KINDS, JobSpec
from exemplar_jobs.schemas import Limits
from exemplar_jobs.schemas.inputs import STRING_METRICS, Metric, Missing, Scale
from exemplar_jobs.validation.rules import VARIANTS

METRICS_BY_KIND = {
    "points": set(get_args(Metric.__value__)) - set(STRING_METRICS),
    "strings": set(STRING_METRICS),
    **{kind: {None} for kind in ("edges", *MATRIX_KINDS)},
}


def check_model_header(spec: JobSpec, limits: Limits) -> None:
    schema = spec.schema
    is_known = spec.variant in VARIANTS and schema.metric in METRICS_BY_KIND.get(schema.kind, ())
    is_known &= schema.scale in get_args(Scale.__value__) and schema.missing in get_args(
        Missing.__value__
    )
    if not is_known:
        raise make_invalid_model_error("it names a method that this release does not have")
    n_targets, n_columns = schema.n_targets or 0, schema.n_columns
    has_columns = schema.kind in ("points", "strings")
    if n_targets < 1 or (
        has_columns and (n_columns < 1 or len(schema.column_names or ()) not in (0, n_columns))
    ):
        raise make_invalid_model_error("its header has no rows, or the wrong columns")
    if has_columns:
        limits.check("max_columns", n_columns, "body", "columns")
    else:
        limits.check("max_rows", max(n_targets, n_columns), "body", "rows")
