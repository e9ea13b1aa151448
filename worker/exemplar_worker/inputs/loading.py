"""Reads a stored job and its dataset, and checks the values that the API has not seen."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from exemplar_jobs.formats import Bytes
from exemplar_jobs.formats.npy import is_npy, read_layout
from exemplar_jobs.formats.packing import decode_json_array, select_by_prefix, unpack
from exemplar_jobs.formats.stored_structs import (
    CANDIDATES_PREFIX,
    MATRIX_KINDS,
    DatasetHeader,
    JobSpec,
)
from exemplar_jobs.schemas import Limits
from exemplar_jobs.schemas.problems import make_field_error
from exemplar_jobs.tables.name_matching import reject_named_matrix
from exemplar_jobs.validation import matrices
from exemplar_jobs.validation.candidates import check_points, relocate_candidate_errors
from exemplar_jobs.validation.input_schema import check_degrees
from exemplar_jobs.validation.per_row import check_ids, check_row_arrays
from exemplar_worker.inputs.candidates import check_names, match_candidates
from exemplar_worker.inputs.loaded_input import LoadedInput
from exemplar_worker.inputs.pairs import load_pairs

EDGE_ARRAYS = ("source", "target", "similarity")


def load_job_input(
    payloads: dict[str, Bytes],
    vocabularies: dict[int, list[str]] | None = None,
    has_run: bool = False,
) -> LoadedInput:
    """Load a job's input. For `predict`, categories are encoded with the fitted `vocabularies`."""
    job = LoadedInput(
        *unpack(payloads["input"], JobSpec), has_run, vocabularies=dict(vocabularies or {})
    )
    if "group_names" in job.arrays:
        job.group_names = decode_json_array(job.arrays["group_names"])
    if (dataset := payloads.get("dataset")) is None:
        for name in ("strings", "found_ids", "target_ids"):
            if name in job.arrays:
                setattr(job, name, decode_json_array(job.arrays[name]))
    else:
        _load_rows(job, dataset)
    if job.spec.candidates is not None:
        with relocate_candidate_errors():
            job.candidates = _load_candidates(job, job.spec.candidates, payloads.get("candidates"))
    if not has_run:
        load_pairs(job, payloads)
    return job


def _load_rows(job: LoadedInput, dataset: Bytes) -> None:
    _read_dataset(job, dataset)
    if job.spec.is_condensed:
        _expand_condensed(job)
    if job.spec.has_non_finite:
        _forbid_non_finite_pairs(job)
    if not job.has_run:
        _check_input(job)
    if job.spec.schema.kind in MATRIX_KINDS and not job.spec.is_predict:
        _complete_matrix(job)


def _load_candidates(job: LoadedInput, spec: JobSpec, dataset: Bytes | None) -> LoadedInput:
    """Load the candidates with the rows' vocabularies, so that a category has one code in both."""
    arrays = select_by_prefix(job.arrays, CANDIDATES_PREFIX)
    candidates = LoadedInput(spec, arrays, job.has_run, vocabularies=job.vocabularies)
    if dataset is not None:
        _read_dataset(candidates, dataset)
    match_candidates(job, candidates)
    if dataset is not None and not job.has_run:
        if "values" in arrays:
            check_points(spec.schema, arrays["values"], "input.dataset")
        _check_per_row(candidates)
    job.spec.warnings += spec.warnings
    return candidates


def _read_dataset(job: LoadedInput, dataset: Bytes) -> None:
    form = job.spec.schema
    if job.spec.columns is not None or (form.kind == "edges" and not form.is_sparse):
        # Arrow loads slowly, and only tables need it.
        from exemplar_worker.inputs import tables

        if job.spec.columns is None:
            tables.load_edge_array(job, _read_array(dataset))
        else:
            tables.load_table(job, job.spec.columns, dataset)
    elif is_npy(dataset):
        job.arrays["values"] = _convert_to_floats(_read_array(dataset))
    else:
        _load_sparse(job, dataset)


def _check_input(job: LoadedInput) -> None:
    """Apply the checks that an inline request gets on submission, and those for edges."""
    spec, arrays = job.spec, job.arrays
    if spec.schema.metric == "haversine":
        check_degrees(arrays["values"], "input.dataset")
    if spec.rejects_named_matrix:
        reject_named_matrix(spec.schema.column_names or [], job.found_ids or [])
    if spec.schema.has_candidates:
        check_names(job)
    if "source" in arrays:
        _check_edges(job)
    elif spec.schema.kind in MATRIX_KINDS:
        matrices.check_matrix(
            arrays["values"],
            spec.schema,
            "input.dataset",
            is_rectangular=spec.is_rectangular,
            has_ids=bool(job.ids),
        )
    _check_per_row(job)


def _check_per_row(job: LoadedInput) -> None:
    roles = job.spec.columns
    # An inferred id column is already known to be unique.
    if roles and (roles.is_id_stated or roles.row_names is not None):
        check_ids(job.found_ids or (), job.make_error)
    check_row_arrays(job.arrays, job.n_rows, job.make_error)


