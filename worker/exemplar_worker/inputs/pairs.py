"""Converts the pairs of `must_link` and `cannot_link`, inline or uploaded, to row indices."""

from itertools import chain
from typing import Any

from numpy.typing import NDArray

from exemplar_jobs.formats import Bytes
from exemplar_jobs.formats.npy import is_npy, read_layout
from exemplar_jobs.formats.packing import decode_json_array
from exemplar_jobs.formats.stored_structs import PAIR_CONSTRAINTS, Id
from exemplar_jobs.schemas import ProblemError
from exemplar_jobs.schemas.messages import Message
from exemplar_jobs.schemas.problems import make_field_error
from exemplar_jobs.validation.pairs import (
    RowResolver,
    create_error_factory,
    make_width_error,
    resolve_pairs,
)
from exemplar_worker.inputs.loaded_input import LoadedInput

# pandas' default names for two columns.
PANDAS_HEADER = ["0", "1"]


def load_pairs(job: LoadedInput, payloads: dict[str, Bytes]) -> None:
    fields = [
        field for field in PAIR_CONSTRAINTS if field in payloads or f"{field}_ends" in job.arrays
    ]
    if not fields:
        return
    finder = RowResolver(job.ids, job.n_rows)
    for field in fields:
        if field not in payloads:
            pairs = resolve_pairs(
                field,
                decode_json_array(job.arrays[f"{field}_ends"]),
                finder,
                create_error_factory(field),
            )
        elif is_npy(payloads[field]):
            pairs = _read_array_pairs(
                field, read_layout(payloads[field]).view_array(payloads[field]), finder
            )
        else:
            pairs = _read_table_pairs(job, field, payloads[field], finder)
        if len(pairs):
            job.arrays[field] = pairs


def _read_array_pairs(field: str, values: NDArray[Any], finder: RowResolver) -> NDArray[Any]:
    def make_error(pair: int, end: int, reason: Message) -> ProblemError:
        return make_field_error(f"input.{field}_dataset", t"row {pair}, column {end}: {reason}")

    endpoints = [int(end) if end % 1 == 0 else str(end) for end in values.ravel().tolist()]
    return resolve_pairs(field, endpoints, finder, make_error)


def _read_table_pairs(
    job: LoadedInput, field: str, dataset: Bytes, finder: RowResolver
) -> NDArray[Any]:
    """Read pairs from a table. Header detection is unreliable on names, so the row ids decide."""
    from exemplar_worker.files.table import Table  # Arrow loads slowly

    table = Table.from_payload(dataset)
    *extra, left, right = table.columns
    if extra and not extra[0].metadata.is_saved_index and extra[0].to_text()[0].as_py():
        raise make_width_error(field, len(table.columns))
    sides = left.to_ids().to_pylist(), right.to_ids().to_pylist()
    has_header = table.header.has_header
    endpoints: list[Id] = [left.metadata.name, right.metadata.name] if has_header else []
    endpoints += chain.from_iterable(zip(*sides, strict=True))
    is_header = _is_header(endpoints, finder)
    if not is_header and list(map(str, endpoints[:2])) == PANDAS_HEADER:
        is_header = has_header or bool(extra)
        interpretation = "the columns' names" if is_header else "a pair"
        message = t"The line 0, 1 that starts {field:field} was taken for {interpretation}."
        job.add_warning("header_assumed", message)

    def make_error(pair: int, end: int, reason: Message) -> ProblemError:
        row = pair + is_header - has_header
        location = table.format_location(row, len(extra) + end) if row >= 0 else "the first line"
        return make_field_error(f"input.{field}_dataset", t"{location}: {reason}")

    return resolve_pairs(field, endpoints[2 * is_header :], finder, make_error)


def _is_header(endpoints: list[Id], finder: RowResolver) -> bool:
    """Whether the first pair has no known id, and is non-numeric or pandas' 0, 1 above ids."""
    first, second = endpoints[:2], endpoints[2:4]
    if not second or any(finder.find_by_id(name) is not None for name in first):
        return False
    are_words = not any(str(name).isdecimal() for name in first)
    is_numbering = list(map(str, first)) == PANDAS_HEADER
    return are_words or (is_numbering and finder.find_by_id(second[0]) is not None)
