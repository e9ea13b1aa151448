"""Convert separate `candidates` to extra rows, so that the solver sees one set of rows.

The candidates are *stacked* after the rows, with a weight of 0. The rows get the role `never`, and
an opening cost becomes a negative preference.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.errors import ClusteringError
from exemplar_core.interface.inputs import Candidates, Data, Edges, Items, Points, Role, Series
from exemplar_core.interface.messages import Message
from exemplar_core.jobs.job import Job
from exemplar_core.similarity.edge_lists import estimate_edge_count, sample_similarities
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.space import iterate_chunks
from exemplar_core.similarity.thresholding import convert_to_graph_if_sparse
from exemplar_core.solver.strategy.base import create_count_error


def count_rows(data: Data) -> int:
    return data.n if isinstance(data, Edges) else len(data.values)


def _stack_data(data: Data, candidates: Candidates) -> Data:
    """Append `candidates` to `data`. A matrix is unchanged, since its space does the stacking."""
    if isinstance(data, Points | Series):
        assert candidates.points is not None
        return replace(data, values=np.concatenate([data.values, candidates.points]))
    if isinstance(data, Edges):
        return replace(data, target=data.target + data.n, n=data.n + candidates.n, directed=True)
    return data


def stack_candidates(items: Items) -> Items:
    """Return `items` with its candidates, if any, appended as rows."""
    if (candidates := items.candidates) is None:
        return items
    n = count_rows(items.data)

    def stack_values(row_values: Any, candidate_values: Any) -> NDArray[Any]:
        sides = np.broadcast_to(row_values, n), np.broadcast_to(candidate_values, candidates.n)
        return np.concatenate(sides)

    return replace(
        items,
        data=_stack_data(items.data, candidates),
        weights=stack_values(1.0 if items.weights is None else items.weights, 0.0),
        roles=stack_values(
            Role.NEVER, Role.ALLOWED if candidates.roles is None else candidates.roles
        ),
        true_labels=None if items.true_labels is None else stack_values(items.true_labels, -1),
        demands=None if items.demands is None else stack_values(items.demands, 0.0),
        capacities=None
        if candidates.capacities is None
        else stack_values(np.inf, candidates.capacities),
    )


def _compute_quantile_preference(job: Job, rows: Ints, columns: Ints, quantile: float) -> float:
    """Return this `quantile` of the similarities as a preference, scaled by the mean weight."""
    space = job.space
    if isinstance(space, GraphSpace):
        values = space.values
    else:
        _, values = sample_similarities(space, rows, columns)
        if len(values) < len(rows) * len(columns):
            job.monitor.record_approximation("sampled_preference")
        values = values[values > -np.inf]
    if not len(values):
        return 0.0
    return float((np.quantile(values, quantile) - space.self_similarity) * job.weights[rows].mean())


def _resolve_preference(
    job: Job, costs: Floats | None, rows: Ints, columns: Ints
) -> float | Floats | None:
    """Return None for `n_clusters` without opening costs, and for a minimum set cover."""
    options, space = job.options, job.space
    if costs is not None:
        shared = 0.0 if options.preference is None else options.preference
        return np.concatenate([np.zeros(len(rows)), shared - costs.astype(np.float64)])
    if options.n_clusters or options.preference is not None:
        return options.preference
    if options.preference_quantile is not None:
        return _compute_quantile_preference(job, rows, columns, options.preference_quantile)
    edge_count = (
        len(space.values)
        if isinstance(space, GraphSpace)
        else estimate_edge_count(space, rows, columns)
    )
    is_sparse = 2 * edge_count < len(rows) * len(columns)
    if (is_sparse or options.similarity_threshold is not None) and options.outlier_distance is None:
        return None
    return _compute_quantile_preference(job, rows, columns, 0.5)


def _check_roles(roles: Ints, count: int | None) -> None:
    permitted_count = int((roles != Role.NEVER).sum())
    if not permitted_count:
        raise ClusteringError("invalid_input", "Every candidate has the role `never`.")
    if count and count > permitted_count:
        reason = f"only {permitted_count} of the candidates may be opened"
        raise create_count_error(count, reason, permitted_count, permitted_count)


def suggest_threshold(job: Job, rows: Ints) -> Message:
    """Return a sentence, with a leading space, naming the threshold that covers all `rows`."""
    threshold, space = job.options.similarity_threshold, job.unthresholded
    if threshold is None or job.first_candidate is None or not len(rows):
        return ""
    columns = np.flatnonzero(job.roles != Role.NEVER)
    parts = (
        space.compute_similarities(rows[part], columns)
        for part in iterate_chunks(len(rows), len(columns))
    )
    needed = min(float(part.max(axis=1).min()) for part in parts)
    if not -np.inf < needed < threshold:
        return ""
    is_distance = job.options.max_distance is not None
    name, value = ("max_distance", -needed) if is_distance else ("min_similarity", needed)
    return t" With {name, value:field} every row has a candidate."


def _check_edges(job: Job, rows: Ints) -> None:
    """Raise if no row of positive weight has an edge to a candidate. Only graphs are checked."""
    allows_outliers = (
        job.options.outlier_distance is not None or job.options.objective == "coverage"
    )
    if allows_outliers or not isinstance(job.space, GraphSpace):
        return
    is_covered = (
        job.space.find_nearest_exemplars(np.flatnonzero(job.roles != Role.NEVER)).labels >= 0
    )
    if not job.weights[is_covered].any():
        message = t"No row may link to any candidate that may open.{suggest_threshold(job, rows)}"
        raise ClusteringError("invalid_input", message)


def configure_candidates(job: Job, candidates: Candidates) -> Job:
    """Return the stacked `job` with `first_candidate` and the candidates' preferences set."""
    first = job.n_input - candidates.n
    rows, columns = np.flatnonzero(job.kept < first), np.flatnonzero(job.kept >= first)
    if not len(rows):
        raise ClusteringError("invalid_input", "Every row was dropped for its blanks.")
    _check_roles(job.roles[columns], job.options.n_clusters)
    job = replace(
        job, space=convert_to_graph_if_sparse(job.space, rows, columns), first_candidate=first
    )
    _check_edges(job, rows)
    costs = candidates.opening_costs
    costs = None if costs is None else costs[job.kept[columns] - first]
    preference = _resolve_preference(job, costs, rows, columns)
    return replace(job, options=replace(job.options, preference=preference))
