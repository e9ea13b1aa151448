"""Resolves how a job reads a dataset: its kind, its columns' roles, the metric and the scale."""

from exemplar_jobs.formats.stored_structs import (
    MATRIX_KINDS,
    DatasetHeader,
    InputSchema,
    JobSpec,
    NonFiniteLocations,
    WarningMessage,
)
from exemplar_jobs.schemas import Candidates, Input, Limits
from exemplar_jobs.schemas.messages import Message
from exemplar_jobs.schemas.problems import make_field_error
from exemplar_jobs.tables.column_lookup import Columns
from exemplar_jobs.tables.column_names import get_vector_name
from exemplar_jobs.tables.context import TableContext
from exemplar_jobs.tables.roles import assign_roles, assign_roles_without_features
from exemplar_jobs.tables.strings import is_string_table
from exemplar_jobs.validation import candidates, rules
from exemplar_jobs.validation.input_schema import Method, complete_schema, get_missing_advice
from exemplar_jobs.validation.matrices import compute_condensed_size

# Scaling would change what these parameters mean.
UNSCALED_PARAMETERS = {
    "textbook",
    "preference",
    "max_distance",
    "min_similarity",
    "outlier_distance",
    "radius",
}


def resolve_schema(
    request: Input, dataset: DatasetHeader, method: Method, limits: Limits
) -> JobSpec:
    """Return the job's `JobSpec`, or raise a `ProblemError` if `request` does not suit `dataset`.

    Its schema has the kind, the metric and the scale. For a table, `spec.columns` has the roles.
    The `rejects_*` flags list the checks that need cell values, which the worker runs.
    """
    schema, parent = _resolve_kind(request, dataset, method), method.fitted
    spec = JobSpec(schema, warnings=list(dataset.warnings))
    if dataset.kind == "table":
        context = TableContext(request, Columns(dataset), schema, parent, limits)
        assign_roles(context)
        spec.columns = context.roles
        spec.warnings += context.warnings
        if schema.kind in MATRIX_KINDS and (candidate_options := request.candidates) is not None:
            explicit = (
                request.columns,
                request.ids,
                spec.columns.row_names,
                candidate_options.ids,
                candidate_options.dataset,
            )
            spec.rejects_leading_ids = all(value is None for value in explicit)
    else:
        _resolve_array(request, dataset, schema, parent, limits)
    if parent is None:
        spec.rejects_named_matrix = schema.kind == "points" and not (
            request.read_as or request.metric
        )
    if parent is None and not schema.has_candidates:
        spec.rejects_distance_edges = request.read_as in (None, "edges") and not schema.is_distance
        spec.mirrors_triangle = schema.is_sparse and schema.kind != "edges" and not request.directed
        if size := _find_condensed_size(dataset, schema):
            limits.check_shape(size, size, "input.dataset")
            schema.n_rows = schema.n_columns = size
            spec.is_condensed = True
    if schema.kind == "edges" and not schema.is_sparse:
        schema.n_rows, spec.max_rows = None, limits.max_rows
    limits.check("max_rows", schema.n_rows or 0, "input.dataset", "rows")
    complete_schema(schema, request, method, "input.dataset")
    if parent is None and request.scale is None and request.metric is None:
        schema.scale = _infer_scale(dataset, schema, method)
    advice = t"; {get_missing_advice(parent is not None)}" if schema.kind == "points" else t""
    _check_finite(dataset, spec, advice)
    return spec


def resolve_candidates_schema(
    request: Candidates, dataset: DatasetHeader, rows: InputSchema, limits: Limits
) -> JobSpec:
    """Return the `JobSpec` of a dataset of candidates, whose columns must match those of `rows`."""
    limits.check("max_rows", dataset.n_rows, "input.dataset", "rows")
    if dataset.kind == "table":
        context = TableContext(
            request, Columns(dataset), InputSchema("points", dataset.n_rows), rows, limits
        )
        (assign_roles if rows.kind == "points" else assign_roles_without_features)(context)
        schema = candidates.derive_candidate_schema(rows, dataset.n_rows, context.schema.n_columns)
        spec = JobSpec(schema, columns=context.roles, warnings=context.warnings)
    else:
        for name in candidates.TABLE_FIELDS:
            if getattr(request, name) is not None:
                raise make_field_error(
                    f"input.{name}", "applies to tables; this is an array of numbers"
                )
        if rows.kind != "points":
            message = "for a matrix or edges, this must be a table of ids, costs or capacities"
            raise make_field_error("input.dataset", message)
        spec = candidates.build_array_spec(rows, (dataset.n_rows, dataset.n_columns))
    spec.warnings = [
        WarningMessage.from_message(
            warning.code, t"Among the candidates: {warning.parts or warning.message}"
        )
        for warning in (*dataset.warnings, *spec.warnings)
    ]
    _check_finite(dataset, spec)
    return spec


