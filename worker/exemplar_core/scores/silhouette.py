"""Silhouettes (Rousseeuw 1987): (b - a) / max(a, b), where a is a row's mean distance to the
rest of its cluster and b is its mean distance to the nearest other cluster."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime import threads
from exemplar_core.runtime.jit import jit_inline_llvm, kernel
from exemplar_core.runtime.memory import OverBudgetError, allocate_scratch
from exemplar_core.runtime.simd import (
    LANES,
    Vector,
    double_zeros,
    lane_min,
    load,
    multiply_add,
    select,
    store,
    widen,
    zeros,
)
from exemplar_core.runtime.threads import parallel_range
from exemplar_core.scores.sampling import (
    ColumnSample,
    Silhouette,
    SilhouetteSampler,
    compute_silhouette_values,
)
from exemplar_core.similarity.matrix import MatrixSpace
from exemplar_core.similarity.pairwise import PairwiseSpace
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.space import DenseSpace, Space
from exemplar_core.similarity.tiles import (
    BAND_BLOCKS,
    Tiles,
    allocate_scratch_tiles,
    count_blocks,
    fill_tile,
)

# With more distinct rows, silhouettes are estimated from samples.
MAX_EXACT_ROWS = 10_000
# Sums of this many strips stay accurate in float32.
_FLUSH_INTERVAL = 256
_MAX_UNBANDED_DIMS = 4
# Mean distances outside this range, on the tiles' scale, may have underflowed or been clipped.
_MIN_RELIABLE_DISTANCE, _MAX_RELIABLE_DISTANCE = 1e-20, 1e8


class _Labeling(NamedTuple):
    labels: Ints  # per column, padded
    multiplicities: Floats  # the number of identical rows that each column represents
    sizes: Floats


@jit_inline_llvm
def _add_tile(labeling: _Labeling, column_block: int, strips: Floats, partial_sums: Floats) -> None:
    """Add each column's strip, times its multiplicity, to the float32 sums of its cluster."""
    for j in range(LANES):
        offset, count = (
            labeling.labels[column_block * LANES + j] * LANES,
            labeling.multiplicities[column_block * LANES + j],
        )
        store(
            partial_sums,
            offset,
            multiply_add(load(strips, j * LANES), count, load(partial_sums, offset)),
        )


@jit_inline_llvm
def _flush_sums(partial_sums: Floats, sums: Floats) -> None:
    """Move the float32 sums of similarities into the float64 sums of distances."""
    for offset in range(0, len(sums), LANES):
        store(sums, offset, load(sums, offset) - widen(load(partial_sums, offset)))
        store(partial_sums, offset, zeros())


@jit_inline_llvm
def _reduce_cluster_sums(sizes: Floats, sums: Floats, labels: Vector) -> tuple[Vector, Vector]:
    """From sums[cluster, lane], return each row's own-cluster sum and minimum other mean."""
    own, nearest = double_zeros(), double_zeros() + np.inf
    for label in range(len(sizes)):
        cluster_sum = load(sums, label * LANES)
        own = select(labels == label, cluster_sum, own)
        nearest = select(
            labels == label, nearest, lane_min(cluster_sum * (1 / sizes[label]), nearest)
        )
    return own, nearest


@kernel
def _fill_mean_distances(
    work_counters: Ints,
    thread: int,
    tiles: Tiles,
    labeling: _Labeling,
    scratch: tuple[Floats, Floats, Floats],
    rows: tuple[Floats, Floats, Floats],
) -> None:
    """`rows` is three arrays by row: labels (input), summed distances to the own cluster, and
    minimum mean distances to another cluster (outputs).
    """
    own_labels, own_sums, min_means = rows
    strips, partial_sums, sums = scratch[0][thread], scratch[1][thread], scratch[2][thread]
    flush_interval = max(_FLUSH_INTERVAL, 4 * len(labeling.sizes)) // LANES
    block_count, band = len(own_labels) // LANES, len(sums)
    for first in parallel_range(work_counters, block_count, band):
        sums[:], partial_sums[:] = 0, 0
        for flush_start in range(0, tiles.block_count, flush_interval):
            for column_block in range(
                flush_start, min(flush_start + flush_interval, tiles.block_count)
            ):
                for band_index in range(min(band, block_count - first)):
                    fill_tile(tiles, first + band_index, column_block, strips)
                    _add_tile(labeling, column_block, strips, partial_sums[band_index])
            for band_index in range(band):
                _flush_sums(partial_sums[band_index], sums[band_index])
        for band_index in range(min(band, block_count - first)):
            offset = (first + band_index) * LANES
            own, nearest = _reduce_cluster_sums(
                labeling.sizes, sums[band_index], load(own_labels, offset)
            )
            store(own_sums, offset, own)
            store(min_means, offset, nearest)


def _try_get_tiles(space: DenseSpace) -> Tiles | None:
    """Return None if the tiles exceed the memory budget, so that scoring cannot fail the job."""
    try:
        return space.tiles
    except OverBudgetError:
        return None


