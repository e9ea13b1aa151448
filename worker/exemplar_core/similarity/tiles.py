"""Similarities as kernels read them: float32, at most 0, and typically near -1.

Rows come in blocks of 16. A *strip* is a block's similarities to one column, and a *tile* is 16
strips: a block against the columns of another. Points compute them; a matrix stores them.
"""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.runtime import threads
from exemplar_core.runtime.jit import jit_inline_llvm, jit_internal, kernel
from exemplar_core.runtime.memory import allocate, allocate_scratch
from exemplar_core.runtime.simd import (
    LANES,
    Vector,
    absolute,
    double_zeros,
    half_tile_zeros,
    lane_max,
    lane_min,
    load,
    narrow,
    pack_mask,
    reduce_max,
    select,
    store,
    zeros,
)
from exemplar_core.runtime.threads import parallel_range
from exemplar_core.similarity.metrics import Operands, compute_distance

TILE_SIZE = LANES * LANES
STORED = -1
# Finite substitutes for -inf, which would turn messages into NaN.
FORBIDDEN_SIMILARITY = np.float32(-1e30)  # the similarity of a forbidden pair
FORBIDDEN_THRESHOLD = np.float32(
    -1e29
)  # separates `FORBIDDEN_SIMILARITY` from any permitted similarity
MAX_SCALED_DISTANCE = np.float32(1e18)  # larger distances are clipped to this
# Blocks per pass over the columns, which reduces memory traffic for high-dimensional rows.
BAND_BLOCKS = 8


class Tiles(NamedTuple):
    """Coordinates are laid out [block, dim, lane], and stored strips [block, column, lane]."""

    n: int
    block_count: int
    dims: int
    function: int  # index into `DISTANCE_FUNCTIONS`; STORED for a matrix
    packed: Floats  # float32, centered and rescaled
    exact: Floats = np.empty(0)  # float64: coordinates as given, or stored strips
    exact_factor: float = 1.0  # converts a distance between `exact` coordinates to the tiles' scale
    needs_float64: Bools = np.empty(0, bool)  # per block; a pair of such blocks uses `exact`
    cutoff: float = np.inf  # pairs at a greater distance are forbidden
    error_bound: float = 0.0  # bound on the float32 error of a distance near `cutoff`

    @classmethod
    def from_strips(cls, n: int, strips: Floats) -> Tiles:
        return cls(n, count_blocks(n), 1, STORED, strips)

    @property
    def work(self) -> int:
        """Approximate number of vector operations in one pass over all pairs."""
        return self.block_count * self.n * (self.dims + 4)


