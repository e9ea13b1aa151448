"""Geodesic distance: shortest path length in the nearest-neighbor graph."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime.memory import require_bytes
from exemplar_core.runtime.simd import LANES
from exemplar_core.similarity.dijkstra import BoundedDijkstra, CsrGraph
from exemplar_core.similarity.graph import GraphSpace, import_scipy_sparse
from exemplar_core.similarity.matrix import allocate_square_matrix
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.range_search import supports_tree_search
from exemplar_core.similarity.space import TIE_TOLERANCE, Space, concatenate_fields, iterate_chunks

# Above this neighbor count, a full scan of the columns is faster than a ranked search.
_MAX_RANKED_NEIGHBORS = 256
_BYTES_PER_EDGE = 96
# A quantile is estimated from sampled sources and targets. The searches visit about
# `_QUANTILE_ROW_BUDGET` rows in total. A few pilot searches first rank the rows by centrality.
_QUANTILE_ROW_BUDGET, _MIN_SOURCES, _PILOT_SOURCES, _TARGET_COUNT = 4_000_000, 32, 8, 16_384


class Neighborhood(NamedTuple):
    """A row has edges to its `neighbor_count` nearest rows, ties included, within `radius`.

    An edge's length is (origin - similarity) ** power.
    """

    origin: float
    power: float
    neighbor_count: float
    radius: float

    @classmethod
    def from_space(cls, space: Space, count: int, radius: float | None) -> Neighborhood:
        if isinstance(space, GraphSpace):
            # With positive similarities, the most similar pair must still have a positive length.
            return cls(2 * max(space.max_similarity, 0.0), 1.0, np.inf, np.inf)
        is_squared = isinstance(space, PointSpace) and space.metric == "sqeuclidean"
        radius = np.inf if radius is None else radius
        return cls(space.self_similarity, 0.5 if is_squared else 1.0, count, radius)

    def _compute_lengths(self, similarities: Floats, min_similarities: Floats) -> Floats:
        """Return edge lengths (row, column); inf below the row's `min_similarities` entry."""
        is_near = (
            similarities >= (min_similarities - TIE_TOLERANCE * np.abs(min_similarities))[:, None]
        )
        lengths = np.full(similarities.shape, np.inf)
        near_lengths = np.maximum(self.origin - similarities[is_near], 0) ** self.power
        lengths[is_near] = np.where(
            near_lengths <= self.radius * (1 + TIE_TOLERANCE), near_lengths, np.inf
        )
        return lengths

    def compute_edge_lengths(self, similarities: Floats) -> Floats:
        """Return the edge lengths for `similarities`; inf where there is no edge."""
        min_similarities = np.full(len(similarities), -np.inf)
        if self.neighbor_count < similarities.shape[1]:
            rank = similarities.shape[1] - int(self.neighbor_count)
            min_similarities = np.partition(similarities, rank, axis=1)[:, rank]
        return self._compute_lengths(similarities, min_similarities)

    def generate_nearest_edges(
        self, space: PointSpace, rows: Ints, columns: Ints, copies: Ints
    ) -> Iterator[tuple[Ints, Ints, Floats]]:
        """Yield batches of (rows, their neighbors' indices into `columns`, edge lengths).

        `copies` is each column's multiplicity. It is fastest if `rows` is in locality order.
        """
        count = int(self.neighbor_count) + 1
        while len(rows) and count < min(_MAX_RANKED_NEIGHBORS, len(columns)):
            require_bytes(len(rows) * count * _BYTES_PER_EDGE, "its neighbours")
            indices, similarities = space.find_k_nearest(columns, count, rows)
            last = (np.cumsum(copies[indices], axis=1) >= self.neighbor_count).argmax(axis=1)
            lengths = self._compute_lengths(
                similarities, np.nan_to_num(similarities[np.arange(len(rows)), last], nan=-np.inf)
            )
            is_done = lengths[:, -1] == np.inf  # otherwise more columns may tie
            yield rows[is_done], indices[is_done], lengths[is_done]
            rows, count = rows[~is_done], 2 * count
        indices = np.repeat(np.arange(len(columns)), copies)
        for part in iterate_chunks(len(rows), len(indices), LANES):
            lengths = self.compute_edge_lengths(
                space.compute_similarities(rows[part], columns[indices])
            )
            yield rows[part], np.broadcast_to(indices, lengths.shape), lengths

    def _generate_edges(self, space: Space) -> Iterator[tuple[Ints, Ints, Floats]]:
        all_rows = np.arange(space.n)
        if supports_tree_search(space):  # Each row is its own nearest neighbor.
            with_self = self._replace(neighbor_count=self.neighbor_count + 1)
            yield from with_self.generate_nearest_edges(
                space, all_rows, all_rows, np.ones_like(all_rows)
            )
            return
        for rows in iterate_chunks(space.n, space.n):
            similarities = space.compute_similarities(rows, all_rows)
            similarities[np.arange(len(rows)), rows] = -np.inf
            yield (
                rows,
                np.broadcast_to(all_rows, similarities.shape),
                self.compute_edge_lengths(similarities),
            )

    def build_graph(self, space: Space) -> CsrGraph:
        """Build the neighbor graph. Unless `space` is already a graph, it is symmetrized."""
        if isinstance(space, GraphSpace):
            return CsrGraph(space.starts, space.columns, self.origin - space.values)
        parts, count = [], 0
        for rows, columns, lengths in self._generate_edges(space):
            is_edge = (lengths < np.inf) & (columns != rows[:, None])
            parts.append((np.repeat(rows, is_edge.sum(axis=1)), columns[is_edge], lengths[is_edge]))
            count += len(parts[-1][0])
            require_bytes(count * _BYTES_PER_EDGE, "its neighbours")
        return build_undirected_graph(space.n, *concatenate_fields(parts))


