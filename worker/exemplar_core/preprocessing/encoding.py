"""Encoding input columns as coordinates: imputation, scaling, categories and unit vectors."""

from dataclasses import dataclass

import numpy as np

from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.interface.errors import ClusteringError, NothingToClusterError
from exemplar_core.interface.inputs import Missing, Points
from exemplar_core.preprocessing.scaling import Scaling, apply_asinh, fit_auto_scaling
from exemplar_core.runtime import threads
from exemplar_core.runtime.memory import require_bytes
from exemplar_core.runtime.small_arrays import replace_non_finite
from exemplar_core.similarity.metrics import METRICS, Metric, manhattan

# Squares of spans outside this range don't fit a float64.
_SPAN_LIMIT = 1e140
_CELLS_PER_BATCH = 1 << 20
# With Gower's metric and `scale="auto"`, a difference of this many units has distance 1.
_GOWER_UNITS = 4
# With `scale="auto"`, the distance between two categories, in units of a numeric column. At 1, any
# categorical column would split compact clusters.
_CATEGORY_UNITS = 0.5
ONE_HOT_COLUMNS = "its one-hot columns"


@dataclass(frozen=True)
class Encoding:
    """A per-column transform, learned from the rows of a fit and applied to them and to new rows.

    NaN becomes `fill`, and x becomes asinh(x / cofactor) where its cofactor in `knees` is not 0.
    Then it becomes (x - origin) / divisor, rounded before the division if `decimals` is not 0. A
    column with `categories` > 0 is one-hot encoded, except under Gower's metric. `weights` multiply
    the columns' terms in the distance.
    """

    metric: str
    missing: Missing
    fill: Floats
    origin: Floats
    decimals: Ints
    divisor: Floats
    categories: Ints
    knees: Floats
    weights: Floats
    scaling: Scaling | None = None  # the result of `scale="auto"`, if it changed a column

    @property
    def metric_spec(self) -> Metric:
        return METRICS[self.metric]

    def select_rows(self, points: Points) -> Ints:
        """Return the indices of the rows to cluster; the others get the label -1."""
        if self.missing == "mean" or not np.isnan(points.values.max()):
            return np.arange(len(points.values))
        is_missing = np.isnan(points.values)
        if self.missing == "drop":
            return np.flatnonzero(~is_missing.any(axis=1))
        if self.metric_spec.accepts_mixed_columns:
            return np.flatnonzero(~is_missing.all(axis=1))
        row, column = np.argwhere(is_missing)[0]
        name = repr(points.column_names[column]) if points.column_names else column
        raise ClusteringError(
            "invalid_input",
            t"Row {row}, column {name} is missing (blank or NaN). Set {'missing', 'mean':field} or "
            t"{'missing', 'drop':field}.",
        )

    def compute_features(self, values: Floats) -> Floats:
        """Return the imputed, scaled and one-hot encoded rows. Adding 0 turns -0.0 into 0.0.

        The result is a new float64 array, unless `coordinates` will copy it anyway.
        """
        is_shifted, is_divided, is_weighted, has_asinh, has_categories = map(
            np.count_nonzero,
            (self.origin, self.divisor != 1, self.weights != 1, self.knees, self.categories),
        )
        is_changed = is_shifted or is_divided or is_weighted or has_asinh or self.missing == "mean"
        if self.metric_spec.is_directional and not is_changed and not has_categories:
            return values
        source, values = values, np.empty(values.shape)
        batch_size = 1 + _CELLS_PER_BATCH // source.shape[1]

        def convert_batch(start: int) -> None:
            np.add(source[start : start + batch_size], 0.0, out=values[start : start + batch_size])

        threads.map_parallel(convert_batch, range(0, len(values), batch_size))
        if self.missing == "mean":
            np.copyto(values, self.fill, where=np.isnan(values))
        values = apply_asinh(values, self.knees)
        if is_shifted:
            values = _subtract_origin(values, self.origin, self.decimals)
        if is_divided:
            values /= self.divisor
        if not self.metric_spec.accepts_mixed_columns and has_categories:
            require_bytes(len(values) * int(self.categories.sum()) * 32, ONE_HOT_COLUMNS)
            parts = [
                values[:, [column]] == np.arange(count) if count else values[:, [column]]
                for column, count in enumerate(self.categories)
            ]
            values = np.ascontiguousarray(np.hstack(parts), np.float64)
        if not self.metric_spec.accepts_mixed_columns and is_weighted:
            power = 1 if self.metric_spec.function is manhattan else 0.5
            values *= np.repeat(self.weights**power, np.maximum(self.categories, 1))
        if is_changed:
            values += 0.0
        return values

    def compute_coordinates(self, features: Floats) -> Floats:
        """Convert `features` to the coordinates that the metric's distance function takes."""
        if self.metric_spec.accepts_mixed_columns:
            cells = np.where(np.isnan(features), np.nan, features)  # one bit pattern for NaN
            weights = np.broadcast_to(self.weights / self.weights.max(), cells.shape)
            return np.stack([cells, weights], axis=2).reshape(len(cells), 2 * len(self.weights))
        return self.metric_spec.coordinates(features) if self.metric_spec.coordinates else features

    @property
    def level_columns(self) -> Ints | None:
        """Per coordinate, its column index if that is discrete, and -1 if it is continuous.

        None if the coordinates do not mix the two kinds, or the metric is not translation
        invariant.
        """
        has_levels, varies = self.categories > 0, np.ones(len(self.categories), bool)
        if self.scaling is not None:
            has_levels, varies = self.scaling.has_levels, self.scaling.varies
        is_mixed = self.metric_spec.accepts_mixed_columns
        if not (self.metric_spec.is_translation_invariant and (is_mixed or has_levels.any())):
            return None
        columns = np.where(has_levels | ~varies, np.arange(len(varies)), -1)
        widths = 2 if is_mixed else np.maximum(self.categories, 1)
        return np.repeat(columns, widths) if columns.min() < 0 else None


