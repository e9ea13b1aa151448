"""Selects a table's feature columns when the request has no `columns`."""

from collections import defaultdict
from dataclasses import dataclass
from string.templatelib import Template

from exemplar_jobs.formats.stored_structs import ColumnMetadata
from exemplar_jobs.schemas.problems import make_field_error, quote_values
from exemplar_jobs.tables.column_lookup import ColumnPredicate, Columns
from exemplar_jobs.tables.column_names import (
    PLACE_NAME,
    REMARKS,
    TIME_OF_DAY,
    get_vector_name,
    has_name_like,
    is_label,
    normalize_name,
)

# A shorter bit string is treated as a category, unless the metric is jaccard.
MIN_FINGERPRINT_BITS = 8
# A text column with up to this many distinct values may be categorical at any row count.
MAX_PLAIN_CATEGORIES = 20
RESULT_COLUMNS = ("cluster", "exemplar", "similarity")
DATE_REASON = "they hold dates"
SCORING_ADVICE = t", which {'label_column':field} scores against"
LABEL_REASON = t"they hold known classes or clusters{SCORING_ADVICE:optional}"
IDENTIFIER_REASON = "they name the rows rather than describe them"


def is_category(column: ColumnMetadata, metric: str | None) -> bool:
    if column.holds == "booleans":
        return metric != "jaccard"
    if column.holds == "bits":
        return metric != "jaccard" and column.length < MIN_FINGERPRINT_BITS
    return column.type == "text" and column.holds is None


def _is_time_of_day(column: ColumnMetadata, has_dates: bool) -> bool:
    """Distinguish a time of day from a duration, which has the same format."""
    is_named = has_name_like(column.name, TIME_OF_DAY) or (
        has_dates and normalize_name(column.name) == "time"
    )
    return column.holds == "durations" and (is_named or column.is_row_counter)


def get_default_exclusions(columns: Columns) -> dict[str | Template, ColumnPredicate]:
    """Return the predicates for columns that are excluded by default, keyed by the reason."""
    is_result = columns.index_by_name.keys() >= set(RESULT_COLUMNS)
    result_columns = (*RESULT_COLUMNS, "exemplar_text") if is_result else ()
    return {
        "they are empty": lambda column: column.type == "empty",
        "they hold lists or objects": lambda column: column.holds == "nested",
        LABEL_REASON: lambda column: is_label(column.name) or column.name in result_columns,
        "they hold remarks": lambda column: (
            column.type == "text" and has_name_like(column.name, REMARKS)
        ),
    }


