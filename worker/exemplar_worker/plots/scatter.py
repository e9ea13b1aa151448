"""The scatter plot: rows colored by cluster, with the exemplars outlined and labeled."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from matplotlib.ticker import FixedLocator, NullLocator
from matplotlib.transforms import Bbox
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2
from scipy.spatial import KDTree

from exemplar_worker.plots.positions import Positions
from exemplar_worker.plots.scene import Scene
from exemplar_worker.plots.style import (
    MUTED_COLOR,
    PALETTE,
    POINTS_PER_INCH,
    SATURATED_COLOR_COUNT,
    UNASSIGNED_COLOR,
    sample_rows,
)
from exemplar_worker.plots.text import fit_text, format_amount, format_tick, measure_width

MAX_SPOKES = 1_500
MAX_LABELS = 60
# Above this count, clusters are too small to distinguish, so they are colored by k-means region.
MAX_COLORED_CLUSTERS, REGION_COUNT = 500, 36
MAX_UNUSED_CANDIDATES = 5_000
# Marker areas, in square points.
MAX_AREA, MIN_AREA, MAX_TOTAL_AREA = 700, 2.0, 45_000
# Directions from an exemplar to its label, in order of preference.
LABEL_DIRECTIONS = (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)


def draw_scatter(axes: Axes, scene: Scene, layout: Positions) -> list[str]:
    """Draw everything except the labels. Return notes for the subtitle."""
    labels, centers = scene.labels[layout.rows], _get_exemplar_xy(scene, layout)
    shown = np.flatnonzero(~np.isnan(centers[:, 0]))
    colors = PALETTE[_assign_colors(_apply_asinh(centers, layout), shown)]
    _set_axes(axes, layout)
    if len(labels) <= MAX_SPOKES:
        assigned = np.flatnonzero(labels >= 0)
        spokes = list(np.stack([layout.xy[assigned], centers[labels[assigned]]], axis=1))
        axes.add_collection(
            LineCollection(spokes, colors=colors[labels[assigned]], lw=0.5, alpha=0.3)
        )
    areas = _compute_marker_areas(axes, scene, layout)
    min_area = areas.min()
    for color, has_color in [(UNASSIGNED_COLOR, labels < 0)] + [
        (color, np.append((colors == color).all(axis=1), False)[labels]) for color in PALETTE
    ]:
        # Markers of one colour and size are drawn many times faster.
        x, y = layout.xy[has_color & (areas == min_area)].T
        axes.plot(x, y, "o", color=color, ms=np.sqrt(min_area), mew=0, zorder=2)
        if (is_larger := has_color & (areas > min_area)).any():
            x, y = layout.xy[is_larger].T
            axes.scatter(x, y, areas[is_larger], color=color, lw=0, alpha=0.6, zorder=2)

    unused = _get_unused_candidate_xy(scene, layout)
    square_area = float(np.clip(900 / max(len(unused), 1) ** 0.68, 4, 24))
    x, y = unused.T
    axes.scatter(x, y, s=square_area, marker="s", fc="none", ec=MUTED_COLOR, lw=0.6, zorder=2.5)
    exemplar_area = _compute_exemplar_area(scene)
    edge_width = 1.4 if exemplar_area > 40 else 0.7 if exemplar_area > 10 else 0.3
    x, y = centers[shown].T
    axes.scatter(x, y, s=exemplar_area, c=colors[shown], ec="black", lw=edge_width, zorder=3)
    return [
        "exemplars are ringed",
        "neighbouring clusters share a colour" * (len(shown) > MAX_COLORED_CLUSTERS),
        "unassigned rows are grey" * bool((labels < 0).any()),
        "squares are unused candidates" * bool(len(unused)),
        "laid out by multidimensional scaling" * (layout.axis_names is None),
        "a sample of the rows" * bool(len(layout.rows) < (scene.labels >= 0).sum()),
    ]


def _get_exemplar_xy(scene: Scene, layout: Positions) -> NDArray[Any]:
    """Return each exemplar's position, or NaN if it is not shown."""
    indices = np.searchsorted(layout.rows, scene.exemplars).clip(max=len(layout.rows) - 1)
    return np.where((layout.rows[indices] == scene.exemplars)[:, None], layout.xy[indices], np.nan)


