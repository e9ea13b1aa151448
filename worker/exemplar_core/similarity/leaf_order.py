"""Path similarity: the minimum edge similarity on the best path between two rows.

In the leaf order of the single-linkage tree, the path similarity of two rows is the minimum of the
adjacent similarities between their positions. So one spanning tree and two linear sweeps per row
replace a path search. An asymmetric pair counts with its higher similarity.
"""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime.jit import index, kernel
from exemplar_core.runtime.union_find import find_root
from exemplar_core.similarity.space import Space
from exemplar_core.similarity.spanning_tree import find_spanning_edges


@kernel
def _propagate_path_similarities(adjacent_similarities: Floats, similarities: Floats) -> None:
    """Turn similarities[item, position] into path similarities, in place, by two sweeps."""
    for row in similarities:
        for position in range(1, len(row)):
            row[position] = max(
                row[position], min(row[position - 1], adjacent_similarities[position])
            )
        for position in range(len(row) - 2, -1, -1):
            row[position] = max(
                row[position], min(row[position + 1], adjacent_similarities[position + 1])
            )


@kernel
def _find_intervals(min_tree: Floats, positions: Ints, levels: Floats, intervals: Ints) -> None:
    """Set intervals[:, item] to the maximal range around `positions[item]` that has no adjacent
    similarity below `levels[item]`.

    `min_tree` is a segment tree of minima over the adjacent similarities and at least one -inf.
    """
    leaf_count = len(min_tree) // 2
    for item, level in enumerate(levels):
        node = leaf_count + positions[item]
        while min_tree[node] >= level:
            node -= 1
            while node & 1 and node > 1:
                node >>= 1
        while node < leaf_count:
            node = 2 * node + (min_tree[2 * node + 1] < level)
        intervals[0, item], node = node - leaf_count, leaf_count + positions[item] + 1
        while min_tree[node] >= level:
            node += 1
            while not node & 1:
                node >>= 1
        while node < leaf_count:
            node = 2 * node + (min_tree[2 * node] >= level)
        intervals[1, item] = node - leaf_count - 1


class LeafOrder(NamedTuple):
    order: Ints
    adjacent_similarities: (
        Floats  # path similarity to the previous position; -inf if there is no path
    )

    @property
    def positions(self) -> Ints:
        """Each row's position in `order`."""
        positions = np.empty(len(self.order), np.int64)
        positions[self.order] = np.arange(len(positions))
        return positions

    def extend_to_paths(self, direct: Floats) -> Floats:
        """Convert `direct` similarities to path similarities, both shaped (item, row)."""
        similarities = np.ascontiguousarray(direct[:, self.order], np.float64)
        _propagate_path_similarities(np.array(self.adjacent_similarities), similarities)
        return similarities[:, self.positions]

    def compute_path_similarities(self, rows: Ints, self_similarity: float) -> Floats:
        """Return the path similarities from `rows` to all rows, shaped (len(rows), n)."""
        direct = np.full((len(rows), len(self.order)), -np.inf)
        direct[np.arange(len(rows)), rows] = self_similarity
        return self.extend_to_paths(direct)

    def compute_best_path_similarities(self, rows: Ints, self_similarity: float) -> Floats:
        """Return each row's highest path similarity to any of `rows`."""
        direct = np.full((1, len(self.order)), -np.inf)
        direct[0, rows] = self_similarity
        return np.asarray(self.extend_to_paths(direct)[0])

    def find_intervals(self, positions: Ints, levels: Floats) -> Ints:
        """Return the first and last position, shaped (2, item), whose path similarity to
        `positions[item]` is at least `levels[item]`. No interval contains disconnected rows.
        """
        width = 1 << len(self.adjacent_similarities).bit_length()
        min_tree = np.full(2 * width, -np.inf)
        min_tree[width : width + len(self.adjacent_similarities)] = self.adjacent_similarities
        while width := width // 2:
            children = min_tree[2 * width : 4 * width]
            min_tree[width : 2 * width] = np.minimum(children[::2], children[1::2])
        intervals = np.empty((2, len(positions)), np.int64)
        _find_intervals(
            min_tree, positions, np.maximum(levels, np.finfo(np.float64).min), intervals
        )
        return intervals


@kernel
def _run_kruskal(
    rows: Ints,
    columns: Ints,
    values: Floats,
    lists: tuple[Ints, Ints, Ints],
    adjacent_similarities: Floats,
    order: Ints,
) -> None:
    """Concatenate leaf lists along edges sorted best first. A list's root is its first row."""
    parent, last, next_row = lists
    for edge in range(len(rows)):
        root, other_root = (
            find_root(parent, index(rows[edge])),
            find_root(parent, index(columns[edge])),
        )
        if root != other_root:
            parent[other_root], adjacent_similarities[other_root] = root, values[edge]
            next_row[last[root]], last[root] = other_root, last[other_root]
    position = 0
    for first in range(len(order)):
        row = first if parent[first] == first else -1
        while row >= 0:
            order[position], row = row, next_row[row]
            position += 1


def build_leaf_order(space: Space) -> LeafOrder:
    rows, columns, values = find_spanning_edges(space)
    n, edge_order = space.n, np.argsort(-values, kind="stable")
    order, adjacent_similarities = np.empty(n, np.int64), np.full(n, -np.inf)
    lists = np.arange(n), np.arange(n), np.full(n, -1)
    rows, columns = rows[edge_order].astype(np.int32), columns[edge_order].astype(np.int32)
    _run_kruskal(rows, columns, values[edge_order], lists, adjacent_similarities, order)
    return LeafOrder(order, adjacent_similarities[order])
