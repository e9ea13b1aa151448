"""Similarity matrices and silhouette scores, computed from a fitted model."""

from typing import Any

import numpy as np
from scipy import sparse

from exemplar_core import Clustering, Data, Edges, Matrix, Model
from exemplar_core.interface.arrays import Ints
from exemplar_core.model.building import build_joint_space
from exemplar_core.runtime import memory
from exemplar_core.scores.silhouette import SilhouetteScorer
from exemplar_core.similarity.space import Space

WORST_SCORE = -1.0


def _build_space(model: Model, data: Any) -> tuple[Ints, Space]:
    """Return the rows not dropped for missing values, and their space with the fit's encoding."""
    kept, joint = build_joint_space(model, data)
    return kept, joint.take_rows(np.arange(len(kept)))


def compute_similarities(model: Model, data: Data) -> Any:
    if isinstance(data, Edges):
        return sparse.csr_array((data.similarity, (data.source, data.target)), (data.n, data.n))
    if isinstance(data, Matrix):
        return 0 - data.values if data.is_distance else data.values
    (kept, space), n = _build_space(model, data), len(data.values)
    memory.require_bytes(2 * 8 * n * n, "`affinity_matrix_`")
    matrix, rows = np.full((n, n), np.nan), np.arange(len(kept))
    matrix[np.ix_(kept, kept)] = space.compute_similarities(rows, rows)
    return matrix


def _compute_simplified_silhouette(fit: Clustering, data: Matrix | Edges, labels: Ints) -> float:
    """Score by distances to exemplars, since `data` has no distances between new rows."""
    rows: Ints
    if isinstance(data, Matrix):
        exemplar_similarities = data.values[:, fit.exemplars] * (-1 if data.is_distance else 1)
        rows, clusters = np.nonzero(~np.isnan(exemplar_similarities))
        values = exemplar_similarities[rows, clusters]
    else:
        is_used = np.isin(data.target, fit.exemplars)
        rows, values = data.source[is_used], data.similarity[is_used]
        clusters = np.searchsorted(fit.exemplars, data.target[is_used])
    distances = np.maximum(fit.similarities[fit.exemplars[0]] - values, 0)
    own_distances, other_distances = np.full((2, len(labels)), np.inf)
    is_own = clusters == labels[rows]
    own_distances[rows[is_own]] = distances[is_own]
    np.minimum.at(other_distances, rows[~is_own], distances[~is_own])
    scores = np.where(
        own_distances < other_distances,
        1 - own_distances / other_distances,
        other_distances / own_distances - 1,
    )
    return float(np.nan_to_num(scores)[labels >= 0].sum() / len(labels))


def compute_silhouette(fit: Clustering, data: Data, labels: Ints) -> float:
    """Return the mean silhouette of `data` under `labels`. Unassigned rows count as 0."""
    is_assigned = labels >= 0
    used, inverse_index = np.unique(labels[is_assigned], return_inverse=True)
    if len(used) < 2:
        return WORST_SCORE
    if isinstance(data, Matrix | Edges):
        return _compute_simplified_silhouette(fit, data, labels)
    kept, space = _build_space(fit.model, data)
    is_squared = fit.parameters.get("silhouette_metric") == "sqeuclidean"
    assigned = space.take_rows(np.flatnonzero(is_assigned[kept]))
    silhouettes = SilhouetteScorer(assigned, None, is_squared).score_labels(
        inverse_index, len(used)
    )
    # The result is None only if all clusters are singletons, which score 0.
    return silhouettes.mean * float(is_assigned.mean()) if silhouettes else 0.0
