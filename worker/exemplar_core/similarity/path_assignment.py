"""Assignment of each row to the exemplar with the highest path similarity.

Ties are common and go to the nearest exemplar. Tied exemplars are contiguous in the leaf order.
"""

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.leaf_order import LeafOrder
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.range_search import (
    RangedSearch,
    compute_kd_order,
    supports_tree_search,
)
from exemplar_core.similarity.space import (
    TIE_TOLERANCE,
    Assignment,
    Space,
    concatenate_fields,
    find_best_columns,
    iterate_chunks,
)

_MIN_FLOAT = np.finfo(np.float64).min


def _compute_tie_threshold(similarities: Floats) -> Floats:
    return np.asarray(np.maximum(similarities - TIE_TOLERANCE * np.abs(similarities), _MIN_FLOAT))


def _select_reported_similarities(
    nearest: Assignment, path_similarities: Floats, report_direct: bool
) -> Assignment:
    """Report the direct similarity if `report_direct` and it exists, else the path similarity."""
    labels, direct = nearest
    similarities = np.where((direct > _MIN_FLOAT / 2) & report_direct, direct, path_similarities)
    return Assignment(labels, np.where(labels < 0, np.nan, similarities))


def select_by_path(path_similarities: Floats, direct: Floats, report_direct: bool) -> Assignment:
    """Assign rows from `path_similarities` and `direct` ones, both shaped (row, exemplar)."""
    best = path_similarities.max(axis=1)
    is_tied = path_similarities >= _compute_tie_threshold(best)[:, None]
    nearest = find_best_columns(np.where(is_tied, np.maximum(direct, _MIN_FLOAT / 2), -np.inf))
    return _select_reported_similarities(nearest, best, report_direct)


def _select_best_per_row(n: int, rows: Ints, labels: Ints, similarities: Floats) -> Assignment:
    """Select the most similar entry for each of `n` rows. Ties go to the lowest label."""
    best, first = np.full(n, -np.inf), np.full(n, np.iinfo(np.int64).max)
    np.fmax.at(best, rows, similarities)
    is_tied = similarities >= _compute_tie_threshold(best)[rows]
    np.minimum.at(first, rows[is_tied], labels[is_tied])
    return Assignment(np.where(best > -np.inf, first, -1), best)


