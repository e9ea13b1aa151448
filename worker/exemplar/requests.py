"""Converts the arguments of `fit` and `predict` to a job input, with the service's validation."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array

from exemplar.hosting import get_memory_budget
from exemplar.parameters import build_input, get_matrix_kind
from exemplar_jobs.formats import Bytes
from exemplar_jobs.formats.packing import Arrays, encode_json_array, pack
from exemplar_jobs.formats.stored_structs import PAIR_CONSTRAINTS, ROLE_CODES, InputSchema, JobSpec
from exemplar_jobs.schemas import Input, Limits
from exemplar_jobs.schemas.inputs import STRING_METRICS
from exemplar_jobs.schemas.problems import quote
from exemplar_jobs.tables.schema import resolve_schema
from exemplar_jobs.validation import (
    combinations,
    input_schema,
    matrices,
    pairs,
    per_row,
    planning,
    rules,
)
from exemplar_jobs.validation.input_schema import Method
from exemplar_worker.inputs.loaded_input import LoadedInput
from exemplar_worker.inputs.loading import load_job_input

# Limits protect a shared service. The estimator uses only the caller's own resources.
NO_LIMITS = Limits.model_construct(None, **dict.fromkeys(Limits.model_fields, 2**62))


@dataclass
class Request:
    """An input as the API would store it."""

    spec: JobSpec
    arrays: Arrays
    dataset: bytes | None = None

    def to_payloads(self) -> dict[str, Bytes]:
        stored: dict[str, Bytes] = {"input": b"".join(pack(self.spec, self.arrays))}
        return stored if self.dataset is None else stored | {"dataset": self.dataset}

    def load(self, vocabularies: dict[int, list[str]] | None = None) -> LoadedInput:
        if "values" in self.arrays:
            return LoadedInput(self.spec, self.arrays)
        return load_job_input(self.to_payloads(), vocabularies)


def _is_list_of_strings(rows: Any) -> bool:
    is_flat = isinstance(rows, list | tuple) or getattr(rows, "ndim", None) == 1
    return is_flat and any(isinstance(row, str) for row in rows)


def _has_only_numbers(frame: Any) -> bool:
    return all(getattr(kind, "kind", "O") in "biuf" for kind in frame.dtypes)


def _get_column_names(rows: Any) -> list[str]:
    """Return a frame's column names, or scikit-learn's default names for an array."""
    if hasattr(rows, "columns"):
        return list(map(str, rows.columns))
    return [f"x{column}" for column in range(np.shape(rows)[1])] if np.ndim(rows) == 2 else []


def _convert_to_floats(rows: Any, is_matrix: bool, copy: bool) -> Any:
    """Return C-ordered floats. Only if `is_matrix` may they be sparse or contain infinities."""
    is_ready = type(rows) is np.ndarray and rows.ndim == 2 and rows.dtype == np.float64
    if is_ready and rows.size and (is_matrix or not np.count_nonzero(np.isinf(rows))):
        return rows.copy() if copy else np.require(rows, None, ["C", "A"])
    finite = False if is_matrix else "allow-nan"
    floats = [np.float64, np.float32]
    values = check_array(rows, "csr", dtype=floats, ensure_all_finite=finite, input_name="X")
    if not sparse.issparse(values):
        return np.require(values.copy() if copy else values, None, ["C", "A"])
    if is_matrix:
        return values.copy()
    if (size := np.prod(values.shape, dtype=float) * values.dtype.itemsize) > get_memory_budget():
        message = f"X would take {size / 2**30:,.0f} GiB, since sparse points are made dense"
        raise MemoryError(f"{message}. Reduce its columns, or pass a precomputed sparse graph.")
    return values.toarray()


def _build_points_request(values: NDArray[Any], fields: Input, method: Method) -> Request:
    schema = InputSchema("points", *values.shape[:2])
    input_schema.complete_schema(schema, fields, method, "X")
    input_schema.check_inline_points(schema, values, math.isnan(values.max()), bool(method.fitted))
    return Request(JobSpec(schema), {"values": values})


def _build_matrix_request(
    values: NDArray[Any], kind: str, fields: Input, method: Method
) -> Request:
    spec, is_predict = (
        JobSpec(schema := InputSchema(kind, *values.shape[:2])),
        method.fitted is not None,
    )
    input_schema.complete_schema(schema, fields, method, "X")
    if has_non_finite := not np.isfinite(values).all():
        is_infinitely_close = values == (-np.inf if schema.is_distance else np.inf)
        if is_infinitely_close.sum() > (0 if is_predict else is_infinitely_close.trace()):
            raise ValueError("X: a pair is infinitely close; give it a finite value")
        values = np.where(np.isfinite(values), values, np.nan)
    matrices.check_matrix(values, schema, "X", is_rectangular=is_predict, has_ids=False)
    if not is_predict:
        values = matrices.complete_matrix(values, schema, spec.warnings)
        schema.has_forbidden_pairs = has_non_finite and matrices.count_forbidden_pairs(values) > 0
    return Request(spec, {"values": values})


def _build_graph_request(matrix: Any, kind: str, fields: Input, method: Method) -> Request:
    from exemplar_worker.files.sparse import build_csr_dataset  # SciPy's readers load slowly

    header, stored = build_csr_dataset(matrix)
    spec = resolve_schema(fields.model_copy(update={"read_as": kind}), header, method, NO_LIMITS)
    return Request(spec, {}, b"".join(pack(header, stored)))


def _build_strings_request(rows: Any, fields: Input, method: Method) -> Request:
    for index, row in enumerate(rows):
        if not isinstance(row, str):
            raise TypeError(f"X[{index}]: should be a string like the others, not {row!r}")
    schema = InputSchema("strings", len(rows), 1)
    input_schema.complete_schema(schema, fields, method, "X")
    return Request(JobSpec(schema), {"strings": encode_json_array(list(map(str, rows)))})


def _build_table_request(table: Any, names: list[str], fields: Input, method: Method) -> Request:
    from exemplar.tables import read_table

    (header, parts), is_numeric = read_table(table, names, NO_LIMITS)
    if is_numeric and method.fitted is None and fields.metric not in STRING_METRICS:
        # As in scikit-learn, every column is a feature, regardless of its name.
        metric = fields.metric or (None if fields.category_columns else "sqeuclidean")
        columns = fields.columns or [column.name for column in header.column_details]
        fields = fields.model_copy(update={"columns": columns, "metric": metric})
    fields = fields.model_copy(update={"scale": fields.scale or "none"})
    spec = resolve_schema(fields, header, method, NO_LIMITS)
    spec.rejects_named_matrix = False
    return Request(spec, {}, b"".join(parts))


def build_request(estimator: Any, rows: Any, method: Method) -> tuple[Request, Input]:
    kind, fitted = get_matrix_kind(estimator), method.fitted
    column_options = estimator.columns, estimator.category_columns, estimator.column_weights
    is_table = any(value is not None for value in column_options) or bool(
        fitted and fitted.column_names
    )
    is_table |= hasattr(rows, "columns") and not kind and not _has_only_numbers(rows)
    is_strings = not kind and _is_list_of_strings(rows)
    is_table = not is_strings and (is_table or estimator.metric in STRING_METRICS)
    if is_table and sparse.issparse(rows):
        rows = _convert_to_floats(rows, False, False)
    elif is_table and not hasattr(rows, "columns"):
        rows = check_array(rows, dtype=None, ensure_all_finite=False, input_name="X")
    names = _get_column_names(rows) if is_table else []
    if fitted and len(names) == len(fitted_names := getattr(estimator, "feature_names_in_", ())):
        names = names if hasattr(rows, "columns") else list(fitted_names)
    fields = build_input(estimator, names)
    if (kind or is_strings) and any(value is not None for value in column_options):
        raise ValueError("columns, category_columns and column_weights are for a table of points")
    if is_strings:
        request = _build_strings_request(rows, fields, method)
    elif kind:
        values = _convert_to_floats(rows, True, estimator.copy and not fitted)
        request = (_build_graph_request if sparse.issparse(values) else _build_matrix_request)(
            values, kind, fields, method
        )
    elif is_table:
        request = _build_table_request(rows, names, fields, method)
    else:
        request = _build_points_request(
            _convert_to_floats(rows, False, estimator.copy and not fitted), fields, method
        )
    request.spec.is_predict = fitted is not None
    return request, fields


def _parse_row_values(name: str, values: Any, n_rows: int) -> NDArray[np.float64]:
    amounts = np.array(values, np.float64)
    if amounts.ndim > 1:
        raise ValueError(f"{name}: should be one number for each row; its shape is {amounts.shape}")
    return amounts if amounts.ndim else np.full(n_rows, amounts)


def _encode_roles(roles: Any) -> NDArray[np.int64]:
    for row, role in enumerate(roles):
        if role not in ROLE_CODES:
            raise ValueError(f"exemplar_roles[{row}]: {quote(role)} is not in {list(ROLE_CODES)}")
    return np.array([ROLE_CODES[role] for role in roles])


def _parse_pairs(constraint: str, values: Any, n_rows: int) -> NDArray[np.int64]:
    row_pairs = np.asarray(values)
    if row_pairs.ndim != 2 or row_pairs.shape[1] != 2:
        raise ValueError(
            f"{constraint}: should be pairs of row numbers; its shape is {row_pairs.shape}"
        )
    rows = pairs.RowResolver(None, n_rows)
    return pairs.resolve_pairs(
        constraint, row_pairs.ravel().tolist(), rows, pairs.create_error_factory(constraint)
    )


def load_for_fit(
    estimator: Any, rows: Any, method: Method, row_arguments: dict[str, Any]
) -> LoadedInput:
    """Validate and load the input. `row_arguments` has the other arguments of `fit`, or None."""
    variant, parameters = method.variant, method.parameters
    rules.check_parameters(variant, parameters, NO_LIMITS)
    request, fields = build_request(estimator, rows, method)
    job = request.load()
    arrays, schema, n_rows = job.arrays, job.spec.schema, job.n_rows
    if isinstance(parameters.get("preference"), list):
        arrays["preference"] = np.array(parameters["preference"], np.float64)
    for name, field in ("sample_weight", "weights"), ("demands", "demands"):
        if row_arguments[name] is not None:
            arrays[field] = _parse_row_values(name, row_arguments[name], n_rows)
    if row_arguments["exemplar_roles"] is not None:
        arrays["exemplar_roles"] = _encode_roles(row_arguments["exemplar_roles"])
    for constraint in PAIR_CONSTRAINTS:
        if row_arguments[constraint] is not None and len(row_arguments[constraint]):
            arrays[constraint] = _parse_pairs(constraint, row_arguments[constraint], n_rows)
            fields = fields.model_copy(update={constraint: []})
    per_row.check_row_arrays(arrays, n_rows)
    planning.check_request(variant, fields, parameters)
    combinations.check_groups_and_hierarchy(fields, parameters, schema)
    rules.check_cluster_count(parameters, schema)
    rules.check_unit_is_stated(fields, parameters, schema)
    rules.check_input_compatibility(variant, parameters, schema)
    return job
