"""`scale="auto"`: detecting columns on different scales, and standardizing them.

The statistics are quantiles, so they are robust to a few outliers.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.runtime import threads

_CELLS_PER_BATCH = 500_000
# A column's *spread* is its range without this fraction of the rows at either end.
_TRIM_FRACTION = 0.05
# Columns need scaling if the largest spread exceeds this multiple of the spread at this quantile.
# Not of the minimum: among many columns, such as pixels, some are nearly constant.
_MAX_SPREAD_RATIO, _NARROW_QUANTILE = 10, 0.1
# Skewed means p95 / median ≥ the first ratio (true of an exponential, false of a half-normal) and
# (p99 - p95) / (p95 - median) ≥ the second (false of a distant cluster).
_MIN_SKEW_RATIO, _MIN_TAIL_RATIO = 3, 0.25
_MIN_POSITIVE_COUNT = 20
# In standard deviations: a rating from 1 to 10 has steps wider than this.
_MIN_LEVEL_GAP = 0.3


class Scaling(NamedTuple):
    """Per column: x becomes asinh(x / cofactor) if that is not 0, then (x - center) / unit.

    `has_levels` marks discrete columns: categories, and numbers with similarly wide steps.
    """

    cofactors: Floats
    centers: Floats
    units: Floats
    has_levels: Bools
    varies: Bools


def apply_asinh(values: Floats, cofactors: Floats) -> Floats:
    """Apply asinh(x / cofactor) in place: logarithmic above the cofactor, and finite for x ≤ 0."""
    for column in cofactors.nonzero()[0]:
        values[:, column] = np.arcsinh(values[:, column] / cofactors[column])
    return values


def _get_quantiles(ordered: Floats, first: Ints, stop: Ints, *fractions: float) -> Floats:
    """Return shape (fractions, columns): the quantiles of each sorted column's `[first:stop]`."""
    indices = first + np.round(np.array(fractions)[:, None] * (stop - 1 - first)).astype(np.int64)
    return np.take_along_axis(ordered, indices.clip(0, len(ordered) - 1), axis=0)


def _compute_cofactors(ordered: Floats, counts: Ints) -> Floats:
    """Return the lower quartile of each skewed column's positive values; 0 if not skewed."""
    first = (ordered <= 0).sum(axis=0)
    quartile, median, p95, p99 = _get_quantiles(ordered, first, counts, 0.25, 0.5, 0.95, 0.99)
    is_positive = ((ordered < 0).sum(axis=0) <= _TRIM_FRACTION * counts) & (
        counts - first >= _MIN_POSITIVE_COUNT
    )
    is_skewed = (p95 >= _MIN_SKEW_RATIO * median) & (p99 - p95 >= _MIN_TAIL_RATIO * (p95 - median))
    return np.where(is_positive & is_skewed, quartile, 0)


def _get_trimmed_range(ordered: Floats, counts: Ints) -> Floats:
    """Return the bounds of each column's spread, or of its full range if the spread is 0."""
    bounds = _get_quantiles(ordered, 0 * counts, counts, _TRIM_FRACTION, 1 - _TRIM_FRACTION, 0, 1)
    return np.where(bounds[0] < bounds[1], bounds[:2], bounds[2:])


def _compute_deviations(ordered: Floats, counts: Ints) -> Floats:
    """Return standard deviations, with values clipped to one spread beyond the trimmed range."""
    low, high = _get_trimmed_range(ordered, counts)
    relative = (ordered - low) / (high - low)
    return np.asarray(np.nanstd(relative.clip(-1, 2), axis=0) * (high - low))


def _measure_columns(
    values: Floats, columns: Ints, measure: Callable[[Floats, Ints], list[Floats]]
) -> Floats:
    """Apply `measure(sorted values, non-NaN counts)` to `columns`, a batch at a time.

    Returns shape (statistics, columns). All rows are read, so their order cannot matter.
    """
    batch_size, results = 1 + _CELLS_PER_BATCH // len(values), {}

    def measure_batch(start: int) -> None:
        batch = values[:, columns[start : start + batch_size]].astype(np.float64, "F", copy=False)
        batch.sort(axis=0)
        results[start] = measure(batch, (~np.isnan(batch)).sum(axis=0))

    starts = range(0, len(columns), batch_size)
    threads.map_parallel(measure_batch, starts)
    return np.hstack([results[start] for start in starts])


def _measure_spreads(ordered: Floats, counts: Ints) -> list[Floats]:
    """Return each column's spread and asinh cofactor."""
    return [
        np.ptp(_get_trimmed_range(ordered, counts), axis=0),
        _compute_cofactors(ordered, counts),
    ]


def _measure_units(ordered: Floats, counts: Ints) -> list[Floats]:
    """After the asinh transform: each column's median, deviation and smallest step."""
    ordered = apply_asinh(ordered, _compute_cofactors(ordered, counts))
    steps = np.diff(ordered, axis=0)
    min_steps = np.where(steps > 0, steps, np.inf).min(axis=0)
    return [
        _get_quantiles(ordered, 0 * counts, counts, 0.5)[0],
        _compute_deviations(ordered, counts),
        min_steps,
    ]


def fit_auto_scaling(
    values: Floats, is_category: Bools, low: Floats, high: Floats
) -> Scaling | None:
    """Fit a `Scaling`, or return None if the columns are already comparable.

    `low` and `high` are the column minima and maxima. Constants and categories have the unit 1.
    """
    varies = high > low
    if not len(numeric := np.flatnonzero(varies & ~is_category)):
        return None
    spreads, cofactors = _measure_columns(values, numeric, _measure_spreads)
    narrow_spread = np.sort(spreads)[int(_NARROW_QUANTILE * len(numeric))]
    is_widest_skewed = cofactors[spreads == spreads.max()].all()
    if not (
        spreads.max() > _MAX_SPREAD_RATIO * narrow_spread
        or is_widest_skewed
        or (varies & is_category).any()
    ):
        return None
    medians, deviations, min_steps = _measure_columns(values, numeric, _measure_units)
    scaling = Scaling(0 * low, low.copy(), np.ones(len(varies)), varies & is_category, varies)
    scaling.cofactors[numeric] = cofactors
    scaling.centers[numeric] = medians
    # A unit of at least one step keeps a discrete column's levels from being several units apart.
    scaling.units[numeric] = np.maximum(deviations, min_steps)
    scaling.has_levels[numeric] = min_steps > _MIN_LEVEL_GAP * deviations
    return scaling
