"""The distances or similarities, with the rows in cluster order."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter
from numpy.typing import NDArray

from exemplar_core import Edges
from exemplar_worker.plots.cluster_ordering import order_by_similarity
from exemplar_worker.plots.scene import Scene, create_scene_panels
from exemplar_worker.plots.style import add_header
from exemplar_worker.plots.text import fit_text, format_tick

MAX_RESOLUTION = 700
MAX_GRAPH_RESOLUTION = 350
MAX_CLUSTERS = 100
MAX_LABEL_LINES = 85


def draw_heatmap(job_scene: Scene) -> Figure:
    scenes = job_scene.split_by_group()
    figure, panels, note = create_scene_panels(
        scenes, (11, 8.5) if len(job_scene.exemplars) < 30 else (14.5, 11)
    )
    notes = ["rows in cluster order, the closest to the exemplar first", note]
    for axes, scene in zip(panels, scenes, strict=True):
        notes += _draw_panel(axes, scene, 1 if len(scenes) == 1 else 0.35)
    return add_header(figure, job_scene.headline, notes)


def _draw_panel(axes: Axes, scene: Scene, panel_scale: float) -> list[str]:
    shown = order_by_similarity(scene, scene.find_heaviest(MAX_CLUSTERS))
    cluster_ranks = np.zeros(len(scene.exemplars), np.int64)
    cluster_ranks[shown] = np.arange(len(shown))
    members = scene.find_members(shown)
    graph = scene.data if isinstance(scene.data, Edges) and not scene.is_rectangular else None
    resolution = int(min(MAX_RESOLUTION * panel_scale, scene.max_pairs**0.5))
    rows = members if graph else _sample_by_weight(members, scene.weights[members], resolution)
    rows = rows[np.lexsort((rows, -scene.similarities[rows], cluster_ranks[scene.labels[rows]]))]
    labels, notes = scene.labels[rows], [scene.format_truncation_note(shown)]
    if graph:
        cells = _max_pool_edges(graph, rows)
        notes.append("each cell shows the best link among its rows" * (len(cells) < len(rows)))
    else:
        distinct, inverse_index = np.unique(rows, return_inverse=True)
        notes.append(f"each is as high as its {scene.weight_name}" * scene.is_weighted)
        notes.append("a sample of the rows" * (len(distinct) < len(members)))
        if scene.job.candidates:
            # A candidate's column is as wide as its cluster, so the clusters lie on the diagonal.
            cells = scene.compare_to_exemplars(distinct, shown)[
                np.ix_(inverse_index, cluster_ranks[labels])
            ]
        else:
            cells = scene.compare_rows(distinct, distinct)
            is_similarity = scene.job.spec.schema.is_similarity
            np.fill_diagonal(cells, np.nanmax(cells) if is_similarity else 0)
            cells = cells[np.ix_(inverse_index, inverse_index)]
    _draw_matrix(axes, scene, cells, len(rows))
    _mark_clusters(axes, scene, labels, panel_scale)
    axes.set_xlabel("the candidates that serve them" if scene.job.candidates else "the same rows")
    return [*notes, "white pairs have no link" * bool(np.isnan(cells).any())]


def _sample_by_weight(rows: NDArray[Any], weights: NDArray[Any], count: int) -> NDArray[Any]:
    """Sample `count` rows, one per stratum of equal weight. A heavy row may repeat."""
    if not weights.any() or (len(rows) <= count and not np.ptp(weights)):
        return rows[:count]
    cumulative_weights = np.cumsum(weights / weights.max())
    offsets = (
        (np.arange(count) + np.random.default_rng(0).random(count)) * cumulative_weights[-1] / count
    )
    return np.asarray(rows[np.searchsorted(cumulative_weights, offsets)])


def _max_pool_edges(graph: Edges, rows: NDArray[Any]) -> NDArray[Any]:
    """Downsample the adjacency matrix by block maximum, since a row sample would miss the edges."""
    resolution = min(len(rows), MAX_GRAPH_RESOLUTION)
    cell = np.full(graph.n, resolution)
    cell[rows] = np.arange(len(rows)) * resolution // len(rows)
    cells = np.full((resolution + 1) ** 2, -np.inf)
    similarities = np.where(graph.source == graph.target, -np.inf, graph.similarity)
    np.maximum.at(cells, cell[graph.source] * (resolution + 1) + cell[graph.target], similarities)
    square = cells.reshape(resolution + 1, -1)[:resolution, :resolution]
    square = square if graph.directed else np.maximum(square, square.T)
    return np.where(np.isinf(square), np.nan, square)


def _draw_matrix(axes: Axes, scene: Scene, cells: NDArray[Any], n_rows: int) -> None:
    schema, colormap = scene.job.spec.schema, colormaps["viridis"]
    values = cells[~np.isnan(cells)]
    # Clip the color range, or distant pairs would leave little contrast among near ones.
    low, high = np.quantile(values, [0.1, 0.999]) if len(values) else (-1, 0)
    label, extend = "similarity", "min"
    if not schema.is_similarity:
        cells, colormap, low, high = -cells, colormap.reversed(), 0, -low or 1
        unit = "km" if schema.metric == "haversine" else schema.metric
        label, extend = f"distance ({unit})" if unit else "distance", "max"
    image = axes.imshow(
        cells,
        cmap=colormap.with_extremes(bad="white"),
        vmin=low,
        vmax=high,
        extent=(0, n_rows, n_rows, 0),
        interpolation="nearest",
        aspect="auto",  # with a fixed aspect, long labels overflow the figure
    )
    axes.figure.colorbar(
        image, label=label, extend=extend, format=FuncFormatter(format_tick), shrink=0.7, pad=0.02
    )
    axes.spines[:].set_visible(True)


def _mark_clusters(axes: Axes, scene: Scene, labels: NDArray[Any], panel_scale: float) -> None:
    """Outline and label each cluster's diagonal block. `labels` is in display order."""
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    sizes = np.diff(starts, append=len(labels))
    boxes = [Rectangle((s, s), n, n) for s, n in zip(starts.tolist(), sizes.tolist(), strict=True)]
    axes.add_collection(
        PatchCollection(boxes, fc="none", ec="#e8402a", lw=1 if len(boxes) < 60 else 0.6)
    )
    centers, labeled = starts + sizes / 2, list[int]()
    line_height = len(labels) / (
        MAX_LABEL_LINES * panel_scale * (0.65 if len(scene.exemplars) < 30 else 1)
    )
    for block in np.argsort(-sizes, kind="stable"):
        if (np.abs(centers[labeled] - centers[block]) >= line_height).all():
            labeled.append(block)
    names = [
        fit_text(name, max(24 * panel_scale, 10))
        for name in scene.get_display_names(labels[starts[labeled]])
    ]
    axes.set_yticks(centers[labeled], names, fontsize=8)
    axes.set_xticks([])
