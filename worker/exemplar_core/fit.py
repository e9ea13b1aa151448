"""Clustering a job: prepare its rows, run its variant, and score the solution."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from exemplar_core.constraints.formulation import get_demands
from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.errors import ClusteringError
from exemplar_core.interface.inputs import Data, Items, Points, Role
from exemplar_core.interface.monitor import Monitor
from exemplar_core.interface.options import Options, Progress
from exemplar_core.interface.results import Clustering, Clusters
from exemplar_core.jobs.candidates import stack_candidates
from exemplar_core.jobs.job import Job, Solution
from exemplar_core.model.building import build_model
from exemplar_core.pipeline.advice import get_memory_advice
from exemplar_core.pipeline.certificate import certify_solution
from exemplar_core.pipeline.groups import cluster_groups
from exemplar_core.pipeline.hierarchy import build_hierarchy
from exemplar_core.pipeline.preparation import prepare_job
from exemplar_core.pipeline.warnings import collect_warnings
from exemplar_core.runtime import memory
from exemplar_core.runtime.seeding import use_seed
from exemplar_core.scores.agreement import compute_agreement_scores
from exemplar_core.scores.dispersion import compute_dispersion_scores
from exemplar_core.scores.sampling import Silhouette
from exemplar_core.similarity.space import Assignment
from exemplar_core.variants.registry import VARIANTS

Scores = dict[str, float | int | None]

_MESSAGE_PARAMETERS = "damping", "max_iter", "convergence_iter", "n_partitions"
_NO_CLUSTERS = Clusters._make(np.empty((len(Clusters._fields), 0)))


def _get_row_labels(job: Job, solution: Solution) -> Ints:
    """Return the labels, with -1 for stacked candidates so that sizes and scores exclude them."""
    labels = solution.assignment.labels
    if job.first_candidate is None:
        return labels
    return np.where(job.kept < job.first_candidate, labels, -1)


def _summarize_clusters(
    job: Job, assignment: Assignment, exemplars: Ints, silhouette: Silhouette | None
) -> Clusters:
    """Build the table of clusters: exemplar, size, weight, load, similarities and silhouette."""
    labels, similarities = assignment
    is_assigned, count = labels >= 0, len(exemplars)
    labels, similarities = labels[is_assigned], similarities[is_assigned]
    sizes, (minima, silhouettes) = np.bincount(labels, minlength=count), np.full((2, count), np.inf)
    np.minimum.at(minima, labels, similarities)
    minima[sizes == 0] = silhouettes[:] = np.nan
    if silhouette:
        silhouettes[sizes > 0] = silhouette.by_cluster
    return Clusters(
        exemplar=job.kept[exemplars] - (job.first_candidate or 0),
        size=sizes,
        weight=np.bincount(labels, job.weights[is_assigned], count).astype(float),
        load=np.bincount(labels, get_demands(job)[is_assigned], count).astype(float),
        mean_similarity=np.bincount(labels, similarities, count) / np.where(sizes, sizes, np.nan),
        min_similarity=minima,
        silhouette=silhouettes,
    )


def _describe_scaling(data: Data, job: Job) -> dict[str, Any]:
    """Return the effective `scale` and, if `auto` scaled the columns, each column's transform."""
    if not isinstance(data, Points) or (encoding := job.encoding) is None:
        return {}
    if encoding.scaling is None:
        return {"scale": "none" if data.scale == "auto" else data.scale}
    names = data.column_names or map(str, range(len(encoding.knees)))
    transforms = np.where(
        encoding.categories, "category", np.where(encoding.knees, "log", "standard")
    )
    return {"scale": "auto", "scaled_columns": dict(zip(names, transforms.tolist(), strict=True))}


