"""Reads `input.edges`, and converts the endpoints to row indices."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from exemplar_jobs.formats.packing import Arrays, encode_json_array
from exemplar_jobs.formats.stored_structs import Id, InputSchema
from exemplar_jobs.schemas import Edges, Limits
from exemplar_jobs.schemas.problems import make_field_error, quote
from exemplar_jobs.validation.matrices import check_not_negative
from exemplar_jobs.validation.per_row import build_id_index
from exemplar_service.api.parsing.arrays import LabelEncoder, iterate_slices, read_numbers
from exemplar_service.api.parsing.candidates import ParsedCandidates


def read_edges(
    edges: Edges,
    raw_arrays: Mapping[str, Raw],
    ids: list[Id] | None,
    candidates: ParsedCandidates | None,
    is_predict: bool,
    limits: Limits,
) -> tuple[InputSchema, Arrays]:
    """Return the input's schema and arrays.

    If the request does not list the targets, as for `predict` or a table of candidates, `target`
    holds indices into `target_ids`, which the worker resolves.
    """
    if (edges.similarity is None) == (edges.distance is None):
        raise make_field_error("input.edges", "must hold exactly one of similarity and distance")
    value_field = "similarity" if edges.distance is None else "distance"
    source_rows = target_rows = None if ids is None else build_id_index(ids)
    is_rectangular = is_predict or candidates is not None
    if is_rectangular and ids is None and _has_names(raw_arrays["edges.source"]):
        source_rows = LabelEncoder()
    if candidates is not None:
        target_rows = _build_target_index(candidates, raw_arrays["edges.target"])
    elif is_predict:
        target_rows = LabelEncoder()
    target_ids_field = "input.candidates.ids" if candidates else "`ids`"
    arrays: Arrays = {
        "source": _read_endpoints(
            raw_arrays["edges.source"], source_rows, "source", "`ids`", limits
        ),
        "target": _read_endpoints(
            raw_arrays["edges.target"], target_rows, "target", target_ids_field, limits
        ),
        value_field: read_numbers(
            raw_arrays[f"edges.{value_field}"], f"input.edges.{value_field}", limits, "max_edges"
        ),
    }
    for name, values in arrays.items():
        if len(values) != len(arrays["source"]):
            message = f"has {len(values):,} values, but source has {len(arrays['source']):,}"
            raise make_field_error(f"input.edges.{name}", message)
    if value_field == "distance":
        check_not_negative(arrays[value_field], "input.edges.distance", "edge {}".format)
        arrays["similarity"] = 0.0 - arrays.pop(value_field)
    if isinstance(target_rows, LabelEncoder):
        arrays["target_ids"] = encode_json_array(list(target_rows))
    if isinstance(source_rows, LabelEncoder):
        arrays["found_ids"] = encode_json_array(list(source_rows))
    if source_rows is None:
        n_rows = _count_rows(
            edges.n, arrays, ("source",) if is_rectangular else ("source", "target")
        )
    elif edges.n in (None, len(source_rows)):
        n_rows = len(source_rows)
    else:
        raise make_field_error(
            "input.edges.n", f"differs from the number of ids, {len(source_rows):,}"
        )
    limits.check("max_rows", n_rows, "input.edges", "rows")
    if not n_rows:
        raise make_field_error(
            "input.edges", t"has no rows; give edges, {'edges.n':field} or {'ids':field}"
        )
    schema = InputSchema(
        "edges", n_rows, directed=edges.directed, has_distance_edges=value_field == "distance"
    )
    if candidates is not None and target_rows is None:
        schema.n_candidates = max(int(arrays["target"].max(initial=0)) + 1, candidates.n_inline)
    return schema, arrays


def _has_names(endpoints: Raw) -> bool:
    return b'"' in bytes(memoryview(endpoints)[:64])


def _build_target_index(candidates: ParsedCandidates, targets: Raw) -> dict[Id, int] | None:
    """Return the map from target id to candidate index, or None if the targets are indices."""
    if candidates.ids is not None:
        return build_id_index(candidates.ids)
    return LabelEncoder() if candidates.request.dataset or _has_names(targets) else None


def _count_rows(n_rows: int | None, arrays: Arrays, fields: Sequence[str]) -> int:
    if n_rows is None:
        return max(int(arrays[name].max(initial=-1)) for name in fields) + 1
    for name in fields:
        if len(invalid_edges := np.flatnonzero(arrays[name] >= min(n_rows, 2**31 - 1))):
            message = f"row {arrays[name][invalid_edges[0]]} does not exist, as n is {n_rows}"
            raise make_field_error(f"input.edges.{name}[{invalid_edges[0]}]", message)
    return n_rows


def _read_endpoints(
    raw: Raw, rows: Mapping[Id, int] | None, name: str, ids_field: str, limits: Limits
) -> NDArray[np.int32]:
    location = f"input.edges.{name}"
    packed = bytearray()
    for endpoints in iterate_slices(raw, Id, location):
        offset = len(packed) // 4
        limits.check("max_edges", offset + len(endpoints), location, "edges or more")
        if rows is None:
            packed += _to_row_indices(endpoints, offset, location, limits).data
            continue
        try:
            packed += np.fromiter(map(rows.__getitem__, endpoints), np.int32, len(endpoints)).data
        except KeyError as error:
            unknown = error.args[0]
            item_location = f"{location}[{offset + endpoints.index(unknown)}]"
            raise make_field_error(
                item_location, f"{quote(unknown)} is not one of {ids_field}"
            ) from None
    return np.frombuffer(packed, np.int32)


def _to_row_indices(
    endpoints: list[Any], offset: int, location: str, limits: Limits
) -> NDArray[np.int32]:
    max_rows = min(limits.max_rows, 2**31 - 1)
    try:
        is_valid = not endpoints or (min(endpoints) >= 0 and max(endpoints) < max_rows)
    except TypeError:
        is_valid = False
    if not is_valid:
        for index, endpoint in enumerate(endpoints, offset):
            if isinstance(endpoint, str) or endpoint < 0:
                message = (
                    t"{quote(endpoint)} is not a row number; to use names, list them in "
                    t"{'ids':field}"
                )
                raise make_field_error(f"{location}[{index}]", message)
            if endpoint >= max_rows:
                raise limits.make_limit_error(
                    "max_rows", f"{location}[{index}]", f"row {quote(endpoint)}"
                )
    return np.array(endpoints, np.int32)
