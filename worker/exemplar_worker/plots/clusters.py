"""The `clusters` plot: a scatter plot if 2D positions separate the clusters, else bubbles."""

import numpy as np
from matplotlib.figure import Figure

from exemplar_worker.plots.bubbles import compute_figure_size, draw_bubbles
from exemplar_worker.plots.positions import Positions, find_positions
from exemplar_worker.plots.scatter import draw_labels, draw_scatter
from exemplar_worker.plots.scene import Scene, create_scene_panels
from exemplar_worker.plots.style import add_header, freeze_layout
from exemplar_worker.plots.text import format_count


def draw_clusters(job_scene: Scene) -> Figure:
    scenes = job_scene.split_by_group()
    scene_positions = [find_positions(scene) for scene in scenes]
    figure, panels, note = create_scene_panels(
        scenes,
        _choose_figure_size(scene_positions[0])
        if scene_positions[0]
        else compute_figure_size(scenes[0]),
    )
    parts, notes = list(zip(panels, scenes, scene_positions, strict=True)), [note]
    for axes, scene, positions in parts:
        if positions:
            notes += draw_scatter(axes, scene, positions)
        else:
            axes.set_axis_off()
    freeze_layout(figure)
    for axes, scene, positions in parts:
        notes += draw_labels(axes, scene, positions) if positions else draw_bubbles(axes, scene)
    if n_unassigned := int((job_scene.labels < 0).sum()):
        notes.append(f"{format_count(n_unassigned, 'row')} unassigned")
    if job_scene.outcome.silhouette is not None:
        notes.append(f"silhouette {job_scene.outcome.silhouette:.2f}")
    return add_header(figure, job_scene.headline, notes)


def _choose_figure_size(positions: Positions) -> tuple[float, float]:
    x_range, y_range = np.ptp(positions.xy, axis=0)
    return (14, 6.5) if positions.aspect and x_range > 2 * y_range * positions.aspect else (10, 7)
