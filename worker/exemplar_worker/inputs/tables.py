"""Loads a job's points, matrix, edges or strings from the columns of an uploaded table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from exemplar_jobs.formats import Bytes
from exemplar_jobs.formats.stored_structs import MATRIX_KINDS, ROLE_CODES, ColumnRoles, Id
from exemplar_jobs.schemas import ProblemError
from exemplar_jobs.schemas.problems import make_field_error, quote
from exemplar_jobs.tables.column_names import is_default_numbering
from exemplar_jobs.tables.name_matching import check_renaming, find_column_order, find_permutation
from exemplar_jobs.validation.per_row import NON_NEGATIVE_FIELDS, check_non_negative
from exemplar_jobs.validation.planning import RECTANGLE_ADVICE
from exemplar_worker.files.cells import CellError
from exemplar_worker.files.contents import read_content
from exemplar_worker.files.table import Table, TypedColumn, fold_category
from exemplar_worker.files.times import DateFormat
from exemplar_worker.inputs.loaded_input import COLUMN_ROLE_BY_FIELD, LoadedInput, find_rows

COLUMNS_PER_COPY = 64


def load_table(job: LoadedInput, roles: ColumnRoles, dataset: Bytes) -> None:
    job.table = table = Table.from_payload(dataset)
    kind = job.spec.schema.kind
    if kind in MATRIX_KINDS:
        job.table = table = _reorder_by_ids(job, table, roles)
    features = [table.columns[index] for index in roles.features]
    if roles.id is not None:
        job.found_ids = table.columns[roles.id].to_ids().to_pylist()
    if kind == "edges":
        values = features[2].to_numbers() if features[2:] else np.ones(table.header.n_rows)
        source, target = (_read_endpoints(table, index) for index in roles.features[:2])
        _load_edges(job, source, target, values)
    elif kind == "strings":
        job.strings, *job.extra_strings = (_read_texts(job, column) for column in features)
    elif kind in MATRIX_KINDS:
        _load_matrix(job, table, roles)
    elif features:
        job.arrays["values"] = _stack_columns(_read_features(job, table, roles))
    if roles.label is not None:
        codes = table.columns[roles.label].to_categories()[0]
        job.arrays["true_labels"] = np.nan_to_num(codes, nan=-1).astype(np.int32)
    if roles.group is not None:
        job.arrays["groups"], job.group_names = _encode_groups(table.columns[roles.group])
    for name in NON_NEGATIVE_FIELDS:
        if (index := getattr(roles, COLUMN_ROLE_BY_FIELD[name])) is not None:
            amounts = np.asarray(table.columns[index].to_numbers(), np.float64)
            if name == "capacities":
                amounts = np.where(np.isnan(amounts), np.inf, amounts)
            job.arrays[name] = _reduce_by_source(job, name, amounts) if kind == "edges" else amounts
    if roles.role is not None:
        job.arrays["exemplar_roles"] = _encode_roles(job, table.columns[roles.role])


def _read_texts(job: LoadedInput, column: TypedColumn) -> list[str]:
    """Return the strings. Under `ngram`, missing values are blank, so that N/A matches nothing."""
    is_plain = job.spec.schema.metric != "ngram" or column.numbers is not None
    texts: list[str] = (
        column.to_text() if is_plain else column.to_nullable_text().fill_null("")
    ).to_pylist()
    return texts


def _encode_groups(column: TypedColumn) -> tuple[NDArray[np.int32], list[Id]]:
    """Return group codes and names, ignoring letter case and padding. Blank cells form a group."""
    cells = column.to_ids()
    if column.has_integers and pa.types.is_string(cells.type):  # beside a blank, pandas writes 1.0
        cells = column.to_nullable_text().fill_null("")
    codes, values = _factorize_columns([cells])
    keys = [fold_category(name) if isinstance(name, str) else name for name in values]
    names = dict(zip(keys[::-1], values[::-1], strict=True))
    code_by_key = {key: code for code, key in enumerate(dict.fromkeys(keys))}
    return np.array([code_by_key[key] for key in keys], np.int32)[codes], [
        names[key] for key in code_by_key
    ]


def _reduce_by_source(job: LoadedInput, name: str, amounts: NDArray[Any]) -> NDArray[Any]:
    """Reduce per-edge `amounts` to one per source row. All edges of a source must agree."""
    check_non_negative({name: amounts}, job.make_error)
    source = job.arrays["source"]
    by_row = np.full(job.n_rows, np.nan)
    by_row[source[::-1]] = amounts[::-1]
    if len(bad := np.flatnonzero(by_row[source] != amounts)):
        first = by_row[source[bad[0]]]
        raise job.make_error(name, int(bad[0]), f"an earlier line of this source has {first:g}")
    if len(absent := np.flatnonzero(np.isnan(by_row))):
        raise job.make_error(
            name, None, f"no line gives it for {quote(job.explicit_ids[absent[0]])}"
        )
    return by_row


def load_edge_array(job: LoadedInput, values: NDArray[Any]) -> None:
    """Load edges from `values`, shape (n_edges, 3): source, target and value."""
    endpoints = values[:, :2]
    if len(bad := np.argwhere((endpoints != np.floor(endpoints)) | (np.abs(endpoints) >= 2**53))):
        message = f"row {bad[0][0]}, column {bad[0][1]}: an edge's end must be a whole number"
        raise make_field_error("input.dataset", message)
    source, target = (pa.chunked_array([column.astype(np.int64)]) for column in endpoints.T)
    _load_edges(job, source, target, values[:, 2])


def _stack_columns(columns: Sequence[NDArray[Any]]) -> NDArray[Any]:
    is_float32 = all(column.dtype == np.float32 for column in columns)
    values = np.empty((len(columns[0]), len(columns)), np.float32 if is_float32 else np.float64)
    # One column at a time would touch a new cache line for every value.
    for start in range(0, len(columns), COLUMNS_PER_COPY):
        block = slice(start, start + COLUMNS_PER_COPY)
        values[:, block] = np.array(columns[block]).T
    return values


def _read_features(job: LoadedInput, table: Table, roles: ColumnRoles) -> list[NDArray[Any]]:
    features: list[NDArray[Any]] = []
    categories = set(roles.categories)
    date_format = DateFormat(table.header.day_first, table.header.min_year, not job.has_run)
    for index in roles.features:
        column, position = table.columns[index], len(features)
        if index in categories:
            codes, vocabulary = column.to_categories(job.vocabularies.get(position, ()))
            job.vocabularies[position] = vocabulary
            features.append(codes)
        elif column.metadata.holds is None:
            features.append(column.to_numbers())
        else:
            cells = column.to_nullable_text()
            try:
                values = read_content(cells, column.metadata, date_format)
            except CellError as error:
                cell = (
                    f"{table.format_location(error.row, index)}: {quote(cells[error.row].as_py())}"
                )
                raise make_field_error("input.dataset", t"{cell} {error.reason}") from None
            features.extend(values.reshape(len(values), -1).T)
    return features[::-1] if roles.swaps_axes else features


def _get_row_names(table: Table, roles: ColumnRoles) -> list[Id]:
    index = roles.id if roles.row_names is None else roles.row_names
    return [] if index is None else table.columns[index].to_ids().to_pylist()


def _reorder_by_ids(job: LoadedInput, table: Table, roles: ColumnRoles) -> Table:
    """Reorder the rows if `ids` is a permutation of their names. Other `ids` rename them."""
    if job.spec.is_predict or not job.explicit_ids:
        return table
    names = _get_row_names(table, roles)
    order = find_permutation(names, job.explicit_ids)
    if order is None and not job.has_run:
        check_renaming(names, job.explicit_ids)
    return table if order is None else table.take_rows(np.array(order))


def _load_matrix(job: LoadedInput, table: Table, roles: ColumnRoles) -> None:
    columns = [table.columns[index] for index in roles.features]
    names = [column.metadata.name for column in columns]
    if job.spec.is_rectangular:
        job.column_ids = names if table.header.has_header else None
    elif table.header.has_header and not job.spec.is_condensed:
        rows = _get_row_names(table, roles)
        if not rows and set(names) & set(map(str, job.explicit_ids)):
            rows = job.explicit_ids
        try:
            order = find_column_order(names, rows, t"{RECTANGLE_ADVICE:optional}") if rows else None
        except ProblemError:
            if not job.has_run:
                raise
            order = list(range(len(columns)))
        if order is not None:
            columns = [columns[position] for position in order]
        elif not rows or not (roles.is_id_stated or is_default_numbering(names)):
            # The rows are at most numbered, so the columns' names are theirs too.
            job.found_ids = list(names)
    job.arrays["values"] = _stack_columns([column.to_numbers() for column in columns])


def _read_endpoints(table: Table, index: int) -> pa.ChunkedArray:
    names = table.columns[index].to_ids()
    if pa.types.is_string(names.type) and (row := pc.index(names, "").as_py()) >= 0:
        raise make_field_error("input.dataset", f"{table.format_location(row, index)} is blank")
    return names


def _load_edges(
    job: LoadedInput, source: pa.ChunkedArray, target: pa.ChunkedArray, values: NDArray[Any]
) -> None:
    if job.spec.is_rectangular:
        sources, ids = _factorize_columns([source])
        targets, job.target_ids = _factorize_columns([target])
    else:
        endpoints, ids = _factorize_columns([source, target])
        sources, targets = endpoints[0::2], endpoints[1::2]
    if "ids" in job.arrays:
        rows = find_rows(ids, job.explicit_ids, t"is not one of {'ids':field}")
        sources, targets = rows[sources], targets if job.spec.is_rectangular else rows[targets]
    else:
        job.found_ids = ids
    values = values if values.dtype == np.float32 else np.asarray(values, float)
    job.arrays |= {
        "source": np.ascontiguousarray(sources),
        "target": np.ascontiguousarray(targets),
        "similarity": 0 - values if job.spec.schema.is_distance else values,
    }


def _factorize_columns(columns: list[pa.ChunkedArray]) -> tuple[NDArray[np.int32], list[Id]]:
    """Return each cell's code, in row-major order, and the values in order of first appearance."""
    if len({column.type for column in columns}) > 1:
        are_integers = all(pa.types.is_integer(column.type) for column in columns)
        # Only a decimal holds every int64 and every uint64.
        common_type = pa.decimal128(20) if are_integers else pa.string()
        columns = [column.cast(common_type) for column in columns]
    chunks = [chunk for column in columns for chunk in column.chunks]
    encoded = pa.chunked_array(chunks).dictionary_encode().combine_chunks()
    codes = encoded.indices.to_numpy().reshape(len(columns), -1).T.ravel()
    first_seen = np.full(len(encoded.dictionary), len(codes), np.int32)
    np.minimum.at(first_seen, codes, np.arange(len(codes), dtype=np.int32))
    order = np.argsort(first_seen)
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    names = encoded.dictionary.take(order).to_pylist()
    return ranks[codes], list(map(int, names)) if pa.types.is_decimal(columns[0].type) else names


def _encode_roles(job: LoadedInput, column: TypedColumn) -> NDArray[np.int64]:
    """Return the `exemplar_roles` codes. A blank cell is `allowed`."""
    codes, vocabulary = column.to_categories(list(ROLE_CODES))
    if len(vocabulary) > len(ROLE_CODES):
        reason = f"{quote(vocabulary[len(ROLE_CODES)])} is not allowed, never or always"
        raise job.make_error("exemplar_roles", int(np.argmax(codes == len(ROLE_CODES))), reason)
    return np.take(list(ROLE_CODES.values()), np.nan_to_num(codes).astype(np.intp))
