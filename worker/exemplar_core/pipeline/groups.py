"""Clustering each group of rows as a separate job, and merging the results."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.errors import ClusteringError, NothingToClusterError
from exemplar_core.interface.inputs import Groups, Items
from exemplar_core.interface.messages import Message
from exemplar_core.interface.monitor import Monitor
from exemplar_core.interface.options import Options
from exemplar_core.interface.results import Clustering, Clusters, GroupSummary, Notice
from exemplar_core.model.building import Part, combine_parts, renumber_rows
from exemplar_core.preprocessing.subsets import split_data
from exemplar_core.runtime.grouping import group_rows
from exemplar_core.scores.agreement import compute_agreement_scores

_MAX_NAMES_IN_WARNING = 3
_ADDITIVE_SCORES = "net_similarity", "upper_bound", "min_clusters_bound"


def _quote_name(name: Any) -> str:
    return repr(name if len(str(name)) <= 60 else f"{name[:57]}...")


def _check_pairs(items: Items, groups: Groups) -> None:
    if items.must_link is not None:
        pair_groups = groups.codes[items.must_link]
        if len(crossing := np.flatnonzero(pair_groups[:, 0] != pair_groups[:, 1])):
            (first, second), codes = items.must_link[crossing[0]], pair_groups[crossing[0]]
            names = " and ".join(_quote_name(groups.names[code]) for code in codes)
            message = (
                t"{'must_link':field} joins the rows {first} and {second}, of the groups {names}."
            )
            raise ClusteringError("rules_infeasible", message)


def _select_items(items: Items, data: Any, rows: Ints) -> Items:
    def select_rows(values: Any) -> Any:
        return None if values is None else values[rows]

    def select_pairs(pairs: Ints | None) -> Ints | None:
        if pairs is None or not len(internal := pairs[np.isin(pairs, rows).all(axis=1)]):
            return None
        return np.searchsorted(rows, internal)

    return Items(
        data,
        select_rows(items.weights),
        select_rows(items.roles),
        demands=select_rows(items.demands),
        capacities=select_rows(items.capacities),
        must_link=select_pairs(items.must_link),
        cannot_link=select_pairs(items.cannot_link),
    )


def _merge_warnings(parts: Sequence[Clustering], names: Sequence[Any]) -> list[Notice]:
    """Return one warning per code, with the message of the first group that has it."""
    by_code: dict[str, tuple[Message, list[Any]]] = {}
    for part, name in zip(parts, names, strict=True):
        for code, message in part.warnings:
            by_code.setdefault(code, (message, []))[1].append(name)
    notices = []
    for code, (message, (first, *others)) in by_code.items():
        listed = ", ".join(map(_quote_name, others[:_MAX_NAMES_IN_WARNING]))
        omitted_count = len(others) - _MAX_NAMES_IN_WARNING
        suffix = (
            f" Likewise in {listed}{f' and {omitted_count:,} more' * (omitted_count > 0)}."
            * bool(others)
        )
        notices.append(Notice(code, t"In the group {_quote_name(first)}: {message}{suffix}"))
    return notices


def _warn_unassigned(names: Sequence[Any], clustered: Sequence[int]) -> list[Notice]:
    if not len(unused := np.setdiff1d(np.arange(len(names)), clustered)):
        return []
    message = f"{len(unused):,} groups, such as {_quote_name(names[unused[0]])}, have the label"
    return [
        Notice("unassigned_groups", f"{message} -1: they have weight 0, or no possible exemplar.")
    ]


def _merge_scores(items: Items, parts: Sequence[Clustering], labels: Ints) -> dict[str, Any]:
    """Sum the additive scores, and average the others over the groups that have them."""

    def average_score(name: str, weights: Sequence[float]) -> float | None:
        values = np.array([part.scores.get(name) for part in parts], float)
        is_known = ~np.isnan(values)
        known_weights = np.array(weights)[is_known]
        return (
            float(np.average(values[is_known], weights=known_weights))
            if known_weights.any()
            else None
        )

    weights: Floats = np.ones(len(labels)) if items.weights is None else items.weights
    scores: dict[str, Any] = {
        "covered_weight": float(1 - weights[labels < 0].sum() / weights.sum()),
        "silhouette": average_score(
            "silhouette", [int(part.clusters.size.sum()) for part in parts]
        ),
        "cluster_silhouette": average_score(
            "cluster_silhouette", [len(part.exemplars) for part in parts]
        ),
    }
    for name in _ADDITIVE_SCORES:
        if all(part.scores.get(name) is not None for part in parts):
            scores[name] = sum(part.scores[name] or 0 for part in parts)
    if "upper_bound" in scores:
        gap, size = scores["upper_bound"] - scores["net_similarity"], abs(scores["net_similarity"])
        scores["optimality_gap"] = gap / size if size else None if gap else 0.0
    if items.true_labels is not None:
        scores.update(compute_agreement_scores(labels, items.true_labels))
    return scores


def _merge_parameters(parts: Sequence[Clustering], options: Options) -> dict[str, Any]:
    """Return the parameters whose values are equal in all groups."""
    first, *others = (part.parameters for part in parts)
    shared = {
        name: value for name, value in first.items() if all(o.get(name) == value for o in others)
    }
    if isinstance(options.preference, np.ndarray):
        shared["preference"] = options.preference.tolist()
    if options.n_clusters:
        shared["n_clusters"] = options.n_clusters
    return {"preference": None} | shared


def _merge_results(
    items: Items, options: Options, members: Sequence[Ints], parts: Sequence[Clustering]
) -> Clustering:
    """Merge the results `parts`, whose rows are `members`, numbering clusters by exemplar row."""
    assert items.groups is not None
    codes, n = [int(items.groups.codes[rows[0]]) for rows in members], len(items.groups.codes)
    names = items.groups.names
    exemplars = np.concatenate(
        [rows[part.exemplars] for rows, part in zip(members, parts, strict=True)]
    )
    order = np.argsort(exemplars)
    ends = np.cumsum([len(part.exemplars) for part in parts])
    part_labels = np.split(np.argsort(order), ends[:-1])
    labels, similarities, models, summaries = np.full(n, -1), np.full(n, np.nan), [], []
    for code, rows, part, global_labels in zip(codes, members, parts, part_labels, strict=True):
        labels[rows], similarities[rows] = (
            np.append(global_labels, -1)[part.labels],
            part.similarities,
        )
        models.append(Part(renumber_rows(part.model, rows, n), global_labels, code))
        parameters = {k: v for k, v in part.parameters.items() if not isinstance(v, list)}
        summaries.append(
            GroupSummary(names[code], len(rows), len(global_labels), part.scores, parameters)
        )
    columns = zip(*(part.clusters for part in parts), strict=True)
    clusters = Clusters(*(np.concatenate(column)[order] for column in columns))
    return replace(
        parts[-1],
        labels=labels,
        similarities=similarities,
        exemplars=exemplars[order],
        clusters=clusters._replace(exemplar=exemplars[order]),
        scores=_merge_scores(items, parts, labels),
        converged=all(part.converged for part in parts),
        iterations=max(part.iterations for part in parts),
        parameters=_merge_parameters(parts, options),
        search=None,
        warnings=[
            *_merge_warnings(parts, [names[code] for code in codes]),
            *_warn_unassigned(names, codes),
        ],
        model=combine_parts(models, exemplars[order], n),
        groups=summaries,
    )


def cluster_groups(
    items: Items,
    options: Options,
    monitor: Monitor,
    run_job: Callable[[Items, Options, Monitor], Clustering],
) -> Clustering:
    """Call `run_job` on each group that has weight and a candidate, and merge the results."""
    groups = items.groups
    assert groups is not None
    _check_pairs(items, groups)
    rows, starts = group_rows(groups.codes, len(groups.names))
    groups_rows, members, parts = np.split(rows, starts[1:-1]), [], []
    for rows, data in zip(groups_rows, split_data(items.data, groups_rows), strict=True):
        if not len(rows) or (items.weights is not None and not items.weights[rows].any()):
            continue
        group_options = options
        if isinstance(options.preference, np.ndarray):
            group_options = replace(options, preference=options.preference[rows])
        try:
            parts.append(run_job(_select_items(items, data, rows), group_options, monitor))
            members.append(rows)
        except NothingToClusterError:
            continue
        except ClusteringError as error:
            name = groups.names[groups.codes[rows[0]]]
            prefix = f"In the group {_quote_name(name)}, whose {len(rows):,} rows count from 0"
            raise ClusteringError(error.code, t"{prefix}: {error.message}") from None
    if not parts:
        raise NothingToClusterError(
            t"None of the {len(groups.names):,} groups can be clustered: each has total "
            t"{'weights':field} 0, no row allowed by {'exemplar_roles':field}, or only missing "
            t"values."
        )
    return _merge_results(items, options, members, parts)
