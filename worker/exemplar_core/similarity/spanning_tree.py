"""Maximum spanning trees: Borůvka's algorithm in few dimensions, else Prim's."""

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime.jit import kernel
from exemplar_core.runtime.memory import require_bytes
from exemplar_core.runtime.simd import (
    LANES,
    count_trailing_zeros,
    lane_max,
    load,
    pack_mask,
    reduce_max,
    select,
    store,
    zeros,
)
from exemplar_core.runtime.union_find import find_root
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.matrix import MatrixSpace
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.range_search import (
    RangedSearch,
    compute_kd_order,
    supports_tree_search,
)
from exemplar_core.similarity.space import DenseSpace, Space, concatenate_fields
from exemplar_core.similarity.tiles import Tiles, compute_strip

# Tiles resolve distances within a range of this factor around their scale.
_DYNAMIC_RANGE = 1e30
# One row in this many searches first, which gives the others a bound for pruning.
_PILOT_STRIDE = 32


@kernel
def _union_edges(parent: Ints, rows: Ints, columns: Ints) -> None:
    """Union the endpoints of each edge, then point every member at its root."""
    for edge in range(len(rows)):
        root, other_root = find_root(parent, rows[edge]), find_root(parent, columns[edge])
        parent[max(root, other_root)] = min(root, other_root)
    for member in range(len(parent)):
        parent[member] = parent[parent[member]]


def find_component_roots(n: int, rows: Ints, columns: Ints) -> Ints:
    """Return, for each of `n` rows, the lowest row of its connected component."""
    parent = np.arange(n)
    _union_edges(parent, rows.astype(np.int64), columns.astype(np.int64))
    return parent


def _run_boruvka(space: PointSpace) -> tuple[Ints, Ints]:
    """In each round every component but the largest adds its best outgoing edge.

    The rows must be distinct. A row's best outgoing similarity never increases, so it is cached as
    a bound and rarely searched again.
    """
    all_rows = np.arange(space.n)
    search, component, edges = RangedSearch(space, all_rows, all_rows), all_rows.copy(), []
    # Each row's best outgoing edge while it still leaves the component; otherwise an upper bound.
    neighbor, upper_bound = all_rows.copy(), np.full(space.n, np.inf)
    while True:
        search.set_keys(component)
        is_known, best = component[neighbor] != component, np.full(space.n, -np.inf)
        np.maximum.at(best, component[is_known], upper_bound[is_known])
        best[np.bincount(component).argmax()] = np.inf
        pending = np.flatnonzero(~is_known)
        for stride in _PILOT_STRIDE, 1:
            pending = pending[
                (upper_bound[pending] > best[component[pending]]) & ~is_known[pending]
            ]
            rows = pending[::stride]
            floors = best[component[rows]]
            columns, similarities = search.find_with_other_key(rows, component[rows], floors)
            is_known[rows], upper_bound[rows] = columns >= 0, np.fmax(similarities, floors)
            neighbor[rows] = np.where(columns >= 0, columns, rows)
            np.maximum.at(best, component[rows], upper_bound[rows])
        rows, chosen = (
            np.flatnonzero(is_known & (upper_bound == best[component])),
            np.full(space.n, -1),
        )
        np.maximum.at(chosen, component[rows], rows)
        rows = chosen[chosen >= 0]
        edges.append((rows, neighbor[rows]))
        if not len(rows):
            rows, columns = concatenate_fields(edges)
            return rows, columns
        _union_edges(component, rows, neighbor[rows])


def _find_point_tree_edges(space: PointSpace) -> tuple[Ints, Ints, Floats]:
    first, all_rows = space.find_first_identical(), np.arange(space.n)
    distinct, copies = all_rows[first == all_rows], all_rows[first != all_rows]
    distinct = distinct[compute_kd_order(space, distinct)]
    rows, columns = _run_boruvka(space.take_rows(distinct))
    rows, columns = np.append(first[copies], distinct[rows]), np.append(copies, distinct[columns])
    return rows, columns, space.compute_pair_similarities(rows, columns)


@kernel
def _run_prim(tiles: Tiles, offsets: Floats, closest: Floats, parents: Floats, order: Ints) -> None:
    """Visit the rows in Prim's order. `closest` starts at -inf, and is NaN once visited."""
    row = 0
    for position in range(tiles.n):
        order[position], closest[row] = row, np.nan
        highest, next_row = np.float32(-np.inf), 0
        for block in range(tiles.block_count):
            offset = block * LANES
            current = load(closest, offset)
            if not pack_mask(current == current):
                continue
            similarity = compute_strip(tiles, block, row) + load(offsets, offset)
            store(parents, offset, select(similarity > current, row, load(parents, offset)))
            current = select(similarity > current, similarity, current)
            store(closest, offset, current)
            if pack_mask(current > highest):
                highest = reduce_max(lane_max(current, zeros() - np.inf))
                next_row = offset + count_trailing_zeros(pack_mask(current == highest))
        row = next_row


def _symmetrize_matrix(space: MatrixSpace) -> MatrixSpace:
    values = space.view.values
    if np.array_equal(values, values.T, equal_nan=True):
        return space
    require_bytes(2 * values.nbytes, "a symmetric copy of its matrix")
    is_distance = space.view.factor < 0
    return MatrixSpace(
        (np.fmin if is_distance else np.fmax)(values, values.T), is_distance
    ).take_rows(space.rows)


def _build_spanning_tree(space: DenseSpace) -> tuple[Ints, Ints, Floats]:
    """Return (rows, columns, similarities) of a spanning tree that is maximal at `space.scale`."""
    n, order = space.n, np.empty(space.n, np.int64)
    offsets, closest, parents = np.zeros((3, space.tiles.block_count * LANES), np.float32)
    offsets[:n], closest[:n], closest[n:] = (
        space.compute_offsets(space.max_similarity),
        -np.inf,
        np.nan,
    )
    _run_prim(space.tiles, offsets, closest, parents, order)
    rows, columns = order[1:], parents[order[1:]].astype(np.int64)
    return rows, columns, space.compute_pair_similarities(rows, columns)


def _find_dense_tree_edges(space: DenseSpace) -> tuple[Ints, Ints, Floats]:
    """Return edges that contain a maximum spanning tree. float32 clips or flushes edges far from
    the scale, so one tree is built for each range of magnitudes that occurs.
    """
    trees, pending = {}, {0}
    while pending:
        power = pending.pop()
        trees[power] = _build_spanning_tree(
            space.with_scale(space.scale * _DYNAMIC_RANGE**power) if power else space
        )
        gaps = (space.max_similarity - trees[power][2]) / space.scale
        powers = np.log(gaps[(gaps > 0) & (gaps < np.inf)]) / np.log(_DYNAMIC_RANGE)
        pending |= set(np.unique(powers.round()).astype(int).tolist()) - set(trees)
    rows, columns, values = concatenate_fields(trees.values())
    return rows, columns, values


def find_spanning_edges(space: Space) -> tuple[Ints, Ints, Floats]:
    """Return (rows, columns, similarities). An asymmetric pair takes its higher similarity."""
    if supports_tree_search(space):
        return _find_point_tree_edges(space)
    space = space.to_solvable()
    if isinstance(space, GraphSpace):
        return space.rows, space.columns, space.values
    assert isinstance(space, DenseSpace)
    return _find_dense_tree_edges(
        _symmetrize_matrix(space) if isinstance(space, MatrixSpace) else space
    )