def _collect_parameters(
    items: Items, job: Job, solution: Solution, has_messages: bool
) -> dict[str, Any]:
    """Return the effective parameters, without `_MESSAGE_PARAMETERS` unless `has_messages`."""
    options, solver = job.options, job.solver_parameters
    requested = {name: value for name, value in vars(options).items() if value is not None}
    del requested["variant"]
    used = {
        "damping": solver.damping,
        "max_iter": solver.max_iter,
        "convergence_iter": solver.convergence_iter,
    }
    if not options.textbook:
        used["effort"] = solver.effort
    if isinstance(items.data, Points) and items.data.metric == "sqeuclidean":
        used["silhouette_metric"] = options.silhouette_metric or "euclidean"  # type: ignore[assignment]
    parameters = requested | used | _describe_scaling(items.data, job) | solution.parameters
    unused = () if has_messages else _MESSAGE_PARAMETERS
    return {name: value for name, value in parameters.items() if name not in unused}


def _expand_to_input(job: Job, values: Floats | Ints, fill_value: float) -> Any:
    """Expand `values` from the kept rows to all input rows, excluding stacked candidates."""
    if len(job.kept) == job.n_input:
        return values[: job.first_candidate]
    expanded = np.full(job.n_input, fill_value, values.dtype)
    expanded[job.kept] = values
    return expanded[: job.first_candidate]


def _drop_empty_clusters(labels: Ints, exemplars: Ints) -> tuple[Ints, Ints]:
    """Remove empty clusters and renumber `labels`. Only a stacked candidate's can be empty."""
    is_used = np.bincount(labels + 1, minlength=len(exemplars) + 1)[1:] > 0
    if is_used.all():
        return labels, exemplars
    return np.append(is_used.cumsum() - 1, -1)[labels], exemplars[is_used]


def _compute_covered_weight(items: Items, labels: Ints) -> float:
    if items.weights is None:
        return 1 - int(np.count_nonzero(labels < 0)) / len(labels)
    weights = items.weights[: len(labels)]
    return float(1 - weights[labels < 0].sum() / (weights.sum() or 1))


def _get_reported_preference(job: Job, options: Options, solution: Solution) -> Any:
    """Return the preference for the result, without opening costs. `options` is the request's."""
    if job.first_candidate is not None and isinstance(job.options.preference, np.ndarray):
        return None if options.n_clusters else options.preference or 0.0
    is_by_row = isinstance(options.preference, np.ndarray)
    return np.asarray(options.preference if is_by_row else solution.equivalent_preference).tolist()


def _clamp_cluster_count(job: Job) -> Job:
    """Limit `n_clusters` to the distinct candidates, so a small group does not fail the job."""
    count = job.options.n_clusters or 0
    max_count = (
        len(np.unique(job.unthresholded.find_first_identical()[job.roles != Role.NEVER]))
        if count
        else 0
    )
    return (
        replace(job, options=replace(job.options, n_clusters=max_count))
        if count > max_count > 0
        else job
    )


def _score_clusters(job: Job, assignment: Assignment, exemplars: Ints) -> tuple[Scores, Clusters]:
    """Return the silhouette and dispersion scores, and the table of clusters."""
    labels, used = _drop_empty_clusters(assignment.labels, exemplars)
    silhouette = job.silhouette_scorer.score_labels(labels, len(used))
    scores: Scores = {
        "silhouette": silhouette.mean if silhouette else None,
        "cluster_silhouette": silhouette.cluster_mean if silhouette else None,
        **compute_dispersion_scores(job.features, labels, used, job.monitor),
    }
    if silhouette and silhouette.sample_size:
        scores["silhouette_sample_size"] = silhouette.sample_size
        job.monitor.record_approximation("sampled_silhouette")
    return scores, _summarize_clusters(job, assignment, exemplars, silhouette)


def complete_result(items: Items, options: Options, result: Clustering) -> Clustering:
    """Add the scores and table that `is_brief` omitted. `items` has no candidates or groups."""
    with use_seed(options.seed):
        job = prepare_job(items, options, Monitor())
        assignment = Assignment(result.labels[job.kept], result.similarities[job.kept])
        scores, clusters = _score_clusters(
            job, assignment, np.searchsorted(job.kept, result.exemplars)
        )
    return replace(result, scores=result.scores | scores, clusters=clusters)


