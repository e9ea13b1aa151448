"""Nearest-neighbor search restricted to columns whose key is in, or outside, a per-row range.

It traverses the tree of `nearest.py`, with the range of keys added to each node.
"""

from typing import NamedTuple, TypeGuard

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime import threads
from exemplar_core.runtime.jit import allocating_kernel, jit_inline_llvm, kernel
from exemplar_core.runtime.simd import (
    LANES,
    Vector,
    lane_min,
    load,
    pack_mask,
    reduce_sum,
    select,
    store,
)
from exemplar_core.runtime.threads import parallel_range
from exemplar_core.similarity.exact import DistanceFormula, fill_exact_tile, pack_block, pack_rows
from exemplar_core.similarity.nearest import ColumnTree, compute_box_bound
from exemplar_core.similarity.ordering import partition_by_key
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.space import TIE_TOLERANCE, Assignment, Space
from exemplar_core.similarity.tiles import TILE_SIZE, count_blocks

# In more dimensions, bounding boxes prune so little that a full scan is as fast.
_MAX_DIMS = 10
_BATCH_ROWS, _MAX_DEPTH = 256, 64
# Approximate number of rows sampled to choose a split dimension.
_SPLIT_SAMPLE = 64
_TINY, _HUGE = 1e-300, 1e300


def supports_tree_search(space: Space) -> TypeGuard[PointSpace]:
    """Whether a tree search in `space` takes about logarithmic time."""
    if not isinstance(space, PointSpace):
        return False
    return space.metric_spec.is_norm and space.dims <= _MAX_DIMS and space.is_complete


