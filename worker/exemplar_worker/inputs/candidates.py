"""Matches a matrix's columns, or the targets of edges, to the candidates that a request lists."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exemplar_jobs.formats.stored_structs import MATRIX_KINDS, Id
from exemplar_jobs.schemas.problems import make_field_error, quote, quote_values
from exemplar_jobs.tables.column_names import is_default_numbering
from exemplar_jobs.tables.name_matching import find_permutation
from exemplar_jobs.validation.pairs import RowResolver
from exemplar_worker.inputs.loaded_input import LoadedInput

MIN_ID_ROWS = 5
SAMPLE_ROWS = 1_000


def check_names(job: LoadedInput) -> None:
    """Check the ids of rows and candidates, which are separate sets and cannot be cross-checked."""
    table, roles = job.table, job.spec.columns
    if table is None or roles is None:
        return
    if job.spec.schema.kind == "edges":
        for names in (job.found_ids, job.target_ids):
            _warn_of_similar_ids(job, names or ())
    if job.spec.schema.kind not in MATRIX_KINDS:
        return
    values = job.arrays["values"]
    if "" in (ids := job.found_ids or []):
        raise job.make_error("ids", ids.index(""), "the row has no name")
    if job.spec.rejects_leading_ids and _has_id_column(values):
        raise make_field_error(
            "input.dataset",
            t"the column {quote(table.columns[roles.features[0]].metadata.name)} could hold the "
            t"rows' ids, or be a candidate; name it in {'id_column':field}, or list the candidates "
            t"in {'candidates.ids':field}",
        )
    if (
        roles.row_names is not None
        and not table.header.has_header
        and _has_unique_integers(values[0])
    ):
        message = (
            t"The first line was taken as data. If it names the candidates, set "
            t"{'header', True:field}."
        )
        job.add_warning("header_assumed", message)


def _has_unique_integers(numbers: NDArray[Any]) -> bool:
    return bool((numbers % 1 == 0).all()) and len(np.unique(numbers)) == len(numbers)


def _has_id_column(values: NDArray[Any]) -> bool:
    """Whether column 0 has unique integers, and differs from the others in range, type or order."""
    first, others = values[:, 0], values[:SAMPLE_ROWS, 1:]
    if len(first) < MIN_ID_ROWS or not others.size or not _has_unique_integers(first):
        return False
    is_larger = not (others >= first.min()).any()
    return bool(is_larger or (others % 1 > 0).any() or (np.diff(first) > 0).all())


def _warn_of_similar_ids(job: LoadedInput, names: Sequence[Id]) -> None:
    id_by_key: dict[str, Id] = {}
    for name in names:
        if (first := id_by_key.setdefault(str(name).casefold().rstrip("."), name)) != name:
            message = f"{quote(first)} and {quote(name)} were taken as different ends of edges."
            job.add_warning("similar_ids", message)
            return


def match_candidates(job: LoadedInput, candidates: LoadedInput) -> None:
    if job.target_ids is not None:
        _match_targets(job, candidates, job.target_ids)
    elif job.column_ids is not None:
        _match_columns(job, candidates, job.column_ids)


def _infer_id_column(candidates: LoadedInput, names: Sequence[Id]) -> None:
    """Use the column that best matches `names` as the ids, unless the request sets them."""
    table, roles = candidates.table, candidates.spec.columns
    if table is None or roles is None or roles.is_id_stated or candidates.explicit_ids:
        return
    expected, max_matches = set(map(str, names)), 0
    used_columns = roles.opening_cost, roles.capacity, roles.role
    for index in sorted(range(len(table.columns)), key=lambda index: index != roles.id):
        ids = table.columns[index].to_ids().to_pylist()
        n_matches = len(names if find_permutation(names, ids) else expected & set(map(str, ids)))
        # A few numeric ids can match by chance, so at least half must.
        if index not in used_columns and n_matches > max_matches and 2 * n_matches >= len(expected):
            roles.id, roles.is_id_stated, candidates.found_ids, max_matches = (
                index,
                True,
                ids,
                n_matches,
            )
        if max_matches == len(expected):
            return


def _match_targets(job: LoadedInput, candidates: LoadedInput, names: list[Id]) -> None:
    _infer_id_column(candidates, names)
    if candidates.table is None and not candidates.explicit_ids:
        candidates.found_ids = names
        return
    finder = RowResolver(candidates.ids, candidates.n_rows)
    indices = np.fromiter(map(finder.find_row, names), np.int32, len(names))
    if len(unknown := np.flatnonzero(indices < 0)):
        message = f"the edges' target {quote(names[unknown[0]])} is not one of the candidates"
        raise make_field_error("input.candidates", message)
    job.arrays["target"] = indices[job.arrays["target"]]


def _match_columns(job: LoadedInput, candidates: LoadedInput, names: list[str]) -> None:
    """Reorder the matrix's columns by candidate id. Explicit ids that match none rename them."""
    _infer_id_column(candidates, names)
    if (ids := candidates.ids) is None and (
        candidates.table is None or is_default_numbering(names)
    ):
        candidates.found_ids = list(names)
        return
    if (order := find_permutation(names, ids or ())) is not None:
        job.arrays["values"] = np.take(job.arrays["values"], order, axis=1)
        return
    id_set = set(map(str, ids or ()))
    unknown = [name for name in names if name not in id_set]
    if len(unknown) < len(names) or not (candidates.explicit_ids or is_default_numbering(names)):
        message = (
            f"no candidate has the name of the matrix's column {quote_values(unknown, max_count=3)}"
        )
        raise make_field_error("input.candidates", message)