class SilhouetteScorer:
    """Scores labelings of one set of rows.

    If identical rows were merged, `space_rows` maps each original row to its row in `space`.
    """

    def __init__(self, space: Space, space_rows: Ints | None, squared: bool) -> None:
        self.is_defined = isinstance(space, PointSpace | PairwiseSpace) or (
            isinstance(space, MatrixSpace) and space.is_complete
        )
        if isinstance(space, PointSpace) and space.metric == "sqeuclidean" and not squared:
            space = replace(space, metric="euclidean")
        self._space, self._space_rows = (
            space,
            np.arange(space.n) if space_rows is None else space_rows,
        )
        self._sampler = None
        if not is_always_exact(space):
            self._sampler = SilhouetteSampler(space, self._space_rows)
            # There may be few enough distinct rows for an exact score. Test a sample first.
            probe = np.linspace(0, space.n - 1, min(space.n, int(1.1 * MAX_EXACT_ROWS))).astype(int)
            if len(space.take_rows(probe).find_unique_rows()[0]) <= MAX_EXACT_ROWS:
                rows, inverse = space.find_unique_rows()
                if len(rows) <= MAX_EXACT_ROWS:
                    self._space, self._space_rows = space.take_rows(rows), inverse[self._space_rows]

    def _compute_exact_means(self, labeling: _Labeling) -> tuple[Floats, Floats]:
        """Return a and b for each row of the space, up to a common factor."""
        space, (labels, multiplicities, sizes) = self._space, labeling
        n, other_counts = space.n, sizes[labels[: space.n]] - 1
        (a, b), needs_float64 = np.zeros((2, n)), other_counts > 0
        if isinstance(space, DenseSpace) and (tiles := _try_get_tiles(space)):
            offsets = (space.self_similarity - space.shift) / space.scale
            shape = -1, BAND_BLOCKS if tiles.dims > _MAX_UNBANDED_DIMS else 1, len(sizes) * LANES
            sums = allocate_scratch(shape[1] * shape[2], np.float64).reshape(shape)
            partial_sums = allocate_scratch(sums[0].size, np.float32, len(sums)).reshape(shape)
            own_labels, own, other = outputs = tuple(np.zeros((3, len(labels))))
            own_labels[:] = labels
            arguments = tiles, labeling, (allocate_scratch_tiles(), partial_sums, sums), outputs
            threads.run_parallel(
                _fill_mean_distances, *arguments, work=tiles.work, n_threads=len(sums)
            )
            a, b = own[:n] / np.maximum(other_counts, 1) + offsets, other[:n] + offsets
            needs_float64 &= (a > _MAX_RELIABLE_DISTANCE) | (
                np.maximum(a, b) < _MIN_RELIABLE_DISTANCE
            )
        if needs_float64.any():
            rows, nonempty_rows = np.flatnonzero(needs_float64), np.flatnonzero(multiplicities)
            columns = ColumnSample.from_rows(
                nonempty_rows, labels[nonempty_rows], multiplicities[nonempty_rows], sizes
            )
            a[rows], b[rows] = columns.compute_mean_distances(space, rows, labels[rows])
        return a, b

    def score_labels(self, job_labels: Ints, n_clusters: int) -> Silhouette | None:
        """Return None for a single cluster, only singletons, or a space with missing distances."""
        is_scored, n = job_labels >= 0, self._space.n
        if not self.is_defined or not 1 < n_clusters < np.count_nonzero(is_scored):
            return None
        if self._sampler and n > MAX_EXACT_ROWS:
            return self._sampler.estimate_silhouette(job_labels, n_clusters)
        padded_count, space_rows = count_blocks(n) * LANES, self._space_rows[is_scored]
        labels, multiplicities = (
            np.zeros(padded_count, np.int64),
            np.bincount(space_rows, minlength=padded_count),
        )
        labels[space_rows] = job_labels[is_scored]
        if self._sampler and (labels[space_rows] != job_labels[is_scored]).any():
            # identical rows have different labels
            return self._sampler.estimate_silhouette(job_labels, n_clusters)
        sizes = np.bincount(labels, multiplicities, n_clusters).astype(float)
        a, b = self._compute_exact_means(
            _Labeling(labels, multiplicities.astype(np.float32), sizes)
        )
        scores = np.where(sizes[labels[:n]] > 1, compute_silhouette_values(a, b), 0)
        score_sums = np.bincount(labels[:n], multiplicities[:n] * scores, n_clusters)
        by_cluster = score_sums / sizes
        return Silhouette(
            float(score_sums.sum() / sizes.sum()), float(by_cluster.mean()), by_cluster
        )


def is_always_exact(space: Space) -> bool:
    """Whether `space` is never sampled. Scoring a matrix in full costs no more than reading it."""
    return space.n <= MAX_EXACT_ROWS or not isinstance(space, PointSpace | PairwiseSpace)
