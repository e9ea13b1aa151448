"""Rows as coordinates under a metric."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.runtime import threads
from exemplar_core.runtime.jit import kernel
from exemplar_core.runtime.memory import allocate
from exemplar_core.runtime.simd import LANES
from exemplar_core.similarity.compression import reduce_dimensions
from exemplar_core.similarity.exact import DistanceFormula, fill_pairs, fill_similarities, pack_rows
from exemplar_core.similarity.metrics import DISTANCE_FUNCTIONS, METRICS
from exemplar_core.similarity.near_pairs import find_near_pairs
from exemplar_core.similarity.nearest import ColumnTree, find_nearest
from exemplar_core.similarity.ordering import order_by_bisection
from exemplar_core.similarity.space import (
    Assignment,
    DenseSpace,
    SolvableSpace,
    find_first_occurrences,
)
from exemplar_core.similarity.tiles import MAX_SCALED_DISTANCE, TILE_SIZE, Tiles, count_blocks

_FLOAT32_ROUNDOFF = 2.0**-24
# A distance below this fraction of the distance from the center has at most two digits in float32.
_FLOAT32_RESOLUTION = 100 * _FLOAT32_ROUNDOFF
# Squares of normalized coordinates outside this range do not fit a float32.
_MIN_COORDINATE, _MAX_COORDINATE = 1e-15, 1e15
# Bounding boxes prune too little in more dimensions, or among fewer columns.
_MAX_BOX_DIMS, _MIN_BOX_COLUMNS = 32, 64
# Large high-dimensional inputs are ordered by their first principal components only.
_ORDER_DIMS, _MIN_CELLS_TO_REDUCE = 32, 4e6
# Above this mean degree, candidate lists are faster than a graph of all edges.
_MAX_GRAPH_DEGREE = 200
# Parallel rows differ by rounding error after conversion to unit vectors.
_UNIT_DECIMALS = 11
_CELLS_IN_CACHE = 1 << 15


@kernel
def _normalize_to_float32(exact: Floats, center: Floats, unit: float, packed: Floats) -> None:
    """Set packed = (exact - center) / unit, in float32. Both are laid out [block, dim, lane]."""
    for start in range(0, len(exact), len(center) * LANES):
        for dim in range(len(center)):
            for position in range(start + dim * LANES, start + (dim + 1) * LANES):
                packed[position] = (exact[position] - center[dim]) / unit


@kernel
def _project_rows(
    values: Floats, center: Floats, direction: Floats, projections: Floats, magnitudes: Floats
) -> None:
    """Fill each centered row's projection on `direction` and its largest absolute coordinate."""
    for row in range(len(values)):
        projection = magnitude = 0.0
        for dim in range(len(center)):
            offset = values[row, dim] - center[dim]
            if offset == offset:
                projection, magnitude = (
                    projection + offset * direction[dim],
                    max(magnitude, abs(offset)),
                )
        projections[row], magnitudes[row] = projection, magnitude


@kernel
def _mark_unresolved(
    values: Floats, order: Ints, resolutions: Floats, is_unresolved: Bools
) -> None:
    """Mark rows that differ from a neighbor in `order` by at most their float32 resolution."""
    first_copy = 0
    for position in range(1, len(order)):
        row, previous, gap = order[position], order[position - 1], 0.0
        for dim in range(values.shape[1]):
            if abs(values[row, dim] - values[previous, dim]) > gap:
                gap = abs(values[row, dim] - values[previous, dim])
                if gap > resolutions[row]:
                    break
        if gap == 0:
            is_unresolved[row] = is_unresolved[previous]
            continue
        if gap <= resolutions[row]:
            for marked in order[first_copy : position + 1]:
                is_unresolved[marked] = True
        first_copy = position


