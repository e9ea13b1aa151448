"""Sparse similarities, stored as a graph."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime.jit import kernel
from exemplar_core.runtime.memory import require_bytes
from exemplar_core.similarity.space import (
    TIE_TOLERANCE,
    Assignment,
    SolvableSpace,
    concatenate_fields,
    estimate_scale,
)
from exemplar_core.similarity.tiles import MAX_SCALED_DISTANCE

# Covers sorting the edges, their copies by row and by column, and their messages.
BYTES_PER_EDGE = 72
# With fewer rows, the solver's arrays fit in cache in any order.
_MIN_ROWS_TO_ORDER = 50_000
# Enough to find the communities of a few dozen rows that share cache lines.
_ORDERING_ROUNDS, _MAX_VOTING_NEIGHBORS = 4, 64


class CompressedEdges(NamedTuple):
    """Compressed rows or columns, with similarities on the kernels' scale."""

    starts: Ints = np.zeros(1, np.int64)
    indices: Ints = np.empty(0, np.int32)
    similarities: Floats = np.empty(0, np.float32)


def import_scipy_sparse() -> Any:
    import scipy.sparse  # slow to import, and most jobs never need it

    return scipy.sparse


def _downcast_starts(starts: Ints) -> Ints:
    """Downcast `starts` to int32 if possible, since SciPy copies the indices to the same dtype."""
    return starts.astype(np.int32) if starts[-1] < 2**31 else starts


@kernel
def _find_nearest_labeled(
    starts: Ints, columns: Ints, values: Floats, column_labels: Ints, labels: Ints, best: Floats
) -> None:
    """Find each row's most similar neighbor that has a label. Ties go to the lower label."""
    for row in range(len(labels)):
        best_similarity, label = -np.inf, -1
        for edge in range(starts[row], starts[row + 1]):
            column_label = column_labels[columns[edge]]
            if column_label < 0:
                continue
            margin = TIE_TOLERANCE * abs(values[edge]) * (1 if column_label < label else -1)
            if (
                label < 0
                or values[edge] + margin > best_similarity
                or (values[edge] == best_similarity and column_label < label)
            ):
                best_similarity, label = values[edge], column_label
        labels[row], best[row] = label, best_similarity if label >= 0 else np.nan


@kernel
def _propagate_labels(starts: Ints, columns: Ints, labels: Ints, votes: Ints) -> None:
    """Give each row its neighbors' most frequent label. `votes` is 0 on entry and on exit."""
    for row in range(len(labels)):
        neighbors, max_votes = columns[starts[row] : starts[row + 1]][:_MAX_VOTING_NEIGHBORS], 0
        for column in neighbors:
            votes[labels[column]] += 1
        for column in neighbors:
            label = labels[column]
            if votes[label] > max_votes:
                labels[row], max_votes = label, votes[label]
            votes[label] = 0


def order_by_community(starts: Ints, columns: Ints) -> Ints:
    """Order the rows by label propagation community, for cache locality."""
    labels, votes = np.arange(len(starts) - 1, dtype=np.int32), np.zeros(len(starts), np.int32)
    for _ in range(_ORDERING_ROUNDS):
        _propagate_labels(starts, columns, labels, votes)
    return np.argsort(labels, kind="stable")


@kernel
def _scatter_pairs(pairs: tuple[Ints, Ints, Floats], is_square: bool, out: CompressedEdges) -> None:
    """Counting sort of `pairs` by row. `out.starts` moves from each row's end to its start."""
    rows, columns, values = pairs
    for edge in range(len(rows)):
        if not (is_square and rows[edge] == columns[edge]):
            out.starts[rows[edge]] -= 1
            position = out.starts[rows[edge]]
            out.indices[position], out.similarities[position] = columns[edge], values[edge]


@kernel
def _merge_duplicates(edges: CompressedEdges) -> None:
    """Compact sorted rows in place, keeping the maximum of duplicate edges."""
    starts, columns, values = edges
    first = count = 0
    for row in range(len(starts) - 1):
        for edge in range(first, starts[row + 1]):
            if edge > first and columns[edge] == columns[count - 1]:
                values[count - 1] = max(values[count - 1], values[edge])
            else:
                columns[count], values[count] = columns[edge], values[edge]
                count += 1
        first, starts[row + 1] = starts[row + 1], count


