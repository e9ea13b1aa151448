"""Fixed-radius search for all pairs of points, in memory proportional to their number.

Points are put in locality order. A bounding-box tree prunes blocks, and a sketch prunes most pairs
of the remaining blocks. Neither has false negatives, and the remaining pairs are computed exactly.
Tiles replace the sketch if it would prune too little or the metric has no Euclidean radius.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime import threads
from exemplar_core.runtime.jit import index, jit_inline_llvm, kernel
from exemplar_core.runtime.memory import allocate
from exemplar_core.runtime.simd import LANES, count_bits, count_trailing_zeros, load, pack_mask
from exemplar_core.runtime.threads import fetch_add, parallel_range
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.ordering import order_by_bisection
from exemplar_core.similarity.sketch import (
    Projection,
    Sketch,
    build_sketch,
    compare_blocks,
    plan_sketch,
    project_points,
)
from exemplar_core.similarity.space import DenseSpace
from exemplar_core.similarity.tiles import (
    BAND_BLOCKS,
    FORBIDDEN_THRESHOLD,
    Tiles,
    allocate_scratch_tiles,
    count_blocks,
    fill_tile,
)

# Candidate pairs listed per batch, before their exact distances are computed.
_BATCH_PAIRS = 1 << 21


class _PairSearch(NamedTuple):
    n: int
    # [node, (low, high), dim]. Node i has the children 2i and 2i + 1, and the second half of the
    # nodes are the blocks.
    boxes: Floats
    reach: float  # in the boxes' coordinates
    sketch: Sketch
    tiles: Tiles  # read if the sketch has no stages


def _build_box_tree(coordinates: Floats) -> Floats:
    starts = np.arange(0, len(coordinates), LANES)
    level = max(1 << (len(starts) - 1).bit_length(), BAND_BLOCKS)
    boxes = np.empty((2 * level, 2, coordinates.shape[1]))
    boxes[:, 0], boxes[:, 1] = np.inf, -np.inf
    for side, reducer in enumerate([np.minimum, np.maximum]):
        bounds = boxes[:, side]
        bounds[level : level + len(starts)] = reducer.reduceat(coordinates, starts)
        for first in level >> np.arange(1, level.bit_length()):
            bounds[first : 2 * first] = reducer(
                *(bounds[2 * first + k : 4 * first : 2] for k in (0, 1))
            )
    return boxes


@jit_inline_llvm
def _is_beyond_radius(search: _PairSearch, node: int, other_node: int) -> bool:
    boxes, squares = search.boxes, 0.0
    for dim in range(boxes.shape[2]):
        gap = max(
            boxes[node, 0, dim] - boxes[other_node, 1, dim],
            boxes[other_node, 0, dim] - boxes[node, 1, dim],
        )
        squares += max(gap, 0.0) ** 2
    return squares > search.reach**2


@jit_inline_llvm
def _list_pairs(
    search: _PairSearch, block: int, other: int, scratch: Floats, out: tuple[Ints, Ints]
) -> None:
    """Count the candidate pairs of two blocks in pair_count[0], and list those that fit."""
    (pair_count, pairs), min_similarity = out, np.float32(0)
    if not search.sketch.stages:
        fill_tile(search.tiles, block, other, scratch)
        min_similarity = FORBIDDEN_THRESHOLD
    elif not compare_blocks(search.sketch, block, other, scratch):
        return
    for j in range(min(LANES, search.n - other * LANES)):
        near_mask = pack_mask(load(scratch, j * LANES) >= min_similarity)
        if block == other:
            near_mask &= (1 << j) - 1
        position = fetch_add(pair_count, 0, count_bits(near_mask)) if near_mask else 0
        while near_mask and position < pairs.shape[1]:
            pairs[0, position], pairs[1, position] = (
                block * LANES + count_trailing_zeros(near_mask),
                other * LANES + j,
            )
            near_mask &= near_mask - 1
            position += 1


@kernel
def _search_bands(
    work_counters: Ints,
    thread: int,
    search: _PairSearch,
    bands: Ints,
    scratch: Floats,
    out: tuple[Ints, Ints],
) -> None:
    """List the pairs of each band with itself and later blocks, walking the tree rightwards."""
    first_leaf, block_count = len(search.boxes) // 2, (search.n + LANES - 1) // LANES
    is_wide = search.sketch.first_check > 0  # in many dimensions, a block's own box rarely prunes
    for item_index in parallel_range(work_counters, len(bands), 1):
        first = bands[item_index] * BAND_BLOCKS
        node = band = (first_leaf + first) // BAND_BLOCKS
        while True:
            if not _is_beyond_radius(search, band, node):
                if node < first_leaf:
                    node *= 2
                    continue
                other = node - first_leaf
                if other >= block_count:
                    break
                for block in range(first, min(first + BAND_BLOCKS, other + 1)):
                    if is_wide or not _is_beyond_radius(search, first_leaf + block, node):
                        _list_pairs(search, index(block), index(other), scratch[thread], out)
            node = (node + 1) >> count_trailing_zeros(node + 1)
            if node == 1:
                break


def _plan_search(
    space: DenseSpace, values: Floats, radius: float, pair_fraction: float
) -> tuple[Ints, _PairSearch, float]:
    """Return a row order, a search in that order, and the expected fraction of candidate pairs."""
    sketch, tiles = Sketch(), Tiles.from_strips(0, np.empty(0, np.float32))
    if radius == np.inf:
        search = _PairSearch(space.n, _build_box_tree(values[:, :0]), radius, sketch, space.tiles)
        return np.arange(space.n), search, pair_fraction
    projection = Projection(values, radius)
    plan = plan_sketch(projection, pair_fraction)
    leading, points = project_points(projection, plan)
    order = order_by_bisection(
        (leading - projection.origin[: leading.shape[1]]) / projection.spread
    )
    if len(plan.limits):
        sketch = build_sketch(points, order, plan)
    else:
        tiles = space.take_rows(order).tiles
    search = _PairSearch(
        space.n, _build_box_tree(leading[order]), projection.projected_radius, sketch, tiles
    )
    return order, search, max(plan.pass_rate, pair_fraction)


def _generate_candidate_pairs(search: _PairSearch, expected_count: float) -> Iterator[Ints]:
    """Yield batches of candidate pairs, shaped (2, m) with row < column, in no fixed order."""
    bands = np.arange(-(-count_blocks(search.n) // BAND_BLOCKS))
    batch_count = min(1 + int(expected_count / _BATCH_PAIRS), len(bands))
    capacity, work = (
        int(1.5 * expected_count / batch_count) + 8 * search.n,
        search.n**2 / LANES / batch_count,
    )
    for batch in range(batch_count):
        while True:
            pairs = allocate(2 * capacity, np.int32, "its near pairs").reshape(2, capacity)
            pair_count, batch_bands = np.zeros(1, np.int64), bands[batch::batch_count].copy()
            threads.run_parallel(
                _search_bands,
                search,
                batch_bands,
                allocate_scratch_tiles(),
                (pair_count, pairs),
                work=work,
            )
            if pair_count[0] <= capacity:
                break
            capacity = int(1.25 * pair_count[0])
        yield pairs[:, : pair_count[0]]


def find_near_pairs(space: DenseSpace, values: Floats, radius: float, degree: float) -> GraphSpace:
    """Return the permitted pairs of `space` as a graph. `degree` estimates the mean degree.

    `radius` bounds the Euclidean distance between the rows of `values` for any permitted pair.
    """
    order, search, pair_fraction = _plan_search(space, values, radius, degree / space.n)
    batches = (
        order[pairs] for pairs in _generate_candidate_pairs(search, pair_fraction * space.n**2 / 2)
    )
    edge_batches = (
        (rows, columns, space.compute_pair_similarities(rows, columns)) for rows, columns in batches
    )
    return GraphSpace.from_batches(edge_batches, space.n)
