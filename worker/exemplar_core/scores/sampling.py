"""Silhouette estimates from two samples: *rows* to score, and *columns* that represent their
clusters in the mean distances.

Each row has a fixed random key per sample, and is included if the key is below its inclusion
probability (Poisson sampling). So the samples of two labelings overlap maximally, and a larger
sample contains a smaller one. A singleton scores 0 and is not sampled.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime.grouping import group_rows
from exemplar_core.runtime.jit import kernel
from exemplar_core.runtime.seeding import create_generator
from exemplar_core.runtime.simd import LANES
from exemplar_core.similarity.matrix import MatrixSpace
from exemplar_core.similarity.pairwise import PairwiseSpace
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.range_search import compute_kd_order, supports_tree_search
from exemplar_core.similarity.space import Space, iterate_chunks

# Columns are allocated in proportion to cluster size. The minimum of noisy means is biased low, so
# each cluster has a minimum quota. A cluster barely above its quota is included in full.
_COLUMN_SAMPLE_SIZE, _MIN_CLUSTER_COLUMNS, _FULL_CLUSTER_RATIO = 8192, 64, 1.25
# Rows are added until the mean's standard error reaches the target, within these limits.
_TARGET_STANDARD_ERROR, _MIN_ROWS, _MAX_ROWS = 0.003, 256, 10_000
# Work is counted in coordinate differences. This is the overhead per pair of points.
_PAIR_WORK = 50
# The work of the first sample, and the maximum work per input row of the last.
_INITIAL_WORK, _MAX_WORK_PER_ROW = 1.2e9, 300_000
_BATCH_ROWS = 1024
# With many clusters in few dimensions, a row is first compared with the nearest clusters only.
_MIN_CLUSTERS_TO_PRUNE, _NEAR_CLUSTERS, _MAX_NEAR_COLUMNS = 1000, 12, 2048
# The first sample may grow by this factor so that every cluster has a row.
_MAX_INITIAL_WORK_FACTOR = 16
# A variance within this factor of the target needs no further pass.
_VARIANCE_TOLERANCE = 1.3
# Sums of distances up to this cannot overflow.
_MAX_DISTANCE = 1e290


class Silhouette(NamedTuple):
    mean: float
    cluster_mean: float
    by_cluster: Floats  # NaN for a cluster with no row in the sample
    sample_size: int | None = None


def compute_silhouette_values(a: Floats, b: Floats) -> Floats:
    return np.asarray((b - a) / np.maximum(np.maximum(a, b), 1e-300))


@kernel
def _accumulate_means(
    similarities: Floats,
    self_similarity: float,
    columns: tuple[Ints, Floats],
    labels: Ints,
    means: Floats,
) -> None:
    """Accumulate similarities[column, row] into `means`.

    `columns` is (end_labels, fractions), as in `Columns`. `means` has shape (3, rows): the running
    mean distance to the current cluster, that to the row's own, and the minimum to any other.
    """
    (end_labels, fractions), running_means, own_means, min_means = (
        columns,
        means[0],
        means[1],
        means[2],
    )
    for column in range(len(fractions)):
        values, fraction, label = similarities[column], fractions[column], end_labels[column]
        for row in range(len(labels)):
            distance = self_similarity - values[row]
            running_means[row] += fraction * (
                distance if distance < _MAX_DISTANCE else _MAX_DISTANCE
            )
        for row in range(len(labels) if label >= 0 else 0):
            mean, is_own = running_means[row], labels[row] == label
            own_means[row] = mean if is_own else own_means[row]
            min_means[row] = mean if (mean < min_means[row]) & ~is_own else min_means[row]
            running_means[row] = 0


class ColumnSample(NamedTuple):
    """Rows that represent their clusters, sorted by cluster.

    `end_labels` is the label at each cluster's last column and -1 elsewhere. `fractions` is each
    column's weight within its cluster.
    """

    rows: Ints
    end_labels: Ints
    fractions: Floats
    sizes: Floats

    @classmethod
    def from_rows(cls, rows: Ints, labels: Ints, weights: Floats, sizes: Floats) -> ColumnSample:
        order, starts = group_rows(labels, len(sizes))
        fractions = weights / np.bincount(labels, weights)[labels]
        end_labels = np.full(len(rows), -1)
        end_labels[starts[1:] - 1] = np.arange(len(sizes))
        return cls(rows[order], end_labels, fractions[order], sizes)

    def compute_mean_distances(
        self, space: Space, rows: Ints, labels: Ints
    ) -> tuple[Floats, Floats]:
        """Return each row's silhouette terms a and b, in float64. No row may be a singleton."""
        means = np.full((2, len(rows)), np.nan)
        if supports_tree_search(space) and len(self.sizes) > _MIN_CLUSTERS_TO_PRUNE:
            means = self._compute_pruned_means(space, rows, labels)
        if len(remaining := np.flatnonzero(np.isnan(means[1]))):
            means[:, remaining] = self._compute_full_means(
                space, rows[remaining], labels[remaining]
            )
        return means[0] * (self.sizes[labels] / (self.sizes[labels] - 1)), means[1]

    def _compute_pruned_means(self, space: PointSpace, rows: Ints, labels: Ints) -> Floats:
        """Return the mean distances to each row's own and nearest other cluster; NaN if unproved.

        The distance to a centroid is a lower bound on the mean distance, which prunes most
        clusters.
        """
        starts, row_count = np.append(0, np.flatnonzero(self.end_labels >= 0) + 1), len(rows)
        centroids = np.add.reduceat(space.values[self.rows] * self.fractions[:, None], starts[:-1])
        combined_space = replace(space, values=np.vstack([space.values[rows], centroids]))
        order, result = compute_kd_order(space, rows), np.full((2, row_count), np.nan)
        near_clusters, bounds = combined_space.find_k_nearest(
            np.arange(row_count, combined_space.n), _NEAR_CLUSTERS, order
        )
        clusters = np.column_stack([labels[order], near_clusters])
        counts = np.diff(starts)[clusters]
        prunable = np.flatnonzero(
            (near_clusters[:, -1] >= 0) & (counts.sum(axis=1) <= _MAX_NEAR_COLUMNS)
        )
        for part in iterate_chunks(len(prunable), _MAX_NEAR_COLUMNS):
            positions = prunable[part]
            sizes, row_indices = counts[positions].ravel(), order[positions]
            offsets = np.cumsum(sizes) - sizes
            indices = np.arange(sizes.sum()) + np.repeat(
                starts[clusters[positions]].ravel() - offsets, sizes
            )
            distances = -space.compute_pair_similarities(
                np.repeat(rows[row_indices], counts[positions].sum(axis=1)), self.rows[indices]
            )
            means = np.add.reduceat(
                np.minimum(distances, _MAX_DISTANCE) * self.fractions[indices], offsets
            )
            means = means.reshape(len(positions), -1)
            min_means = np.where(
                clusters[positions] == labels[row_indices, None], np.inf, means
            ).min(axis=1)
            result[:, row_indices] = (
                means[:, 0],
                np.where(min_means <= -bounds[positions, -1], min_means, np.nan),
            )
        return result

    def _compute_full_means(self, space: Space, rows: Ints, labels: Ints) -> Floats:
        result = []
        for start in range(0, len(rows), _BATCH_ROWS):
            batch = np.arange(start, min(start + _BATCH_ROWS, len(rows)))
            # For full blocks the similarities are contiguous and need no copy.
            padded = np.resize(batch, len(batch) + -len(batch) % LANES)
            means, batch_rows, batch_labels = (
                np.zeros((3, len(padded))),
                rows[padded],
                labels[padded],
            )
            means[2] = np.inf
            for part in iterate_chunks(len(self.rows), len(padded)):
                if isinstance(space, MatrixSpace):  # it may be asymmetric, with any diagonal
                    similarities = space.compute_similarities(batch_rows, self.rows[part]).T
                    similarities[self.rows[part, None] == batch_rows] = space.self_similarity
                else:
                    similarities = space.compute_similarities(self.rows[part], batch_rows)
                columns, self_similarity = (
                    (self.end_labels[part], self.fractions[part]),
                    space.self_similarity,
                )
                _accumulate_means(
                    np.ascontiguousarray(similarities),
                    self_similarity,
                    columns,
                    batch_labels,
                    means,
                )
            result.append(means[1:, : len(batch)])
        return np.concatenate(result, axis=1)


