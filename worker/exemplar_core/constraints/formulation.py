"""Formulation of a job's load and pair constraints as a facility location problem."""

from dataclasses import replace

import numpy as np

from exemplar_core.constraints.problem import ConstrainedProblem
from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.interface.inputs import Role
from exemplar_core.jobs.formulation import Preference, expand_preferences
from exemplar_core.jobs.job import Job
from exemplar_core.runtime.grouping import group_rows
from exemplar_core.similarity.graph import import_scipy_sparse

NO_PAIRS = np.empty((0, 2), np.int64)


def list_constraints(job: Job) -> list[str]:
    """Return the API field names of the constraints that `job` sets."""
    is_given_by_name = {
        "min_load": bool(job.options.min_load),
        "max_load": job.options.max_load is not None,
        "capacities": job.capacities is not None and bool((job.capacities < np.inf).any()),
        "must_link": job.must_link is not None and len(job.must_link) > 0,
        "cannot_link": job.cannot_link is not None and len(job.cannot_link) > 0,
    }
    return [name for name, is_given in is_given_by_name.items() if is_given]


def get_demands(job: Job) -> Floats:
    return job.weights if job.demands is None else job.demands


def get_capacities(job: Job) -> Floats:
    max_load = np.inf if job.options.max_load is None else job.options.max_load
    return np.minimum(
        np.full(job.space.n, np.inf) if job.capacities is None else job.capacities, max_load
    )


def _label_components(job: Job) -> Ints:
    if job.must_link is None:
        return np.arange(job.space.n)
    from scipy.sparse.csgraph import connected_components  # slow to import

    endpoints, shape = tuple(job.must_link.T), (job.space.n, job.space.n)
    graph = import_scipy_sparse().coo_array((np.ones(len(job.must_link)), endpoints), shape)
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)


def _find_unreachable_rows(job: Job) -> Bools:
    """Mask the rows with no permitted candidate. Their label is -1 regardless of constraints."""
    return job.formulation.row_index < 0


def _compute_dominant_opening_cost(job: Job) -> float:
    """Return an opening cost above any total loss, so the cluster count is minimized first."""
    space = job.formulation.problem.space
    min_similarity = float((space.shift - space.compute_max_losses() * space.scale).min())
    self_similarity = job.space.self_similarity
    return (
        float(2 * job.weights.sum() * (self_similarity - min_similarity + abs(self_similarity)))
        or 1.0
    )


def build_constrained_problem(
    job: Job, preference: Preference | None, minimize_count: bool
) -> ConstrainedProblem:
    """Build the problem whose cost is a constant minus the net similarity.

    If the cluster count or the covered weight has priority, each cluster or each unit of unassigned
    weight has an additional large cost.
    """
    component_index, weights, self_similarity = (
        _label_components(job),
        job.weights,
        job.space.self_similarity,
    )
    component_count = int(component_index.max()) + 1
    cannot_link_pairs = NO_PAIRS if job.cannot_link is None else component_index[job.cannot_link]
    if job.outlier_similarity is None:
        outlier_penalties = np.where((weights == 0) | _find_unreachable_rows(job), 0, np.inf)
    else:
        outlier_penalties = weights * (self_similarity - job.outlier_similarity)
    demands = np.bincount(component_index, get_demands(job), component_count).astype(float)
    is_idle = (np.bincount(component_index, weights, component_count) == 0) & (demands == 0)
    is_idle[cannot_link_pairs] = False
    costs = weights * self_similarity - expand_preferences(preference, weights, job.roles)
    costs += _compute_dominant_opening_cost(job) if minimize_count else 0
    space = job.space.to_solvable()
    space.self_similarity = self_similarity
    problem = ConstrainedProblem(
        space=space,
        members=group_rows(component_index, component_count),
        weights=weights,
        component_index=component_index,
        costs=np.where(job.roles == Role.NEVER, np.inf, costs),
        is_forced=job.roles == Role.ALWAYS,
        capacities=get_capacities(job),
        demands=demands,
        outlier_penalties=np.bincount(component_index, outlier_penalties, component_count).astype(
            float
        ),
        is_idle=is_idle,
        min_load=job.options.min_load or 0.0,
        cluster_count=job.options.n_clusters,
        cannot_link_pairs=np.unique(np.sort(cannot_link_pairs, axis=1), axis=0),
    )
    # A candidate needs a permitted edge from its own component, and capacity for `min_load`.
    rows = problem.candidates
    is_infeasible = problem.compute_pair_losses(component_index[rows], rows) == np.inf
    is_infeasible |= problem.capacities_with_tolerance[rows] < problem.min_load
    costs = problem.costs.copy()
    costs[rows[is_infeasible]] = np.inf
    return replace(problem, costs=costs)
