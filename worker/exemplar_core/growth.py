"""Growing a model: new clusters for the new rows that no existing exemplar is close enough to."""

import numpy as np

from exemplar_core.fit import cluster_items
from exemplar_core.interface.arrays import Ints
from exemplar_core.interface.errors import ClusteringError, NothingToClusterError
from exemplar_core.interface.inputs import Data, Edges, Items, Matrix, Points
from exemplar_core.interface.monitor import Monitor
from exemplar_core.interface.options import Options
from exemplar_core.interface.results import Growth, Model
from exemplar_core.jobs.job import Job
from exemplar_core.model.building import (
    Part,
    add_new_categories,
    build_joint_space,
    build_nearest_model,
    combine_parts,
    renumber_rows,
)
from exemplar_core.predict import (
    assign_across_parts,
    collect_prediction_warnings,
    group_model_parts,
    iterate_batches,
)
from exemplar_core.runtime import memory
from exemplar_core.similarity.space import Assignment
from exemplar_core.variants.plain import solve_ap


def _create_threshold_options(parts: list[Part]) -> Options:
    """Return options whose `max_distance` is the median of the parts' thresholds."""
    thresholds = [part.model.settings["min_similarity"] for part in parts]
    if None in thresholds:
        message = t"{'grow':field} requires {'max_distance':field}: the model has no threshold."
        raise ClusteringError("invalid_input", message)
    return Options(max_distance=0 - float(np.median(thresholds)))


def _create_empty_part(part: Part) -> Part:
    """Return a part with no clusters whose metric has the units of `part`'s similarities."""
    settings = part.model.settings
    if (settings["rule"], settings["metric"]) == ("geodesic", "sqeuclidean"):
        settings = settings | {"metric": "euclidean"}  # path lengths are not squared
    return Part(Model(settings, part.model.arrays), np.empty(0, np.int64), part.group)


class _Grower:
    def __init__(
        self, model: Model, min_similarity: float | None, memory_bytes: int | None
    ) -> None:
        self._memory_bytes = memory_bytes
        self.parts, self.monitor = group_model_parts(model, min_similarity), Monitor()
        self.exemplars, self._first_row = model.arrays["exemplars"], model.settings["n"]
        self._options = _create_threshold_options(
            [group_parts[-1] for group_parts in self.parts.values()]
        )

    def _append_exemplars(self, rows: Ints) -> Ints:
        """Append the new `rows` as exemplars, and return their cluster labels."""
        self.exemplars = np.append(self.exemplars, self._first_row + rows)
        return np.arange(len(self.exemplars) - len(rows), len(self.exemplars))

    def fit_new_group(self, group: int, rows: Ints, data: Data) -> Assignment:
        """Cluster a group that the model lacks as a separate job, with its own scaling."""
        try:
            result = cluster_items(Items(data), self._options, memory_bytes=self._memory_bytes)
        except NothingToClusterError:
            return assign_across_parts([], data)
        for approximation in result.approximations:
            self.monitor.record_approximation(approximation.code)
        row_numbers, labels = self._first_row + rows, self._append_exemplars(rows[result.exemplars])
        model = renumber_rows(result.model, row_numbers, int(row_numbers[-1]) + 1)
        self.parts[group] = [Part(model, labels, group)]
        return Assignment(np.append(labels, -1)[result.labels], result.similarities)

    def extend_group(self, group: int, rows: Ints, data: Data) -> Assignment:
        """Cluster the unassigned rows. The last part is extended if its rule is `nearest`."""
        assert not isinstance(data, Matrix | Edges)
        group_parts = self.parts[group]
        if isinstance(data, Points):
            group_parts[:] = [
                part._replace(model=add_new_categories(part.model, data)) for part in group_parts
            ]
        assignment, is_nearest = (
            assign_across_parts(group_parts, data),
            group_parts[-1].model.settings["rule"] == "nearest",
        )
        last = group_parts[-1] if is_nearest else _create_empty_part(group_parts[-1])
        kept, space = build_joint_space(last.model, data)
        if not len(unassigned := np.flatnonzero(assignment.labels[kept] < 0)):
            return assignment
        solution = solve_ap(
            Job.from_space(
                space.take_rows(unassigned), _create_threshold_options([last]), self.monitor
            )
        )
        new_exemplars = unassigned[solution.exemplars]
        labels = self._append_exemplars(rows[kept[new_exemplars]])
        assignment.labels[kept[unassigned]] = labels[solution.assignment.labels]
        assignment.similarities[kept[unassigned]] = solution.assignment.similarities
        anchors = np.append(len(kept) + np.arange(len(last.labels)), new_exemplars)
        labels = np.append(last.labels, labels)
        grown = build_nearest_model(last.model, space, anchors, self.exemplars[labels])
        group_parts[len(group_parts) - is_nearest :] = [Part(grown, labels, group)]
        return assignment


def _grow_groups(model: Model, data: Data, groups: Ints | None, grower: _Grower) -> Growth:
    assert not isinstance(data, Matrix | Edges)
    n = len(data.values)
    labels, similarities = np.full(n, -1), np.full(n, np.nan)
    for group, rows, batch in iterate_batches(data, groups):
        grow_group = grower.extend_group if group in grower.parts else grower.fit_new_group
        labels[rows], similarities[rows] = grow_group(group, rows, batch)
    parts = [part for group_parts in grower.parts.values() for part in group_parts]
    merged = combine_parts(parts, grower.exemplars, model.settings["n"] + n)
    approximations, warnings = (
        grower.monitor.approximations,
        collect_prediction_warnings(grower.parts, groups),
    )
    return Growth(labels, similarities, grower.exemplars, merged, approximations, warnings=warnings)


def grow_model(
    model: Model,
    data: Data,
    groups: Ints | None = None,
    min_similarity: float | None = None,
    memory_bytes: int | None = None,
) -> Growth:
    """Assign new points, series or strings, and cluster the rest. Row numbers follow the fit's."""
    with memory.limit_memory(memory_bytes), np.errstate(over="ignore"):
        try:
            return _grow_groups(model, data, groups, _Grower(model, min_similarity, memory_bytes))
        except memory.OverBudgetError as error:
            message = t"{error!s} Lower {'max_distance':field}, or send fewer rows at a time."
        raise ClusteringError("memory_budget_exceeded", message)
