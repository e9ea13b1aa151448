"""Computes 2D positions for the rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from exemplar_core import Edges, Points, Strings
from exemplar_core.preprocessing.encoding import learn_encoding
from exemplar_worker.plots.scene import Scene
from exemplar_worker.plots.style import sample_rows
from exemplar_worker.plots.text import fit_text

MAX_ROWS = 100_000
MAX_LANDMARKS = 200
# A projection is used if this fraction of rows have their nearest neighbor in the same cluster.
MIN_NEIGHBOR_AGREEMENT = 0.7


@dataclass
class Positions:
    rows: NDArray[Any]
    """The rows that are shown, ascending."""
    xy: NDArray[Any]
    axis_names: tuple[str, str] | None = None
    """None for a projection, whose axes have no meaning."""
    aspect: float | None = 1.0
    """The display length of a y unit relative to an x unit. None if the units differ."""
    cofactors: tuple[float, float] = (0, 0)
    """The cofactor of the job's asinh transform for each axis, or 0 for a linear axis."""


def find_positions(scene: Scene) -> Positions | None:
    """Return 2D positions, or None if they would not separate the clusters."""
    data = scene.data
    if isinstance(data, Points) and data.values.shape[1] <= 2 and data.categorical is None:
        return _get_input_coordinates(scene, data)
    if isinstance(data, Edges | Strings) or scene.is_rectangular:
        return None
    positions = _project_rows(scene)
    return (
        positions
        if positions and _compute_neighbor_agreement(scene, positions) >= MIN_NEIGHBOR_AGREEMENT
        else None
    )


def _select_rows(scene: Scene, rows: NDArray[Any], max_rows: int) -> NDArray[Any]:
    """Return a sorted sample of `rows`, plus the exemplars and the heaviest rows."""
    selections = [sample_rows(rows, max_rows), scene.exemplars[scene.find_heaviest(max_rows)]]
    if scene.is_weighted and len(rows) > max_rows:
        selections.append(
            rows[np.argpartition(-scene.weights[rows], max_rows // 10)[: max_rows // 10]]
        )
    return np.unique(np.concatenate(selections))


def _get_input_coordinates(scene: Scene, points: Points) -> Positions:
    values = points.values
    rows = _select_rows(scene, np.arange(len(values)), MAX_ROWS)
    xy = np.array(values[rows], np.float64)
    # Missing values are imputed with the column mean. Rows that the job dropped are omitted.
    is_missing = np.isnan(xy)
    xy = np.where(is_missing, np.nansum(xy, 0) / np.maximum((~is_missing).sum(0), 1), xy)
    is_shown = ~is_missing.any(1) | (scene.labels[rows] >= 0)
    rows, xy = rows[is_shown], xy[is_shown]
    if points.metric == "haversine":
        middle_latitude = np.clip((xy[:, 0].min() + xy[:, 0].max()) / 2, -75, 75)
        aspect = 1 / np.cos(np.radians(middle_latitude))
        return Positions(rows, xy[:, ::-1], ("longitude", "latitude"), aspect)
    names = [fit_text(name, 28) for name in points.column_names or ("column 0", "column 1")]
    encoding = learn_encoding(points)
    cofactors = encoding.knees
    if values.shape[1] == 1:
        row_axis = "row" if scene.group is None else "row of the group"
        return Positions(rows, np.c_[xy, rows], (names[0], row_axis), None, (cofactors[0], 0))
    ranges = np.ptp(xy, axis=0)
    is_unscaled = (
        not cofactors.any() and (encoding.divisor == 1).all() and (encoding.weights == 1).all()
    )
    is_to_scale = is_unscaled and ranges.max() < 4 * ranges.min()
    return Positions(rows, xy, (names[0], names[1]), 1 if is_to_scale else None, tuple(cofactors))


def _project_rows(scene: Scene) -> Positions | None:
    schema = scene.job.spec.schema
    n_landmarks = min(int(scene.max_pairs**0.5 / 4), MAX_LANDMARKS)
    rows = _select_rows(scene, np.flatnonzero(scene.labels >= 0), scene.max_pairs // n_landmarks)
    landmarks = sample_rows(rows, n_landmarks)
    similarities = scene.compare_rows(rows, landmarks)
    diagonal = (np.searchsorted(rows, landmarks), np.arange(len(landmarks)))
    similarities[diagonal] = np.nanmin(similarities, initial=0)
    if len(rows) < 3 or np.isnan(similarities).any():
        return None
    similarities[diagonal] = similarities.max() if schema.is_similarity else 0
    distances = similarities.max() - similarities
    distances /= distances.max() or 1
    # These metrics are already squared distances, as are most similarity matrices.
    is_squared = schema.metric in ("sqeuclidean", "cosine", "correlation") or schema.is_similarity
    return Positions(
        rows, _compute_landmark_mds(distances if is_squared else distances**2, diagonal[0])
    )


def _compute_landmark_mds(squared_distances: NDArray[Any], landmarks: NDArray[Any]) -> NDArray[Any]:
    """Return (n, 2) coordinates by landmark MDS. `squared_distances` is (n, len(landmarks))."""
    landmark_block = (squared_distances[landmarks] + squared_distances[landmarks].T) / 2
    means = landmark_block.mean(0)
    values, vectors = np.linalg.eigh(-(landmark_block - means - means[:, None] + means.mean()) / 2)
    values, vectors = values[:-3:-1], vectors[:, :-3:-1]
    scales = np.where(values > 1e-9, 1 / np.sqrt(np.maximum(values, 1e-9)), 0)
    xy: NDArray[Any] = (means - squared_distances) @ (vectors * scales) / 2
    return xy


def _compute_neighbor_agreement(scene: Scene, positions: Positions) -> float:
    """Return the fraction of positions whose nearest neighbor has the same label. Duplicates
    count once, or they would be each other's neighbors."""
    unique_xy, first_indices = np.unique(positions.xy.round(9), axis=0, return_index=True)
    if len(unique_xy) < 3:
        return 0
    labels = scene.labels[positions.rows[first_indices]]
    return float((labels[KDTree(unique_xy).query(unique_xy, 2)[1][:, 1]] == labels).mean())
