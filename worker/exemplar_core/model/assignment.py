"""Assigning new rows to one part of a model, by its metric, threshold and assignment rule."""

from collections.abc import Callable

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.inputs import Data, Edges, Matrix
from exemplar_core.interface.results import Model
from exemplar_core.jobs.candidates import count_rows
from exemplar_core.model.building import build_joint_space, check_width
from exemplar_core.runtime.simd import LANES
from exemplar_core.similarity.geodesic import Neighborhood
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.leaf_order import LeafOrder
from exemplar_core.similarity.matrix import MatrixView
from exemplar_core.similarity.path_assignment import assign_new_points, select_by_path
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.range_search import compute_kd_order, supports_tree_search
from exemplar_core.similarity.space import (
    TIE_TOLERANCE,
    Assignment,
    Space,
    concatenate_fields,
    find_best_columns,
    iterate_chunks,
)
from exemplar_core.similarity.thresholding import apply_threshold

# Maps indices of new rows to their similarities, shape (rows, anchors).
Compare = Callable[[Ints], Floats]
# Maps one anchor index per new row to the row's similarity to that anchor.
ToAnchors = Callable[[Ints], Floats]


def _assign_geodesic(model: Model, anchors: Ints, lengths: Floats) -> Assignment:
    """Assign by the shortest path through an anchor. `anchors` and `lengths` are (rows, edges)."""
    to_exemplar = model.arrays["similarities"][anchors]
    similarities = np.where(np.isnan(to_exemplar), -np.inf, to_exemplar) - lengths
    best = similarities.max(axis=1, keepdims=True)
    is_tied = similarities >= best - TIE_TOLERANCE * np.abs(best)
    first = np.where(is_tied, anchors, len(model.arrays["labels"]) - 1).min(axis=1)
    is_assigned = best[:, 0] > -np.inf
    labels = np.where(is_assigned, model.arrays["labels"][first], -1)
    return Assignment(labels, np.where(is_assigned, best[:, 0], np.nan))


def _load_leaf_order(model: Model) -> tuple[LeafOrder, Ints]:
    """Return the stored leaf order, and the exemplars' indices among the anchors."""
    arrays = model.arrays
    exemplars = np.searchsorted(arrays["anchors"], arrays["exemplars"])
    return LeafOrder(arrays["chain_order"], arrays["chain_steps"]), exemplars


def _assign_by_neighbor(
    model: Model, nearest: Assignment, to_anchors: ToAnchors | None
) -> Assignment:
    """Assign the nearest anchor's label. A row with no direct similarity to that exemplar reports
    the minimum similarity along the path."""
    arrays, (anchors, to_neighbor) = model.arrays, nearest
    labels = np.where(anchors >= 0, arrays["labels"][anchors], -1)
    similarities = np.minimum(to_neighbor, arrays["similarities"][anchors])
    if to_anchors and arrays["is_direct"].all():
        direct = to_anchors(np.searchsorted(arrays["anchors"], arrays["exemplars"])[labels])
        similarities = np.where((labels >= 0) & (direct > -np.inf), direct, similarities)
    return Assignment(labels, similarities)


def _apply_rule(model: Model, direct: Floats) -> Assignment:
    """Apply the model's assignment rule to the similarities `direct`, shape (rows, anchors)."""
    rule = model.settings["rule"]
    if rule == "neighbor":
        return _assign_by_neighbor(
            model,
            find_best_columns(direct),
            lambda indices: direct[np.arange(len(indices)), indices],
        )
    if rule == "nearest":
        return find_best_columns(direct)
    if rule == "geodesic":
        lengths = Neighborhood(*model.arrays["neighbourhood"]).compute_edge_lengths(direct)
        return _assign_geodesic(model, np.arange(direct.shape[1]), lengths)
    leaf_order, exemplars = _load_leaf_order(model)
    path_similarities = leaf_order.extend_to_paths(direct)
    return select_by_path(
        path_similarities[:, exemplars], direct[:, exemplars], report_direct=rule == "path"
    )