def _apply_asinh(xy: NDArray[Any], layout: Positions) -> NDArray[Any]:
    pairs = zip(xy.T, layout.cofactors, strict=True)
    return np.column_stack(
        [np.arcsinh(values / cofactor) if cofactor else values for values, cofactor in pairs]
    )


def _compute_exemplar_area(scene: Scene) -> float:
    return float(np.clip(900 / len(scene.exemplars) ** 0.68, 4, 60 if scene.is_weighted else 120))


def _compute_marker_areas(axes: Axes, scene: Scene, layout: Positions) -> NDArray[Any]:
    """Return each row's marker area, and add a legend if the rows are weighted."""
    panel_scale = 1 if scene.group is None else 0.35
    weights = scene.weights[layout.rows]
    if not scene.is_weighted or not (max_weight := weights.max()):
        return np.full(len(weights), np.clip(panel_scale * 25_000 / len(weights) ** 0.85, 1.5, 40))
    fractions = weights / max_weight
    max_area = panel_scale * min(MAX_AREA, MAX_TOTAL_AREA / fractions.sum())
    keys = float(f"{max_weight:.1g}") / np.array([1, 4, 20])
    handles = [
        Line2D(
            [], [], ls="", marker="o", c=UNASSIGNED_COLOR, mew=0, ms=size, label=format_amount(key)
        )
        for key, size in zip(keys, np.sqrt(max_area * (keys / max_weight)), strict=True)
        if size**2 >= MIN_AREA
    ]
    if handles:
        legend_style: dict[str, Any] = {
            "loc": "upper left",
            "bbox_to_anchor": (1, 1),
            "frameon": False,
        }
        axes.legend(
            handles=handles,
            title=scene.weight_name,
            labelspacing=1.8,
            handletextpad=1.2,
            fontsize=8,
            **legend_style,
        )
    return np.asarray(np.maximum(max_area * fractions, MIN_AREA))


def _set_axes(axes: Axes, layout: Positions) -> None:
    axes.margins(0.05)
    if layout.aspect:
        axes.set_aspect(layout.aspect, adjustable="datalim")
    if layout.axis_names is None:
        axes.set_axis_off()
        return
    axis_settings = zip(
        (axes.xaxis, axes.yaxis), layout.axis_names, layout.cofactors, layout.xy.T, strict=True
    )
    for axis, name, cofactor, values in axis_settings:
        axis.set_label_text(name + " (logarithmic)" * bool(cofactor))
        if cofactor:
            # Match the job's transform: logarithmic above `cofactor`, and finite at 0.
            set_scale = axes.set_xscale if axis is axes.xaxis else axes.set_yscale
            set_scale("asinh", linear_width=cofactor)
            _set_log_ticks(axis, cofactor, values)
        else:
            axes.locator_params("x" if axis is axes.xaxis else "y", nbins=6)
        axis.set_major_formatter(format_tick)


