"""Exact k-nearest-neighbor search among points.

Blocks of columns are the leaves of a binary tree of bounding boxes. Sixteen rows traverse it
together and skip each box that is too far from all of them. Pruning is best when both rows and
columns are in locality order.
"""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime import threads
from exemplar_core.runtime.jit import index, jit_inline_llvm, kernel
from exemplar_core.runtime.simd import (
    LANES,
    Vector,
    double_zeros,
    lane_max,
    load,
    pack_mask,
    reduce_sum,
    select,
    store,
)
from exemplar_core.runtime.threads import parallel_range
from exemplar_core.similarity.exact import (
    DistanceFormula,
    compute_exact_strip,
    fill_exact_tile,
    pack_block,
)
from exemplar_core.similarity.space import TIE_TOLERANCE
from exemplar_core.similarity.tiles import BAND_BLOCKS, TILE_SIZE

_MAX_DEPTH = 64


class ColumnTree(NamedTuple):
    """Node 1 is the root, and node i has the children 2i and 2i + 1. From `first_leaf` on, the
    nodes are the blocks."""

    packed: Floats
    labels: Ints  # per column: its index in the result
    first_leaf: int
    boxes: Floats  # [node, (low, high), dim]; empty if pruning is disabled

    @classmethod
    def from_packed(cls, packed: Floats, labels: Ints, dims: int, has_boxes: bool) -> ColumnTree:
        blocks = packed.reshape(-1, dims, LANES)
        first_leaf = 1 << (len(blocks) - 1).bit_length()
        if not has_boxes or len(blocks) < 2:
            return cls(packed, labels, first_leaf, np.empty((0, 2, dims)))
        # An empty box is infinitely far from every row.
        boxes = np.tile(np.array([[np.inf], [-np.inf]]), (2 * first_leaf, 1, dims))
        leaves = boxes[first_leaf : first_leaf + len(blocks)]
        leaves[:, 0], leaves[:, 1] = blocks.min(axis=2), blocks.max(axis=2)
        level = first_leaf
        while level := level // 2:
            left, right = boxes[2 * level : 4 * level : 2], boxes[2 * level + 1 : 4 * level : 2]
            boxes[level : 2 * level, 0] = np.minimum(left[:, 0], right[:, 0])
            boxes[level : 2 * level, 1] = np.maximum(left[:, 1], right[:, 1])
        return cls(packed, labels, first_leaf, boxes)


class _Scratch(NamedTuple):
    """Traversal buffers, one set per thread."""

    nodes: Ints  # stack of nodes to visit
    bounds: Floats  # [stack position, lane]
    gaps: Floats  # a packed block, and then one of zeros
    tile: Floats


class _Band(NamedTuple):
    """Per thread and block: the packed rows, and their rankings so far as [rank, lane]."""

    rows: Floats
    distances: Floats
    labels: Floats


@jit_inline_llvm
def compute_box_bound(
    formula: DistanceFormula, tree: ColumnTree, node: int, rows: Floats, gaps: Floats
) -> Vector:
    """Return, per row, a lower bound on the distance to any column under `node`."""
    for dim in range(formula.dims):
        row = load(rows, dim * LANES)
        gap = lane_max(tree.boxes[node, 0, dim] - row, row - tree.boxes[node, 1, dim])
        store(gaps, dim * LANES, lane_max(gap, 0))
    return compute_exact_strip(formula, gaps, gaps[formula.dims * LANES :], index(0))


@jit_inline_llvm
def _insert_neighbor(distance: Vector, label: Vector, distances: Floats, labels: Floats) -> None:
    """Insert a column into each row's sorted neighbor list. Ties go to the lower label."""
    for offset in range(0, len(distances), LANES):
        current_distance, current_label = load(distances, offset), load(labels, offset)
        is_closer = (distance < current_distance * (1 - TIE_TOLERANCE)) | (
            (distance <= current_distance * (1 + TIE_TOLERANCE)) & (label < current_label)
        )
        store(distances, offset, select(is_closer, distance, current_distance))
        store(labels, offset, select(is_closer, label, current_label))
        distance, label = (
            select(is_closer, current_distance, distance),
            select(is_closer, current_label, label),
        )


