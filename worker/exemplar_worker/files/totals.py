"""Skips rows of totals and means: those that are labelled so, and that match the other rows."""

import re

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from exemplar_jobs.formats.stored_structs import WarningMessage
from exemplar_worker.files.grid import Grid
from exemplar_worker.files.numbers import NumberReader

TOTAL_WORD = "(?:(?:grand |sub-?)?totals?|sum|(?:zwischen|gesamt)?summe|gesamt|(?:gesamt)?ergebnis)"
BARE_LABEL = re.compile(f"{TOTAL_WORD}:?", re.IGNORECASE)
# As in `North Total`, `Total for North` and `Subtotal (North)`.
LABEL = re.compile(rf"(?i)^\s*(?:{TOTAL_WORD}(?:[ :].*)?|.* {TOTAL_WORD}:?)\s*$")
MEAN_WORD = r"(?:averages?|avg\.?|means?|mittelwert|durchschnitt)"
MEAN_LABEL = re.compile(rf"(?i)^\s*(?:{MEAN_WORD}(?:[ :].*)?|.* {MEAN_WORD}:?)\s*$")
# These are not recomputed, so they count only next to a row of means.
STATISTIC_LABEL = re.compile(
    r"(?i)^\s*(?:median|min(?:imum)?|max(?:imum)?|count|n|sd|se|sem|std?\.? ?(?:dev)?\.?"
    r"|standard (?:deviation|error)|variance|range|\d\d%):?\s*$"
)
MAX_DECIMALS = 12
MAX_LABEL_COLUMNS = 10
MAX_SUMMED_COLUMNS = 100
# A table with totals has one at its start or its end, so other tables need no scan.
BOUNDARY_ROWS = 3
# A row of means may have other statistics below it.
MEAN_BOUNDARY_ROWS = 10
# The maximum number of subtotals that one total covers, other than the grand total.
MAX_NESTED_TOTALS = 1_000
# Totals are often computed before their terms are rounded.
RELATIVE_TOLERANCE = 1e-3


def drop_totals(grid: Grid, reader: NumberReader) -> None:
    if grid.is_typed or grid.n_rows < 3:
        return
    for noun, find_rows in (("means", _find_mean_rows), ("totals", _find_total_rows)):
        if len(rows := find_rows(grid, reader)):
            line = (
                "" if grid.lines is None else f", the first on line {grid.lines.get_lines(rows[0])}"
            )
            message = f"Rows of {noun} were skipped: {len(rows):,}{line}."
            grid.warnings.append(WarningMessage("totals_skipped", message))
            grid.drop_rows(rows)


def _read_numeric_columns(grid: Grid, reader: NumberReader) -> list[NDArray[np.float64]]:
    results = map(reader.parse_column, grid.columns[:MAX_SUMMED_COLUMNS])
    return [
        np.asarray(parsed.numbers.to_numpy(), np.float64)
        for parsed in results
        if parsed and parsed.numbers is not None
    ]


def _has_boundary_label(grid: Grid, label: re.Pattern[str], row_count: int) -> bool:
    parts = (
        part for c in grid.columns[:MAX_LABEL_COLUMNS] for part in (c[:row_count], c[-row_count:])
    )
    return any(label.match(cell[:200]) for part in parts for cell in part.to_pylist())


def _match_label(grid: Grid, label: re.Pattern[str]) -> NDArray[np.bool_]:
    columns = grid.columns[:MAX_LABEL_COLUMNS]
    masks = [pc.match_substring_regex(column, label.pattern).to_numpy() for column in columns]
    return np.asarray(np.any(masks, axis=0))


def _find_mean_rows(grid: Grid, reader: NumberReader) -> NDArray[np.intp]:
    """Return the rows of means and the statistics next to them.

    `Average` is also a grade and a name, so every labelled row must match in every column.
    """
    if not _has_boundary_label(grid, MEAN_LABEL, MEAN_BOUNDARY_ROWS):
        return np.empty(0, np.intp)
    is_mean, is_total = _match_label(grid, MEAN_LABEL), _match_label(grid, LABEL)
    is_labeled = is_mean | is_total | _match_label(grid, STATISTIC_LABEL)
    runs = np.cumsum(~is_labeled)
    is_statistic = is_labeled & np.isin(runs, runs[is_mean]) & (is_mean | ~is_total)
    # A saved index numbers the rows of means too.
    columns = [c for c in _read_numeric_columns(grid, reader) if not (np.diff(c) == 1).all()]
    if not columns or not np.isfinite([column[is_mean] for column in columns]).any(axis=0).all():
        return np.empty(0, np.intp)
    # The narrower masks are for data rows with labels such as `Max` or `Total Care`.
    for is_summary in (is_statistic | is_total, is_statistic, is_mean | is_total, is_mean):
        if all(_has_mean_values(column, is_mean, is_summary) for column in columns):
            return np.flatnonzero(is_summary & is_statistic)
    return np.empty(0, np.intp)