def count_blocks(n: int) -> int:
    return -(-n // LANES)


def allocate_scratch_tiles() -> Floats:
    """Allocate one scratch tile per thread."""
    return allocate_scratch(TILE_SIZE, np.float32, threads.get_thread_count())


@jit_inline_llvm
def _compute_distances(
    tiles: Tiles, values: Floats, block: int, column: int, template: Vector
) -> Vector:
    block_size = tiles.dims * LANES
    column_offset = (column >> 4) * block_size + (column & 15)
    rows = Operands(tiles.dims, LANES, values, block * block_size, values, column_offset)
    return compute_distance(tiles.function, rows, template)


@jit_internal
def compute_float64_strip(tiles: Tiles, block: int, column: int) -> Vector:
    """Compute a strip in float64, from `tiles.exact`."""
    if tiles.function == STORED:
        return load(tiles.exact, (block * tiles.block_count * LANES + column) * LANES)
    distances = (
        _compute_distances(tiles, tiles.exact, block, column, double_zeros()) * tiles.exact_factor
    )
    return select(
        distances > tiles.cutoff, FORBIDDEN_SIMILARITY, 0 - lane_min(distances, MAX_SCALED_DISTANCE)
    )


@jit_inline_llvm
def _compute_rounded_strip(tiles: Tiles, block: int, column: int) -> Vector:
    return narrow(compute_float64_strip(tiles, block, column))


@jit_inline_llvm
def _apply_cutoff(tiles: Tiles, block: int, column: int, similarity: Vector) -> Vector:
    if pack_mask(absolute(similarity + tiles.cutoff) <= tiles.error_bound):
        return _compute_rounded_strip(tiles, block, column)
    return select(similarity < -tiles.cutoff, FORBIDDEN_SIMILARITY, similarity)


@jit_internal
def compute_strip(tiles: Tiles, block: int, column: int) -> Vector:
    """Return s(i, column) for the 16 rows i of `block`. Lanes past the last row are undefined."""
    if tiles.function == STORED:
        return load(tiles.packed, (block * tiles.block_count * LANES + column) * LANES)
    if tiles.needs_float64[block] and tiles.needs_float64[column >> 4]:
        return _compute_rounded_strip(tiles, block, column)
    similarity = 0 - lane_min(
        _compute_distances(tiles, tiles.packed, block, column, zeros()), MAX_SCALED_DISTANCE
    )
    if tiles.cutoff < np.inf:
        return _apply_cutoff(tiles, block, column, similarity)
    return similarity


@jit_internal
def fill_tile(tiles: Tiles, block: int, other: int, out: Floats) -> None:
    """Write the 16 strips of `block` to the columns of block `other`."""
    first = other * LANES
    if tiles.function == STORED:
        tile_offset = (block * tiles.block_count + other) * TILE_SIZE
        for offset in range(0, TILE_SIZE, LANES):
            store(out, offset, load(tiles.packed, tile_offset + offset))
    elif tiles.needs_float64[block] and tiles.needs_float64[other]:
        for j in range(LANES):
            store(out, j * LANES, _compute_rounded_strip(tiles, block, first + j))
    else:
        for j in range(0, LANES, LANES // 2):
            distances = _compute_distances(tiles, tiles.packed, block, first + j, half_tile_zeros())
            store(out, j * LANES, 0 - lane_min(distances, MAX_SCALED_DISTANCE))
        if tiles.cutoff < np.inf:
            for j in range(LANES):
                store(out, j * LANES, _apply_cutoff(tiles, block, first + j, load(out, j * LANES)))


@jit_inline_llvm
def fill_transposed_tile(tiles: Tiles, block: int, other: int, out: Floats) -> None:
    """Write the transposed tile: each row of `block` against the 16 columns of `other`."""
    if tiles.function != STORED:
        fill_tile(tiles, other, block, out)
        return
    stored = tiles.packed[(block * tiles.block_count + other) * TILE_SIZE :]
    for row in range(LANES):
        for j in range(LANES):
            out[row * LANES + j] = stored[j * LANES + row]


@jit_inline_llvm
def _compute_tile_maximum(tiles: Tiles, block: int, other: int, scratch: Floats) -> float:
    """Return the highest similarity in a tile. The tile is left in `scratch`."""
    fill_tile(tiles, block, other, scratch)
    highest = load(scratch, 0)
    for offset in range(LANES, TILE_SIZE, LANES):
        highest = lane_max(highest, load(scratch, offset))
    return float(reduce_max(highest))


@kernel
def _fill_tile_maxima(
    work_counters: Ints, thread: int, tiles: Tiles, scratch: Floats, tile_maxima: Floats
) -> None:
    """Fill in the symmetric table that `find_tile_maxima` returns."""
    for first in parallel_range(work_counters, tiles.block_count, BAND_BLOCKS):
        for other in range(first, tiles.block_count):
            for block in range(first, min(first + BAND_BLOCKS, other + 1)):
                maximum = _compute_tile_maximum(tiles, block, other, scratch[thread])
                if tiles.function == STORED:
                    maximum = max(
                        maximum, _compute_tile_maximum(tiles, other, block, scratch[thread])
                    )
                tile_maxima[block, other] = tile_maxima[other, block] = maximum


def find_tile_maxima(tiles: Tiles) -> Floats:
    """Return the maximum similarity of each pair of blocks, in either direction.

    The table's rows are padded to a multiple of 16.
    """
    width = count_blocks(tiles.block_count) * LANES
    tile_maxima = allocate(tiles.block_count * width, np.float32, "its table of neighbourhoods")
    tile_maxima = tile_maxima.reshape(tiles.block_count, width)
    tile_maxima[:, tiles.block_count :] = -np.inf
    threads.run_parallel(
        _fill_tile_maxima, tiles, allocate_scratch_tiles(), tile_maxima, work=tiles.work
    )
    return tile_maxima
