"""The `profiles` plot: each cluster's means and category fractions, words, or series."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

from exemplar_core import Series
from exemplar_jobs.formats.profiles import format_number
from exemplar_jobs.schemas.problems import make_field_error
from exemplar_worker.plots.cluster_ordering import order_by_similarity
from exemplar_worker.plots.scene import Scene
from exemplar_worker.plots.style import (
    MUTED_COLOR,
    PALETTE,
    add_header,
    create_figure,
    create_panels,
    sample_rows,
)
from exemplar_worker.plots.text import fit_text, format_amount
from exemplar_worker.results.profiles import MAX_TRAITS, MIN_DEVIATION, Profiler, Trait

MAX_TABLE_LINES, MAX_WORD_LINES, MAX_COLUMNS = 40, 80, 16
MAX_PANELS, MAX_SERIES_PER_PANEL = 20, 40
MAX_EFFECT = 2  # in standard deviations


def draw_profiles(scene: Scene) -> Figure:
    if isinstance(scene.data, Series):
        return _draw_series(scene, scene.data.values)
    shown, profiler = _create_profiler(scene, MAX_TABLE_LINES)
    if profiler.numeric_columns or scene.job.vocabularies:
        return _draw_table(scene, shown, profiler)
    shown, profiler = _create_profiler(scene, MAX_WORD_LINES)
    if (profiles := profiler.compute_profiles()) is None:
        message = "profiles need columns of numbers or categories, or text, and this input has none"
        raise make_field_error("query.kind", f"{message}: it is a matrix, edges or bare vectors")
    return _draw_words(scene, shown, profiles)


def _create_profiler(scene: Scene, max_clusters: int) -> tuple[NDArray[Any], Profiler]:
    shown = np.sort(scene.find_heaviest(max_clusters))
    return shown, Profiler(scene.job, scene.outcome.labels, shown)


def _order_clusters(scene: Scene, shown: NDArray[Any]) -> NDArray[Any]:
    """Return indices into `shown`, sorted by group if there are groups, else by similarity."""
    if scene.job.group_names:
        return np.lexsort(
            (-scene.cluster_weights[shown], scene.job.arrays["groups"][scene.exemplars[shown]])
        )
    return np.searchsorted(shown, order_by_similarity(scene, shown))


def _format_captions(scene: Scene, clusters: NDArray[Any], ems: float) -> list[str]:
    names, job = scene.get_display_names(clusters), scene.job
    if job.group_names:
        groups = (job.group_names[code] for code in job.arrays["groups"][scene.exemplars[clusters]])
        names = [f"{fit_text(group, 8)}: {name}" for group, name in zip(groups, names, strict=True)]
    masses = scene.cluster_weights[clusters]
    return [
        f"{fit_text(name, ems)}  ({format_amount(m)})"
        for name, m in zip(names, masses, strict=True)
    ]


def _compute_features(
    scene: Scene, shown: NDArray[Any], profiler: Profiler
) -> list[tuple[str, NDArray[Any], NDArray[Any], bool]]:
    """Return (name, values, effects, is_fraction) per numeric column and frequent category.
    `values` has an entry per cluster, followed by the overall value."""
    names, count, features = profiler.column_names, len(shown), []
    prefix = "" if scene.job.spec.schema.column_names else "column "
    if columns := profiler.numeric_columns:
        numbers = profiler.contrast_means(columns)
        means, effects = numbers.values.reshape(count, -1), numbers.effects.reshape(count, -1)
        for i, column in enumerate(columns):
            values = np.append(means[:, i], numbers.overall[i])
            features.append((prefix + names[column], values, effects[:, i], False))
    labels, weights = scene.outcome.labels, scene.weights[: scene.n_rows]
    for column, words in scene.job.vocabularies.items():
        codes = np.nan_to_num(scene.job.arrays["values"][:, column], nan=-1).astype(np.int64)
        totals = np.bincount(codes + 1, weights, len(words) + 1)[1:]
        # With two categories, the second fraction is redundant.
        for code in np.argsort(-totals, kind="stable")[: MAX_COLUMNS if len(words) > 2 else 1]:
            rows = np.flatnonzero(codes == code)
            category_weights = np.bincount(
                labels[rows] + 1, weights[rows], len(scene.cluster_weights) + 1
            )[1:]
            fractions, overall = (
                category_weights[shown] / scene.cluster_weights[shown],
                totals[code] / weights.sum(),
            )
            deviation = max(np.sqrt(overall * (1 - overall)), MIN_DEVIATION)
            name = f"{fit_text(names[column], 12)}: {words[code]}"
            features.append(
                (name, np.append(fractions, overall), (fractions - overall) / deviation, True)
            )
    return features


def _format_cells(values: NDArray[Any], is_fraction: bool) -> list[str]:
    """Format `values`, with 6 significant digits if their range is narrow, as with years."""
    has_narrow_range = 0 < np.nanmax(values) - np.nanmin(values) < 0.02 * np.nanmax(np.abs(values))
    format_value = (
        "{:.0%}".format if is_fraction else "{:.6g}".format if has_narrow_range else format_number
    )
    return [format_value(value) if np.isfinite(value) else "" for value in values]


def _draw_table(scene: Scene, shown: NDArray[Any], profiler: Profiler) -> Figure:
    features, order = _compute_features(scene, shown, profiler), _order_clusters(scene, shown)
    strengths = [
        np.nansum(scene.cluster_weights[shown] * effects**2) for _, _, effects, _ in features
    ]
    kept = [features[i] for i in np.sort(np.argsort(strengths)[::-1][:MAX_COLUMNS])]
    lines = np.append(order, len(shown))
    effects = np.array([np.append(effects, 0)[lines] for _, _, effects, _ in kept]).T
    texts = [_format_cells(values[lines], is_fraction) for _, values, _, is_fraction in kept]
    max_length = max(len(text) for column in texts for text in column)

    size = max(len(kept) * max(0.62, 0.08 * max_length) + 4, 9), max(0.3 * len(lines), 1.8) + 1.6
    figure = create_figure(*size)
    axes = figure.add_subplot()
    image = axes.pcolormesh(effects, cmap="RdBu_r", ec="white", lw=1)
    image.set_clim(-MAX_EFFECT, MAX_EFFECT)
    for (line, column), effect in np.ndenumerate(effects):
        text_color = "white" if abs(effect) > 0.6 * MAX_EFFECT else "black"
        text = texts[column][line]
        axes.text(
            column + 0.5, line + 0.5, text, ha="center", va="center", size=8.5, color=text_color
        )
    captions = [
        *_format_captions(scene, shown[order], 16),
        f"all rows  ({format_amount(scene.weights.sum())})",
    ]
    axes.set_yticks(np.arange(len(lines)) + 0.5, captions, fontsize=9)
    axes.xaxis.tick_top()
    ems = (size[0] - 4) / len(kept) * 7.5
    is_horizontal = ems > 9
    names = [fit_text(name, ems, 2) if is_horizontal else fit_text(name, 16) for name, *_ in kept]
    rotated_style: dict[str, Any] = {"rotation": 40, "ha": "left", "rotation_mode": "anchor"}
    axes.set_xticks(
        np.arange(len(kept)) + 0.5, names, fontsize=9, **({} if is_horizontal else rotated_style)
    )
    axes.tick_params(length=0)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    label = "standard deviations\nfrom all rows"
    figure.colorbar(image, label=label, extend="both", shrink=min(3.5 / size[1], 1), pad=0.02)
    notes = [
        f"each cluster's {'weighted ' * scene.is_weighted}means and shares",
        f"its {scene.weight_name} in brackets",
        f"the {len(kept)} traits that differ most" * (len(kept) < len(features)),
        scene.format_truncation_note(shown),
    ]
    return add_header(figure, f"Profiles of {scene.headline}", notes)


def _draw_words(scene: Scene, shown: NDArray[Any], profiles: list[list[Trait]]) -> Figure:
    order = _order_clusters(scene, shown)
    figure = create_figure(12, max(0.2 * len(shown) + 0.3, min(0.4 * len(shown) + 0.5, 5)))
    axes = figure.add_subplot()
    traits = [
        (rank, i, t) for i, index in enumerate(order) for rank, t in enumerate(profiles[index])
    ]
    lefts, lines = [rank for rank, _, _ in traits], [line for _, line, _ in traits]
    # The factor 0.96 separates a full bar from the next.
    for key, color in (None, "#f1f1f1"), ("value", "#cfe2f3"), ("overall", "#9dc1e3"):
        widths = [0.96 * (trait[key] if key else 1) for _, _, trait in traits]
        axes.barh(lines, widths, 0.84, lefts, color=color)
    for rank, line, trait in traits:
        axes.text(rank + 0.02, line, fit_text(trait["word"], 14), va="center_baseline", size=8.5)
        percentage = f"{trait['value']:.0%}"
        axes.text(
            rank + 0.94, line, percentage, ha="right", va="center_baseline", size=8, c=MUTED_COLOR
        )
    axes.set_yticks(range(len(shown)), _format_captions(scene, shown[order], 30), fontsize=8.5)
    axes.set(xlim=(0, MAX_TRAITS), ylim=(len(shown) - 0.4, -0.6), xticks=[])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    notes = [
        "the words that most set each cluster apart",
        "a bar is the share of it that has the word, and its dark part the share of all rows",
        f"{scene.weight_name} in brackets",
        scene.format_truncation_note(shown),
    ]
    return add_header(figure, f"Profiles of {scene.headline}", notes)


def _draw_series(scene: Scene, values: NDArray[Any]) -> Figure:
    def get_curve(row: int) -> NDArray[Any]:
        series = values[row][~np.isnan(values[row])]
        return np.column_stack([np.arange(len(series)), series])

    shown = np.sort(scene.find_heaviest(MAX_PANELS))
    figure, panels = create_panels(len(shown), 3.8, 2.9 if len(shown) < 10 else 2.3, sharey=True)
    for axes, cluster, caption in zip(
        panels, shown, _format_captions(scene, shown, 18), strict=True
    ):
        rows = sample_rows(scene.find_members(np.array([cluster])), MAX_SERIES_PER_PANEL)
        color = PALETTE[cluster % len(PALETTE)]
        axes.add_collection(
            LineCollection(list(map(get_curve, rows)), color=color, lw=0.6, alpha=0.3)
        )
        axes.plot(*get_curve(scene.exemplars[cluster]).T, color="black", lw=1.6)
        axes.set_title(caption, loc="left", fontsize=10)
    figure.supxlabel("step", fontsize=10)
    notes = [
        f"each exemplar in black, over up to {MAX_SERIES_PER_PANEL} of its cluster's series",
        f"{scene.weight_name} in brackets",
        scene.format_truncation_note(shown),
    ]
    return add_header(figure, f"Profiles of {scene.headline}", notes)