@kernel
def _hash_rows(words: Ints, hashes: Ints) -> None:
    """A multiply-and-shift hash of each row's bytes."""
    for row in range(len(words)):
        state = np.uint64(0)
        for word in words[row]:
            state = (state ^ word ^ (word >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
            state ^= state >> np.uint64(29)
        hashes[row] = state


@dataclass(eq=False)
class PointSpace(DenseSpace):
    """`values` is float64 in row order, with no negative zeros: equal rows have equal bytes."""

    values: Floats
    metric: str
    max_distance: float = np.inf

    def __post_init__(self) -> None:
        self.n, self.dims = self.values.shape
        self.metric_spec = METRICS[self.metric]
        self.formula = DistanceFormula(
            DISTANCE_FUNCTIONS.index(self.metric_spec.function), self.metric_spec.factor, self.dims
        )
        self.shift = np.zeros(self.n)

    @property
    def is_complete(self) -> bool:
        return self.max_distance == np.inf

    @property
    def unthresholded(self) -> Self:
        """The same points, on the same scale, without the threshold."""
        space = replace(self, max_distance=np.inf)
        space._normalization, space.scale = self._normalization, self.scale
        return space

    @property
    def max_distance_with_tolerance(self) -> float:
        """`max_distance` plus a tolerance, so that 0.4 - 0.1 is within 0.3 and cos(x, x) is 1."""
        return self.max_distance * (1 + 1e-12) + 1e-24 * self.metric_spec.is_angular

    @cached_property
    def _normalization(self) -> tuple[Floats, float]:
        """A center and a typical distance from it, both medians for robustness to outliers."""
        if not self.metric_spec.is_norm:
            return np.zeros(self.dims), 1.0
        sample = self.values[:: 1 + self.n // 256]
        center = np.sort(sample, axis=0)[len(sample) // 2]
        if self.metric_spec.degree == 0:
            return center, 1.0
        distances = np.sort(np.abs(sample - center).sum(axis=1))
        distances = distances[distances > 1e-13 * np.abs(center).sum()]
        unit = (
            distances[len(distances) // 2] if len(distances) else np.abs(self.values - center).max()
        )
        return center, float(unit) or 1.0

    @property
    def _normalization_scale(self) -> float:
        return float(self.metric_spec.factor * self._normalization[1] ** self.metric_spec.degree)

    @cached_property
    def scale(self) -> float:  # type: ignore[override]
        return self._normalization_scale

    def take_rows(self, rows: Ints) -> Self:
        """Keep the normalization, so a pair's float32 similarity is the same in both spaces."""
        subspace = replace(self, values=self.values.take(rows, axis=0))
        subspace._normalization, subspace.scale = self._normalization, self.scale
        return subspace

    def _apply_threshold(self, similarities: Floats) -> Floats:
        if self.is_complete:
            return similarities
        return np.where(
            similarities < -self.max_distance_with_tolerance,
            -np.inf,
            np.maximum(similarities, -self.max_distance),
        )

    def compute_similarities(self, rows: Ints, columns: Ints) -> Floats:
        out = np.empty((count_blocks(len(rows)) * LANES, count_blocks(len(columns)) * LANES))
        packed_inputs = pack_rows(self.values, rows), pack_rows(self.values, columns)
        scratch, work = np.empty((threads.get_thread_count(), TILE_SIZE)), out.size * self.dims / 8
        threads.run_parallel(
            fill_similarities, self.formula, packed_inputs, scratch, out, work=work
        )
        return self._apply_threshold(out[: len(rows), : len(columns)])

    def compute_pair_similarities(self, rows: Ints, columns: Ints) -> Floats:
        out, pair_indices = np.empty(len(rows)), np.array([rows, columns], np.int64)
        threads.run_parallel(
            fill_pairs, self.formula, self.values, pair_indices, out, work=len(out) * self.dims
        )
        return self._apply_threshold(out)

    def find_k_nearest(self, columns: Ints, count: int, rows: Ints | None = None) -> Assignment:
        """Return each row's `count` most similar columns as indices into `columns`.

        The shape is (row, rank), best first. It is fastest if `rows` is in locality order.
        """
        use_boxes = self.metric_spec.is_norm and self.dims <= _MAX_BOX_DIMS
        use_boxes &= len(columns) >= _MIN_BOX_COLUMNS
        order = (
            self.take_rows(columns).compute_locality_order()
            if use_boxes
            else np.arange(len(columns))
        )
        tree = ColumnTree.from_packed(
            pack_rows(self.values, columns[order]), order, self.dims, use_boxes
        )
        rows = np.arange(self.n) if rows is None else rows
        neighbors = find_nearest(
            self.formula, self.values, rows, tree, count, self.max_distance_with_tolerance
        )
        return Assignment(
            neighbors[0], np.maximum(neighbors[1], -self.max_distance, out=neighbors[1])
        )

    def find_nearest_exemplars(self, exemplars: Ints) -> Assignment:
        labels, similarities = self.find_k_nearest(exemplars, 1)
        return Assignment(labels[:, 0], similarities[:, 0])

    def _get_row_words(self, rows: Ints | slice) -> Ints:
        """Return `rows` as uint64 words, which are equal for identical rows."""
        values = self.values[rows]
        if self.metric_spec.is_angular:
            values = values.round(_UNIT_DECIMALS) + 0.0
        return values.view(np.uint64)

    def find_first_identical(self) -> Ints:
        hashes, batch_size = np.empty(self.n, np.uint64), 1 + _CELLS_IN_CACHE // self.dims
        for start in range(0, self.n, batch_size):
            _hash_rows(
                self._get_row_words(slice(start, start + batch_size)),
                hashes[start : start + batch_size],
            )
        first = find_first_occurrences(hashes)
        if not len(copies := (first != np.arange(self.n)).nonzero()[0]):
            return first
        collisions = copies[
            (self._get_row_words(copies) != self._get_row_words(first[copies])).any(axis=1)
        ]
        first[collisions] = collisions
        return first

    def compute_locality_order(self) -> Ints:
        center, unit = self._normalization
        if self.dims > 2 * _ORDER_DIMS and self.values.size > _MIN_CELLS_TO_REDUCE:
            return order_by_bisection(reduce_dimensions(self.values, _ORDER_DIMS) / unit)
        return order_by_bisection((self.values - center) / unit)

    def compute_max_losses(self) -> Floats:
        if self.metric_spec.degree == 0:
            diameter = self.metric_spec.max_value * self._normalization_scale / self.scale
        else:
            # Triangle inequality: the diameter is at most twice any row's eccentricity.
            eccentricity = (
                -self.compute_similarities(np.arange(1), np.arange(self.n)).min() / self.scale
            )
            diameter = eccentricity * 2**self.metric_spec.degree
        return np.full(
            self.n,
            min(
                diameter, self.max_distance_with_tolerance / self.scale, float(MAX_SCALED_DISTANCE)
            ),
        )

    @cached_property
    def tiles(self) -> Tiles:
        center, unit = self._normalization
        exact = pack_rows(self.values, np.arange(self.n))
        float32_values = allocate(len(exact), np.float32, "its points")
        _normalize_to_float32(exact, center, unit, float32_values)
        (function, factor, _), cutoff = self.formula, self.max_distance_with_tolerance / self.scale
        return Tiles(
            self.n, count_blocks(self.n), self.dims, function, float32_values, exact,
            exact_factor=factor / self.scale,
            needs_float64=self._find_float64_blocks(),
            cutoff=cutoff,
            error_bound=(
                self._compute_error_bound(cutoff, float32_values) if cutoff < np.inf else 0.0
            ),
        )  # fmt: skip

    def build_float64_tiles(self) -> Tiles:
        return self.tiles._replace(needs_float64=np.ones(self.tiles.block_count, bool))

    def _find_float64_blocks(self) -> Bools:
        """Mask the blocks with a row that float32 cannot distinguish from another row.

        Such rows are nearly equal, so they are adjacent in a projection on a random direction.
        """
        (center, unit), block_count = self._normalization, count_blocks(self.n)
        if self.scale != self._normalization_scale:
            return np.ones(block_count, bool)
        projections, magnitudes = np.empty((2, self.n))
        _project_rows(
            self.values, center, np.sin(1.0 + np.arange(self.dims) ** 2), projections, magnitudes
        )
        is_unresolved, resolutions = (
            np.zeros(block_count * LANES, bool),
            _FLOAT32_RESOLUTION * magnitudes + _MIN_COORDINATE * unit,
        )
        _mark_unresolved(self.values, np.argsort(projections), resolutions, is_unresolved)
        is_unresolved[: self.n] |= magnitudes > _MAX_COORDINATE * unit
        return np.asarray(is_unresolved.reshape(block_count, LANES).any(axis=1))

    def _compute_error_bound(self, cutoff: float, packed: Floats) -> float:
        """Return a bound on the float32 error of a distance near `cutoff`."""
        magnitude = float(max(np.fmax.reduce(packed), -np.fmin.reduce(packed), 1))
        coordinate_error = 4 * _FLOAT32_ROUNDOFF * magnitude * self.dims
        if self.metric_spec.degree == 2:
            coordinate_error *= 2 * cutoff**0.5 + coordinate_error
        # The arcsine magnifies errors near the antipodes.
        antipode_error = 1e-2 * (self.metric_spec.max_value == np.pi and cutoff > 2.5)
        return float(
            coordinate_error + 4 * _FLOAT32_ROUNDOFF * (self.dims + 4) * cutoff + antipode_error
        )

    def to_solvable(self) -> SolvableSpace:
        """Return a graph if the threshold leaves so few edges that tiles would be mostly empty."""
        if self.is_complete or self.n < 2:
            return self
        degree = np.isfinite(self.sample_pairs(min(20 * self.n, 200_000))).mean() * self.n
        # High-dimensional rows are slow to compare with many exemplars, so allow a denser graph.
        if degree > max(_MAX_GRAPH_DEGREE, self.n / 256 * (self.dims > _MAX_BOX_DIMS)):
            return self
        radius = (self.max_distance_with_tolerance / self.metric_spec.factor) ** (
            1 / (self.metric_spec.degree or 1)
        )
        return find_near_pairs(
            self, self.values, radius if self.metric_spec.is_norm else np.inf, degree
        )
