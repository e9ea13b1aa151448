"""Resolves the ids or row numbers in `must_link` and `cannot_link` to row indices."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from exemplar_jobs.formats.stored_structs import DatasetHeader, Id
from exemplar_jobs.schemas import Limits, ProblemError
from exemplar_jobs.schemas.messages import Message
from exemplar_jobs.schemas.problems import make_field_error, quote
from exemplar_jobs.validation.per_row import build_id_index

INTEGER = re.compile(r"-?[0-9]{1,18}")

# Takes the pair's index, the endpoint (0 or 1) and the message.
PairErrorFactory = Callable[[int, int, Message], ProblemError]


class RowResolver:
    """Resolves a name as an id, or else as a row number if no id looks like an integer."""

    def __init__(self, ids: Sequence[Id] | None, n_rows: int) -> None:
        self._n_rows, self._rows = n_rows, build_id_index(ids or ())
        # A text file does not distinguish 7 from "7", so ids also match by their string form.
        self._rows_by_string = {str(name): row for name, row in self._rows.items()}
        self._accepts_row_numbers = not any(map(INTEGER.fullmatch, self._rows_by_string))

    def find_by_id(self, name: Id) -> int | None:
        return self._rows.get(name, self._rows_by_string.get(str(name)))

    def find_row(self, name: Id) -> int:
        """Return the row index of `name`, or -1 if there is no such row."""
        if (row := self.find_by_id(name)) is not None:
            return row
        is_number = self._accepts_row_numbers and INTEGER.fullmatch(str(name))
        return int(name) if is_number and 0 <= int(name) < self._n_rows else -1

    def describe_unknown(self, name: Id) -> Message:
        valid_range = f"a row number from 0 to {self._n_rows - 1:,}"
        if not self._rows:
            reason = t", and the rows have no {'ids':field}"
            return t"{quote(name)} is not {valid_range}{reason:optional}"
        if self._accepts_row_numbers:
            return f"{quote(name)} is neither one of the ids nor {valid_range}"
        return f"{quote(name)} is not one of the ids; where those are numbers, a number is an id"


def check_dataset(constraint: str, dataset: DatasetHeader, limits: Limits) -> None:
    """Check a pair dataset's shape. The worker checks that any third column is a saved index."""
    if dataset.kind == "sparse":
        raise make_field_error(
            f"input.{constraint}_dataset", "is a sparse matrix, not a list of pairs"
        )
    if dataset.n_columns not in ((2, 3) if dataset.kind == "table" else (2,)):
        raise make_width_error(constraint, dataset.n_columns)
    limits.check("max_rows", dataset.n_rows, f"input.{constraint}_dataset", "pairs")


def make_width_error(constraint: str, n_columns: int) -> ProblemError:
    message = f"a list of pairs has 2 columns and no others; this one has {n_columns:,}"
    return make_field_error(f"input.{constraint}_dataset", message)


def create_error_factory(constraint: str) -> PairErrorFactory:
    return lambda pair, endpoint, message: make_field_error(
        f"input.{constraint}[{pair}][{endpoint}]", message
    )


def resolve_pairs(
    constraint: str, endpoints: Sequence[Id], rows: RowResolver, make_error: PairErrorFactory
) -> NDArray[np.int64]:
    """Return row indices of shape (m, 2) for the flat list of 2m `endpoints`."""
    indices = np.fromiter(map(rows.find_row, endpoints), np.int64, len(endpoints))
    if len(unknown := np.flatnonzero(indices < 0)):
        raise make_error(*divmod(int(unknown[0]), 2), rows.describe_unknown(endpoints[unknown[0]]))
    pairs = indices.reshape(-1, 2)
    if constraint == "cannot_link" and len(
        self_pairs := np.flatnonzero(pairs[:, 0] == pairs[:, 1])
    ):
        raise make_error(
            int(self_pairs[0]),
            1,
            f"{quote(endpoints[2 * self_pairs[0]])} cannot be kept from itself",
        )
    return pairs