@jit_inline_llvm
def _rank_columns(
    formula: DistanceFormula,
    tree: ColumnTree,
    query: tuple[int, float],
    scratch: _Scratch,
    thread: int,
    block: tuple[Floats, Floats, Floats],
) -> None:
    """Insert the columns under `root` and within `max_distance` into a block's neighbor lists."""
    (root, max_distance), (rows, distances, labels) = query, block
    nodes, bounds = scratch.nodes[thread], scratch.bounds[thread]
    gaps, tile, last = scratch.gaps[thread], scratch.tile[thread], len(distances) - LANES
    nodes[0], stack_size = root, 1
    store(bounds, 0, double_zeros())
    while stack_size:
        stack_size -= 1
        node = nodes[stack_size]
        if not pack_mask(
            load(bounds, stack_size * LANES) <= load(distances, last) * (1 + 2 * TIE_TOLERANCE)
        ):
            continue
        if node < tree.first_leaf:
            left_bound = compute_box_bound(formula, tree, 2 * node, rows, gaps)
            right_bound = compute_box_bound(formula, tree, 2 * node + 1, rows, gaps)
            is_right = int(reduce_sum(right_bound) < reduce_sum(left_bound))
            nodes[stack_size + is_right], nodes[stack_size + 1 - is_right] = 2 * node + 1, 2 * node
            store(bounds, (stack_size + is_right) * LANES, right_bound)
            store(bounds, (stack_size + 1 - is_right) * LANES, left_bound)
            stack_size += 2
        elif (node - tree.first_leaf) * LANES < len(tree.labels):
            first = (node - tree.first_leaf) * LANES
            fill_exact_tile(formula, rows, tree.packed[first * formula.dims :], tile)
            for lane in range(min(LANES, len(tree.labels) - first)):
                distance = load(tile, lane * LANES)
                distance = select(distance <= max_distance, distance, np.inf)
                if pack_mask(distance <= load(distances, last) * (1 + TIE_TOLERANCE)):
                    _insert_neighbor(
                        distance, double_zeros() + tree.labels[first + lane], distances, labels
                    )


@kernel
def _find_nearest(
    work_counters: Ints,
    thread: int,
    formula: DistanceFormula,
    query: tuple[Floats, Ints, float],
    tree: ColumnTree,
    buffers: tuple[_Scratch, _Band],
    out: tuple[Ints, Floats],
) -> None:
    """Without boxes, each leaf is read once for a whole band of rows."""
    (values, rows, max_distance), (scratch, band), (labels, similarities) = query, buffers, out
    blocks, distances, ranked_labels = (
        band.rows[thread],
        band.distances[thread],
        band.labels[thread],
    )
    root_range = (1, 2) if len(tree.boxes) else (tree.first_leaf, 2 * tree.first_leaf)
    for start in parallel_range(work_counters, len(rows), BAND_BLOCKS * LANES):
        count = min(BAND_BLOCKS * LANES, len(rows) - start)
        for first in range(0, count, LANES):
            pack_block(values, rows, start + first, blocks[first // LANES])
        distances[:], ranked_labels[:] = max_distance, np.inf
        for root in range(*root_range):
            for block_index in range((count + LANES - 1) // LANES):
                block = blocks[block_index], distances[block_index], ranked_labels[block_index]
                _rank_columns(formula, tree, (root, max_distance), scratch, thread, block)
        for position in range(count):
            for rank in range(labels.shape[1]):
                block_index, lane = position // LANES, rank * LANES + position % LANES
                is_found = (
                    ranked_labels[block_index, lane] < np.inf
                    and distances[block_index, lane] < np.inf
                )
                labels[start + position, rank] = (
                    ranked_labels[block_index, lane] if is_found else -1
                )
                similarities[start + position, rank] = (
                    0 - distances[block_index, lane] if is_found else np.nan
                )


def find_nearest(
    formula: DistanceFormula,
    values: Floats,
    rows: Ints,
    tree: ColumnTree,
    count: int,
    max_distance: float,
) -> tuple[Ints, Floats]:
    """Return the labels and similarities of the `count` nearest columns within `max_distance`.

    Both are shaped (len(rows), count), nearest first, and padded with -1 and NaN.
    """
    block_size, ranking_size, n_threads = (
        formula.dims * LANES,
        count * LANES,
        threads.get_thread_count(),
    )
    nodes, sizes = (
        np.empty((n_threads, _MAX_DEPTH), np.int64),
        (_MAX_DEPTH * LANES, 2 * block_size, TILE_SIZE),
    )
    scratch = _Scratch(nodes, *(np.zeros((n_threads, size)) for size in sizes))
    band = _Band(
        *(
            np.empty((n_threads, BAND_BLOCKS, size))
            for size in (block_size, ranking_size, ranking_size)
        )
    )
    out = np.empty((len(rows), count), np.int64), np.empty((len(rows), count))
    work = len(rows) * len(tree.packed) / (2 * LANES)
    threads.run_parallel(
        _find_nearest, formula, (values, rows, max_distance), tree, (scratch, band), out, work=work
    )
    return out