def build_undirected_graph(n: int, rows: Ints, columns: Ints, lengths: Floats) -> CsrGraph:
    """Build an undirected graph, keeping the shortest of duplicate edges."""
    graph = GraphSpace.from_edges(rows, columns, -lengths, n, directed=False)
    return CsrGraph(graph.starts, graph.columns, 0 - graph.values)


def transpose_graph(graph: CsrGraph, n: int) -> CsrGraph:
    """Return the transpose of `graph`, which has `n` rows, each with sorted indices."""
    starts, indices, lengths = graph
    transpose = (
        import_scipy_sparse().csr_array((lengths, indices, starts), shape=(graph.n, n)).tocsc()
    )
    return CsrGraph(
        transpose.indptr.astype(np.int64), transpose.indices.astype(np.int32), transpose.data
    )


def compute_all_distances(graph: CsrGraph) -> tuple[Floats, float]:
    """Return the all-pairs distance matrix, with inf where no path exists, and its unit."""
    out, unit = allocate_square_matrix(graph.n, "its geodesic distances", graph.lengths)
    dijkstra = BoundedDijkstra(graph._replace(lengths=graph.lengths / unit))
    for rows in iterate_chunks(graph.n, graph.n):
        out[rows] = dijkstra.compute_distances(rows)
    return out, unit


def _sample_systematically(rows: Ints, copies: Ints, count: int) -> Ints:
    """Return a systematic sample of `count` of `rows`, weighted by `copies`."""
    cumulative_counts = np.cumsum(copies[rows])
    count = min(count, int(cumulative_counts[-1]))
    return np.asarray(
        rows[
            np.searchsorted(
                cumulative_counts, (np.arange(count) + 0.5) * cumulative_counts[-1] / count
            )
        ]
    )


def estimate_distance_quantile(graph: CsrGraph, copies: Ints, quantile: float) -> float:
    """Estimate a quantile of the distances between connected rows. Return 0 if there are none."""
    connected_rows, dijkstra = np.flatnonzero(np.diff(graph.starts)), BoundedDijkstra(graph)
    if not len(connected_rows) or quantile == 0:
        return float(graph.lengths.min()) if len(connected_rows) else 0.0
    pilot_distances = dijkstra.compute_distances(
        _sample_systematically(connected_rows, copies, _PILOT_SOURCES)
    )
    is_reached = pilot_distances < np.inf
    mean_distances = np.where(is_reached, pilot_distances, 0).sum(axis=0) / np.maximum(
        is_reached.sum(axis=0), 1
    )
    ranked = connected_rows[
        np.lexsort((mean_distances[connected_rows], is_reached.argmax(axis=0)[connected_rows]))
    ]
    count = max(_QUANTILE_ROW_BUDGET // graph.n, _MIN_SOURCES)
    sources, targets = (
        _sample_systematically(ranked, copies, count),
        _sample_systematically(ranked, copies, _TARGET_COUNT),
    )
    if quantile == 1:
        sources, targets = np.argsort(-mean_distances)[:_PILOT_SOURCES], connected_rows
    distance_batches = []
    for part in iterate_chunks(len(sources), graph.n, _PILOT_SOURCES):
        distances = dijkstra.compute_distances(sources[part])[:, targets]
        distance_batches.append(distances[(distances < np.inf) & (sources[part, None] != targets)])
    sample = np.concatenate(distance_batches)
    return float(np.quantile(sample if len(sample) else graph.lengths, quantile))