@np.errstate(all="ignore")
def _has_mean_values(
    values: NDArray[np.float64], is_mean: NDArray[np.bool_], is_summary: NDArray[np.bool_]
) -> bool:
    """Whether each of `values[is_mean]` is missing, or the rounded mean of the block above it, the
    block below it or all blocks. A block is a run of rows outside `is_summary`.
    """
    is_term = ~is_summary & np.isfinite(values)
    blocks = np.cumsum(np.diff(is_summary.astype(int), prepend=0) > 0)
    sums, counts = np.bincount(blocks, np.where(is_term, values, 0)), np.bincount(blocks, is_term)
    reported, below = values[is_mean], blocks[is_mean]
    # A whole number is as precise as the column: 0 is no mean of 0.2 and 0.4.
    tolerance = _find_rounding_error(reported if (reported % 1 > 0).any() else values)
    is_match = np.isnan(reported)
    for means in ((sums / counts)[below - 1], (sums / counts)[below], sums.sum() / counts.sum()):
        is_match |= np.isclose(reported, means, RELATIVE_TOLERANCE, tolerance)
    return bool(is_match.all() and (~is_summary).sum() > is_mean.sum())


def _find_rounding_error(values: NDArray[np.float64]) -> float:
    """Return half a unit of the last decimal that `values` use."""
    for decimals in range(MAX_DECIMALS):
        if np.array_equal(values.round(decimals), values, equal_nan=True):
            return 0.5 * 0.1**decimals
    return 0


def _find_total_rows(grid: Grid, reader: NumberReader) -> NDArray[np.intp]:
    if not _has_boundary_label(grid, LABEL, BOUNDARY_ROWS):
        return np.empty(0, np.intp)
    if not len(rows := np.flatnonzero(_match_label(grid, LABEL))):
        return rows
    rows = rows if 3 * len(rows) <= 2 * grid.n_rows else rows[-1:]
    match_counts, value_counts = np.zeros((2, len(rows)), int)
    is_any_column_summed = False
    for column in _read_numeric_columns(grid, reader):
        values = np.nan_to_num(column, posinf=0, neginf=0)
        is_sum = _match_sums_above(values, rows)
        is_sum |= _match_sums_above(values[::-1], len(values) - 1 - rows[::-1])[::-1]
        is_sum &= values[rows] != 0
        is_any_column_summed |= bool(is_sum.all())
        match_counts += is_sum
        value_counts += values[rows] != 0
    is_total = (match_counts > 0) & (2 * match_counts >= value_counts)
    # In a table of products such as `Total Care`, a few rows add up by chance.
    is_total &= 2 * is_total.sum() >= len(rows)
    # The other cells of a total may be means or percentages.
    is_total |= is_any_column_summed
    last_label = next(filter(None, (column[-1].as_py().strip() for column in grid.columns)), "")
    if rows[-1] == grid.n_rows - 1 and BARE_LABEL.fullmatch(last_label):
        is_total[-1] |= match_counts[-1] > 0
    return rows[is_total]


@np.errstate(over="ignore", invalid="ignore")
def _match_sums_above(values: NDArray[np.float64], rows: NDArray[np.intp]) -> NDArray[np.bool_]:
    """For each of the labelled `rows`: whether its value is the sum of a block that ends there."""
    terms = values.copy()
    terms[rows] = 0
    prefix_sums = np.r_[0, np.cumsum(terms)[rows]]
    totals, block_sizes = values[rows], np.diff(rows, prepend=-1) - 1
    is_sum: NDArray[np.bool_] = np.isclose(np.diff(prefix_sums), totals, RELATIVE_TOLERANCE, 0)
    # A row that only repeats the one above is a subtotal only among other subtotals.
    is_sum &= block_sizes >= (1 if len(rows) > 2 else 2)
    is_sum |= np.isclose(terms.sum(), totals, RELATIVE_TOLERANCE, 0)
    # A total of a higher level directly follows the last of its subtotals.
    for index in np.flatnonzero((block_sizes == 0) & ~is_sum):
        starts = prefix_sums[max(index - MAX_NESTED_TOTALS, 0) : index]
        errors = np.abs(prefix_sums[index + 1] - starts - totals[index])
        is_sum[index] = (errors <= RELATIVE_TOLERANCE * abs(totals[index])).any()
    return is_sum
