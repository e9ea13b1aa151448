"""The data of one plot panel: a whole job, or one of its groups."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from exemplar_core import Data, Edges, Matrix, Points, Series
from exemplar_core.compare import compute_pairwise
from exemplar_core.preprocessing.subsets import split_data
from exemplar_worker.inputs.loaded_input import LoadedInput
from exemplar_worker.plots.style import create_panels
from exemplar_worker.plots.text import can_draw, fit_text, format_count
from exemplar_worker.results.explanations import get_row_names
from exemplar_worker.results.outcome import Outcome

MAX_GROUPS = 9
MAX_PAIRS, MAX_DTW_CELLS = 2_000_000, 4e9


@dataclass(frozen=True)
class Scene:
    """A panel's rows and clusters. Open candidates with coordinates are appended with weight 0."""

    job: LoadedInput
    outcome: Outcome
    data: Data
    labels: NDArray[Any]
    similarities: NDArray[Any]
    weights: NDArray[Any]
    exemplars: NDArray[Any]
    """Rows of `data`, or its columns if it `is_rectangular`."""
    cluster_ids: NDArray[Any]
    """Each cluster's index in the job's result."""
    n_rows: int
    group: str | None = None

    @classmethod
    def from_outcome(cls, job: LoadedInput, outcome: Outcome) -> Self:
        data, n, cluster_ids = job.to_data(), len(outcome.labels), np.arange(len(outcome.exemplars))
        per_row = [outcome.labels, outcome.similarities, job.arrays.get("weights", np.ones(n))]
        exemplars = outcome.exemplars
        if job.candidates and isinstance(data, Points | Series):
            opened = job.candidates.arrays["values"][exemplars]
            data, exemplars = (
                replace(data, values=np.vstack([data.values, opened])),
                n + cluster_ids,
            )
            per_row = list(
                map(
                    np.append,
                    per_row,
                    [cluster_ids, 0.0 * cluster_ids, 0.0 * cluster_ids],
                    strict=True,
                )
            )
        labels, row_similarities, weights = per_row
        return cls(job, outcome, data, labels, row_similarities, weights, exemplars, cluster_ids, n)

    @property
    def is_rectangular(self) -> bool:
        return self.job.candidates is not None and isinstance(self.data, Matrix | Edges)

    @property
    def is_weighted(self) -> bool:
        return "weights" in self.job.arrays

    @property
    def weight_name(self) -> str:
        """The display name of the weights: the weight column's name, "weight" or "rows"."""
        job = self.job
        if job.table and job.spec.columns and job.spec.columns.weight is not None:
            return fit_text(job.table.columns[job.spec.columns.weight].metadata.name, 12)
        return "weight" if self.is_weighted else "rows"

    @cached_property
    def cluster_weights(self) -> NDArray[Any]:
        """Each cluster's weight."""
        return np.bincount(self.labels + 1, self.weights, len(self.exemplars) + 1)[1:]

    def find_heaviest(self, max_count: int) -> NDArray[Any]:
        return np.argsort(-self.cluster_weights, kind="stable")[:max_count]

    def find_members(self, clusters: NDArray[Any]) -> NDArray[Any]:
        return np.flatnonzero(np.isin(self.labels[: self.n_rows], clusters, kind="table"))

    def get_exemplar_names(self, clusters: NDArray[Any]) -> list[str] | None:
        rows = self.outcome.exemplars[self.cluster_ids[clusters]]
        return get_row_names(self.job.targets, rows.tolist())

    def get_display_names(self, clusters: NDArray[Any], prefix: str = "cluster ") -> list[str]:
        """Return the exemplars' names, or `prefix` and the index if blank or lacking glyphs."""
        names = self.get_exemplar_names(clusters) or [""] * len(clusters)
        return [
            name if name.strip() and can_draw(name) else f"{prefix}{number}"
            for name, number in zip(names, self.cluster_ids[clusters], strict=True)
        ]

    def compare_to_exemplars(self, rows: NDArray[Any], clusters: NDArray[Any]) -> NDArray[Any]:
        """Return similarities of distinct `rows` to the exemplars of distinct `clusters`, with
        NaN for a missing edge."""
        data, columns = self.data, self.exemplars[clusters]
        if isinstance(data, Edges):
            row_index, column_index = np.full(data.n, -1), np.full(self.job.targets.n_rows, -1)
            row_index[rows], column_index[columns] = np.arange(len(rows)), np.arange(len(columns))
            # Edges outside the selection have index -1, so they go to an extra row or column.
            cells = np.full((len(rows) + 1, len(columns) + 1), np.nan)
            np.fmax.at(cells, (row_index[data.source], column_index[data.target]), data.similarity)
            return cells[:-1, :-1]
        if isinstance(data, Matrix) and self.is_rectangular:
            cells = np.array(data.values[np.ix_(rows, columns)], float)
            return np.where(np.isfinite(cells), -cells if data.is_distance else cells, np.nan)
        return self.compare_rows(rows, columns)

    def compare_rows(self, rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[Any]:
        """Return similarities in the job's metric, NaN for forbidden pairs. Not for `Edges`."""
        data = self.data
        assert not isinstance(data, Edges)
        # Scales, means, ranges and n-gram frequencies are computed from all rows.
        needs_all_rows = (
            isinstance(data, Matrix)
            or self.job.spec.schema.metric == "ngram"
            or (
                isinstance(data, Points)
                and (data.scale != "none" or data.missing == "mean" or data.metric == "gower")
            )
        )
        if not needs_all_rows:
            kept = np.union1d(rows, columns)
            (data,) = split_data(data, [kept])
            rows, columns = np.searchsorted(kept, rows), np.searchsorted(kept, columns)
        return np.array(compute_pairwise(data, rows, columns), float)

    @property
    def max_pairs(self) -> int:
        """The maximum number of pairs per comparison. DTW is quadratic in the series length."""
        if not isinstance(self.data, Series):
            return MAX_PAIRS
        return int(np.clip(MAX_DTW_CELLS / self.data.values.shape[1] ** 2, 400, MAX_PAIRS))

    @property
    def headline(self) -> str:
        title = (
            f"{format_count(len(self.exemplars), 'cluster')} of {format_count(self.n_rows, 'row')}"
        )
        names = self.job.group_names if self.group is None else ()
        return title + f" in {format_count(len(names), 'group')}" * bool(names)

    def format_truncation_note(self, shown: NDArray[Any]) -> str:
        """Return a subtitle note if `shown` omits clusters, else an empty string."""
        if len(shown) == len(self.exemplars):
            return ""
        if self.group is not None:
            return "only the largest clusters are shown"
        fraction = self.cluster_weights[shown].sum() / self.weights.sum()
        return f"the {len(shown):,} largest clusters, with {fraction:.1%} of the {self.weight_name}"

    def split_by_group(self) -> list[Self]:
        """Return a scene for each of the heaviest groups, since groups are scaled separately."""
        if not self.job.group_names:
            return [self]
        codes = self.job.arrays["groups"]
        masses = np.bincount(codes, self.weights * (self.labels >= 0))
        chosen = np.unique(codes[self.exemplars])
        chosen = chosen[np.argsort(-masses[chosen], kind="stable")[:MAX_GROUPS]]
        members = [np.flatnonzero(codes == code) for code in chosen]
        scenes = []
        for code, rows, data in zip(chosen, members, split_data(self.data, members), strict=True):
            cluster_ids, labels = np.flatnonzero(codes[self.exemplars] == code), self.labels[rows]
            scenes.append(
                replace(
                    self,
                    data=data,
                    labels=np.where(labels < 0, -1, np.searchsorted(cluster_ids, labels)),
                    similarities=self.similarities[rows],
                    weights=self.weights[rows],
                    exemplars=np.searchsorted(rows, self.exemplars[cluster_ids]),
                    cluster_ids=cluster_ids,
                    n_rows=len(rows),
                    group=str(self.job.group_names[code]),
                )
            )
        return scenes


def create_scene_panels(
    scenes: list[Scene], single_size: tuple[float, float]
) -> tuple[Figure, list[Axes], str]:
    """Return a figure, a titled panel per scene, and a note if groups are omitted."""
    figure, panels = create_panels(len(scenes), *(single_size if len(scenes) == 1 else (5.2, 4.6)))
    for axes, scene in zip(panels, scenes, strict=True):
        if scene.group is not None:
            axes.set_title(
                f"{fit_text(scene.group, 14)}: {scene.headline}", loc="left", fontsize=10
            )
    has_all_groups = len(scenes) >= len(scenes[0].job.group_names)
    return (
        figure,
        panels,
        "" if has_all_groups else f"the {format_count(len(scenes), 'largest group')}",
    )
