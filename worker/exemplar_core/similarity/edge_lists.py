"""Build a graph of the permitted pairs between given rows and columns.

`floors[row]`, where given, is the minimum similarity of that row's edges.
"""

from collections.abc import Iterator

import numpy as np

from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.runtime.memory import require_bytes
from exemplar_core.runtime.seeding import create_generator
from exemplar_core.similarity.graph import BYTES_PER_EDGE, GraphSpace
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.space import Space, concatenate_fields, iterate_chunks

# A graph with up to this many edges is solved in a few seconds.
MAX_GRAPH_EDGES = 2_500_000
# A bounding-box tree finds this many nearest columns much faster than a full scan.
TREE_NEIGHBOR_COUNT = 8
_SAMPLED_PAIRS = 100_000


def sample_similarities(space: Space, rows: Ints, columns: Ints) -> tuple[Ints, Floats]:
    """Return (rows, similarities) of all pairs, or of a fixed-seed sample if there are many."""
    if len(rows) * len(columns) <= _SAMPLED_PAIRS:
        return np.repeat(rows, len(columns)), space.compute_similarities(rows, columns).ravel()
    rng = create_generator()
    rows, columns = (rng.choice(indices, _SAMPLED_PAIRS) for indices in (rows, columns))
    return rows, space.compute_pair_similarities(rows, columns)


def _is_edge(rows: Ints, similarities: Floats, floors: Floats | None) -> Bools:
    is_permitted = similarities > -np.inf
    return is_permitted if floors is None else is_permitted & (similarities >= floors[rows])


def estimate_edge_count(
    space: Space, rows: Ints, columns: Ints, floors: Floats | None = None
) -> float:
    if not (pair_count := len(rows) * len(columns)):
        return 0.0
    return float(_is_edge(*sample_similarities(space, rows, columns), floors).mean()) * pair_count


def compute_rank_floors(space: Space, exemplars: Ints, rank: int) -> Floats:
    """Return each row's similarity to its `rank`-th nearest exemplar, or -inf if it has fewer."""
    floors = np.full(space.n, -np.inf)
    for rows in iterate_chunks(space.n if len(exemplars) >= rank else 0, len(exemplars)):
        floors[rows] = np.partition(space.compute_similarities(rows, exemplars), -rank, axis=1)[
            :, -rank
        ]
    return floors


def _generate_edge_batches(
    space: Space, rows: Ints, columns: Ints, floors: Floats | None
) -> Iterator[tuple[Ints, Ints, Floats]]:
    yield rows[:0], columns[:0], np.empty(0)
    should_use_tree = floors is None and len(rows) and len(columns) > TREE_NEIGHBOR_COUNT**2
    if should_use_tree and isinstance(space, PointSpace) and not space.is_complete:
        labels, similarities = space.find_k_nearest(columns, TREE_NEIGHBOR_COUNT, rows)
        has_more = labels[:, -1] >= 0
        row_indices, ranks = np.nonzero((labels >= 0) & ~has_more[:, None])
        yield (
            rows[row_indices],
            columns[labels[row_indices, ranks]],
            similarities[row_indices, ranks],
        )
        rows = rows[has_more]

    for part in iterate_chunks(len(rows), len(columns)):
        similarities = space.compute_similarities(rows[part], columns)
        row_indices, column_indices = np.nonzero(_is_edge(rows[part, None], similarities, floors))
        yield (
            rows[part[row_indices]],
            columns[column_indices],
            similarities[row_indices, column_indices],
        )


def build_bipartite_graph(
    space: Space, rows: Ints, columns: Ints, floors: Floats | None = None
) -> GraphSpace:
    """Return a graph on all rows of `space` with only the edges from `rows` to `columns`."""
    require_bytes(
        int(estimate_edge_count(space, rows, columns, floors)) * BYTES_PER_EDGE, "its links"
    )
    sources, targets, values = concatenate_fields(
        _generate_edge_batches(space, rows, columns, floors)
    )
    graph = GraphSpace.from_edges(sources, targets, values, space.n, directed=True)
    graph.self_similarity = space.self_similarity
    return graph
