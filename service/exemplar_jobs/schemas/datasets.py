"""Uploaded files."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from exemplar_jobs.schemas.base import ResponseModel
from exemplar_jobs.schemas.results import Notice

type DatasetKind = Literal["table", "array", "sparse"]
type ColumnType = Literal["number", "text", "mixed", "empty"]
type CellContent = Literal["times", "vectors", "bits", "booleans", "nested", "durations", "points"]
type DecimalMark = Literal[".", ","]
Name = Annotated[str, Field(min_length=1, max_length=100)]
NO_MISSING_VALUES, ZERO_COORDINATES = "none", "0,0"
MissingValue = Annotated[str, Field(pattern=r"^(-?[0-9]{1,20}(\.[0-9]{1,20})?|0,0|none)$")]


class UploadOptions(ResponseModel):
    """How to parse a file whose content is ambiguous."""

    model_config = ConfigDict(extra="forbid")

    encoding: Name | None = None
    """The text encoding, such as `cp1250` or `shift_jis`. UTF-8, UTF-16 and cp1252 need none."""
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """The character between cells. Default: the comma, semicolon, tab, bar or space in use."""
    decimal: DecimalMark | None = None
    """The decimal mark. Default: the one that the numbers show."""
    day_first: bool | None = None
    """Whether 01/02/2024 is the first of February. Default: as the column's other dates show."""
    min_year: Annotated[int, Field(ge=1000, le=2900)] | None = None
    """The earliest year that a two-digit year may mean. Default: 69 to 99 are 1969 to 1999, 00 to
    39 are 2000 to 2039, and any other is refused."""
    missing_values: Annotated[list[MissingValue], Field(max_length=20)] | None = None
    """A number that means a missing value, such as `-999`, or `0,0` for coordinates. Repeat it for
    several. `none` says that every number is a real value. Default: a job is refused if one of
    its features seems to hold such a code."""
    header: bool | None = None
    """Whether the table's first row holds the column names. Default: as its content shows."""
    header_rows: Annotated[int, Field(ge=1, le=20)] | None = None
    """The number of header rows, such as 2 for names above units. Default: as the content shows."""
    skip_rows: Annotated[int, Field(ge=0, le=1_000_000)] | None = None
    """Lines to skip above the table. Default: any title and empty lines."""
    sheet: Name | None = None
    """A workbook's sheet, by name. Needed where several hold a table."""


class Column(ResponseModel):
    """What a table's column holds."""

    name: str
    """Its name. Without a header: `column_1`, `column_2` and so on."""
    type: ColumnType
    """A `mixed` column is mostly numbers. It cannot be clustered on until it is corrected, or named
    in `category_columns`."""
    n_missing: int
    """Its cells that are blank or spell a missing value."""
    identifies_rows: bool = False
    """Whether it looks like an id, a saved row index or free text, and so is no feature unless
    `columns` names it."""
    n_distinct: int | None = Field(default=None, exclude_if=lambda count: not count)
    """For a `text` column, its different values, whatever their letter case. Absent if unknown."""
    problem: str | None = None
    """For a `mixed` column, the first cell that is not a number."""
    holds: CellContent | None = Field(default=None, exclude_if=lambda holds: holds is None)
    """The content of a `text` column; absent for plain words. `nested` is lists or objects that
    cannot be clustered on, and `points` is WKT."""


class DatasetSummary(ResponseModel):
    """What was found in a file."""

    kind: DatasetKind
    """`table` where there are named columns, `array` for dense numbers such as `.npy`, `sparse`
    for a sparse matrix."""
    n_rows: int
    """Its rows, without the header."""
    n_columns: int
    """Its number of columns."""
    columns: list[str]
    """A table's column names."""
    column_details: list[Column]
    """What each of a table's columns holds."""
    skipped_rows: int
    """The title lines, further header rows, empty rows and totals that were skipped."""
    warnings: list[Notice]
    """What was skipped or assumed in reading it. Each job that uses it repeats these."""


class Dataset(DatasetSummary):
    """An uploaded file, which any number of jobs can use."""

    id: str
    """Give this as `input.dataset`."""
    expires_at: datetime
    """When it will be removed. Jobs that use it keep its data."""


class DatasetList(ResponseModel):
    """One page of datasets, newest first."""

    items: list[Dataset]
    """The datasets."""
    next_cursor: str | None
    """Pass this as `cursor` for the next page. `null` on the last."""