def _find_first_in_intervals(keys: Ints, lows: Ints, highs: Ints) -> Ints:
    """Return the lowest exemplar index whose key is in [lows[i], highs[i]]. One must exist."""
    window_minima = np.argsort(keys)
    starts, ends = np.searchsorted(keys[window_minima], [lows, highs + 1])
    result, width = np.empty(len(lows), np.int64), 1
    # Sparse table: window_minima[i] is the lowest index among `width` exemplars from the i-th.
    while len(window_minima):
        matching = np.flatnonzero((ends - starts) // width == 1)
        result[matching] = np.minimum(
            window_minima[starts[matching]], window_minima[ends[matching] - width]
        )
        window_minima, width = np.minimum(window_minima[:-width], window_minima[width:]), 2 * width
    return result


def _find_nearest_in_intervals(
    space: Space, exemplars: Ints, keys: Ints, rows: Ints, intervals: Ints
) -> Assignment:
    """Find each row's most similar exemplar with a key in its interval.

    A row with an edge to none of them gets the first.
    """
    if supports_tree_search(space):
        search, order = RangedSearch(space, exemplars).set_keys(keys), compute_kd_order(space, rows)
        result = Assignment(np.empty(len(rows), np.int64), np.empty(len(rows)))
        result.labels[order], result.similarities[order] = search.find_in_range(
            rows[order], intervals[0, order], intervals[1, order], -np.inf
        )
    elif isinstance(space, GraphSpace):
        column_labels, item_indices = np.full((2, space.n), -1)
        column_labels[exemplars], item_indices[rows] = (
            np.arange(len(exemplars)),
            np.arange(len(rows)),
        )
        items, labels = item_indices[space.rows], column_labels[space.columns]
        edges = np.flatnonzero((items >= 0) & (labels >= 0))
        lows, highs = intervals[:, items[edges]]
        edges = edges[(lows <= keys[labels[edges]]) & (keys[labels[edges]] <= highs)]
        result = _select_best_per_row(len(rows), items[edges], labels[edges], space.values[edges])
    else:
        parts = []
        for part in iterate_chunks(len(rows), len(exemplars)):
            is_tied = (intervals[0, part, None] <= keys) & (keys <= intervals[1, part, None])
            parts.append(
                find_best_columns(
                    np.where(is_tied, space.compute_similarities(rows[part], exemplars), -np.inf)
                )
            )
        result = Assignment(*concatenate_fields(parts))
    if len(unassigned := np.flatnonzero(result.labels < 0)):
        result.labels[unassigned] = _find_first_in_intervals(keys, *intervals[:, unassigned])
    return result


def assign_by_path(
    space: Space, leaf_order: LeafOrder, exemplars: Ints, report_direct: bool
) -> Assignment:
    """Assign the rows that `leaf_order` was built from."""
    path_similarities, positions = (
        leaf_order.compute_best_path_similarities(exemplars, space.self_similarity),
        leaf_order.positions,
    )
    is_member = path_similarities > -np.inf
    is_member[exemplars] = False
    rows, result = (
        np.flatnonzero(is_member),
        Assignment(np.full(space.n, -1), path_similarities.copy()),
    )
    if len(rows):
        intervals = leaf_order.find_intervals(
            positions[rows], _compute_tie_threshold(path_similarities[rows])
        )
        result.labels[rows], result.similarities[rows] = _find_nearest_in_intervals(
            space, exemplars, positions[exemplars], rows, intervals
        )
    return _select_reported_similarities(result, path_similarities, report_direct).assign_exemplars(
        exemplars, space.self_similarity
    )


def _find_entry_edges(
    space: PointSpace, leaf_order: LeafOrder, exemplar_similarities: Floats, n_new: int
) -> tuple[Floats, Ints, Ints]:
    """Return each new row's best path similarity to an exemplar, and the first edges (new rows,
    fitted rows) of paths to all exemplars that tie for it.

    A new row finds its nearest row in an interval of the leaf order, initially all of it. The rows
    around that one cannot give a better path, so the intervals on either side are searched next.
    """
    positions, fitted = (
        leaf_order.positions,
        space.take_rows(np.arange(n_new, space.n)).find_unique_rows()[0],
    )
    search = RangedSearch(space, n_new + fitted).set_keys(positions[fitted])
    rows, best, edge_batches = (
        compute_kd_order(space, np.arange(n_new)),
        np.full(n_new, -np.inf),
        [],
    )
    lows: Ints = np.zeros(n_new, np.int64)
    highs: Ints = np.full(n_new, len(positions) - 1)
    while len(rows):
        columns, direct = search.find_in_range(rows, lows, highs, best[rows])
        is_found = columns >= 0
        rows, lows, highs = rows[is_found], lows[is_found], highs[is_found]
        columns, direct = fitted[columns[is_found]], direct[is_found]
        path_similarities = np.minimum(direct, exemplar_similarities[columns])
        np.maximum.at(best, rows, path_similarities)
        edge_batches.append((rows, columns, path_similarities))
        levels = np.where(
            path_similarities < direct, np.nextafter(path_similarities, np.inf), path_similarities
        )
        first, last = leaf_order.find_intervals(positions[columns], levels)
        rows, lows, highs = np.tile(rows, 2), np.append(lows, last + 1), np.append(first - 1, highs)
        rows, lows, highs = (array[lows <= highs] for array in (rows, lows, highs))
    rows, columns, path_similarities = concatenate_fields(edge_batches)
    is_tied = path_similarities >= _compute_tie_threshold(best)[rows]
    return best, rows[is_tied], columns[is_tied]


def assign_new_points(
    space: PointSpace, leaf_order: LeafOrder, exemplars: Ints, report_direct: bool
) -> Assignment:
    """Assign the new rows of `space`, which precede those of `leaf_order`."""
    n_new, positions = space.n - len(leaf_order.order), leaf_order.positions
    best, rows, columns = _find_entry_edges(
        space, leaf_order, leaf_order.compute_best_path_similarities(exemplars, 0.0), n_new
    )
    intervals = leaf_order.find_intervals(positions[columns], _compute_tie_threshold(best)[rows])
    labels, direct = _find_nearest_in_intervals(
        space, n_new + exemplars, positions[exemplars], rows, intervals
    )
    nearest = _select_best_per_row(n_new, rows, labels, np.fmax(direct, _MIN_FLOAT / 2))
    return _select_reported_similarities(nearest, best, report_direct)