def _build_csr(
    rows: Ints,
    columns: Ints,
    values: Floats,
    shape: tuple[int, int],
    is_square: bool,
    symmetrize: bool,
) -> tuple[Ints, Ints, Floats]:
    """Convert pairs to sorted CSR arrays without duplicates. `is_square` drops the diagonal."""
    rows, columns = (np.require(indices, np.int32, ["C", "W"]) for indices in (rows, columns))
    values = np.require(values, np.float64, ["C", "W"])
    directions = [(rows, columns, values), (columns, rows, values)][: 1 + symmetrize]
    self_loop_counts = np.bincount(
        rows[rows == columns] if is_square else rows[:0], minlength=shape[0] + 1
    )
    ends = np.cumsum(
        sum(
            np.bincount(direction[0], minlength=shape[0] + 1) - self_loop_counts
            for direction in directions
        )
    )
    edges = CompressedEdges(ends, np.empty(ends[-1], np.int32), np.empty(ends[-1]))
    for direction in directions:
        _scatter_pairs(direction, is_square, edges)
    matrix = import_scipy_sparse().csr_array(
        (edges.similarities, edges.indices, _downcast_starts(ends)), shape
    )
    matrix.sort_indices()
    edges = CompressedEdges(ends, matrix.indices.astype(np.int32, copy=False), matrix.data)
    _merge_duplicates(edges)
    return edges.starts, edges.indices[: edges.starts[-1]], edges.similarities[: edges.starts[-1]]