@dataclass
class FeatureSelector:
    """Filters the column indices in `features`, always keeping the `stated` category columns."""

    columns: Columns
    features: list[int]
    stated: list[int]
    metric: str | None

    def select_features(self) -> list[int]:
        for reason, predicate in get_default_exclusions(self.columns).items():
            self._drop_columns(reason, predicate)
        times = self._drop_columns(DATE_REASON, lambda column: column.holds == "times")
        has_dates = bool(times)
        times_of_day = self._drop_columns(
            "they hold times of day", lambda c: _is_time_of_day(c, has_dates)
        )
        self._drop_columns(IDENTIFIER_REASON, self._is_identifier)
        if self.metric not in (None, "gower"):
            self._drop_columns(
                f"they hold text, which {self.metric} excludes by default",
                lambda column: is_category(column, self.metric),
            )
        if self.metric == "haversine":
            self._keep_coordinates()
        else:
            self._drop_location_names()
            self._keep_vector()
            self._drop_constant_text()
        if not (self.features or times or times_of_day):
            raise make_field_error(
                "input.dataset",
                t"no column is left to cluster on, out of "
                t"{quote_values(list(self.columns.index_by_name))}"
                t"; name some in {'columns':field}, or cluster a text column with "
                t"{'read_as', 'strings':field}",
            )
        return self.features or times or times_of_day

    def _is_identifier(self, column: ColumnMetadata) -> bool:
        """Whether `column` identifies rows. Mostly distinct text does, as names may repeat."""
        is_mostly_distinct = 2 * column.n_distinct > max(
            self.columns.table.n_rows, 2 * MAX_PLAIN_CATEGORIES
        )
        return column.identifies_rows or (
            is_mostly_distinct and column.type == "text" and not column.holds
        )

    def _find_droppable(self, predicate: ColumnPredicate) -> list[int]:
        return [i for i in self.features if i not in self.stated and predicate(self.columns[i])]

    def _drop_columns(self, reason: str | Template, predicate: ColumnPredicate) -> list[int]:
        dropped = self._find_droppable(predicate)
        self.features = self.columns.exclude_columns(self.features, dropped, reason)
        return dropped

    def _keep_columns(self, kept: list[int], reason: str) -> None:
        names = set(self.columns.get_names(kept))
        self._drop_columns(reason, lambda column: column.name not in names)

    def _keep_coordinates(self) -> None:
        names = self.columns.get_names(self.features)
        if pair := self.columns.find_coordinates(self.features):
            self._keep_columns(pair, "haversine takes only latitude and longitude")
        elif self.columns.table.has_header and names != ["0", "1"]:
            # "0" and "1" are the default column names of pandas.
            raise make_field_error(
                "input.dataset",
                t"the names {quote_values(names or list(self.columns.index_by_name))} "
                t"do not tell which "
                t"is the latitude and which the longitude; give the two in {'columns':field}, in "
                t"that order",
            )

    def _keep_vector(self) -> None:
        """If there is a vector column, keep only it: other features would distort distances."""
        vectors = defaultdict(list)
        for index in self._find_droppable(lambda column: not is_category(column, self.metric)):
            column = self.columns[index]
            if column.axis_order or column.holds == "points":
                continue
            if name := (column.name if column.length else get_vector_name(column.name)):
                vectors[name].append(index)
        lengths = {
            name: self.columns[indices[0]].length or len(indices)
            for name, indices in vectors.items()
        }
        vector_names = [name for name, length in lengths.items() if length > 1]
        bits = [name for name in vector_names if self.columns[vectors[name][0]].holds == "bits"]
        if self.metric is not None:
            vector_names = [
                name for name in vector_names if (name in bits) == (self.metric == "jaccard")
            ] or vector_names
        if not vector_names:
            return
        scalars = self._find_droppable(
            lambda column: column.type == "number" and not get_vector_name(column.name)
        )
        if len(vector_names) > 1 or lengths[vector_names[0]] <= len(scalars):
            alternatives = (
                vector_names
                if len(vector_names) > 1
                else [*vector_names, *self.columns.get_names(scalars)]
            )
            message = (
                f"a vector is clustered on alone, and the table has {quote_values(alternatives)}"
            )
            raise make_field_error(
                "input.dataset", t"{message}; select the features in {'columns':field}"
            )
        self._keep_columns(
            vectors[vector_names[0]],
            f"they are not part of the vector {quote_values(vector_names)}",
        )

    def _drop_constant_text(self) -> None:
        """Drop constant text, which would switch the metric to gower and add no information."""
        texts = self._find_droppable(lambda column: is_category(column, self.metric))
        if all(self.columns[index].is_constant for index in texts):
            self._drop_columns("they hold constant text", lambda column: column.is_constant)

    def _drop_location_names(self) -> None:
        """In a table with coordinates, drop location names even if they have duplicates."""

        def is_location_name(column: ColumnMetadata) -> bool:
            is_mostly_distinct = 2 * column.n_distinct > self.columns.table.n_rows
            is_name = is_mostly_distinct or has_name_like(column.name, PLACE_NAME)
            return column.is_row_counter or (is_category(column, self.metric) and is_name)

        if pair := self.columns.find_coordinates(self.features):
            coordinates = self.columns.get_names(pair)
            self._drop_columns(
                "they repeat the coordinates", lambda c: c.length == 2 and c.name not in coordinates
            )
            self._drop_columns(
                IDENTIFIER_REASON, lambda c: c.name not in coordinates and is_location_name(c)
            )
