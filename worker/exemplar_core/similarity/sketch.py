"""Byte sketches of points, which reject most distant pairs and never a near pair.

Each step either shortens Euclidean distances or moves a point by a bounded amount: rotation to the
principal axes, truncation, reflection of each coordinate into the range of a byte, and rounding. So
two points within a radius have sketches within a slightly larger one. Bytes are compared in
*stages* of 16, and a tile is rejected as soon as all its pairs exceed the limit.
"""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime import threads
from exemplar_core.runtime.byte_products import (
    ROW_BIAS,
    WORD_BYTES,
    add_products,
    has_sum_above_threshold,
    subtract_terms,
    zero_sums,
)
from exemplar_core.runtime.jit import jit_inline_llvm, kernel
from exemplar_core.runtime.memory import allocate
from exemplar_core.runtime.seeding import create_generator
from exemplar_core.runtime.simd import LANES, store
from exemplar_core.similarity.compression import compute_principal_axes
from exemplar_core.similarity.tiles import count_blocks

STAGE_BYTES = 16
# A stage of a block holds its words, then each point's term as a row and its term as a column.
_ROW_TERM, _COLUMN_TERM, _SLOTS = range(STAGE_BYTES // WORD_BYTES, STAGE_BYTES // WORD_BYTES + 3)
_MAX_AXES, _MAX_BYTE = 512, 127
# Sample sizes for fitting the axes and for estimating each stage's pass rate.
_AXES_SAMPLE, _TRIAL_SAMPLE, _MIN_SAMPLE_SIZE = 4096, 1024, 128
# Rounding adds at most this fraction to the radius, over the first `_TYPICAL_WIDTH` coordinates.
_ROUNDING_FRACTION, _TYPICAL_WIDTH = 1 / 16, 64
# The radius is at least this fraction of the points' spread, and offsets are clipped at this many
# radii, so float64 rounding error stays far below the quantization step.
_MIN_RADIUS_FRACTION, _MAX_OFFSET_RADII = 1e-5, 1e8
# The squares of smaller differences underflow.
_UNDERFLOW = 1e-150
# One exact pair distance costs about as much as this many pairs in tiles.
_PAIR_COST_RATIO = 64
# Stages are added until the false positive rate is below the first value. Tiles are first checked
# at the stage whose pass rate is below the second.
_MAX_FALSE_POSITIVE_RATE, _FIRST_CHECK_PASS_RATE = 4e-6, 4e-3
_BATCH_CELLS = 1 << 17


def _sample_rows(values: Floats, max_size: int, stream: int) -> Floats:
    """Return up to `max_size` random rows in random order; fewer for a small input."""
    size = min(len(values), max_size, max(len(values) // 16, _MIN_SAMPLE_SIZE))
    return values[create_generator(stream).choice(len(values), size, replace=False)]


@dataclass(eq=False)
class Projection:
    """Coordinates in which points within `radius` of each other are within `projected_radius`."""

    values: Floats
    radius: float

    def __post_init__(self) -> None:
        dims = self.values.shape[1]
        sample = _sample_rows(self.values, _AXES_SAMPLE, stream=0)
        self._center = np.median(sample[:256], axis=0).astype(np.float64)
        self.spread = float(np.median(np.abs(sample - self._center).max(axis=1))) or 1.0
        self.coarse_radius = max(self.radius, _MIN_RADIUS_FRACTION * self.spread)
        self._limit = _MAX_OFFSET_RADII * self.coarse_radius
        self._axes = (
            compute_principal_axes(self._center_and_clip(sample), _MAX_AXES)
            if dims > STAGE_BYTES
            else None
        )
        self.width = dims if self._axes is None else self._axes.shape[1]
        # Each rotated coordinate is a sum of `dims` rounded products.
        rounding_error = np.finfo(float).eps * self._limit * dims**1.5 * self.width**0.5
        self.projected_radius = (
            self.radius * (1 + 1e-9) + _UNDERFLOW + 2 * rounding_error * (dims > STAGE_BYTES)
        )
        self.origin = self._center if self._axes is None else np.zeros(self.width)

    def _center_and_clip(self, points: Floats) -> Floats:
        offsets: Floats = points - self._center
        return offsets.clip(-self._limit, self._limit, out=offsets)

    def transform_points(self, points: Floats, width: int) -> Floats:
        """Return the first `width` coordinates. Low-dimensional points are not rotated."""
        if self._axes is None:
            return points[:, :width].astype(np.float64)
        return self._center_and_clip(points) @ self._axes[:, :width]


class SketchPlan(NamedTuple):
    """Sketch parameters. `limits` is empty if a sketch would prune too little."""

    step: float  # quantization step
    limits: Ints  # per stage: upper bound on the squared sketch distance of a near pair
    first_check: int
    pass_rate: float  # expected fraction of all pairs that pass


def plan_sketch(projection: Projection, near_fraction: float) -> SketchPlan:
    """Choose the parameters on a sample. About `near_fraction` of all pairs are truly near."""
    # A different sample from the one the axes were fitted to, to avoid optimistic bias.
    width, sample = projection.width, _sample_rows(projection.values, _TRIAL_SAMPLE, stream=1)
    sample = projection.transform_points(sample, width) - projection.origin[:width]
    step = _ROUNDING_FRACTION * projection.coarse_radius / min(width, _TYPICAL_WIDTH) ** 0.5
    # A finer step costs nothing while 90% of the widest coordinates need no reflection.
    max_magnitude = np.quantile(np.abs(sample[:, :STAGE_BYTES]), 0.9, axis=0).max()
    step = min(step, max(2 * max_magnitude / _MAX_BYTE, step / 16))
    stage_ends = np.minimum(np.arange(STAGE_BYTES, width + STAGE_BYTES, STAGE_BYTES), width)
    # Each byte has a rounding error of at most 0.5, plus that of the division.
    limits = np.ceil((projection.projected_radius / step + 1.001 * np.sqrt(stage_ends)) ** 2)
    limits = np.minimum(limits, stage_ends * (2 * _MAX_BYTE) ** 2).astype(np.int64)
    half, stage_rates = len(sample) // 2, []
    sample, squared_distances = (sample / step).clip(-1e7, 1e7), np.zeros((half, half))
    for stage, limit in enumerate(limits):
        left, right = (
            sample[side::2][:half, stage * STAGE_BYTES : stage_ends[stage]] for side in (0, 1)
        )
        squared_distances += (
            (left**2).sum(axis=1)[:, None] + (right**2).sum(axis=1) - 2 * left @ right.T
        )
        stage_rates.append(float((squared_distances <= limit).mean()))
    pass_rates = np.array(stage_rates)
    if pass_rates.min() > 1.5 * near_fraction + 1 / _PAIR_COST_RATIO:
        return SketchPlan(step, limits[:0], 0, near_fraction)
    last = int(np.argmax(pass_rates <= 2 * pass_rates.min() + _MAX_FALSE_POSITIVE_RATE))
    first_check = int(np.argmax(pass_rates <= max(pass_rates[last], _FIRST_CHECK_PASS_RATE)))
    return SketchPlan(step, limits[: last + 1], first_check, float(pass_rates[last]))


class Sketch(NamedTuple):
    words: Ints = np.empty(0, np.int32)  # flat [block, stage, slot, lane]
    stages: int = 0
    first_check: int = 0


@kernel
def _quantize_points(coordinates: Floats, origin: Floats, step: float, out: Ints) -> None:
    """Round to multiples of `step` and reflect into the range of a byte. `out` may be wider."""
    period = 4.0 * _MAX_BYTE
    for row in range(len(coordinates)):
        for dim in range(coordinates.shape[1]):
            steps = np.rint(min(max((coordinates[row, dim] - origin[dim]) / step, -1e11), 1e11))
            steps -= _MAX_BYTE + period * np.rint((steps - _MAX_BYTE) / period)
            out[row, dim] = _MAX_BYTE - abs(steps)


@kernel
def _pack_sketch(points: Ints, words: Ints, order: Ints, limits: Ints, out: Ints) -> None:
    """Fill out[block, stage, slot, lane] from the points' bytes, of which `words` is a view.

    |x - y|² ≤ limit if and only if (x + bias) · y ≥ (|x|² - limit) / 2 + (|y|² / 2 + bias · Σ y).
    Both terms are rounded down. The last block is padded with the last point.
    """
    for position in range(len(out) * LANES):
        row, squares, byte_sum = order[min(position, len(order) - 1)], 0, 0
        for stage in range(len(limits)):
            slots = out[position // LANES, stage, :, position % LANES]
            for dim in range(stage * STAGE_BYTES, (stage + 1) * STAGE_BYTES):
                squares, byte_sum = squares + points[row, dim] ** 2, byte_sum + points[row, dim]
            for word in range(_ROW_TERM):
                slots[word] = words[row, stage * _ROW_TERM + word]
            slots[_ROW_TERM] = (squares - limits[stage]) >> 1
            slots[_COLUMN_TERM] = (squares >> 1) + ROW_BIAS * byte_sum


def project_points(projection: Projection, plan: SketchPlan) -> tuple[Floats, Ints]:
    """Return the points' first `STAGE_BYTES` coordinates and their bytes, in one pass."""
    (n, dims), width = projection.values.shape, len(plan.limits) * STAGE_BYTES
    leading = np.empty((n, min(projection.width, STAGE_BYTES)))
    points = allocate(n * width, np.int8, "its points").reshape(n, width)
    points[:] = 0
    batch_size = 1 + _BATCH_CELLS // dims

    def project_batch(start: int) -> None:
        rows = slice(start, start + batch_size)
        coordinates = projection.transform_points(projection.values[rows], max(width, STAGE_BYTES))
        leading[rows] = coordinates[:, :STAGE_BYTES]
        if width:
            _quantize_points(
                np.ascontiguousarray(coordinates), projection.origin, plan.step, points[rows]
            )

    with threads.limit_blas_threads() if n > batch_size else nullcontext():
        threads.map_parallel(project_batch, range(0, n, batch_size))
    return leading, points


def build_sketch(points: Ints, order: Ints, plan: SketchPlan) -> Sketch:
    """Build the sketch of the quantized `points`, in `order`."""
    shape = count_blocks(len(order)), len(plan.limits), _SLOTS, LANES
    words = allocate(int(np.prod(shape)), np.int32, "its points")
    _pack_sketch(points, points.view(np.int32), order, plan.limits, words.reshape(shape))
    return Sketch(words, len(plan.limits), plan.first_check)


@jit_inline_llvm
def compare_blocks(sketch: Sketch, block: int, other: int, out: Floats) -> bool:
    """Return whether any pair of two blocks may be near. If so, the tile `out` is negative exactly
    for the rejected pairs.
    """
    words, sums, size = sketch.words, zero_sums(), _SLOTS * LANES
    rows = columns = 0
    for stage in range(sketch.stages):
        rows = (block * sketch.stages + stage) * size
        columns = (other * sketch.stages + stage) * size
        for offset in range(0, _ROW_TERM * LANES, LANES):
            sums = add_products(sums, words, rows + offset, columns + offset)
        rows, columns = rows + _ROW_TERM * LANES, columns + _COLUMN_TERM * LANES
        if stage >= sketch.first_check and not has_sum_above_threshold(sums, words, rows, columns):
            return False
    store(out, 0, subtract_terms(sums, words, rows, columns))
    return True
