"""Assigning new rows to the clusters of a fit."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from exemplar_core.interface.arrays import Ints
from exemplar_core.interface.inputs import Data
from exemplar_core.interface.messages import list_fields
from exemplar_core.interface.results import Model, Notice, Prediction
from exemplar_core.jobs.candidates import count_rows
from exemplar_core.model.assignment import assign_new_rows
from exemplar_core.model.building import NO_GROUP, Part, split_parts
from exemplar_core.preprocessing.subsets import split_data
from exemplar_core.runtime.grouping import group_rows
from exemplar_core.similarity.space import Assignment


def group_model_parts(model: Model, min_similarity: float | None) -> dict[int, list[Part]]:
    """Return the parts by group code. `min_similarity`, if given, overrides their thresholds."""
    parts = defaultdict(list)
    for part in split_parts(model):
        overrides = {} if min_similarity is None else {"min_similarity": min_similarity}
        updated = replace(part.model, settings=part.model.settings | overrides)
        parts[part.group].append(part._replace(model=updated))
    return parts


def iterate_batches(data: Data, groups: Ints | None) -> Iterator[tuple[int, Ints, Data]]:
    """Yield (group code, row indices, data) for each group that has new rows."""
    if groups is None:
        yield NO_GROUP, np.arange(count_rows(data)), data
        return
    codes, inverse = np.unique(groups, return_inverse=True)
    rows, starts = group_rows(inverse, len(codes))
    members = np.split(rows, starts[1:-1])
    yield from zip(codes.tolist(), members, split_data(data, members, False), strict=True)


def assign_across_parts(parts: list[Part], data: Data) -> Assignment:
    """Assign each row to its best exemplar across `parts`. The earlier part wins a tie."""
    n = count_rows(data)
    best = Assignment(np.full(n, -1), np.full(n, np.nan))
    for model, labels, _ in parts:
        assignment = assign_new_rows(model, data)
        is_better = (assignment.labels >= 0) & ~(assignment.similarities <= best.similarities)
        best.labels[is_better] = labels[assignment.labels[is_better]]
        best.similarities[is_better] = assignment.similarities[is_better]
    return best


def collect_prediction_warnings(parts: dict[int, list[Part]], groups: Ints | None) -> list[Notice]:
    notices, models = [], [part.model for group_parts in parts.values() for part in group_parts]
    if constraints := {
        name: 0 for model in models for name in model.settings.get("rules_not_applied", ())
    }:
        fields = list_fields(list(constraints))
        message = t"Each new row joins its nearest exemplar. The fit's {fields} did not apply."
        notices.append(Notice("rules_not_applied", message))
    if groups is not None and len(unknown_rows := np.flatnonzero(~np.isin(groups, list(parts)))):
        message = (
            t"{len(unknown_rows):,} rows, from row {unknown_rows[0]} on, are of groups that have"
        )
        notices.append(
            Notice("unknown_groups", t"{message} no clusters in the fit, so they get -1.")
        )
    return notices


def predict_labels(
    model: Model, data: Data, groups: Ints | None = None, min_similarity: float | None = None
) -> Prediction:
    """Assign new rows. `groups` uses the fit's codes; `min_similarity` overrides its threshold."""
    parts, n = group_model_parts(model, min_similarity), count_rows(data)
    labels, similarities = np.full(n, -1), np.full(n, np.nan)
    for code, rows, batch in iterate_batches(data, groups):
        labels[rows], similarities[rows] = assign_across_parts(parts.get(code, []), batch)
    warnings = collect_prediction_warnings(parts, groups)
    return Prediction(labels, similarities, model.arrays["exemplars"], warnings=warnings)