class _LabeledRows(NamedTuple):
    """The rows with a label of 0 or more."""

    rows: Ints
    labels: Ints
    keys: Floats
    column_keys: Floats
    sizes: Floats
    min_key_rows: Ints  # each cluster's member with the lowest key


class SilhouetteSampler:
    """`space_rows` maps each labeled row to its row in `space`."""

    def __init__(self, space: Space, space_rows: Ints) -> None:
        self._space, self._space_rows = space, space_rows
        self._keys = create_generator().random((2, len(space_rows)))
        assert isinstance(space, PointSpace | PairwiseSpace)
        self._pair_work = (
            space.dims + _PAIR_WORK if isinstance(space, PointSpace) else space.pair_work
        )

    def _select_labeled(self, labels: Ints, cluster_count: int) -> _LabeledRows:
        rows, keys = self._space_rows, self._keys
        if labels.min() < 0:
            rows, keys, labels = rows[labels >= 0], keys[:, labels >= 0], labels[labels >= 0]
        min_keys, min_key_rows = np.ones(cluster_count), np.empty(cluster_count, np.int64)
        np.minimum.at(min_keys, labels, keys[0])
        indices = np.flatnonzero(keys[0] == min_keys[labels])
        min_key_rows[labels[indices]] = indices
        return _LabeledRows(
            rows, labels, keys[0], keys[1], np.bincount(labels).astype(float), min_key_rows
        )

    def _sample_columns(self, labeled: _LabeledRows) -> ColumnSample:
        """Sample the columns. A few distant rows can dominate a mean distance, so half of the
        inclusion probability is proportional to the distance from one member of the cluster.
        """
        rows, labels, _, keys, sizes, min_key_rows = labeled
        quotas = np.maximum(_COLUMN_SAMPLE_SIZE * sizes / len(rows), _MIN_CLUSTER_COLUMNS)
        is_full = sizes <= _FULL_CLUSTER_RATIO * quotas
        probabilities = np.where(is_full, 1, quotas / sizes / 2)[labels]
        subsampled = np.flatnonzero(probabilities < 1) if is_full.any() else slice(None)
        sample_labels = labels[subsampled]
        distances = np.minimum(
            -self._space.compute_pair_similarities(
                rows[subsampled], rows[min_key_rows][sample_labels]
            ),
            _MAX_DISTANCE,
        )
        distance_sums = np.bincount(sample_labels, distances, len(sizes))
        probabilities[subsampled] += (
            distances
            * (quotas / 2 / np.where(distance_sums > 0, distance_sums, np.inf))[sample_labels]
        )
        sampled = np.flatnonzero(keys < probabilities)
        labels, weights = labels[sampled], 1 / np.minimum(probabilities[sampled], 1)
        # Rows with probability 1 keep weight 1. The others are rescaled to the remaining size.
        is_certain = weights == 1
        remaining = sizes - np.bincount(labels, is_certain)
        weights *= np.where(is_certain, 1, remaining[labels]) / np.where(
            is_certain, 1, np.bincount(labels, weights * ~is_certain)[labels]
        )
        return ColumnSample.from_rows(rows[sampled], labels, weights, sizes)

    @staticmethod
    def _sample_rows(labeled: _LabeledRows, sample_size: float) -> tuple[Ints, Floats]:
        """Return about `sample_size` row indices and their sampling weights.

        One third is allocated equally to the clusters, the rest by size. A cluster with a quota of
        at least 1 is a stratum and gets at least one row. All other clusters form one stratum.
        """
        _, labels, keys, _, sizes, min_key_rows = labeled
        has_several_rows, cluster_count = sizes > 1, len(sizes)
        quotas = (
            sample_size
            / 3
            * (2 * sizes / sizes[has_several_rows].sum() + 1 / has_several_rows.sum())
        )
        probabilities = np.minimum(quotas / sizes, 1) * has_several_rows
        strata = np.where(quotas >= 1, np.arange(cluster_count), cluster_count)
        certain, small_cluster_rows = (
            min_key_rows[has_several_rows & (strata < cluster_count)],
            min_key_rows[has_several_rows & (strata == cluster_count)],
        )
        if len(small_cluster_rows):
            certain = np.append(
                certain,
                small_cluster_rows[
                    (keys[small_cluster_rows] / probabilities[labels[small_cluster_rows]]).argmin()
                ],
            )
        sampled = np.union1d(np.flatnonzero(keys < probabilities[labels]), certain)
        weights, stratum = 1 / probabilities[labels[sampled]], strata[labels[sampled]]
        totals = np.bincount(strata, sizes * has_several_rows)
        return sampled, weights * totals[stratum] / np.bincount(stratum, weights)[stratum]

    def estimate_silhouette(self, job_labels: Ints, cluster_count: int) -> Silhouette:
        rows, labels, _, _, sizes, _ = labeled = self._select_labeled(job_labels, cluster_count)
        columns, n, cached_scores = (
            self._sample_columns(labeled),
            len(rows),
            np.full(len(rows), np.nan),
        )
        row_work = len(columns.rows) * self._pair_work
        max_rows = np.clip(_MAX_WORK_PER_ROW * n / row_work, _MIN_ROWS, _MAX_ROWS)
        sample_size, rows_for_all_clusters = (
            max(_INITIAL_WORK / row_work, _MIN_ROWS),
            3 * int((sizes > 1).sum()),
        )
        if rows_for_all_clusters * row_work < _MAX_INITIAL_WORK_FACTOR * _INITIAL_WORK:
            sample_size = max(sample_size, rows_for_all_clusters)
        while True:
            sample_size = min(sample_size, max_rows)
            sampled, weights = self._sample_rows(labeled, sample_size)
            unscored = sampled[np.isnan(cached_scores[sampled])]
            if len(unscored):
                a, b = columns.compute_mean_distances(self._space, rows[unscored], labels[unscored])
                cached_scores[unscored] = compute_silhouette_values(a, b)
            scores = cached_scores[sampled]
            deviations = scores - np.average(scores, weights=weights)
            variance_ratio = (weights * (weights - 1) * deviations**2).sum() / (
                n * _TARGET_STANDARD_ERROR
            ) ** 2
            if variance_ratio < _VARIANCE_TOLERANCE or sample_size >= max_rows:
                break
            sample_size *= variance_ratio
        sample_labels, has_several_rows = labels[sampled], sizes > 1
        sample_counts = np.bincount(sample_labels, minlength=cluster_count)
        by_cluster = np.bincount(sample_labels, scores, cluster_count) / np.maximum(
            sample_counts, 1
        )
        return Silhouette(
            float((scores * weights).sum() / n),
            float(
                np.average(scores, weights=weights / sizes[sample_labels]) * has_several_rows.mean()
            ),
            np.where(has_several_rows & (sample_counts == 0), np.nan, by_cluster),
            len(sampled),
        )
