"""Precomputed similarity or distance matrices."""

import copy
from functools import cached_property
from typing import Self

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime import threads
from exemplar_core.runtime.jit import kernel
from exemplar_core.runtime.memory import allocate
from exemplar_core.runtime.simd import (
    LANES,
    count_bits,
    double_zeros,
    lane_max,
    lane_min,
    load,
    narrow,
    pack_mask,
    reduce_max,
    reduce_min,
    select,
    store,
    widen,
)
from exemplar_core.runtime.threads import parallel_range
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.ordering import order_by_bisection
from exemplar_core.similarity.space import (
    TIE_TOLERANCE,
    DenseSpace,
    SolvableSpace,
    Space,
    concatenate_fields,
    estimate_scale,
    find_first_occurrences,
    iterate_chunks,
)
from exemplar_core.similarity.tiles import (
    FORBIDDEN_SIMILARITY,
    MAX_SCALED_DISTANCE,
    Tiles,
    count_blocks,
)

# Rows are ordered by their similarities to this many columns.
_PIVOT_COUNT = 64
# Below this fraction of permitted pairs, a graph is faster than tiles.
_MIN_TILE_DENSITY = 1 / 32
_MAX_ALWAYS_FLOAT64_ROWS = 2048


@kernel
def _fill_row_statistics(
    work_counters: Ints,
    thread: int,
    values: Floats,
    factor: float,
    floor: float,
    ranges: Floats,
    edge_counts: Ints,
) -> None:
    """Fill each row's minimum, maximum and count of permitted off-diagonal similarities."""
    n = len(values)
    for row in parallel_range(work_counters, n, 1):
        lowest, highest, count = double_zeros() + np.inf, double_zeros() - np.inf, 0
        for start in range(0, n, LANES):
            if start + LANES <= n and start >> 4 != row >> 4:
                similarity = widen(load(values[row], start)) * factor
                lowest = select(similarity >= floor, lane_min(similarity, lowest), lowest)
                highest = lane_max(similarity, highest)
                count += count_bits(pack_mask(similarity >= floor))
                continue
            for column in range(start, min(start + LANES, n)):
                value = factor * values[row, column]
                if column != row and value >= floor:
                    lowest, highest, count = (
                        lane_min(lowest, value),
                        lane_max(highest, value),
                        count + 1,
                    )
        ranges[0, row] = reduce_min(lowest)
        ranges[1, row] = reduce_max(highest) if count else -np.inf
        edge_counts[row] = count


@kernel
def _pack_tiles(
    work_counters: Ints,
    thread: int,
    values: Floats,
    rows: Ints,
    conversion: tuple[float, float, float],
    shift: Floats,
    scratch: Floats,
    tiles: Tiles,
) -> None:
    """Store the strips of `rows` against themselves in `tiles.packed`, and in `tiles.exact` unless
    that is empty. `scratch` has 16 x columns per thread."""
    (factor, floor, scale), n, thread_scratch = conversion, len(rows), scratch[thread]
    padded_count, packed = len(shift), tiles.packed
    for first in parallel_range(work_counters, n, LANES):
        # Transposing in the given order reads memory in sequence; the shuffle then stays in cache.
        for start in range(0, len(values), 256):
            for lane in range(LANES):
                source = values[rows[min(first + lane, n - 1)]]
                for column in range(start, min(start + 256, len(values))):
                    thread_scratch[column * LANES + lane] = source[column]
        for position in range(padded_count):
            similarity = widen(load(thread_scratch, rows[min(position, n - 1)] * LANES)) * factor
            scaled = lane_max((similarity - load(shift, first)) * (1 / scale), -MAX_SCALED_DISTANCE)
            offset = first * padded_count + position * LANES
            scaled = select(similarity >= floor, scaled, FORBIDDEN_SIMILARITY)
            store(packed, offset, narrow(scaled))
            if len(tiles.exact):
                store(tiles.exact, offset, scaled)
        for position in range(first, first + LANES):
            for lane in range(LANES):
                if min(first + lane, n - 1) == min(position, n - 1):
                    packed[first * padded_count + position * LANES + lane] = 0