def _infer_decimals(values: Floats, origin: Floats) -> Ints:
    """Return per column the decimals that represent `values - origin` within rounding error, or 0.

    Rounding to these removes the error of a large offset. Otherwise 1,700,000,000.1 would become
    0.0999999, and a translation would break ties in the data.
    """
    decimals = np.zeros(len(origin), np.int64)
    for column in origin.nonzero()[0]:
        cells, rounding = values[:, column] - origin[column], np.spacing(2 * abs(origin[column]))
        digits = int(-np.log10(2 * rounding))
        if digits > 0 and not (np.abs(cells.round(digits) - cells) > rounding / 2).any():
            decimals[column] = digits
    return decimals


def _subtract_origin(values: Floats, origin: Floats, decimals: Ints) -> Floats:
    values = values - origin
    for column in np.flatnonzero(decimals):
        values[:, column] = values[:, column].round(decimals[column])
    return values


def _compute_ranges(values: Floats) -> tuple[Floats, Floats]:
    columns = np.ascontiguousarray(values.T) if values.shape[1] < 16 else values.T
    low, high = np.fmin.reduce(columns, axis=1), np.fmax.reduce(columns, axis=1)
    return replace_non_finite(low.astype(np.float64)), replace_non_finite(high.astype(np.float64))


def _compute_fill_values(values: Floats, is_category: Bools) -> Floats:
    """Return each column's mean or most frequent category, and 0 for an all-NaN column."""
    is_present = ~np.isnan(values)
    means = np.nansum(values, axis=0, dtype=np.float64) / np.maximum(is_present.sum(axis=0), 1)
    for column in np.flatnonzero(is_category):
        codes = values[is_present[:, column], column].astype(np.int64)
        means[column] = np.bincount(codes, minlength=1).argmax()
    return np.asarray(means)


def learn_encoding(points: Points) -> Encoding:
    """Fit an `Encoding` to `points`, according to their `scale`, `missing` and `metric`."""
    values, dims, metric_spec = points.values, points.values.shape[1], METRICS[points.metric]
    if points.missing == "drop":
        values = values[~np.isnan(values).any(axis=1)]
        if not len(values):
            raise NothingToClusterError("Every row has a blank, so none is left.")
    is_category = np.zeros(dims, bool) if points.categorical is None else points.categorical
    low, high = _compute_ranges(values)
    with np.errstate(over="ignore"):
        span = high - low
    magnitude = np.maximum(high, -low)
    fill = _compute_fill_values(values, is_category) if points.missing == "mean" else np.zeros(dims)
    fill = fill.round() if metric_spec.is_binary else fill
    has_offset = (magnitude > 1e3 * np.maximum(span, 1)) & metric_spec.is_translation_invariant
    origin = np.where(has_offset, np.floor(low), 0)
    divisor: Floats = np.ones(dims)
    decimals = _infer_decimals(values, np.where(is_category, 0, origin))
    cofactors: Floats = np.zeros(dims)
    weights: Floats = np.ones(dims) if points.column_weights is None else points.column_weights
    may_scale = points.scale == "auto" and (
        metric_spec.is_translation_invariant or metric_spec.is_directional
    )
    if scaling := fit_auto_scaling(values, is_category, low, high) if may_scale else None:
        cofactors, divisor = scaling.cofactors, scaling.units
        category_weight = _CATEGORY_UNITS**2 / 2  # one-hot, two coordinates differ
        if metric_spec.accepts_mixed_columns:
            divisor, category_weight = divisor * _GOWER_UNITS, _CATEGORY_UNITS / _GOWER_UNITS
        elif metric_spec.function is manhattan:
            category_weight = _CATEGORY_UNITS / 2
        weights = weights * np.where(is_category, category_weight, 1)
        span = np.ptp(apply_asinh(np.array([low, high]), cofactors), axis=0)
        origin = np.where(has_offset, origin, scaling.centers)
    elif metric_spec.accepts_mixed_columns:
        origin, divisor = np.where(has_offset, origin, low), span
    elif points.scale == "maxabs":
        origin, decimals, divisor = 0 * origin, 0 * decimals, magnitude
    elif points.scale in ("standard", "minmax"):
        filled = np.where(np.isnan(values), fill, values)
        relative = _subtract_origin(filled, origin, decimals) / np.where(
            span > 0, magnitude, np.inf
        )
        if points.scale == "standard":
            center, divisor = relative.mean(axis=0) * magnitude, relative.std(axis=0) * magnitude
        else:
            center, divisor = np.asarray(low, float), np.ptp(relative, axis=0) * magnitude
        origin = np.where(has_offset, origin, np.where(span > 0, center, low))
    origin = np.where(is_category, 0, origin)
    divisor = np.where(is_category | (divisor == 0), 1, divisor)
    with np.errstate(invalid="ignore"):
        max_span = (span / divisor).max()
    if not (max_span == 0 or 1 / _SPAN_LIMIT < max_span < _SPAN_LIMIT):
        raise ClusteringError(
            "invalid_input",
            f"The widest column spans {span.max():.3g}, outside the range 1e-140 to 1e140 in which "
            "distances can be computed. Rescale the data.",
        )
    categories = np.where(is_category, high + 1, 0).astype(np.int64)
    arrays = fill, origin, decimals, divisor, categories, cofactors, weights
    return Encoding(points.metric, points.missing, *arrays, scaling=scaling)
