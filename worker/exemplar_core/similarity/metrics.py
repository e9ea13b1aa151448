"""The metrics for points. Each is one function and one entry in `METRICS`.

A function is generic over vector width and precision. It sums coordinate differences, because the
dot-product form suffers cancellation for nearby rows.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats
from exemplar_core.interface.errors import ClusteringError
from exemplar_core.runtime import threads
from exemplar_core.runtime.jit import jit_inline_ir, jit_inline_llvm, kernel
from exemplar_core.runtime.simd import (
    Vector,
    absolute,
    is_double,
    lane_min,
    lane_sqrt,
    load_broadcast,
    load_like,
    multiply_add,
    select,
)

EARTH_RADIUS_KM = 6371.0088
_BATCH_CELLS = 1 << 19
_ARCSINE_SERIES = np.array([math.comb(2 * k, k) / 4**k / (2 * k + 1) for k in range(23)])


class Operands(NamedTuple):
    """Consecutive rows of `left`, against one row of `right` for each 16 lanes.

    A row's `dims` coordinates lie `stride` apart, from its flat offset.
    """

    dims: int
    stride: int
    left: Floats
    left_offset: int
    right: Floats
    right_offset: int


# Takes the operands and a vector of zeros, which sets the width and the precision.
Distance = Callable[[Operands, Vector], Vector]


@jit_inline_llvm
def _load_coordinates(rows: Operands, dim: int, template: Vector) -> tuple[Vector, Vector]:
    offset = dim * rows.stride
    return load_like(rows.left, rows.left_offset + offset, template), load_broadcast(
        rows.right, rows.right_offset + offset, template
    )


@jit_inline_llvm
def sqeuclidean(rows: Operands, accumulator: Vector) -> Vector:
    """Σ (x - y)²"""
    for dim in range(rows.dims):
        x, y = _load_coordinates(rows, dim, accumulator)
        accumulator = multiply_add(x - y, x - y, accumulator)
    return accumulator


@jit_inline_llvm
def euclidean(rows: Operands, zeros: Vector) -> Vector:
    return lane_sqrt(sqeuclidean(rows, zeros))


@jit_inline_llvm
def manhattan(rows: Operands, accumulator: Vector) -> Vector:
    """Σ |x - y|"""
    for dim in range(rows.dims):
        x, y = _load_coordinates(rows, dim, accumulator)
        accumulator += absolute(x - y)
    return accumulator


@jit_inline_llvm
def great_circle(rows: Operands, zeros: Vector) -> Vector:
    """2 asin(chord / 2), by the Taylor series on an argument folded into [0, 1/2]."""
    sine = euclidean(rows, zeros) * 0.5
    is_above_half, series = sine > 0.5, zeros
    folded = select(is_above_half, lane_sqrt((1 - lane_min(sine, 1)) * 0.5), sine)
    for power in range(22 if is_double(sine) else 9, -1, -1):
        series = multiply_add(series, folded * folded, _ARCSINE_SERIES[power])
    return 2 * select(is_above_half, math.pi / 2 - 2 * series * folded, series * folded)


@jit_inline_llvm
def gower(rows: Operands, zeros: Vector) -> Vector:
    """Return the weighted mean of min(|x - y|, 1) where neither is NaN, or 1 if there is none.

    Each column's weight is stored as the next coordinate.
    """
    accumulator = weight_sum = zeros
    for dim in range(0, rows.dims, 2):
        x, y = _load_coordinates(rows, dim, zeros)
        weight = load_broadcast(rows.right, rows.right_offset + (dim + 1) * rows.stride, zeros)
        is_known = absolute(x - y) >= 0
        accumulator = select(
            is_known, multiply_add(lane_min(absolute(x - y), 1), weight, accumulator), accumulator
        )
        weight_sum = select(is_known, weight_sum + weight, weight_sum)
    return select(weight_sum > 0, accumulator / weight_sum, 1)


@jit_inline_llvm
def jaccard(rows: Operands, zeros: Vector) -> Vector:
    """Return |x xor y| / |x or y| for binary rows."""
    difference = intersection = zeros
    for dim in range(rows.dims):
        x, y = _load_coordinates(rows, dim, zeros)
        difference, intersection = difference + absolute(x - y), multiply_add(x, y, intersection)
    return select(difference > 0, difference / (difference + intersection), 0)


@kernel
def _normalize_rows(vectors: Floats, centered: bool) -> None:
    """Scale each row to unit norm, in place. The last column is 1 for a zero vector.

    Rows are first scaled to a largest coordinate of 1, so that their squares cannot overflow.
    """
    dims = vectors.shape[1] - 1
    for vector in vectors:
        high, low = -np.inf, np.inf
        for dim in range(dims):
            high, low = max(high, vector[dim]), min(low, vector[dim])
        magnitude, mean, squares = max(high, -low) or 1.0, 0.0, 0.0
        for dim in range(dims):
            vector[dim] /= magnitude
        for dim in range(dims * centered):
            mean += vector[dim]
        for dim in range(dims * centered):
            vector[dim] -= mean / dims
        vector[dims] = high == low and (centered or high == 0)
        for value in vector:
            squares += value * value
        norm = math.sqrt(squares)
        for dim in range(dims + 1):
            vector[dim] = vector[dim] / norm + 0.0


def _to_unit_vectors(features: Floats, centered: bool = False) -> Floats:
    """Return unit vectors, half of whose squared distance is 1 - cosine.

    A zero vector maps to an extra axis, orthogonal to every nonzero row.
    """
    vectors = np.empty((len(features), features.shape[1] + 1))
    batch_size = 1 + _BATCH_CELLS // vectors.shape[1]

    def convert_batch(start: int) -> None:
        vectors[start : start + batch_size, :-1] = features[start : start + batch_size]
        _normalize_rows(vectors[start : start + batch_size], centered)

    threads.map_parallel(convert_batch, range(0, len(vectors), batch_size))
    return vectors


def _to_sphere_coordinates(degrees: Floats) -> Floats:
    latitude, longitude = np.radians(degrees.T)
    parallel_radius = np.cos(latitude)
    axes = [
        parallel_radius * np.cos(longitude),
        parallel_radius * np.sin(longitude),
        np.sin(latitude),
    ]
    return np.ascontiguousarray(np.stack(axes, axis=1) + 0.0)


def _validate_binary(features: Floats) -> Floats:
    if len(invalid := features[(features != 0) & (features != 1)]):
        message = f"The metric jaccard compares rows of 0 and 1, but one holds {invalid[0]:g}."
        raise ClusteringError("invalid_input", message)
    return features


class Metric(NamedTuple):
    """distance = factor * function(coordinates(features)). The defaults are safe for any metric."""

    function: Distance
    coordinates: Callable[[Floats], Floats] | None = None
    factor: float = 1.0
    # Degree of homogeneity: scaling the coordinates by c scales the function by c ** degree. 0 if
    # it is not homogeneous.
    degree: int = 0
    # If `degree` is 0: an upper bound on the function.
    max_value: float = math.inf
    # The function depends only on coordinate differences, and its `degree`-th root is at least
    # their Euclidean norm. So points may be centered, and bounding boxes and sketches can prune
    # pairs.
    is_norm: bool = False
    # The coordinates are unit vectors, so equal directions may differ by rounding.
    is_angular: bool = False
    # The function handles NaN and category codes, and needs columns scaled to a range of 1.
    accepts_mixed_columns: bool = False
    # A mean of the features is a meaningful center.
    has_centroids: bool = True

    @property
    def is_translation_invariant(self) -> bool:
        return self.accepts_mixed_columns or (self.is_norm and not self.coordinates)

    @property
    def is_directional(self) -> bool:
        """Whether the coordinates are a new array of unit vectors, for features of any dtype."""
        return self.is_angular and self.has_centroids

    @property
    def is_binary(self) -> bool:
        return self.coordinates is _validate_binary


METRICS: dict[str, Metric] = {
    "sqeuclidean": Metric(sqeuclidean, degree=2, is_norm=True),
    "euclidean": Metric(euclidean, degree=1, is_norm=True),
    "manhattan": Metric(manhattan, degree=1, is_norm=True),
    "cosine": Metric(sqeuclidean, _to_unit_vectors, 0.5, degree=2, is_norm=True, is_angular=True),
    "correlation": Metric(
        sqeuclidean, partial(_to_unit_vectors, centered=True), 0.5, degree=2, is_norm=True,
        is_angular=True,
    ),
    "haversine": Metric(
        great_circle, _to_sphere_coordinates, EARTH_RADIUS_KM, max_value=math.pi, is_norm=True,
        is_angular=True, has_centroids=False,
    ),
    "gower": Metric(gower, max_value=1, accepts_mixed_columns=True, has_centroids=False),
    "jaccard": Metric(jaccard, _validate_binary, max_value=1),
}  # fmt: skip
DISTANCE_FUNCTIONS = list(dict.fromkeys(metric.function for metric in METRICS.values()))


def _build_dispatcher(first: int) -> Callable[[int, Operands, Vector], Vector]:
    """Build a dispatcher by function index, so that kernels compile once for all metrics."""
    function = DISTANCE_FUNCTIONS[first]
    if first == len(DISTANCE_FUNCTIONS) - 1:
        return jit_inline_ir(lambda _, rows, zeros: function(rows, zeros))
    dispatch_rest = _build_dispatcher(first + 1)
    return jit_inline_ir(
        lambda index, rows, zeros: (
            function(rows, zeros) if index == first else dispatch_rest(index, rows, zeros)
        )
    )


compute_distance = _build_dispatcher(0)