def _check_edges(job: LoadedInput) -> None:
    source, target, similarity = (job.arrays[name] for name in EDGE_ARRAYS)
    spec = job.spec
    if spec.max_rows is not None:
        n_nodes = max(job.n_rows, len(job.target_ids or ()))
        Limits(max_rows=spec.max_rows).check("max_rows", n_nodes, "input.dataset", "rows")

    def format_location(edge: int) -> str:
        if job.table is not None and spec.columns is not None:
            return job.table.format_location(edge, spec.columns.features[2])
        return (
            f"row {source[edge]}, column {target[edge]}" if spec.schema.is_sparse else f"row {edge}"
        )

    if spec.schema.is_distance:
        matrices.check_not_negative(-similarity, "input.dataset", format_location)
    elif spec.rejects_distance_edges:
        is_loop = source == target
        if 2 * is_loop.sum() >= job.n_rows and not is_loop.all():
            max_loop, others = similarity[is_loop].max(), similarity[~is_loop]
            median = np.median(others)
            tolerance = matrices.RELATIVE_TOLERANCE * median
            is_lowest = max_loop <= max(others.min(), tolerance) and max_loop < median
            if is_lowest and others.min() >= -tolerance:
                evidence = "each row has its lowest value with itself"
                raise matrices.make_distance_edges_error(evidence)


def _complete_matrix(job: LoadedInput) -> None:
    form, arrays = job.spec.schema, job.arrays
    if job.spec.mirrors_triangle:
        source, target = arrays["source"], arrays["target"]
        min_count, max_count = sorted((int((source < target).sum()), int((source > target).sum())))
        if not min_count and matrices.is_triangular(max_count, job.n_rows):
            form.directed = False
            job.spec.warnings.append(matrices.MIRRORED_WARNING)
    elif not form.is_sparse:
        values, is_square = arrays["values"], not form.has_candidates
        if is_square:
            arrays["values"] = values = matrices.complete_matrix(values, form, job.spec.warnings)
        if job.spec.has_non_finite and (
            n_pairs := matrices.count_forbidden_pairs(values, is_square)
        ):
            form.has_forbidden_pairs = True
            message = f"{n_pairs:,} cells are blank, NaN or infinite, so those pairs never link."
            job.add_warning("forbidden_pairs", message)


def _expand_condensed(job: LoadedInput) -> None:
    from scipy.spatial.distance import squareform  # slow to import, and seldom needed

    job.arrays["values"] = values = squareform(job.arrays["values"].ravel(), checks=False)
    np.fill_diagonal(values, 0 if job.spec.schema.is_distance else np.nan)


def _read_array(file: Bytes) -> NDArray[Any]:
    values = read_layout(file).view_array(file)
    return values.reshape(len(values), -1)


def _convert_to_floats(values: NDArray[Any]) -> NDArray[Any]:
    """Convert to float32 if lossless, else float64. Native floats in C order are not copied."""
    fits_float32 = np.can_cast(values.dtype, np.float32)
    return np.require(values, np.float32 if fits_float32 else np.float64, ["C", "A"])


def _load_sparse(job: LoadedInput, dataset: Bytes) -> None:
    header, stored = unpack(dataset, DatasetHeader)
    rows = np.repeat(np.arange(header.n_rows, dtype=np.int32), np.diff(stored["row_starts"]))
    columns, values = stored["columns"], stored["values"]
    if job.spec.schema.kind == "points":
        job.arrays["values"] = np.zeros((header.n_rows, header.n_columns), values.dtype)
        job.arrays["values"][rows, columns] = values
    else:
        similarity = 0 - values if job.spec.schema.is_distance else values
        job.arrays |= {"source": rows, "target": columns, "similarity": similarity}


def _forbid_non_finite_pairs(job: LoadedInput) -> None:
    """Mark blank, NaN and infinitely distant pairs as forbidden. Reject infinitely close ones."""
    arrays, form = job.arrays, job.spec.schema
    values = arrays["similarity" if form.is_sparse else "values"]
    is_non_finite = ~np.isfinite(values)
    is_inf_similarity = values == (
        -np.inf if form.kind == "distance" and not form.is_sparse else np.inf
    )
    if form.is_sparse:
        rows, columns = arrays["source"][is_inf_similarity], arrays["target"][is_inf_similarity]
        arrays |= {name: arrays[name][~is_non_finite] for name in EDGE_ARRAYS}
    else:
        rows, columns = np.nonzero(is_inf_similarity)
        arrays["values"] = np.where(is_non_finite, np.nan, values)
    if len(bad := np.flatnonzero((rows != columns) | job.spec.is_rectangular)):
        location = f"row {rows[bad[0]]}, column {columns[bad[0]]}"
        raise make_field_error(
            "input.dataset", f"{location} is infinitely close; give it a finite value"
        )