def _set_log_ticks(axis: Axis, cofactor: float, values: NDArray[Any]) -> None:
    powers = 10 ** np.arange(np.floor(np.log10(cofactor)), np.log10(np.abs(values).max()) + 1)
    ticks = np.outer(powers, (1, 3) if len(powers) < 6 else (1,)).ravel()
    ticks = ticks[ticks > cofactor / 2][:: 1 + len(powers) // 10]
    axis.set_major_locator(FixedLocator([*-ticks[::-1], 0, *ticks]))
    axis.set_minor_locator(NullLocator())


def _get_unused_candidate_xy(scene: Scene, layout: Positions) -> NDArray[Any]:
    """Return the positions of unused candidates. Empty unless the input has two coordinates."""
    job = scene.job
    if job.candidates is None or layout.axis_names is None or job.spec.schema.n_columns != 2:
        return np.empty((0, 2))
    unused = np.setdiff1d(np.arange(job.candidates.n_rows), scene.outcome.exemplars)
    xy: NDArray[Any] = job.candidates.arrays["values"][sample_rows(unused, MAX_UNUSED_CANDIDATES)]
    return xy[:, ::-1] if job.spec.schema.metric == "haversine" else xy


def _assign_colors(centers: NDArray[Any], shown: NDArray[Any]) -> NDArray[Any]:
    """Return a palette index per cluster: greedily, the color whose nearest use is farthest."""
    color_indices = np.arange(len(centers)) % len(PALETTE)
    if len(shown) <= SATURATED_COLOR_COUNT:
        return color_indices
    points = centers[shown] - centers[shown[0]]
    points /= np.ptp(points, axis=0) + 1e-300
    if len(shown) > MAX_COLORED_CLUSTERS:
        centroids, regions = kmeans2(points, REGION_COUNT, minit="points", rng=0)
        color_indices[shown] = _assign_colors(centroids, np.arange(REGION_COUNT))[regions]
        return color_indices
    neighbors = KDTree(points).query(points, min(len(shown), 2 * len(PALETTE)))[1]
    chosen = np.full(len(shown), -1)
    for index, nearest in enumerate(neighbors):
        used = chosen[nearest].tolist()
        color_order = (np.arange(len(PALETTE)) + index) % len(PALETTE)
        chosen[index] = max(color_order, key=lambda c: used.index(c) if c in used else len(used))
    color_indices[shown] = chosen
    return color_indices


def draw_labels(axes: Axes, scene: Scene, layout: Positions) -> list[str]:
    """Label exemplars by descending cluster weight, without overlapping labels or their
    exemplars. The layout of `axes` must be final. Return notes for the subtitle."""
    clusters = scene.find_heaviest(MAX_LABELS)
    if len(scene.exemplars) > 2 * MAX_LABELS and scene.get_exemplar_names(clusters) is None:
        return []
    axes.autoscale_view()
    axes.apply_aspect()
    to_points = POINTS_PER_INCH / axes.figure.dpi
    points = axes.transData.transform(_get_exemplar_xy(scene, layout)[clusters]) * to_points
    frame = Bbox(axes.get_window_extent().get_points() * to_points)
    size = 10 if len(clusters) <= 20 and scene.group is None else 8
    radius = np.sqrt(_compute_exemplar_area(scene)) / 2
    occupied = [Bbox([point - radius, point + radius]) for point in points]
    # A short number must be bold to be legible among the markers.
    for point, name in zip(points, scene.get_display_names(clusters, ""), strict=True):
        weight = "bold" if name.isdigit() and len(name) < 4 else "normal"
        lines = fit_text(name, 14, 2).split("\n")
        half_size = np.array([max(map(measure_width, lines)) + 0.3, 1.25 * len(lines)]) * size / 2
        for direction in np.array(LABEL_DIRECTIONS):
            center = point + direction * (half_size + radius + 1)
            box = Bbox([center - half_size, center + half_size])
            if frame.count_contains(box.corners()) == 4 and not box.count_overlaps(occupied):
                occupied.append(box)
                x, y = (center - frame.p0) / frame.size
                outline = [withStroke(linewidth=3, foreground="white")]
                text_style = {
                    "ha": "center",
                    "va": "center",
                    "transform": axes.transAxes,
                    "weight": weight,
                }
                axes.text(
                    x, y, "\n".join(lines), text_style, size=size, path_effects=outline, zorder=4
                )
                break
    n_named = len(occupied) - len(points)
    return ["the largest are named where there is room" * (n_named < len(scene.exemplars))]