def allocate_square_matrix(
    n: int, purpose: str, edge_values: Floats | None = None
) -> tuple[Floats, float]:
    """Allocate an n x n matrix for values derived from `edge_values`. Also return its unit.

    A large matrix is float32, unless the range of `edge_values` is too wide or too narrow for that.
    """
    magnitudes = (
        np.ones(1)
        if edge_values is None
        else np.abs(edge_values[np.isfinite(edge_values) & (edge_values != 0)])
    )
    unit, fits_float32 = 1.0, False
    if n > _MAX_ALWAYS_FLOAT64_ROWS and len(magnitudes):
        unit, spread = float(np.median(magnitudes)), float(np.ptp(magnitudes))
        fits_float32 = float(magnitudes.min()) > 1e-25 * unit and (
            not spread or 1e-2 < spread / unit < 1e25
        )
    return allocate(n * n, np.float32 if fits_float32 else np.float64, purpose).reshape(n, n), unit


class MatrixView:
    """Reads a matrix of any shape as similarities."""

    def __init__(
        self, values: Floats, is_distance: bool, min_similarity: float, unit: float = 1.0
    ) -> None:
        dtype = np.float32 if values.dtype == np.float32 else np.float64
        # Always read-only, so that each kernel is compiled once per precision.
        self.values = np.require(values, dtype, ["C", "A"]).view()
        self.values.flags.writeable = False
        self.factor = -unit if is_distance else unit
        # A float32 0.9 is below a float64 0.9, but the threshold is inclusive.
        with np.errstate(over="ignore"):
            self.min_similarity = max(
                float(dtype(min_similarity)), float(-np.finfo(np.float64).max)
            )

    def to_similarities(self, cells: Floats) -> Floats:
        similarities = cells.astype(np.float64) * self.factor + 0.0
        return np.where(similarities >= self.min_similarity, similarities, -np.inf)