def _assign_by_search(model: Model, space: PointSpace, new_count: int) -> Assignment:
    """Apply a path-based rule by tree search, without comparing every row with every anchor."""
    rule, new_rows = model.settings["rule"], np.arange(new_count)
    if rule == "neighbor":
        order = compute_kd_order(space, new_rows)
        labels, to_neighbor = space.find_k_nearest(np.arange(new_count, space.n), 1, order)
        nearest = Assignment(*(values[order.argsort(), 0] for values in (labels, to_neighbor)))
        return _assign_by_neighbor(
            model,
            nearest,
            lambda indices: space.compute_pair_similarities(new_rows, new_count + indices),
        )
    if rule != "geodesic":
        return assign_new_points(space, *_load_leaf_order(model), report_direct=rule == "path")
    assignment = Assignment(np.empty(new_count, np.int64), np.empty(new_count))
    anchors, inverse = space.take_rows(np.arange(new_count, space.n)).find_unique_rows()
    for rows, indices, lengths in Neighborhood(
        *model.arrays["neighbourhood"]
    ).generate_nearest_edges(
        space, compute_kd_order(space, new_rows), new_count + anchors, np.bincount(inverse)
    ):
        assignment.labels[rows], assignment.similarities[rows] = _assign_geodesic(
            model, anchors[indices], lengths
        )
    return assignment


def _assign_in_chunks(model: Model, n: int, compare: Compare) -> Assignment:
    sizes = n, len(model.arrays["anchors"]), 4 * LANES
    return Assignment(
        *concatenate_fields(_apply_rule(model, compare(rows)) for rows in iterate_chunks(*sizes))
    )


def _assign_edges(model: Model, edges: Edges, threshold: float) -> Assignment:
    anchors, shape = model.arrays["anchors"], (edges.n, model.settings["n"])
    graph = GraphSpace.from_rectangular_edges(edges.source, edges.target, edges.similarity, shape)
    graph = graph.with_min_similarity(threshold, edges.similarity.dtype)
    if model.settings["rule"] == "nearest":
        return graph.find_nearest_exemplars(anchors)
    if model.settings["rule"] == "neighbor":
        return _assign_by_neighbor(model, graph.find_nearest_exemplars(anchors), None)
    return _assign_in_chunks(model, edges.n, lambda rows: graph.compute_similarities(rows, anchors))


def _assign_in_space(model: Model, space: Space, new_count: int) -> Assignment:
    """Assign the first `new_count` rows of `space`; its remaining rows are the anchors."""
    anchors = np.arange(new_count, space.n)
    if model.settings["rule"] == "nearest":
        return space.find_nearest_columns(np.arange(new_count), anchors)
    if supports_tree_search(space):
        return _assign_by_search(model, space, new_count)
    return _assign_in_chunks(
        model, new_count, lambda rows: space.compute_similarities(rows, anchors)
    )


def _assign_data(model: Model, data: Data, threshold: float) -> Assignment:
    n, anchors = count_rows(data), model.arrays["anchors"]
    if isinstance(data, Edges):
        return _assign_edges(model, data, threshold)
    if isinstance(data, Matrix):
        check_width(data.values.shape[1], model.settings["n"], "values")
        view = MatrixView(data.values, data.is_distance, threshold)
        return _assign_in_chunks(
            model, n, lambda rows: view.to_similarities(view.values[np.ix_(rows, anchors)])
        )
    (kept, space), assignment = (
        build_joint_space(model, data),
        Assignment(np.full(n, -1), np.full(n, np.nan)),
    )
    if len(kept):
        assignment.labels[kept], assignment.similarities[kept] = _assign_in_space(
            model, apply_threshold(space, threshold), len(kept)
        )
    return assignment


def assign_new_rows(model: Model, data: Data) -> Assignment:
    """Assign the rows of `data`. A path-based rule thresholds only its final similarity."""
    stored = model.settings["min_similarity"]
    threshold = -np.inf if stored is None else stored
    if model.settings["rule"] == "nearest":
        return _assign_data(model, data, threshold)
    labels, similarities = _assign_data(model, data, -np.inf)
    is_outlier = similarities < threshold - TIE_TOLERANCE * abs(threshold)
    return Assignment(np.where(is_outlier, -1, labels), np.where(is_outlier, np.nan, similarities))
