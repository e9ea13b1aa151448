"""Series under dynamic time warping.

The distance is the square root of the minimum sum of squared differences over all monotone
alignments of two series. A series is its row without the NaN values.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.errors import ClusteringError
from exemplar_core.runtime import threads
from exemplar_core.runtime.jit import kernel
from exemplar_core.runtime.simd import LANES, double_zeros, lane_min, load, multiply_add, store
from exemplar_core.runtime.threads import parallel_range
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.pairwise import DISTANCE_TOLERANCE, PairwiseSpace
from exemplar_core.similarity.space import iterate_chunks

# Sums of the squares of larger values may not fit a float64.
_MAX_MAGNITUDE = 1e140


@kernel
def _fill_dtw_costs(
    work_counters: Ints,
    thread: int,
    series: tuple[Floats, Ints],
    pairs: Ints,
    scratch: Floats,
    out: Floats,
) -> None:
    """cost(i, j) = (x[i] - y[j])² + min(cost(i - 1, j), cost(i, j - 1), cost(i - 1, j - 1)), for
    one pair in each lane. `scratch` is [thread, (x, y, costs), position and lane].
    """
    (values, lengths), x, y, costs = (
        series,
        scratch[thread, 0],
        scratch[thread, 1],
        scratch[thread, 2],
    )
    for first in parallel_range(work_counters, len(out), LANES):
        count, height, width = min(LANES, len(out) - first), 0, 0
        for lane in range(count):
            row, column = pairs[0, first + lane], pairs[1, first + lane]
            height, width = max(height, lengths[row]), max(width, lengths[column])
            for offset in range(values.shape[1]):
                x[offset * LANES + lane], y[offset * LANES + lane] = (
                    values[row, offset],
                    values[column, offset],
                )
        costs[:] = np.inf
        for i in range(height):
            x_value, left = load(x, i * LANES), double_zeros() + np.inf
            diagonal = left if i else double_zeros()
            for offset in range(0, width * LANES, LANES):
                above, difference = load(costs, offset), x_value - load(y, offset)
                left = multiply_add(
                    difference, difference, lane_min(lane_min(above, diagonal), left)
                )
                store(costs, offset, left)
                diagonal = above
            for lane in range(count):
                if lengths[pairs[0, first + lane]] == i + 1:
                    out[first + lane] = costs[(lengths[pairs[1, first + lane]] - 1) * LANES + lane]


@dataclass(eq=False)
class SeriesSpace(PairwiseSpace):
    """Each row of `values` holds `lengths` values, and then zeros."""

    values: Floats
    lengths: Ints
    max_distance: float = np.inf

    def __post_init__(self) -> None:
        self.n, self.pair_work = len(self.values), 6 * self.values.shape[1] ** 2

    @classmethod
    def from_rows(cls, rows: Floats) -> Self:
        is_blank = np.isnan(rows)
        if len(empty_rows := np.flatnonzero(is_blank.all(axis=1))):
            raise ClusteringError(
                "invalid_input", f"Row {empty_rows[0]} is blank, so it is no series."
            )
        values = np.take_along_axis(rows, is_blank.argsort(axis=1, kind="stable"), axis=1)
        values = np.nan_to_num(values.astype(np.float64)) + 0.0
        if (
            not (magnitude := np.abs(values).max()) < _MAX_MAGNITUDE
            or 0 < magnitude < 1 / _MAX_MAGNITUDE
        ):
            message = f"The series reach {magnitude:.3g}, outside the range 1e-140 to 1e140"
            raise ClusteringError("invalid_input", f"{message}. Rescale the data.")
        return cls(values, (~is_blank).sum(axis=1))

    def get_nan_padded(self, rows: Ints) -> Floats:
        is_value = np.arange(self.values.shape[1]) < self.lengths[rows, None]
        return np.where(is_value, self.values[rows], np.nan)

    def take_rows(self, rows: Ints) -> Self:
        return replace(self, values=self.values[rows], lengths=self.lengths[rows])

    def find_first_identical(self) -> Ints:
        seen: dict[bytes, int] = {}
        keys = (
            row[:length].tobytes() for row, length in zip(self.values, self.lengths, strict=True)
        )
        return np.array([seen.setdefault(key, row) for row, key in enumerate(keys)])

    def compute_pair_distances(self, rows: Ints, columns: Ints) -> Floats:
        out, pairs = np.empty(len(rows)), np.array([rows, columns], np.int64)
        scratch = np.zeros((threads.get_thread_count(), 3, (self.values.shape[1] + 1) * LANES))
        work = len(out) * self.pair_work / LANES
        threads.run_parallel(
            _fill_dtw_costs, (self.values, self.lengths), pairs, scratch, out, work=work
        )
        return np.sqrt(out)

    def compute_distances(self, rows: Ints, columns: Ints) -> Floats:
        distances = self.compute_pair_distances(
            np.repeat(rows, len(columns)), np.tile(columns, len(rows))
        )
        return distances.reshape(len(rows), len(columns))

    def build_graph(self) -> GraphSpace:
        return GraphSpace.from_batches(self._generate_near_pairs(), self.n)

    def _generate_near_pairs(self) -> Iterator[tuple[Ints, Ints, Floats]]:
        """Prune by lower bounds: the differences of first, last, maximum and minimum values."""
        all_rows = np.arange(self.n)
        padded = self.get_nan_padded(all_rows)
        endpoints = padded[:, 0], padded[all_rows, self.lengths - 1]
        features = *endpoints, np.nanmax(padded, axis=1), np.nanmin(padded, axis=1)
        max_distance = self.max_distance * (1 + DISTANCE_TOLERANCE) + DISTANCE_TOLERANCE
        for rows in iterate_chunks(self.n, self.n, 16):
            is_candidate = rows[:, None] > all_rows[: rows[-1]]
            for feature in features:
                is_candidate &= np.abs(feature[rows, None] - feature[: rows[-1]]) <= max_distance
            row_indices, columns = np.nonzero(is_candidate)
            yield (
                rows[row_indices],
                columns,
                self.compute_pair_similarities(rows[row_indices], columns),
            )
