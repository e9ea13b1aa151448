"""Looks up a table's columns by name, and records why a job excludes some."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from string.templatelib import Template

from exemplar_jobs.formats.stored_structs import ColumnMetadata, DatasetHeader, WarningMessage
from exemplar_jobs.schemas.messages import Message
from exemplar_jobs.schemas.problems import make_field_error, quote, quote_values
from exemplar_jobs.tables.column_names import LATITUDE, LONGITUDE, has_name_like

ColumnPredicate = Callable[[ColumnMetadata], bool]


class Columns:
    """A table's column metadata, by column index."""

    def __init__(self, table: DatasetHeader) -> None:
        self.table = table
        self.index_by_name = {
            column.name: index for index, column in enumerate(table.column_details)
        }
        self._reasons: dict[int, str | Template] = {}

    def __getitem__(self, index: int) -> ColumnMetadata:
        return self.table.column_details[index]

    def __len__(self) -> int:
        return len(self.table.column_details)

    def get_names(self, indices: Iterable[int]) -> list[str]:
        return [self[index].name for index in indices]

    def find_matches(self, name: str) -> list[int]:
        if name in self.index_by_name:
            return [self.index_by_name[name]]
        folded = name.strip().casefold()
        return [
            index
            for column_name, index in self.index_by_name.items()
            if column_name.casefold() == folded
        ]

    def find_column(self, name: str, location: str, advice: Message = "") -> int:
        matches = self.find_matches(name)
        if len(matches) != 1:
            reason = "several columns match" if matches else "the table has no column"
            names = quote_values(self.get_names(matches) or list(self.index_by_name), max_count=20)
            raise make_field_error(location, t"{reason} {quote(name)}; there are {names}{advice}")
        return matches[0]

    def expand_name(self, name: str, location: str) -> list[int]:
        """Return the index of the column `name`, or the indices of that vector's elements."""
        return self._find_elements(name) or [self.find_column(name, location)]

    def expand_names(self, names: list[str] | None, location: str) -> list[int]:
        indices: list[int] = []
        for position, name in enumerate(names or ()):
            indices += self.expand_name(name, f"{location}[{position}]")
        if len(set(indices)) < len(indices):
            raise make_field_error(location, "names a column twice")
        return indices

    def filter_by_name(self, indices: Iterable[int], pattern: re.Pattern[str]) -> list[int]:
        return [index for index in indices if has_name_like(self[index].name, pattern)]

    def find_pair(self, indices: list[int], *patterns: re.Pattern[str]) -> list[int]:
        """Return the index for each of two `patterns`, or [] unless each has exactly one match."""
        first, second = (self.filter_by_name(indices, pattern) for pattern in patterns)
        return first + second if len(first) == len(second) == 1 and first != second else []

    def find_coordinates(self, indices: list[int]) -> list[int]:
        """Return the latitude and longitude columns, or else the only one that holds both."""
        combined = [index for index in indices if self[index].axis_order]
        return self.find_pair(indices, LATITUDE, LONGITUDE) or (
            combined if len(combined) == 1 else []
        )

    def require_numeric(self, indices: Iterable[int], location: str, advice: Message = "") -> None:
        for index in indices:
            if (column := self[index]).type in ("text", "mixed"):
                text = f"column {quote(column.name)} holds text where numbers are needed"
                raise make_field_error(
                    location, t"{column.problem_parts or column.problem or text}{advice}"
                )

    def exclude_columns(
        self, indices: list[int], excluded: Collection[int], reason: str | Template
    ) -> list[int]:
        """Record the `reason` for the `excluded` columns, and return the remaining `indices`."""
        reasons = dict.fromkeys(excluded, reason)
        self._reasons |= reasons
        return [index for index in indices if index not in reasons]

    def build_unused_warnings(
        self, used: Collection[int | None], advice: Message
    ) -> list[WarningMessage]:
        by_reason = defaultdict(list)
        for index in sorted(set(range(len(self))).difference(used)):
            by_reason[self._reasons.get(index, "they have no role")].append(index)
        return [
            WarningMessage.from_message(
                "columns_ignored",
                t"Some columns were left out, as {reason}: "
                t"{quote_values(self.get_names(indices), max_count=50)}. {advice}",
            )
            for reason, indices in by_reason.items()
        ]

    def _find_elements(self, name: str) -> list[int]:
        """Return the indices of `name[0]`, `name[1]`, ..., into which a vector column was split."""
        if name in self.index_by_name:
            return []
        stem = next((self[index].name[:-3] for index in self.find_matches(f"{name}[0]")), name)
        indices: list[int] = []
        while (element := f"{stem}[{len(indices)}]") in self.index_by_name:
            indices.append(self.index_by_name[element])
        return indices