def _run_job(
    items: Items, options: Options, monitor: Monitor, is_brief: bool, is_group: bool = False
) -> Clustering:
    items, earlier_run_count = stack_candidates(items), monitor.message_run_count
    job = prepare_job(items, options, monitor)
    job = _clamp_cluster_count(job) if is_group else job
    solution = VARIANTS[options.variant](job)
    labels, count = _get_row_labels(job, solution), len(solution.exemplars)
    all_labels = _expand_to_input(job, labels, -1)
    hierarchy = build_hierarchy(job, labels, solution.exemplars) if options.hierarchy else None

    monitor.report_progress("scores", solution.run.iterations, count)
    assignment, exemplars = Assignment(labels, solution.assignment.similarities), solution.exemplars
    separation, clusters = (
        ({}, _NO_CLUSTERS) if is_brief else _score_clusters(job, assignment, exemplars)
    )
    net_similarity = solution.compute_net_similarity(job)
    scores: Scores = {
        "net_similarity": net_similarity,
        "covered_weight": _compute_covered_weight(items, all_labels),
        **separation,
    }
    if items.true_labels is not None:
        scores.update(
            compute_agreement_scores(
                _drop_empty_clusters(labels, exemplars)[0], items.true_labels[job.kept]
            )
        )
    if options.certify:
        monitor.report_progress("certify", None, count)
        scores.update(certify_solution(job, solution, net_similarity))
    if not np.isfinite(net_similarity):
        raise ClusteringError(
            "invalid_input",
            t"The net similarity is {net_similarity}, outside the float64 range. Reduce "
            t"{'weights':field}, {'preference':field} or the input values.",
        )

    parameters = _collect_parameters(
        items, job, solution, monitor.message_run_count > earlier_run_count
    )
    parameters["preference"] = _get_reported_preference(job, options, solution)
    monitor.report_progress("scores", solution.run.iterations, count)
    return Clustering(
        labels=all_labels,
        similarities=_expand_to_input(job, solution.assignment.similarities, np.nan),
        exemplars=job.kept[exemplars] - (job.first_candidate or 0),
        clusters=clusters,
        scores=scores,
        converged=solution.run.converged,
        iterations=solution.run.iterations,
        parameters=parameters,
        search=solution.search,
        warnings=collect_warnings(items.data, options, job, solution, all_labels),
        approximations=monitor.approximations,
        seconds=monitor.seconds,
        model=build_model(items.data, job, solution),
        hierarchy=hierarchy,
    )


def cluster_items(
    items: Items,
    options: Options,
    progress: Progress | None = None,
    memory_bytes: int | None = None,
    is_brief: bool = False,
) -> Clustering:
    """Cluster `items`. Raise `ClusteringError` if the job is infeasible or exceeds `memory_bytes`.

    `is_brief` defers the table of clusters and the silhouette and dispersion scores.
    """
    # Sentinels near the float maximum overflow to infinity, which every stage treats as forbidden.
    with memory.limit_memory(memory_bytes), use_seed(options.seed), np.errstate(over="ignore"):
        monitor, run_job = Monitor(progress), partial(_run_job, is_brief=is_brief)
        try:
            if items.groups is None:
                return run_job(items, options, monitor)
            return cluster_groups(items, options, monitor, partial(run_job, is_group=True))
        except memory.OverBudgetError as error:
            advice = get_memory_advice(items, options, monitor.stage, error.purpose)
            setting = t", or raise {'job_memory_bytes':field}"
            message = t"{error!s} {advice}{setting:optional}."
        # Raised outside the `except` block, so the failed attempt's arrays are already freed.
        raise ClusteringError("memory_budget_exceeded", message)