class MatrixSpace(DenseSpace):
    """A subset of the rows of a square matrix, which is never copied."""

    def __init__(
        self,
        values: Floats,
        is_distance: bool = False,
        min_similarity: float = -np.inf,
        unit: float = 1.0,
    ) -> None:
        self.view = view = MatrixView(values, is_distance, min_similarity, unit)
        self.n = n = len(values)
        self.rows: Ints = np.arange(n)
        ranges, edge_counts = np.empty((2, n)), np.empty(n, np.int64)
        threads.run_parallel(
            _fill_row_statistics,
            view.values,
            view.factor,
            view.min_similarity,
            ranges,
            edge_counts,
            work=n * n / 4,
        )
        row_minima, row_maxima = ranges
        self.density = float(edge_counts.sum() / (n * (n - 1))) if n > 1 else 1.0
        self.max_similarity = float(row_maxima.max()) + 0.0 if edge_counts.any() else 0.0
        self._row_minima = row_minima
        self.shift = np.where(edge_counts > 0, row_maxima, self.max_similarity)
        diagonal = view.to_similarities(np.diagonal(view.values))
        default_diagonal = 0.0 if is_distance or np.isinf(diagonal).all() else -np.inf
        self.self_similarity = max(self.max_similarity, float(diagonal.max()), default_diagonal)
        sample = self.rows[:: 1 + n // 64]
        cells = self.compute_similarities(sample, sample)
        gaps = self.shift[sample, None] - cells
        is_typical = (
            np.isfinite(gaps) & (gaps > TIE_TOLERANCE * np.abs(cells)) & (sample[:, None] != sample)
        )
        # The minimum may be a huge sentinel for "unreachable" that fills most cells.
        if (is_typical & (cells > row_minima.min())).any():
            is_typical &= cells > row_minima.min()
        self.scale = estimate_scale(gaps[is_typical], self.max_similarity)

    @property
    def is_complete(self) -> bool:
        return self.density == 1

    def take_rows(self, rows: Ints) -> Self:
        subspace = copy.copy(self)
        subspace.rows, subspace.shift, subspace.n = self.rows[rows], self.shift[rows], len(rows)
        for cached in "tiles", "tile_maxima":
            vars(subspace).pop(cached, None)
        return subspace

    def take_with_repeats(self, rows: Ints) -> Self:
        """Take `rows`, which may repeat. Copies of a row have `self_similarity` to each other."""
        subspace = self.take_rows(rows)
        is_copied = np.bincount(rows)[rows] > 1
        if is_copied.any():
            subspace.max_similarity = self.self_similarity
            subspace.shift = np.where(is_copied, subspace.max_similarity, subspace.shift)
        return subspace

    def compute_similarities(self, rows: Ints, columns: Ints) -> Floats:
        return self.view.to_similarities(
            self.view.values[np.ix_(self.rows[rows], self.rows[columns])]
        )

    def compute_pair_similarities(self, rows: Ints, columns: Ints) -> Floats:
        return self.view.to_similarities(self.view.values[self.rows[rows], self.rows[columns]])

    def find_first_identical(self) -> Ints:
        """Identical rows have equal matrix rows and columns, and the maximum similarity."""
        first, values, all_rows = (
            find_first_occurrences(self.rows),
            self.view.values,
            np.arange(self.n),
        )
        is_candidate = (self.shift == self.max_similarity) & (
            self.compute_pair_similarities(first, first) == self.max_similarity
        )
        is_candidate &= (first == all_rows) & (self.max_similarity == self.self_similarity)
        seen: dict[int, int] = {}
        for position in np.flatnonzero(is_candidate):
            row = self.rows[position]
            earlier = seen.setdefault(hash((values[row] + 0).tobytes()), int(position))
            earlier_row = self.rows[earlier]
            if earlier_row != row and all(
                np.array_equal(matrix[row], matrix[earlier_row], equal_nan=True)
                for matrix in (values, values.T)
            ):
                first[position] = earlier
        return first[first]

    def compute_locality_order(self) -> Ints:
        all_rows = np.arange(self.n)
        pivots = all_rows[:: 1 + self.n // _PIVOT_COUNT]
        gaps = (self.shift[:, None] - self.compute_similarities(all_rows, pivots)) / self.scale
        gaps[pivots, np.arange(len(pivots))] = 0
        # The square root keeps distant pivots from dominating squared distances.
        return order_by_bisection(np.sqrt(np.minimum(gaps, 100)))

    def compute_max_losses(self) -> Floats:
        max_losses = np.clip(
            self.shift - self._row_minima[self.rows], 0, float(MAX_SCALED_DISTANCE) * self.scale
        )
        return max_losses / self.scale

    @cached_property
    def tiles(self) -> Tiles:
        return self._build_tiles(with_float64=False)

    def build_float64_tiles(self) -> Tiles:
        return self._build_tiles(with_float64=True)

    def _build_tiles(self, with_float64: bool) -> Tiles:
        view, padded_count = self.view, count_blocks(self.n) * LANES
        tiles = Tiles.from_strips(
            self.n, allocate(padded_count**2, np.float32, "its similarity matrix")
        )
        if with_float64:
            tiles = tiles._replace(
                exact=allocate(padded_count**2, np.float64, "its similarity matrix")
            )
        scratch = np.empty(
            (threads.get_thread_count(), len(view.values) * LANES), view.values.dtype
        )
        shift = np.pad(self.shift, (0, padded_count - self.n), mode="edge")
        conversion = view.factor, view.min_similarity, self.scale
        threads.run_parallel(
            _pack_tiles,
            view.values,
            self.rows,
            conversion,
            shift,
            scratch,
            tiles,
            work=padded_count**2,
        )
        return tiles

    def to_solvable(self) -> SolvableSpace:
        return self if self.density >= _MIN_TILE_DENSITY else convert_to_graph(self)


def convert_to_graph(space: Space) -> GraphSpace:
    """Return the permitted pairs of `space` as a graph."""
    all_rows, parts = np.arange(space.n), []
    for rows in iterate_chunks(space.n, space.n):
        similarities = space.compute_similarities(rows, all_rows)
        row_indices, columns = np.nonzero(similarities > -np.inf)
        parts.append((rows[row_indices], columns, similarities[row_indices, columns]))
    sources, targets, values = concatenate_fields(parts)
    return GraphSpace.from_edges(sources, targets, values, space.n, directed=True)