def _resolve_kind(request: Input, dataset: DatasetHeader, method: Method) -> InputSchema:
    parent = method.fitted
    read_as = request.read_as or (parent.kind if parent else _infer_kind(request, dataset, method))
    kind = "edges" if read_as.endswith("edges") else read_as
    if request.directed and kind not in ("edges", *MATRIX_KINDS):
        raise make_field_error("input.directed", f"applies to edges and matrices, not to {kind}")
    schema = InputSchema(kind, dataset.n_rows, dataset.n_columns, directed=bool(request.directed))
    is_inherited = parent is not None and parent.has_distance_edges and request.read_as is None
    schema.has_distance_edges = read_as == "distance_edges" or is_inherited
    schema.has_candidates = request.candidates is not None
    if kind == "strings":
        schema.metric = (
            parent.metric if parent else rules.get_string_metric(request, method.variant)
        )
    return schema


def _infer_kind(request: Input, dataset: DatasetHeader, method: Method) -> str:
    if dataset.similarity_evidence:
        raise make_field_error(
            "input.dataset",
            t"this matrix seems to hold similarities, as {dataset.similarity_evidence}; set "
            t"{'read_as', 'similarity':field} if larger is closer, or "
            t"{'read_as', 'distance':field} if smaller is",
        )
    if dataset.read_as:
        return dataset.read_as
    if dataset.kind == "table" and is_string_table(request, Columns(dataset), method.variant):
        return "strings"
    return "similarity" if dataset.kind == "sparse" else "points"


def _infer_scale(dataset: DatasetHeader, schema: InputSchema, method: Method) -> str:
    """Return "auto" for a table of scalar features. A column of coordinates counts as two."""
    names = schema.column_names if schema.kind == "points" else None
    coordinates = [column.name for column in dataset.column_details if column.axis_order]
    vectors = set(map(get_vector_name, names or ())) - {None, *coordinates}
    keeps_units = schema.has_candidates or method.parameters.keys() & UNSCALED_PARAMETERS
    is_scalable = names and not vectors and schema.metric in ("sqeuclidean", "gower")
    return "auto" if is_scalable and not keeps_units else "none"


def _resolve_array(
    request: Input,
    dataset: DatasetHeader,
    schema: InputSchema,
    parent: InputSchema | None,
    limits: Limits,
) -> None:
    for name in rules.TABLE_FIELDS:
        if getattr(request, name) is not None:
            raise make_field_error(
                f"input.{name}", "applies to tables; this dataset is an array of numbers"
            )
    if schema.kind == "strings":
        raise make_field_error("input.dataset", "this dataset holds numbers, not strings")
    if dataset.kind == "array":
        if schema.kind == "edges" and dataset.n_columns != 3:
            raise make_field_error(
                "input.dataset", "edges need 3 columns: source, target and value"
            )
    elif schema.kind == "points":
        limits.check_shape(dataset.n_rows, dataset.n_columns, "input.dataset")
    else:
        schema.is_sparse = True
        schema.directed = schema.directed or schema.kind != "edges"
        if parent and (width := parent.n_targets) not in (None, dataset.n_columns):
            message = f"the matrix needs {width:,} columns, one per item to link to"
            raise make_field_error("input.dataset", f"{message}; it has {dataset.n_columns:,}")


def _find_condensed_size(dataset: DatasetHeader, schema: InputSchema) -> int | None:
    """Return the matrix's row count, if `dataset` is a flat list of one triangle's values."""
    is_row = (
        dataset.n_rows == 1 and not dataset.has_header and schema.n_columns == dataset.n_columns
    )
    if schema.kind in MATRIX_KINDS and not schema.is_sparse and (dataset.n_columns == 1 or is_row):
        return compute_condensed_size(dataset.n_rows * dataset.n_columns)
    return None


def _check_finite(dataset: DatasetHeader, spec: JobSpec, missing_advice: Message = "") -> None:
    """Reject infinite and missing values in the used columns. A matrix gets `has_non_finite`."""
    schema, locations = spec.schema, [dataset.non_finite]
    if schema.kind == "strings":
        return
    if spec.columns is not None:
        values = spec.columns.features[2:] if schema.kind == "edges" else spec.columns.features
        locations = [dataset.column_details[index].non_finite for index in values]
    for location in locations:
        if schema.kind in MATRIX_KINDS:
            # They may all be on the unused diagonal, which only the worker can check.
            spec.has_non_finite |= location != NonFiniteLocations()
        elif cell := location.plus_infinity or location.minus_infinity:
            raise make_field_error("input.dataset", f"{cell} is infinite")
        elif location.missing and not schema.accepts_blanks:
            message = t"{location.missing} is missing (blank, null or NaN){missing_advice}"
            raise make_field_error("input.dataset", message)
