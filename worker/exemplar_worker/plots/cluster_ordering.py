"""Distances between clusters, and an order that makes similar clusters adjacent."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from exemplar_core import Edges
from exemplar_worker.plots.scene import Scene
from exemplar_worker.plots.style import SATURATED_COLOR_COUNT, sample_rows

_MAX_ROWS_PER_CLUSTER = 12


def compute_cluster_distances(scene: Scene, clusters: NDArray[Any]) -> NDArray[Any]:
    """Return a symmetric matrix of distances in [0, 1]. Unconnected clusters have distance 1."""
    if isinstance(scene.data, Edges):
        similarities = _compute_edge_fractions(scene, scene.data, clusters)
    else:
        similarities = _compute_mean_similarities(scene, clusters)
    is_finite = np.isfinite(similarities)
    finite = similarities[is_finite] if is_finite.any() else np.zeros(1)
    distances = np.where(is_finite, (finite.max() - similarities) / (np.ptp(finite) or 1), 1)
    distances = (distances + distances.T) / 2
    np.fill_diagonal(distances, 0)
    return np.asarray(distances)


def _compute_mean_similarities(scene: Scene, clusters: NDArray[Any]) -> NDArray[Any]:
    """Return [i, j]: the mean similarity of a sample of cluster i's rows to exemplar j."""
    sample_size = min(1 + scene.max_pairs // len(clusters) ** 2, _MAX_ROWS_PER_CLUSTER)
    members = [sample_rows(np.flatnonzero(scene.labels == c), sample_size) for c in clusters]
    cells = scene.compare_to_exemplars(np.concatenate(members), clusters)
    parts = np.split(cells, np.cumsum([len(rows) for rows in members])[:-1])
    return np.array([np.nansum(part, 0) / np.isfinite(part).sum(0) for part in parts])


def _compute_edge_fractions(scene: Scene, graph: Edges, clusters: NDArray[Any]) -> NDArray[Any]:
    """Return [i, j]: the edge count between clusters i and j, normalized by their degrees."""
    count = len(clusters)
    indices = np.full(len(scene.exemplars) + 1, count)
    indices[clusters] = np.arange(count)
    source_clusters = target_clusters = indices[scene.labels]
    if scene.is_rectangular:
        target_clusters = np.full(scene.job.targets.n_rows, count)
        target_clusters[scene.exemplars] = indices[:-1]
    pairs = source_clusters[graph.source] * (count + 1) + target_clusters[graph.target]
    edge_counts = np.bincount(pairs, minlength=(count + 1) ** 2).reshape(count + 1, -1)
    edge_counts = edge_counts + edge_counts.T
    sqrt_degrees = np.sqrt(np.maximum(edge_counts.sum(axis=0), 1))
    return np.asarray(edge_counts / sqrt_degrees / sqrt_degrees[:, None])[:count, :count]


def build_ward_linkage(distances: NDArray[Any]) -> NDArray[Any]:
    """Return the Ward linkage with optimal leaf order. Requires at least two clusters."""
    tree = hierarchy.linkage(squareform(distances, checks=False), "ward", optimal_ordering=True)
    return np.asarray(tree)


def order_by_similarity(scene: Scene, clusters: NDArray[Any]) -> NDArray[Any]:
    if len(clusters) < 3:
        return clusters
    return np.asarray(
        clusters[
            hierarchy.leaves_list(build_ward_linkage(compute_cluster_distances(scene, clusters)))
        ]
    )


def count_families(n_clusters: int) -> int:
    """Return the number of color families: one per 3 clusters, at most one per saturated color."""
    return min(max(n_clusters // 3, 1), SATURATED_COLOR_COUNT)
