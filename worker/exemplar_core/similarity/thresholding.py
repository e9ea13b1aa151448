"""Restriction of a space to the pairs within a threshold, or from rows to candidates."""

from dataclasses import replace

from exemplar_core.interface.arrays import Ints
from exemplar_core.similarity.edge_lists import (
    MAX_GRAPH_EDGES,
    TREE_NEIGHBOR_COUNT,
    build_bipartite_graph,
    estimate_edge_count,
)
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.matrix import MatrixSpace
from exemplar_core.similarity.pairwise import PairwiseSpace
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.rectangle import RectangleSpace
from exemplar_core.similarity.space import Space


def apply_threshold(space: Space, min_similarity: float) -> Space:
    """Return `space` with the pairs below `min_similarity` also forbidden."""
    if isinstance(space, GraphSpace):
        return space.with_min_similarity(min_similarity, space.values.dtype)
    if isinstance(space, RectangleSpace):
        return space.with_min_similarity(min_similarity)
    if isinstance(space, MatrixSpace):
        view = space.view
        return MatrixSpace(view.values, view.factor < 0, max(min_similarity, view.min_similarity))
    if isinstance(space, PairwiseSpace):
        return space.with_max_distance(min(space.max_distance, -min_similarity))
    assert isinstance(space, PointSpace)
    return replace(space, max_distance=min(space.max_distance, -min_similarity))


def convert_to_graph_if_sparse(space: Space, rows: Ints, columns: Ints) -> Space:
    """Return a graph from `rows` to `columns` if it has few edges, in total or per row."""
    if isinstance(space, GraphSpace):
        return space
    is_sparse = estimate_edge_count(space, rows, columns) <= max(
        MAX_GRAPH_EDGES, TREE_NEIGHBOR_COUNT * len(rows)
    )
    return build_bipartite_graph(space, rows, columns) if is_sparse else space
