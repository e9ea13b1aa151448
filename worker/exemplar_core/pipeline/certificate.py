"""The proven bounds on net similarity and on the number of clusters, for a whole job."""

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.jobs.formulation import Formulation
from exemplar_core.jobs.job import Job, Solution
from exemplar_core.similarity.edge_lists import build_bipartite_graph, compute_rank_floors
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.solver.bound import compute_upper_bound
from exemplar_core.solver.local_search.descent import find_local_optimum
from exemplar_core.solver.outlier_facility import (
    add_outlier_facility,
    append_outlier_facility,
    convert_to_graph_problem,
    get_edge_endpoints,
)
from exemplar_core.solver.problem import Problem
from exemplar_core.solver.strategy.covering import Covering
from exemplar_core.variants.solver_selection import create_solver

type Scores = dict[str, float | None]

# Relative allowance for float64 rounding in the sums.
_ROUNDING_MARGIN = 1e-12
# Fractions of the coverage objective's outlier penalty. A lower one often gives a tighter bound.
_PENALTY_FRACTIONS = 1, 3e-2, 1e-3


def _build_bound_scores(bound: float, net_similarity: float, unit: float) -> Scores:
    """Return the scores `upper_bound` and `optimality_gap`.

    If `net_similarity` is 0, the gap is None unless `bound` is 0 to within 1e-9 times `unit`.
    """
    gap = (bound - net_similarity) / abs(net_similarity) if net_similarity else None
    if gap is None and np.isclose(bound, 0, atol=1e-9 * unit):
        gap = 0.0
    return {"upper_bound": bound, "optimality_gap": gap}


def _compute_bound(
    job: Job, solution: Solution, formulation: Formulation, problem: Problem
) -> tuple[float, Ints]:
    """Return (upper bound on net similarity, the exemplars that initialised the multipliers).

    `problem` is that of `formulation`, optionally with the outlier facility as an extra row.
    """
    count, start = solution.get_fixed_count(job), formulation.row_index[solution.exemplars]
    terms = formulation.compute_ideal_terms(solution.preference, count)
    costs, start = formulation.compute_costs(solution.preference), start[start >= 0]
    if problem.n > formulation.problem.n:
        costs, start, count = append_outlier_facility(costs, start, count)
    local_optimum = find_local_optimum(problem, costs, start, count)
    relative_bound = compute_upper_bound(problem, local_optimum, count, job.monitor)
    relative_bound *= formulation.unit
    rounding = _ROUNDING_MARGIN * (np.abs(terms).sum() + abs(relative_bound))
    return float(terms.sum() + relative_bound + rounding), local_optimum.exemplars


def _compute_similarity_floors(job: Job, solution: Solution) -> Floats | None:
    """Return each row's similarity to its second nearest exemplar, below which the bound omits
    its edges. Return None if the bound uses every edge."""
    space = job.reachable
    if job.first_candidate is None or isinstance(space, GraphSpace):
        return None
    if solution.is_set_cover and not solution.min_count:
        return None  # the lower bound on the count needs every edge
    return compute_rank_floors(space, solution.exemplars, 2)


def _certify_with_outliers(
    job: Job, solution: Solution, net_similarity: float, floors: Floats | None
) -> Scores:
    """Return the bound's scores on the problem with an outlier facility.

    A row's edges below its entry in `floors` are replaced by an outlier edge at that floor, which
    is a relaxation. For coverage, the bound holds for the sets that cover at least as much weight
    as `solution`: any outlier penalty gives one, after adding back the penalty of `solution`.
    """
    space, weights = job.reachable, job.weights
    if floors is not None:
        space = build_bipartite_graph(space, *get_edge_endpoints(weights, job.roles), floors)
    formulation = Formulation(space, weights, job.roles)
    edge_problem = convert_to_graph_problem(formulation.problem)
    unreachable_weight = weights[formulation.row_index < 0].sum()
    row_floors = -np.inf if floors is None else floors[formulation.rows]

    def compute_bound_at(similarity: float | None, uncovered_weight: float = 0.0) -> float:
        limits = row_floors if similarity is None else np.maximum(row_floors, similarity)
        bound = _compute_bound(
            job, solution, formulation, add_outlier_facility(edge_problem, limits)
        )[0]
        penalized_weight = float(unreachable_weight - uncovered_weight)
        rounding = _ROUNDING_MARGIN * float(unreachable_weight + uncovered_weight)
        return bound + (similarity or 0) * penalized_weight + abs(similarity or 0) * rounding

    outlier_similarity = job.outlier_similarity
    if outlier_similarity is None or job.options.objective != "coverage":
        bound = compute_bound_at(outlier_similarity)
        return _build_bound_scores(bound, net_similarity, formulation.unit)
    threshold = min(job.options.similarity_threshold or 0, 0)
    uncovered_weight = solution.compute_unassigned_weight(job)
    bound = min(
        compute_bound_at(threshold + (outlier_similarity - threshold) * fraction, uncovered_weight)
        for fraction in _PENALTY_FRACTIONS
    )
    return _build_bound_scores(bound, net_similarity, formulation.unit)


def certify_solution(job: Job, solution: Solution, net_similarity: float) -> Scores:
    """Return `upper_bound`, `optimality_gap` and, if the count is minimised, `min_clusters_bound`.

    Load and pair constraints only remove solutions, so a bound that ignores them stays valid.
    """
    scores = _certify_unconstrained(job, solution, net_similarity)
    if solution.is_set_cover:
        scores["min_clusters_bound"] = max(
            scores.get("min_clusters_bound") or 0, solution.min_count
        )
    if solution.known_bound < (scores["upper_bound"] or 0.0):
        scores |= _build_bound_scores(max(solution.known_bound, net_similarity), net_similarity, 0)
    return scores


def _certify_unconstrained(job: Job, solution: Solution, net_similarity: float) -> Scores:
    """Return the scores of `certify`, ignoring load and pair constraints.

    The bound holds for every exemplar set, even one that separates identical rows. If the request
    implies no preference, it holds for the sets of the same size as `solution`.
    """
    if solution.optimum is not None:
        bound = solution.optimum + _ROUNDING_MARGIN * abs(solution.optimum)
        return _build_bound_scores(bound, net_similarity, 0)
    formulation, preference = solution.formulation, solution.preference
    floors = _compute_similarity_floors(job, solution)
    if job.outlier_similarity is not None or floors is not None:
        return _certify_with_outliers(job, solution, net_similarity, floors)
    if formulation is None or not formulation.has_all_rows:
        space = formulation.space if formulation else job.space
        formulation = Formulation(space, job.weights, job.roles)
    count = solution.get_fixed_count(job)
    terms = formulation.compute_ideal_terms(preference, count)
    excess_cost = float(terms.sum()) - net_similarity
    exceeds_rounding = excess_cost > _ROUNDING_MARGIN * np.abs(terms).sum()
    if exceeds_rounding and not formulation.can_resolve(excess_cost):
        formulation = formulation.with_unit(excess_cost / formulation.problem.n)
    problem = formulation.problem
    # With separate candidates, most pairs in a tile are unused, so edges are faster.
    edge_problem = problem if job.first_candidate is None else convert_to_graph_problem(problem)
    bound, exemplars = _compute_bound(job, solution, formulation, edge_problem)
    scores = _build_bound_scores(bound, net_similarity, formulation.unit)
    if solution.is_set_cover:
        covering = Covering(problem, create_solver(job, formulation).edges_per_row, job.monitor)
        scores["min_clusters_bound"] = covering.compute_lower_bound(exemplars)
    return scores
