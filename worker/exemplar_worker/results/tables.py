"""Builds the row and cluster tables of a result, joined with the input's columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from exemplar_jobs.formats.profiles import describe_profile
from exemplar_jobs.formats.stored_structs import MATRIX_KINDS, Id
from exemplar_jobs.schemas.problems import make_field_error
from exemplar_jobs.tables.column_lookup import Columns
from exemplar_worker.files.table import TypedColumn
from exemplar_worker.inputs.loaded_input import LoadedInput
from exemplar_worker.results.explanations import (
    compute_weighted_means,
    is_vector,
    select_explained_clusters,
)
from exemplar_worker.results.outcome import Outcome
from exemplar_worker.results.profiles import Profiler

INT64 = range(-(2**63), 2**63)


class InputColumn(NamedTuple):
    """A column of the input table. CSV output preserves its original text."""

    column: TypedColumn
    is_id: bool


Table = dict[str, InputColumn | pa.Array]


def build_row_table(job: LoadedInput, outcome: Outcome, requested: Sequence[str] | None) -> Table:
    input_columns: Table = _select_input_columns(job, requested)
    selection = job.spec.columns
    has_other_ids = job.ids is not None and selection is not None and selection.id is None
    if not input_columns or has_other_ids:
        input_columns = _join_columns(
            {
                "id": _build_id_array(job.ids)
                if job.ids
                else _build_number_array(np.arange(job.n_rows))
            },
            input_columns,
            {},
        )
    labels = pa.array(outcome.labels, mask=outcome.labels < 0)
    result_columns: Table = {
        "cluster": _build_number_array(outcome.labels),
        "exemplar": _get_exemplar_ids(outcome).take(labels),
        "similarity": _build_number_array(outcome.similarities),
    }
    if job.spec.schema.metric == "ngram":
        result_columns["exemplar_text"] = _get_exemplar_texts(job, outcome).take(labels)
    return _join_columns({}, input_columns, result_columns)


def build_cluster_table(
    job: LoadedInput, outcome: Outcome, requested: Sequence[str] | None
) -> Table:
    if job.spec.is_predict and "grow" not in job.spec.parameters:
        message = t"a prediction without {'grow':field} has no clusters; request its parent job's"
        raise make_field_error("path.job_id", message)
    is_member, count = outcome.labels >= 0, len(outcome.exemplars)

    def sum_by_cluster(values: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(outcome.labels[is_member], values[is_member], count)

    weights = job.arrays.get("weights", np.ones(len(is_member)))
    weight = sum_by_cluster(weights)
    mean = compute_weighted_means(job, outcome.labels, outcome.similarities, count)
    is_similarity = job.spec.schema.is_similarity
    leading: Table = {
        "cluster": _build_number_array(np.arange(count)),
        "exemplar": _get_exemplar_ids(outcome),
    }
    # After `grow`, the earlier exemplars' input rows are unavailable.
    input_columns = (
        {}
        if job.spec.is_predict
        else _select_input_columns(job.targets, requested, outcome.exemplars)
    )
    if not input_columns and job.strings:
        leading["text"] = _get_exemplar_texts(job, outcome)
    has_group_column = job.spec.columns is not None and job.spec.columns.group is not None
    if job.group_names and not has_group_column and not job.spec.is_predict:
        leading["group"] = _build_id_array(job.group_names).take(
            job.arrays["groups"][outcome.exemplars]
        )
    trailing: Table = {
        "size": _build_number_array(outcome.sizes),
        "weight": _build_number_array(weight),
        "load": _build_number_array(sum_by_cluster(job.arrays.get("demands", weights))),
        f"mean_{'similarity' if is_similarity else 'distance'}": _build_number_array(
            mean if is_similarity else 0 - mean
        ),
        "profile": _format_profiles(job, outcome, weight),
    }
    return _join_columns(leading, input_columns, trailing)


def _format_profiles(job: LoadedInput, outcome: Outcome, weights: NDArray[Any]) -> pa.Array:
    texts, explained = np.full(len(weights), "", object), select_explained_clusters(weights)
    if profiles := Profiler(job, outcome.labels, explained).compute_profiles():
        texts[explained] = list(map(describe_profile, profiles))
    return pa.array(texts, pa.string())


def _get_exemplar_ids(outcome: Outcome) -> pa.Array:
    return _build_id_array(outcome.exemplar_ids or outcome.exemplars.tolist())


def _get_exemplar_texts(job: LoadedInput, outcome: Outcome) -> pa.Array:
    return pa.array(outcome.exemplar_strings or job.get_texts(outcome.exemplars), pa.string())


def _build_number_array(values: NDArray[Any]) -> pa.Array:
    return pa.array(values, from_pandas=True)


def _build_id_array(ids: Sequence[Id]) -> pa.Array:
    if all(isinstance(name, int) and name in INT64 for name in ids):
        return pa.array(ids, pa.int64())
    return pa.array(list(map(str, ids)), pa.string())


def _select_input_columns(
    job: LoadedInput, requested: Sequence[str] | None, rows: NDArray[Any] | None = None
) -> Table:
    """Return the input table's columns, restricted to `rows` if given. With `rows`, vector
    columns are included only if requested."""
    kind, selection = job.spec.schema.kind, job.spec.columns
    if job.table is None or selection is None or kind == "edges":
        if any(name not in ("", "id") for name in requested or ()):
            raise make_field_error(
                "query.columns", "the job's input is not a table, so its only column is 'id'"
            )
        return {}
    columns = job.table.columns
    if requested is not None:
        lookup = Columns(job.table.header)
        # One value may list several names, unless it is a column's.
        names = [
            n for v in requested for n in ([v] if lookup.find_matches(v) else v.split(",")) if n
        ]
        names = [name for name in names if name != "id" or lookup.find_matches(name)]
        indices = lookup.expand_names(names, "query.columns")
    else:
        hidden = set(selection.features) if kind in MATRIX_KINDS else set()
        indices = [i for i in range(len(columns)) if i not in hidden]
        indices = [i for i in indices if rows is None or not is_vector(columns[i])]
    return {
        columns[i].metadata.name: InputColumn(
            columns[i] if rows is None else columns[i].take_rows(rows), i == selection.id
        )
        for i in indices
    }


def _join_columns(leading: Table, input_columns: Table, trailing: Table) -> Table:
    """Concatenate the tables, prefixing `input_` to input column names that collide."""
    renamed = list(input_columns)
    for position, name in enumerate(input_columns):
        if name.casefold() in leading or name.casefold() in trailing:
            while name in renamed:
                name = f"input_{name}"
            renamed[position] = name
    return leading | dict(zip(renamed, input_columns.values(), strict=True)) | trailing
