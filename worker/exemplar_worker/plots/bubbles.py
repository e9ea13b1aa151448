"""The bubble plot: one labeled circle per cluster, for data that 2D positions do not separate.
Circles occupy the cells of a hexagonal grid, so labels cannot overlap."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray
from scipy.cluster.hierarchy import leaves_list

from exemplar_jobs.formats.linkage import find_subtree_roots
from exemplar_worker.plots.cluster_ordering import (
    build_ward_linkage,
    compute_cluster_distances,
    count_families,
)
from exemplar_worker.plots.scene import Scene
from exemplar_worker.plots.style import PALETTE, POINTS_PER_INCH, SATURATED_COLOR_COUNT
from exemplar_worker.plots.text import fit_text, format_amount, measure_width
from exemplar_worker.results.profiles import Profiler, Trait

MAX_BUBBLES = 100
_CELL_WIDTH, _CELL_HEIGHT = 1.35, 1.15  # minimum, in inches
_NAME_LINES = 3
# Extra attraction between clusters of one family (color). That of nearest neighbors is 1.
_FAMILY_ATTRACTION = 0.12


def compute_figure_size(scene: Scene) -> tuple[float, float]:
    """Return the (width, height) in inches that the bubbles need."""
    n_columns, n_rows = _compute_grid_shape(min(len(scene.exemplars), MAX_BUBBLES), 1.25)
    return max((n_columns + 1) * _CELL_WIDTH, 9), max(
        n_rows * _CELL_HEIGHT + 0.4, min(2.2 * n_rows, 7)
    )


def _compute_grid_shape(count: int, aspect_ratio: float) -> tuple[int, int]:
    n_columns = min(int(np.ceil(np.sqrt(count * aspect_ratio))), count)
    return n_columns, -(-count // n_columns)


def draw_bubbles(axes: Axes, scene: Scene) -> list[str]:
    """Draw on `axes`, whose layout must be final. Return notes for the subtitle."""
    panel_inches = np.array(axes.get_window_extent().size) / axes.figure.dpi
    capacity = int(panel_inches[0] / _CELL_WIDTH - 0.5) * int(panel_inches[1] / _CELL_HEIGHT)
    shown = scene.find_heaviest(min(capacity, MAX_BUBBLES))
    n_columns, n_rows = _compute_grid_shape(
        len(shown), panel_inches[0] / panel_inches[1] * _CELL_HEIGHT / _CELL_WIDTH
    )
    row, column = np.divmod(np.arange(n_columns * n_rows), n_columns)
    cells = np.column_stack([column + 0.5 + row % 2 / 2, row])
    extent = np.array([n_columns + 0.5 * (n_rows > 1), n_rows])
    cell_indices, families = _assign_cells(scene, shown, cells)

    cell_width, cell_height = panel_inches * POINTS_PER_INCH / extent
    font_size = float(np.clip(cell_width / 14, 7.5, 11))
    max_diameter = min(cell_height - (1.25 * _NAME_LINES + 1) * font_size, 0.8 * cell_width)
    masses = scene.cluster_weights[shown]
    diameters = np.maximum(max_diameter * np.sqrt(masses / (masses.max() or 1)), 3)
    x, bottom = cells[cell_indices, 0], cells[cell_indices, 1] + (max_diameter + 3) / cell_height
    y = bottom - diameters / 2 / cell_height
    colors = PALETTE[
        families if len(shown) > SATURATED_COLOR_COUNT else np.argsort(np.argsort(shown))
    ]
    axes.scatter(x, y, s=diameters**2, fc=(1 + colors) / 2, ec=colors, lw=1.5, clip_on=False)
    for i, text in enumerate(_format_captions(scene, shown, 0.87 * cell_width / font_size)):
        axes.text(x[i], bottom[i] + 4 / cell_height, text, ha="center", va="top", size=font_size)
        number = format_amount(masses[i])
        if diameters[i] > (measure_width(number) + 0.9) * font_size:
            axes.text(x[i], y[i], number, ha="center", va="center_baseline", size=font_size)
        else:
            label_x = x[i] + (diameters[i] / 2 + 3) / cell_width
            axes.text(label_x, y[i], number, va="center_baseline", size=font_size - 1)
    axes.set(xlim=(0, extent[0]), ylim=(extent[1], 0))
    layout_note = "similar clusters lie together" + " and share a colour" * (
        len(shown) > SATURATED_COLOR_COUNT
    )
    size_note = f"a disc for each cluster, sized and marked by its {scene.weight_name}"
    return [size_note, layout_note * (len(shown) > 3), scene.format_truncation_note(shown)]


def _format_captions(scene: Scene, shown: NDArray[Any], max_ems: float) -> list[str]:
    """Return each exemplar's name, or else the cluster's number and its strongest traits."""
    names, numbers = scene.get_display_names(shown), np.sort(scene.cluster_ids[shown])
    is_named = scene.get_exemplar_names(shown) is not None
    profiles = (
        None if is_named else Profiler(scene.job, scene.outcome.labels, numbers).compute_profiles()
    )
    if profiles is None:
        return [fit_text(name, max_ems, _NAME_LINES) for name in names]
    traits = (profiles[index] for index in np.searchsorted(numbers, scene.cluster_ids[shown]))
    return [
        "\n".join([name, *(_format_trait(trait, max_ems) for trait in profile[: _NAME_LINES - 1])])
        for name, profile in zip(names, traits, strict=True)
    ]


def _format_trait(trait: Trait, max_ems: float) -> str:
    level = trait.get("category") or ("high" if trait["value"] > trait["overall"] else "low")
    level, column = (
        fit_text(level, max_ems / 2),
        "column " * trait["column"].isdigit() + trait["column"],
    )
    return f"{fit_text(column, max_ems - measure_width(level) - 0.7)}: {level}"


def _assign_cells(
    scene: Scene, shown: NDArray[Any], cells: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return each cluster's cell index and color family (its theme, if there is a hierarchy)."""
    count = len(shown)
    if count < 3:
        return np.arange(count), shown
    distances = compute_cluster_distances(scene, shown)
    cluster_tree = build_ward_linkage(distances)
    tree, leaves = cluster_tree, np.arange(count)
    if scene.outcome.linkage is not None and count == len(scene.exemplars):
        tree, leaves = scene.outcome.linkage, shown
    families = np.unique(
        find_subtree_roots(tree, count_families(count))[leaves], return_inverse=True
    )[1]
    ranks = distances.argsort(axis=1, kind="stable").argsort(axis=1)
    attractions = np.zeros((len(cells), len(cells)))
    attractions[:count, :count] = np.maximum(ranks, 1) ** -1.5 * (distances < 1)
    attractions[:count, :count] += _FAMILY_ATTRACTION * (families == families[:, None])
    np.fill_diagonal(attractions, 0)
    order = np.append(leaves_list(cluster_tree), np.arange(count, len(cells)))
    return _optimize_assignment(attractions + attractions.T, cells, order)[:count], families


def _optimize_assignment(
    attractions: NDArray[Any], cells: NDArray[Any], order: NDArray[Any]
) -> NDArray[Any]:
    """Minimize sum(attraction * distance) by pairwise swaps, starting from `order` along a
    serpentine path. Return each cluster's cell index."""
    cell_distances = np.linalg.norm(cells - cells[:, None], axis=2)
    bands = cells[:, 1] // 3
    cell_indices = np.empty(len(cells), np.int64)
    cell_indices[order] = np.lexsort((np.where(bands % 2, -1, 1) * cells[:, 0], bands))
    while True:
        distances = cell_distances[np.ix_(cell_indices, cell_indices)]
        costs = attractions @ distances  # [i, j]: cost of cluster i in the cell of cluster j
        moves = costs - costs.diagonal()[:, None]
        changes = moves + moves.T + 2 * attractions * distances
        first, second = np.unravel_index(changes.argmin(), changes.shape)
        if changes[first, second] > -1e-9:
            return cell_indices
        cell_indices[[first, second]] = cell_indices[[second, first]]
