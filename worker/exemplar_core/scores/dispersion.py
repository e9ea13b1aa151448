"""The Davies-Bouldin and Calinski-Harabasz indices, from Euclidean distances to centroids."""

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.monitor import Monitor
from exemplar_core.runtime import threads
from exemplar_core.runtime.grouping import Groups, group_rows
from exemplar_core.runtime.jit import jit_inline_llvm, kernel
from exemplar_core.runtime.seeding import create_generator
from exemplar_core.runtime.simd import LANES, double_zeros, load, multiply_add, reduce_sum, widen
from exemplar_core.runtime.threads import parallel_range
from exemplar_core.scores.silhouette import MAX_EXACT_ROWS
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.space import iterate_chunks

# On large inputs, Davies-Bouldin averages over as many clusters as `_WORK_BUDGET` coordinate
# differences allow, within these limits.
_WORK_BUDGET, _MIN_CLUSTERS, _MAX_CLUSTERS = 4e9, 128, 1000


@jit_inline_llvm
def _compute_squared_distance(row: Floats, origin: Floats, shift: Floats) -> float:
    """Return |row - origin - shift|²."""
    vectorized_dims, squares = len(row) - len(row) % LANES, double_zeros()
    for offset in range(0, vectorized_dims, LANES):
        difference = widen(load(row, offset)) - widen(load(origin, offset)) - load(shift, offset)
        squares = multiply_add(difference, difference, squares)
    squared_distance = reduce_sum(squares) if vectorized_dims else 0.0
    for dim in range(vectorized_dims, len(row)):
        squared_distance += (np.float64(row[dim]) - origin[dim] - shift[dim]) ** 2
    return float(squared_distance)


@kernel
def _fill_means(
    work_counters: Ints,
    thread: int,
    features: Floats,
    weights: Floats,
    members: Groups,
    selection: tuple[Ints, Ints],
    means: Floats,
    squared_distances: Floats,
) -> None:
    """Fill `means` for `selection` = (clusters, exemplars), and their rows' `squared_distances`.

    Sums are relative to the exemplar, which preserves precision far from the origin.
    """
    clusters, exemplars = selection
    batch_size = 1 + len(clusters) // 64
    for first in parallel_range(work_counters, len(clusters), batch_size):
        for position in range(first, min(first + batch_size, len(clusters))):
            cluster, origin, mean = (
                clusters[position],
                features[exemplars[position]],
                means[position],
            )
            rows, weight = members.rows[members.starts[cluster] : members.starts[cluster + 1]], 0.0
            mean[:] = 0
            for row in rows:
                values, row_weight = features[row], weights[row]
                weight += row_weight
                for dim in range(len(mean)):
                    mean[dim] += row_weight * (np.float64(values[dim]) - origin[dim])
            for dim in range(len(mean) if weight > 0 else 0):
                mean[dim] /= weight
            for row in rows:
                squared_distances[row] = _compute_squared_distance(features[row], origin, mean)
            for dim in range(len(mean)):
                mean[dim] += origin[dim]


class _Centroids:
    """Computes cluster means on demand, since all of them may need as much memory as the rows.

    `fill_means` also writes each member's distance to its mean into `squared_distances`.
    """

    def __init__(self, features: Floats, labels: Ints, weights: Floats, exemplars: Ints) -> None:
        # Always read-only, so that the kernel is compiled once per precision.
        self._features = np.ascontiguousarray(features).view()
        self._features.flags.writeable = False
        self._weights, self._exemplars = weights, exemplars.astype(np.int64)
        self.members, self.squared_distances = (
            group_rows(labels, len(exemplars)),
            np.zeros(len(labels)),
        )
        self.sizes = np.diff(self.members.starts)

    def fill_means(self, clusters: Ints, out: Floats) -> Floats:
        selection, work = (clusters, self._exemplars[clusters]), self.sizes[clusters].sum()
        arguments = (
            self._features,
            self._weights,
            self.members,
            selection,
            out,
            self.squared_distances,
        )
        threads.run_parallel(_fill_means, *arguments, work=work * (out.shape[1] / 4 + 4))
        return out


