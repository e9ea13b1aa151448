"""A job's input in memory, and its view as the core's types."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from exemplar_core import Candidates, Data, Edges, Groups, Items, Matrix, Points, Series, Strings
from exemplar_jobs.formats.packing import Arrays, decode_json_array
from exemplar_jobs.formats.stored_structs import MATRIX_KINDS, Id, JobSpec, WarningMessage
from exemplar_jobs.schemas.messages import Message
from exemplar_jobs.schemas.problems import ProblemError, make_field_error, quote
from exemplar_jobs.validation.per_row import build_id_index, make_array_error

if TYPE_CHECKING:
    from exemplar_worker.files.table import Table

COLUMN_ROLE_BY_FIELD = {
    "ids": "id",
    "weights": "weight",
    "demands": "demand",
    "exemplar_roles": "role",
    "opening_costs": "opening_cost",
    "capacities": "capacity",
}


@dataclass
class LoadedInput:
    """A job's input, in the array layout of an inline request regardless of its source."""

    spec: JobSpec
    arrays: Arrays
    has_run: bool = False
    """Whether the job is reloaded only for its outputs, so that newer validation is skipped."""
    table: Table | None = None
    found_ids: list[Id] | None = None
    """Ids from the dataset or from the edges' endpoints."""
    target_ids: list[Id] | None = None
    """For `predict` or candidates on a graph: the ids that the edges' targets index."""
    strings: list[str] = field(default_factory=list)
    extra_strings: list[list[str]] = field(default_factory=list)
    """For records, the text columns after the first, which is `strings`."""
    group_names: list[Id] = field(default_factory=list)
    """The name of each code in the array `groups`."""
    vocabularies: dict[int, list[str]] = field(default_factory=dict)
    """For each category column of the points, each code's text."""
    column_ids: list[str] | None = None
    """For `predict` or candidates on a table: the matrix's column names."""
    candidates: LoadedInput | None = None

    @cached_property
    def explicit_ids(self) -> list[Id]:
        return decode_json_array(self.arrays["ids"]) if "ids" in self.arrays else []

    @property
    def ids(self) -> list[Id] | None:
        return self.explicit_ids or self.found_ids

    @property
    def n_rows(self) -> int:
        return self.spec.schema.n_rows or len(self.ids or ())

    @property
    def targets(self) -> LoadedInput:
        """The items that exemplars are chosen from."""
        return self.candidates or self

    def get_texts(self, rows: Iterable[int]) -> list[str]:
        """Return the strings of `rows`. A record's cells are joined."""
        if not self.extra_strings:
            return [self.strings[row] for row in rows]
        columns = self.strings, *self.extra_strings
        return [" | ".join(filter(None, (texts[row] for texts in columns))) for row in rows]

    def add_warning(self, code: str, message: Message) -> None:
        self.spec.warnings.append(WarningMessage.from_message(code, message))

    def make_error(self, field: str, row: int | None, reason: str) -> ProblemError:
        """Return the error for the per-row `field`, with the cell's location if it is a column."""
        role, roles = COLUMN_ROLE_BY_FIELD[field], self.spec.columns
        if self.table is None or roles is None or (column := getattr(roles, role)) is None:
            return make_array_error(field, row, reason)
        is_explicit = role != "id" or roles.is_id_stated
        location = "" if row is None else f"{self.table.format_location(row, column)}: "
        return make_field_error(
            f"input.{role}_column" if is_explicit else "input.dataset", location + reason
        )

    def to_data(self) -> Data:
        form, arrays = self.spec.schema, self.arrays
        if "source" in arrays:
            endpoints = arrays["source"], arrays["target"]
            return Edges(
                *endpoints, arrays["similarity"], self.n_rows, form.directed, form.is_distance
            )
        weights = np.array(form.column_weights, float) if form.column_weights else None
        if form.kind == "strings":
            return Strings(self.strings, cast(Any, form.metric), self.extra_strings, weights)
        if form.metric == "dtw":
            return Series(arrays["values"])
        if form.kind in MATRIX_KINDS:
            return Matrix(arrays["values"], is_distance=form.kind == "distance")
        categorical = np.zeros(form.n_columns, bool)
        categorical[list(self.vocabularies)] = True
        return Points(
            arrays["values"],
            cast(Any, form.metric),
            cast(Any, form.scale),
            cast(Any, form.missing),
            categorical if self.vocabularies else None,
            form.column_names,
            weights,
        )

    def to_items(self) -> Items:
        array = self.arrays.get
        return Items(
            self.to_data(),
            weights=array("weights"),
            roles=array("exemplar_roles"),
            true_labels=array("true_labels"),
            candidates=self.candidates._as_candidates() if self.candidates else None,
            demands=array("demands"),
            must_link=array("must_link"),
            cannot_link=array("cannot_link"),
            groups=Groups(self.arrays["groups"], self.group_names) if self.group_names else None,
        )

    def _as_candidates(self) -> Candidates:
        array = self.arrays.get
        roles = array("roles", array("exemplar_roles"))  # as sent, or from a column
        return Candidates(
            self.n_rows, array("values"), array("opening_costs"), array("capacities"), roles
        )


def find_rows(names: Sequence[Id], ids: Sequence[Id], reason: Message) -> NDArray[np.int32]:
    """Return each name's index in `ids`. 7 and "7" match, since a file cannot distinguish them."""
    rows = build_id_index(ids)
    if any(name not in rows for name in names):
        rows_by_text = build_id_index([str(name) for name in ids])
        for name in names:
            if name not in rows and str(name) not in rows_by_text:
                raise make_field_error("input", t"the edge end {quote(name)} {reason}")
            rows.setdefault(name, rows_by_text.get(str(name), -1))
    return np.fromiter(map(rows.__getitem__, names), np.int32, len(names))