class GraphSpace(SolvableSpace):
    """Edges in CSR form, with sorted columns and no self-loops."""

    def __init__(self, starts: Ints, columns: Ints, values: Floats, n_columns: int) -> None:
        self.starts, self.columns = starts.astype(np.int64), columns.astype(np.int32, copy=False)
        self.values, self.n, self.n_columns = values, len(starts) - 1, n_columns
        self.degrees = np.diff(self.starts)
        self.shift = np.zeros(self.n)
        self.scale = 1.0
        if len(values):
            nonempty_rows = np.flatnonzero(self.degrees)
            self.max_similarity = self.self_similarity = float(values.max())
            self.shift[:] = self.max_similarity
            self.shift[nonempty_rows] = np.maximum.reduceat(values, self.starts[nonempty_rows])
            gaps = self.max_similarity - values[:: 1 + len(values) // 4096]
            gaps = gaps[gaps > 0]
            self.scale = estimate_scale(gaps, self.max_similarity)

    @classmethod
    def from_edges(
        cls, rows: Ints, columns: Ints, values: Floats, n: int, directed: bool
    ) -> GraphSpace:
        """Build a square graph. Self-loops are dropped, and undirected edges go both ways."""
        require_bytes(len(rows) * (2 - directed) * BYTES_PER_EDGE, "its links")
        return cls(*_build_csr(rows, columns, values, (n, n), True, not directed), n)

    @classmethod
    def from_batches(
        cls, batches: Iterable[tuple[Ints, Ints, Floats]], n: int, n_columns: int | None = None
    ) -> GraphSpace:
        """Build a graph of the finite pairs: undirected, or rectangular if `n_columns` is set."""
        empty_indices, count = np.empty(0, np.int32), 0
        parts: list[tuple[Ints, Ints, Floats]] = [(empty_indices, empty_indices, np.empty(0))]
        for rows, columns, values in batches:
            kept = np.flatnonzero(values > -np.inf)
            parts.append(
                (rows[kept].astype(np.int32), columns[kept].astype(np.int32), values[kept])
            )
            count += len(kept)
            require_bytes(2 * count * BYTES_PER_EDGE, "the pairs within its threshold")
        rows, columns, values = concatenate_fields(parts)
        del parts
        if n_columns is not None:
            return cls.from_rectangular_edges(rows, columns, values, (n, n_columns))
        return cls.from_edges(rows, columns, values, n, directed=False)

    @classmethod
    def from_rectangular_edges(
        cls, rows: Ints, columns: Ints, values: Floats, shape: tuple[int, int]
    ) -> Self:
        """Build a graph of the given `shape`. Duplicate edges keep their maximum."""
        return cls(*_build_csr(rows, columns, values, shape, False, False), shape[1])

    @classmethod
    def from_scaled_edges(cls, starts: Ints, columns: Ints, similarities: Floats) -> Self:
        """Wrap unsorted float32 edges that need no shift or scale. Only kernels may read it."""
        graph = cls(starts, columns, similarities[:0], len(starts) - 1)
        graph.values, graph.by_row = similarities, CompressedEdges(starts, columns, similarities)
        return graph

    @property
    def rows(self) -> Ints:
        """The source row of each edge."""
        return np.repeat(np.arange(self.n, dtype=np.int32), self.degrees)

    @property
    def density(self) -> float:
        """The fraction of pairs that are permitted."""
        return len(self.values) / (self.n * (self.n - 1)) if self.n > 1 else 1.0

    @property
    def is_complete(self) -> bool:
        return self.density == 1

    def to_csr(self, values: Floats | Ints) -> Any:
        """Return a SciPy CSR matrix with one of `values` per edge."""
        shape = self.n, self.n_columns
        return import_scipy_sparse().csr_array(
            (values, self.columns, _downcast_starts(self.starts)), shape=shape
        )

    def with_min_similarity(self, similarity: float, input_dtype: np.dtype[Any]) -> Self:
        """Drop edges below `similarity`, rounded to `input_dtype` so that it stays inclusive."""
        is_kept = self.values >= (
            np.float32(similarity) if input_dtype == np.float32 else similarity
        )
        starts = np.concatenate([[0], np.cumsum(is_kept)])[self.starts]
        subgraph = type(self)(starts, self.columns[is_kept], self.values[is_kept], self.n_columns)
        subgraph.self_similarity = self.self_similarity
        return subgraph

    def take_rows(self, rows: Ints) -> Self:
        if np.array_equal(rows, np.arange(self.n)):
            return self
        submatrix = self.to_csr(self.values)[rows][:, rows]
        submatrix.sort_indices()
        subgraph = type(self)(submatrix.indptr, submatrix.indices, submatrix.data, len(rows))
        subgraph.self_similarity = self.self_similarity
        return subgraph

    @cached_property
    def _positions(self) -> Any:
        """A matrix of edge index + 1, so that a missing edge reads as 0."""
        return self.to_csr(np.arange(1, len(self.values) + 1))

    def _get_edge_values(self, positions: Ints) -> Floats:
        if not len(self.values):
            return np.full(positions.shape, -np.inf)
        return np.where(positions > 0, self.values[positions - 1], -np.inf)

    def compute_similarities(self, rows: Ints, columns: Ints) -> Floats:
        return self._get_edge_values(self._positions[rows][:, columns].toarray())

    def compute_pair_similarities(self, rows: Ints, columns: Ints) -> Floats:
        return self._get_edge_values(self._positions[rows, columns]) if len(rows) else np.empty(0)

    def find_nearest_exemplars(self, exemplars: Ints) -> Assignment:
        column_labels = np.full(self.n_columns, -1)
        column_labels[exemplars] = np.arange(len(exemplars))
        assignment = Assignment(np.empty(self.n, np.int64), np.empty(self.n))
        _find_nearest_labeled(self.starts, self.columns, self.values, column_labels, *assignment)
        return assignment

    def compute_locality_order(self) -> Ints:
        if self.n < _MIN_ROWS_TO_ORDER:
            return np.arange(self.n)
        return order_by_community(self.starts, self.columns)

    def compute_max_losses(self) -> Floats:
        max_losses, nonempty_rows = np.zeros(self.n), np.flatnonzero(self.degrees)
        max_losses[nonempty_rows] = -np.minimum.reduceat(
            self.by_row.similarities, self.starts[nonempty_rows]
        )
        return max_losses

    def compute_scaled_values(self) -> Floats:
        """Return each edge's similarity on the kernels' scale, in float64."""
        scaled = (self.values - np.repeat(self.shift, self.degrees)) / self.scale
        return np.asarray(np.maximum(scaled, -MAX_SCALED_DISTANCE))

    @cached_property
    def by_row(self) -> CompressedEdges:
        return CompressedEdges(
            self.starts, self.columns, self.compute_scaled_values().astype(np.float32)
        )

    @cached_property
    def by_column(self) -> CompressedEdges:
        transpose = self.to_csr(self.by_row.similarities).tocsc()
        starts, rows = transpose.indptr.astype(np.int64), transpose.indices.astype(np.int32)
        return CompressedEdges(starts, rows, transpose.data)
