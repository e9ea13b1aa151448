"""Descriptions of clusters: each exemplar's name and input values."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from exemplar_jobs.formats.stored_structs import MATRIX_KINDS
from exemplar_jobs.tables.column_names import KEY, get_vector_name, has_name_like, is_label
from exemplar_worker.inputs.loaded_input import LoadedInput

if TYPE_CHECKING:
    from exemplar_worker.files.table import TypedColumn

# Only the heaviest clusters are explained, which bounds the size that explanations add.
MAX_EXPLAINED_CLUSTERS = 10_000
# Input with more features is treated as a vector or series, and its values are not displayed.
MAX_DISPLAYED_VALUES = 64
MAX_TEXT_LENGTH = 1000


def select_explained_clusters(weights: NDArray[Any]) -> NDArray[np.intp]:
    return np.sort(np.argsort(-weights, kind="stable")[:MAX_EXPLAINED_CLUSTERS])


def compute_weighted_means(
    job: LoadedInput, labels: NDArray[Any], values: NDArray[Any], count: int
) -> NDArray[Any]:
    """Return each cluster's weighted mean of the non-NaN `values`, or NaN if their weight is 0."""
    rows = np.flatnonzero((labels >= 0) & ~np.isnan(values))
    weights = job.arrays["weights"][rows] if "weights" in job.arrays else np.ones(len(rows))
    totals = np.bincount(labels[rows], weights, count)
    return np.bincount(labels[rows], weights * values[rows], count) / np.where(
        totals, totals, np.nan
    )


def is_vector(column: TypedColumn) -> bool:
    return bool(column.metadata.length or get_vector_name(column.metadata.name))


def find_name_column(job: LoadedInput) -> TypedColumn | None:
    """Return a text column that identifies the rows and is not a feature, or None."""
    if (
        job.table is None
        or (selection := job.spec.columns) is None
        or job.spec.schema.kind == "edges"
    ):
        return None
    used = {*selection.features, selection.label, selection.role, selection.group}
    text_columns = [
        column
        for index, column in enumerate(job.table.columns)
        if index not in used and column.metadata.type == "text" and column.metadata.holds is None
        if not is_label(column.metadata.name) and 2 * column.metadata.n_distinct > job.n_rows
    ]
    if selection.is_id_stated and selection.id is not None:
        id_column = job.table.columns[selection.id]
        text_columns.sort(key=lambda column: column is not id_column)
    return min(
        text_columns, key=lambda column: has_name_like(column.metadata.name, KEY), default=None
    )


def get_row_names(job: LoadedInput, rows: Sequence[int]) -> list[str] | None:
    """Return display names for `rows`: their strings, a name column's cells, or their ids."""
    if job.strings:
        return job.get_texts(rows)
    if not job.explicit_ids and (column := find_name_column(job)) is not None:
        return [name[:MAX_TEXT_LENGTH] for name in column.to_text().take(rows).to_pylist()]
    return [str(job.ids[row]) for row in rows] if job.ids else None


def _get_cells(column: TypedColumn, rows: Sequence[int], is_id: bool) -> list[Any]:
    cells = column.to_typed_array(is_id).take(rows).to_pylist()
    return [cell[:MAX_TEXT_LENGTH] or None if isinstance(cell, str) else cell for cell in cells]


def get_row_values(job: LoadedInput, rows: Sequence[int]) -> list[dict[str, Any]] | None:
    """Return each row's cells by column name, excluding vector and matrix columns."""
    kind, selection = job.spec.schema.kind, job.spec.columns
    if job.table is None or selection is None:
        values = job.arrays.get("values")
        if kind != "points" or values is None or values.shape[1] > MAX_DISPLAYED_VALUES:
            return None
        names = list(map(str, range(values.shape[1])))
        return [dict(zip(names, row, strict=True)) for row in values[rows].tolist()]
    hides_features = kind in MATRIX_KINDS or len(selection.features) > MAX_DISPLAYED_VALUES
    hidden = set(selection.features if hides_features else ())
    shown = [
        (index, column)
        for index, column in enumerate(job.table.columns)
        if index not in hidden and not is_vector(column) and column.metadata.holds != "nested"
    ][: 2 * MAX_DISPLAYED_VALUES]
    if kind == "edges" or not shown:
        return None
    names = [column.metadata.name for _, column in shown]
    columns = (_get_cells(column, rows, index == selection.id) for index, column in shown)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
