"""Reads dates and times as days since 1970, with one field order for the whole column."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser
from numpy.typing import NDArray

from exemplar_jobs.schemas.messages import Message
from exemplar_worker.files.cells import CellError, find_first_true
from exemplar_worker.files.patterns import DATE, MONTH_NAME, WEEKDAY

EPOCH = datetime(1970, 1, 1)
DAY = timedelta(days=1)
NANOSECONDS_PER_DAY = 86_400e9
ANY_DATE = re.compile(DATE)
# dateutil guesses the field order and the century for each cell, so these forms are resolved here.
YEAR_AND_TIME = "(?P<year>[0-9]{4}|[0-9]{2})(?P<time>(?:[T, ].*)?)"
NUMERIC_DATE = re.compile(
    f"{WEEKDAY}(?P<first>[0-9]{{1,2}})(?P<separator>[-/.])(?P<second>[0-9]{{1,2}})[-/.]"
    + YEAR_AND_TIME
)
MONTH_NAME_DATE = re.compile(
    f"{WEEKDAY}(?P<day>[0-9]{{1,2}})(?:st|nd|rd|th)?[-/ ]?(?P<month>{MONTH_NAME})[-/ ]?"
    + YEAR_AND_TIME
)
MONTHS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
# The window of POSIX strptime. Its last years are as often birth dates as future dates.
DEFAULT_MIN_YEAR = 1969
DATE_ORDER_OPTIONS = t"{'day_first', True:field} or {'day_first', False:field}"
AMBIGUOUS_YEARS = range(40, 69)


class DateFormat(NamedTuple):
    """The upload options `day_first` and `min_year`. None means infer from the cells."""

    day_first: bool | None
    min_year: int | None
    is_strict: bool = True
    """False for a finished job, whose outputs must stay available despite ambiguous dates."""


def read_times(cells: pa.ChunkedArray, date_format: DateFormat) -> NDArray[np.float64]:
    """Return days since 1970, with NaN for null cells. A time without a zone is UTC."""
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            # Arrow parses ISO 8601 quickly but is slow on invalid cells, so try a prefix first.
            for part in (cells[:10], cells):
                instants = part.cast(pa.timestamp("ns", zone)).cast(pa.int64())
            return np.asarray(instants.to_numpy() / NANOSECONDS_PER_DAY)
    distinct = pc.unique(cells).drop_null()
    texts = distinct.to_pylist()
    day_first, min_year, is_strict = date_format
    if day_first is None:
        day_first = _infer_day_first(texts, cells, is_strict)
        if is_strict:
            _check_year_is_last(texts, cells, day_first)
    if min_year is None and is_strict:
        _check_century(texts, cells)
    days = [_parse_days(text, day_first, min_year or DEFAULT_MIN_YEAR) for text in texts]
    if None in days and is_strict:
        raise _make_cell_error(cells, texts[days.index(None)], "is not a date like the others")
    return np.asarray(pa.array(days, pa.float64()).take(pc.index_in(cells, distinct)).to_numpy())


def _infer_day_first(texts: list[str], cells: pa.ChunkedArray, is_strict: bool) -> bool:
    """Infer the field order from numbers above 12, or from dots, as in 01.02.2024."""
    dates = list(filter(None, map(NUMERIC_DATE.fullmatch, texts)))
    day_first_count = sum(int(date["first"]) > 12 for date in dates)
    month_first_count = sum(int(date["second"]) > 12 for date in dates)
    if day_first_count or month_first_count:
        return day_first_count > month_first_count
    for date in dates if is_strict else ():
        if date["separator"] != "." and int(date["first"]) != int(date["second"]):
            reason = t"may give the day or the month first; read the file with {DATE_ORDER_OPTIONS}"
            raise _make_cell_error(cells, date.string, reason)
    return True


def _check_year_is_last(texts: list[str], cells: pa.ChunkedArray, day_first: bool) -> None:
    """Refuses dates such as 24-03-14 that span less time as year-month-day than as assumed."""
    dates = [date for date in map(NUMERIC_DATE.fullmatch, texts) if date]
    if not day_first or not dates or any(len(date["year"]) > 2 for date in dates):
        return
    first, last = ([int(date[name]) for date in dates] for name in ("first", "year"))
    is_valid = min(last) >= 1 and max(last) <= 31 and all(len(d["first"]) == 2 for d in dates)
    if is_valid and np.ptp(first) < np.ptp(last):
        reason = (
            t"may give the year first or last; read the file with {DATE_ORDER_OPTIONS} if it is "
            t"last, or else write the year with four digits"
        )
        raise _make_cell_error(cells, dates[0].string, reason)


def _check_century(texts: list[str], cells: pa.ChunkedArray) -> None:
    for text in texts:
        date = NUMERIC_DATE.fullmatch(text) or MONTH_NAME_DATE.fullmatch(text)
        if date and int(year := date["year"]) in AMBIGUOUS_YEARS:
            reason = (
                t"may be in 19{year} or 20{year}; read the file with {'min_year':field} set to the "
                t"earliest possible year"
            )
            raise _make_cell_error(cells, text, reason)


def _format_iso_date(text: str, day_first: bool, min_year: int) -> str:
    """Rewrite a date whose field order or century can vary as ISO 8601. Others are unchanged."""
    if date := NUMERIC_DATE.fullmatch(text):
        first, second = int(date["first"]), int(date["second"])
        day, month = (first, second) if day_first else (second, first)
    elif date := MONTH_NAME_DATE.fullmatch(text):
        day, month = int(date["day"]), MONTHS.index(date["month"][:3].casefold()) + 1
    else:
        return text
    year = int(date["year"])
    if len(date["year"]) == 2:
        year = min_year + (year - min_year) % 100
    return datetime(year, month, day).date().isoformat() + date["time"]


def _parse_days(text: str, day_first: bool, min_year: int) -> float | None:
    if not ANY_DATE.fullmatch(text):
        return None
    try:
        instant = parser.parse(_format_iso_date(text, day_first, min_year), default=EPOCH)
        if instant.tzinfo is not None:
            instant = instant.astimezone(UTC).replace(tzinfo=None)
    except ValueError, OverflowError:
        return None
    return float((instant - EPOCH) / DAY)


def _make_cell_error(cells: pa.ChunkedArray, text: str, reason: Message) -> CellError:
    return CellError(find_first_true(pc.equal(cells, text)), reason)
