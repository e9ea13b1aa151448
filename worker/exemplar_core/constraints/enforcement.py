"""Enforcement of a job's load and pair constraints on a variant's solution."""

from collections.abc import Callable

import numpy as np

from exemplar_core.constraints import bound
from exemplar_core.constraints.formulation import (
    NO_PAIRS,
    build_constrained_problem,
    get_capacities,
    get_demands,
)
from exemplar_core.constraints.infeasibility import compute_count_range, diagnose_failure
from exemplar_core.constraints.planning import find_constrained_solution
from exemplar_core.constraints.problem import UNASSIGNED, ConstrainedProblem, ConstrainedSolution
from exemplar_core.constraints.tuning import LOAD_TOLERANCE
from exemplar_core.interface.arrays import Ints
from exemplar_core.interface.errors import ClusteringError
from exemplar_core.jobs.job import Job, Solution
from exemplar_core.similarity.space import Assignment
from exemplar_core.solver.strategy.base import SolverResult

# Relative to the cost: covers the tolerances within which HiGHS proves a bound.
_MARGIN = 1e-9


def satisfies_constraints(job: Job, solution: Solution) -> bool:
    """Check the constraints from `job` and the labels alone, independently of the solver."""
    exemplars, (labels, similarities) = solution.exemplars, solution.assignment
    loads = np.bincount(labels + 1, get_demands(job), len(exemplars) + 1)[1:]
    must_link, cannot_link = (
        labels[NO_PAIRS if pairs is None else pairs].T for pairs in (job.must_link, job.cannot_link)
    )
    return bool(
        (loads <= get_capacities(job)[exemplars] * (1 + 2 * LOAD_TOLERANCE)).all()
        and (loads >= (job.options.min_load or 0) * (1 - 2 * LOAD_TOLERANCE)).all()
        and (must_link[0] == must_link[1]).all()
        and ((cannot_link[0] != cannot_link[1]) | (cannot_link[0] == UNASSIGNED)).all()
        and (labels[exemplars] == np.arange(len(exemplars))).all()
        and np.isfinite(similarities[labels != UNASSIGNED]).all()
        and len(exemplars) == (job.options.n_clusters or len(exemplars))
    )


def _assign_zero_weight(
    job: Job, problem: ConstrainedProblem, constrained: ConstrainedSolution
) -> Ints:
    """Return the labels, with each zero-weight component at its nearest feasible exemplar."""
    exemplars, labels, space = constrained.exemplars, constrained.labels.copy(), job.reachable
    is_free = np.bincount(problem.component_index, job.weights) == 0
    is_free &= ~problem.is_self_conflicting
    is_free[problem.component_index[exemplars]] = False
    if job.first_candidate is not None:
        is_free &= job.kept[problem.first_rows] < job.first_candidate
    is_unconstrained = is_free & problem.is_idle & (problem.sizes == 1)
    if is_unconstrained.any():
        labels[is_unconstrained] = space.find_nearest_exemplars(exemplars).labels[
            problem.first_rows[is_unconstrained]
        ]
    loads = problem.compute_loads(constrained.assignment, len(exemplars))
    for component in np.flatnonzero(is_free & ~is_unconstrained):
        demand, current = problem.demands[component], labels[component]
        if current != UNASSIGNED:
            if loads[current] - demand < problem.min_load_with_tolerance:
                continue
            loads[current] -= demand
        labels[component] = UNASSIGNED
        scores = space.compute_similarities(
            problem.get_component_rows(np.array([component]))[0], exemplars
        ).sum(axis=0)
        scores[loads + demand > problem.capacities_with_tolerance[exemplars]] = -np.inf
        excluded = labels[
            problem.cannot_link_pairs[(problem.cannot_link_pairs == component).any(axis=1)]
        ]
        scores[excluded[excluded != UNASSIGNED]] = -np.inf
        if scores.max() > -np.inf:
            labels[component] = scores.argmax()
            loads[labels[component]] += demand
    return labels


def _build_assignment(
    job: Job, problem: ConstrainedProblem, constrained: ConstrainedSolution
) -> tuple[Ints, Assignment]:
    """Return the sorted exemplars and the assignment of the job's rows."""
    exemplars, indices = np.unique(constrained.exemplars, return_inverse=True)
    labels = np.append(indices, UNASSIGNED)[_assign_zero_weight(job, problem, constrained)][
        problem.component_index
    ]
    similarities, assigned = np.full(len(labels), np.nan), np.flatnonzero(labels != UNASSIGNED)
    similarities[assigned] = job.space.compute_pair_similarities(
        assigned, exemplars[labels[assigned]]
    )
    similarities[exemplars] = job.space.self_similarity
    return exemplars, Assignment(labels, similarities)


def _solve_unconstrained(job: Job, variant: Callable[[Job], Solution]) -> Solution:
    """Return the unconstrained solution, or an empty one if it missed a count that may be feasible:
    `variant` merges identical rows, which the constraints may separate."""
    try:
        return variant(job)
    except ClusteringError as error:
        if error.code not in ("n_clusters_infeasible", "n_clusters_not_reached"):
            raise
        has_enough = (job.options.n_clusters or 0) <= job.formulation.problem.is_candidate.sum()
        if error.code == "n_clusters_infeasible" and has_enough:
            message = t"{error.message} This holds even without the load and pair constraints."
            raise ClusteringError(error.code, message) from None
    no_exemplars, unassigned = (
        np.empty(0, np.int64),
        Assignment(np.full(job.space.n, UNASSIGNED), np.full(job.space.n, np.nan)),
    )
    return Solution(
        no_exemplars, unassigned, job.options.preference, SolverResult(no_exemplars, True, 0), None
    )


def solve_with_constraints(variant: Callable[[Job], Solution], job: Job) -> Solution:
    if not np.isfinite(4 * get_demands(job).sum()):
        raise ClusteringError(
            "invalid_input",
            t"The total load is {get_demands(job).sum():.3g}, at or beyond the end of the float64 "
            t"range. Reduce {'weights':field} or {'demands':field}.",
        )
    start = _solve_unconstrained(job, variant)
    if len(start.exemplars) and satisfies_constraints(job, start):
        return start
    job.monitor.report_progress("rules")
    problem = build_constrained_problem(job, start.preference, start.is_set_cover)
    counts = compute_count_range(job, problem)
    constrained, lower_bound, is_optimal = find_constrained_solution(
        problem, start.exemplars, counts, job.solver_parameters, job.monitor
    )
    if constrained is None:
        raise diagnose_failure(job, is_proved=lower_bound == np.inf)
    exemplars, assignment = _build_assignment(job, problem, constrained)
    # The scores would reuse its merged rows, but identical rows may now be in different clusters.
    vars(job).pop("formulation", None)
    solution = Solution(exemplars, assignment, start.preference, start.run, None)
    if not satisfies_constraints(job, solution):
        raise diagnose_failure(job, is_proved=False)
    solution.is_set_cover = start.is_set_cover
    # The cost offset for a count reproduces the start, but not the constrained solution.
    solution.equivalent_preference = None if problem.cluster_count else start.preference
    solution.min_count = len(exemplars) if is_optimal else counts[0]
    if job.options.certify and problem.is_cached and not is_optimal:
        lower_bound = max(
            lower_bound, bound.compute_lower_bound(problem, constrained, counts, job.monitor)
        )
    gap = max(constrained.cost - lower_bound, 0) + _MARGIN * abs(constrained.cost)
    solution.known_bound = solution.compute_net_similarity(job) + gap
    return solution
