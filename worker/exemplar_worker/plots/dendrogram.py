"""The dendrogram, with a labeled line per leaf and a color per theme."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

from exemplar_jobs.formats.linkage import find_subtree_roots
from exemplar_jobs.schemas.problems import make_field_error
from exemplar_worker.plots.cluster_ordering import count_families
from exemplar_worker.plots.scene import Scene
from exemplar_worker.plots.style import (
    MUTED_COLOR,
    PALETTE,
    SATURATED_COLOR_COUNT,
    add_header,
    create_figure,
)
from exemplar_worker.plots.text import fit_text, format_amount, format_count, format_tick

MAX_LINES = 80


def draw_dendrogram(scene: Scene, n_themes: int | None = None) -> Figure:
    """Draw the top `MAX_LINES` branches of the hierarchy, collapsing each to one line."""
    tree, merge_exemplars = scene.outcome.linkage, scene.outcome.linkage_exemplars
    if tree is None or merge_exemplars is None:
        raise make_field_error(
            "query.kind", t"a dendrogram requires a job with {'hierarchy':field}"
        )
    n_leaves = len(scene.exemplars)
    n_lines = min(n_leaves, MAX_LINES)
    children = tree[:, :2].astype(np.int64)
    representatives = np.append(
        np.arange(n_leaves), np.searchsorted(scene.outcome.exemplars, merge_exemplars)
    )
    masses = np.append(scene.cluster_weights, np.zeros(len(tree)))
    for node, (left, right) in enumerate(children.tolist(), n_leaves):
        masses[node] = masses[left] + masses[right]
    first_drawn = 2 * n_leaves - n_lines
    leaves = _find_visible_leaves(children, masses, first_drawn)
    n_colors = min(n_themes or count_families(n_leaves), n_lines)
    roots = find_subtree_roots(tree, n_colors)
    themes = list(dict.fromkeys(roots[leaves]))
    # Few themes use the bubble plot's colors. Many cycle in display order, so neighbors differ.
    color_order = sorted(themes) if n_colors <= SATURATED_COLOR_COUNT else themes
    colors = {
        root: PALETTE[index % SATURATED_COLOR_COUNT] for index, root in enumerate(color_order)
    }
    # A branch that contains a theme's exemplar is labeled with that exemplar.
    exemplar_leaves = find_subtree_roots(tree, n_lines)[representatives[themes]]
    representatives[exemplar_leaves] = representatives[themes]

    figure = create_figure(11, max(0.175 * n_lines + 0.8, min(0.4 * n_lines + 1, 6)))
    axes = figure.add_subplot()
    x, y = np.zeros((2, len(masses)))
    y[leaves] = np.arange(n_lines)
    segments, segment_colors = [], []
    for node in range(first_drawn, len(masses)):
        left, right = children[node - n_leaves]
        x[node], y[node] = tree[node - n_leaves, 2], (y[left] + y[right]) / 2
        segments.append(
            [(x[left], y[left]), (x[node], y[left]), (x[node], y[right]), (x[right], y[right])]
        )
        segment_colors.append(colors[roots[node]] if node < len(roots) else MUTED_COLOR)
    axes.add_collection(LineCollection(segments, colors=segment_colors, lw=1.3))
    areas = np.maximum(130 * masses[leaves] / (masses[leaves].max() or 1), 3)
    leaf_colors = [colors[root] for root in roots[leaves]]
    axes.scatter(x[leaves], y[leaves], areas, leaf_colors, lw=0, clip_on=False, zorder=3)

    labels = []
    for leaf, name in zip(leaves, scene.get_display_names(representatives[leaves]), strict=True):
        branch = f" in {int(tree[leaf - n_leaves, 3]):,} clusters" if leaf >= n_leaves else ""
        labels.append(f"{fit_text(name, 32)}  ({format_amount(masses[leaf])}{branch})")
    axes.yaxis.tick_right()
    axes.set_yticks(range(n_lines), labels, fontsize=8.5 if n_lines > 30 else 10)
    axes.tick_params(axis="y", length=0, pad=9)
    for leaf, label in zip(leaves, axes.get_yticklabels(), strict=True):
        label.set_fontweight("bold" if leaf in exemplar_leaves else "normal")
    if n_themes == n_colors > 1:
        axes.axvline(x[len(roots) - 1 : len(roots) + 1].mean(), color=MUTED_COLOR, ls=":", lw=1)
    axes.set(
        xlim=(1.03 * x.max() or 1, 0), ylim=(n_lines - 0.3, -0.7), xlabel="height of the merge"
    )
    axes.xaxis.set_major_formatter(format_tick)
    axes.locator_params("x", nbins=5)
    axes.spines["left"].set_visible(False)
    notes = [
        f"the top {n_lines} branches" * (n_lines < n_leaves),
        f"each line has its exemplar and its {scene.weight_name}",
        f"coloured as {format_count(n_colors, 'theme')}",
        "a bold line has its theme's exemplar",
    ]
    return add_header(figure, f"The hierarchy of {scene.headline}", notes)


def _find_visible_leaves(
    children: NDArray[Any], masses: NDArray[Any], first_drawn: int
) -> NDArray[Any]:
    """Return the leaves of the truncated tree in display order, the heavier subtree first."""
    leaves, stack = [], [len(masses) - 1]
    while stack:
        if (node := stack.pop()) < first_drawn:
            leaves.append(node)
        else:
            stack += sorted(children[node - len(children) - 1], key=masses.__getitem__)
    return np.array(leaves)