@kernel
def _update_max_ratios(
    similarities: Floats, radii: Floats, own_radii: Floats, max_ratios: Floats
) -> None:
    """Raise max_ratios[j] to (radii[i] + own_radii[j]) / distance[i, j], if distance > 0."""
    for other in range(len(radii)):
        for column in range(len(max_ratios)):
            distance = -similarities[other, column]
            ratio = (radii[other] + own_radii[column]) / distance if distance > 0 else 0.0
            max_ratios[column] = ratio if ratio > max_ratios[column] else max_ratios[column]


@kernel
def _merge_means(
    means: Floats, sizes: Ints, row_count: int, origin: Floats, shift: Floats
) -> float:
    """Add clusters to `origin` + `shift`, the mean of `row_count` rows, by Welford's update.

    Return the increase in the between-cluster sum of squares.
    """
    increase = 0.0
    for cluster, size in enumerate(sizes):
        mean, fraction = means[cluster], size / (row_count + size)
        increase += (
            _compute_squared_distance(mean, origin, shift) * row_count * fraction
            if row_count
            else 0.0
        )
        for dim in range(len(mean)):
            shift[dim] += (mean[dim] - origin[dim] - shift[dim]) * fraction
        row_count += size
    return increase


def _sample_clusters(sizes: Ints, dims: int, monitor: Monitor) -> Ints:
    """Return the clusters for Davies-Bouldin: all, or a sample stratified by size."""
    count = len(sizes)
    sample_size = int(np.clip(_WORK_BUDGET / (count * (dims + 50)), _MIN_CLUSTERS, _MAX_CLUSTERS))
    if sizes.sum() <= MAX_EXACT_ROWS or count <= _MAX_CLUSTERS:
        return np.arange(count)
    monitor.record_approximation("sampled_davies_bouldin")
    sample_size -= sample_size % LANES
    by_size = np.argsort(sizes + create_generator().random(count))
    return by_size[((np.arange(sample_size) + 0.5) * count / sample_size).astype(np.int64)]


def compute_dispersion_scores(
    features: Floats | None, labels: Ints, exemplars: Ints, monitor: Monitor
) -> dict[str, float | None]:
    n, count = int(np.count_nonzero(labels >= 0)), len(exemplars)
    if features is None or not 1 < count < n:
        return {"davies_bouldin": None, "calinski_harabasz": None}
    centroid_source, dims = (
        _Centroids(features, labels, np.ones(len(labels)), exemplars),
        features.shape[1],
    )
    sizes, (rows, starts) = centroid_source.sizes, centroid_source.members
    sampled = _sample_clusters(sizes, dims, monitor)
    # `centers` holds the sampled clusters' centroids, followed by those of the current chunk.
    parts, sampled_count = list(iterate_chunks(count, len(sampled))), len(sampled)
    centers = np.empty((sampled_count + (len(parts[0]) if sampled_count < count else 0), dims))
    centroid_source.fill_means(sampled, centers[:sampled_count])
    own_radii = (
        np.bincount(labels + 1, np.sqrt(centroid_source.squared_distances), count + 1)[1:] / sizes
    )[sampled]
    origin, shift, max_ratios, between_squares = (
        centers[0].copy(),
        np.zeros(dims),
        np.zeros(sampled_count),
        0.0,
    )
    for part in parts:
        first, end = starts[part[0]], starts[part[-1] + 1]
        offset = sampled_count if sampled_count < count else part[0]
        means = centers[offset : offset + len(part)]
        if sampled_count < count:
            centroid_source.fill_means(part, means)
        radii = np.add.reduceat(
            np.sqrt(centroid_source.squared_distances[rows[first:end]]), starts[part] - first
        )
        space = PointSpace(centers, "euclidean")
        similarities = np.ascontiguousarray(
            space.compute_similarities(offset + np.arange(len(part)), np.arange(sampled_count))
        )
        _update_max_ratios(similarities, radii / sizes[part], own_radii, max_ratios)
        between_squares += _merge_means(means, sizes[part], first, origin, shift)
    within_squares = centroid_source.squared_distances.sum()
    calinski_harabasz = (
        between_squares * (n - count) / (within_squares * (count - 1)) if within_squares else 1.0
    )
    return {
        "davies_bouldin": float(max_ratios.mean()),
        "calinski_harabasz": float(calinski_harabasz),
    }