@allocating_kernel
def _build_kd_order(values: Floats, rows: Ints, keys: Floats) -> None:
    """Reorder `rows` into a k-d tree whose left branches hold a power of two of blocks."""
    pending = [(0, len(rows))]
    while pending:
        start, stop = pending.pop()
        if stop - start <= LANES:
            continue
        max_range, split_dim, cut = -1.0, 0, LANES
        for dim in range(values.shape[1]):
            low, high = np.inf, -np.inf
            for position in range(start, stop, 1 + (stop - start) // _SPLIT_SAMPLE):
                low, high = (
                    min(low, values[rows[position], dim]),
                    max(high, values[rows[position], dim]),
                )
            if high - low > max_range:
                max_range, split_dim = high - low, dim
        for position in range(start, stop):
            keys[position] = values[rows[position], split_dim]
        while 2 * cut < stop - start:
            cut *= 2
        partition_by_key(keys[start:stop], rows[start:stop], cut)
        pending.append((start, start + cut))
        pending.append((start + cut, stop))


def compute_kd_order(space: PointSpace, rows: Ints) -> Ints:
    """Return a permutation of indices into `rows` in which the tree's boxes do not overlap."""
    order = np.arange(len(rows))
    _build_kd_order(
        space.values.take(rows, axis=0).astype(np.float64, copy=False), order, np.empty(len(rows))
    )
    return order


class _Query(NamedTuple):
    """All arrays but `values` and `rows` are padded to blocks. The last two are also outputs."""

    values: Floats
    rows: Ints
    is_outside: bool
    tie_tolerance: float
    lows: Floats
    highs: Floats
    distances: Floats
    labels: Floats


@jit_inline_llvm
def _mask_by_key_range(
    query: _Query, first: int, low: float, high: float, distance: Vector
) -> Vector:
    """Return `distance` for rows that accept some key in [low, high], and inf for the others."""
    lows, highs = load(query.lows, first), load(query.highs, first)
    if query.is_outside:
        return select((lows > low) | (highs < high), distance, np.inf)
    return select((lows <= high) & (highs >= low), distance, np.inf)


@kernel
def _search_tree(
    work_counters: Ints,
    thread: int,
    formula: DistanceFormula,
    query: _Query,
    tree: ColumnTree,
    keys: tuple[Floats, Floats],
    scratch: tuple[Ints, Floats, Floats, Floats, Floats],
) -> None:
    """`keys` is (each column's key, the minimum and maximum key under each node)."""
    (column_keys, node_keys), tie_tolerance, absolute_tolerance = (
        keys,
        query.tie_tolerance,
        _TINY if query.tie_tolerance else 0.0,
    )
    nodes, bounds, rows = scratch[0][thread], scratch[1][thread], scratch[2][thread]
    gaps, tile = scratch[3][thread], scratch[4][thread]
    for start in parallel_range(work_counters, len(query.rows), _BATCH_ROWS):
        for first in range(start, min(start + _BATCH_ROWS, len(query.rows)), LANES):
            pack_block(query.values, query.rows, first, rows)
            best, labels = load(query.distances, first), load(query.labels, first)
            limit, nodes[0], stack_size = best * (1 + tie_tolerance) + absolute_tolerance, 1, 1
            bounds[:LANES] = 0
            while stack_size:
                stack_size -= 1
                node = nodes[stack_size]
                if not pack_mask(load(bounds, stack_size * LANES) < limit):
                    continue
                if node < tree.first_leaf:
                    for side in range(2):
                        child, offset = 2 * node + side, (stack_size + side) * LANES
                        bound = compute_box_bound(formula, tree, child, rows, gaps)
                        low, high = node_keys[0, child], node_keys[1, child]
                        store(bounds, offset, _mask_by_key_range(query, first, low, high, bound))
                    left, right = (
                        load(bounds, stack_size * LANES),
                        load(bounds, (stack_size + 1) * LANES),
                    )
                    cap = lane_min(limit, _HUGE)
                    is_left = int(reduce_sum(lane_min(left, cap) - lane_min(right, cap)) < 0)
                    nodes[stack_size + is_left], nodes[stack_size + 1 - is_left] = (
                        2 * node,
                        2 * node + 1,
                    )
                    store(bounds, (stack_size + is_left) * LANES, left)
                    store(bounds, (stack_size + 1 - is_left) * LANES, right)
                    stack_size += 2
                    continue
                offset = (node - tree.first_leaf) * LANES
                fill_exact_tile(formula, rows, tree.packed[offset * formula.dims :], tile)
                for lane in range(min(LANES, len(tree.labels) - offset)):
                    key, label = column_keys[offset + lane], tree.labels[offset + lane]
                    distance = _mask_by_key_range(query, first, key, key, load(tile, lane * LANES))
                    is_closer = (distance < best * (1 - tie_tolerance)) | (
                        (distance < limit) & (labels > label)
                    )
                    best, labels = (
                        select(is_closer, distance, best),
                        select(is_closer, label, labels),
                    )
                    limit = best * (1 + tie_tolerance) + absolute_tolerance
            store(query.distances, first, best)
            store(query.labels, first, labels)


class RangedSearch:
    """Searches among `columns` of a space, each of which has an integer key."""

    def __init__(self, space: PointSpace, columns: Ints, order: Ints | None = None) -> None:
        """`order` is the columns' `compute_kd_order`, if that is known."""
        self._space, self._order = (
            space,
            compute_kd_order(space, columns) if order is None else order,
        )
        blocks = pack_rows(space.values, columns[self._order])
        self._tree = ColumnTree.from_packed(blocks, self._order, space.dims, True)

    def set_keys(self, keys: Ints) -> RangedSearch:
        level, column_keys = self._tree.first_leaf, keys[self._order].astype(float)
        node_keys = np.tile([[np.inf], [-np.inf]], 2 * level)
        starts = np.arange(0, len(keys), LANES)
        for bounds, reducer in zip(node_keys, (np.minimum, np.maximum), strict=True):
            bounds[level : level + len(starts)], width = (
                reducer.reduceat(column_keys, starts),
                level,
            )
            while width := width // 2:
                children = bounds[2 * width : 4 * width]
                bounds[width : 2 * width] = reducer(children[::2], children[1::2])
        self._keys = column_keys, node_keys
        return self

    def find_in_range(
        self, rows: Ints, lows: Ints, highs: Ints, floors: Floats | float
    ) -> Assignment:
        """Find each row's most similar column with a key in [low, high] and similarity >= floor.

        Ties go to the lowest index. It is fastest if `rows` is in locality order.
        """
        return self._find_nearest(rows, False, TIE_TOLERANCE, (lows, highs, -floors))

    def find_with_other_key(self, rows: Ints, keys: Ints, floors: Floats) -> Assignment:
        """Find each row's most similar column with a different key and similarity > floor."""
        return self._find_nearest(rows, True, 0.0, (keys, keys, -floors))

    def _find_nearest(
        self,
        rows: Ints,
        is_outside: bool,
        tie_tolerance: float,
        limits: tuple[Ints, Ints, Floats | float],
    ) -> Assignment:
        space, n, n_threads = self._space, len(rows), threads.get_thread_count()
        padded = np.full((4, count_blocks(n) * LANES), -1.0)
        padded[0, :n], padded[1, :n], padded[2, :n], padded[3] = *limits, np.inf
        rows = np.ascontiguousarray(rows)
        query, block_size = (
            _Query(space.values, rows, is_outside, tie_tolerance, *padded),
            space.dims * LANES,
        )
        sizes = _MAX_DEPTH * LANES, block_size, 2 * block_size, TILE_SIZE
        nodes = np.empty((n_threads, _MAX_DEPTH), np.int64)
        scratch = nodes, *(np.zeros((n_threads, size)) for size in sizes)
        threads.run_parallel(
            _search_tree, space.formula, query, self._tree, self._keys, scratch, work=200 * n
        )
        distances, labels = padded[2:, :n]
        is_found = labels < np.inf
        return Assignment(
            np.where(is_found, labels, -1).astype(np.int64),
            np.where(is_found, 0 - distances, np.nan),
        )
