"""Rows against candidates, where the pairs are too many to list as edges.

A sample of the rows against all candidates gives the first exemplars. Each later round keeps only a
row's edges up to its third-nearest exemplar, which allows a larger sample, and runs local search on
those. A set is accepted only if it is better on all rows.

A few rows decide whether a set is a cover. Rows that some set left uncovered are *critical*, and
are in every later sample. The minimum cover is searched on them alone.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.errors import ClusteringError
from exemplar_core.jobs.job import Job, Solution
from exemplar_core.runtime.seeding import create_generator
from exemplar_core.similarity.edge_lists import (
    MAX_GRAPH_EDGES,
    build_bipartite_graph,
    compute_rank_floors,
    estimate_edge_count,
)
from exemplar_core.similarity.space import iterate_chunks
from exemplar_core.solver import tuning
from exemplar_core.solver.outlier_facility import get_edge_endpoints
from exemplar_core.solver.refinement import Comparison, refine_in_rounds
from exemplar_core.solver.sampling import compute_inclusion_probabilities, sample_systematically
from exemplar_core.solver.strategy.base import create_count_error
from exemplar_core.solver.strategy.covering import Covering, create_cover_error
from exemplar_core.variants.solver_selection import create_solver, create_subsolver


class _ScoredSolution(NamedTuple):
    solution: Solution
    deficit: tuple[float, float]  # uncovered rows or weight, then minus the net similarity
    has_new_critical_rows: bool


class _SampledCandidateGenerator:
    def __init__(self, job: Job) -> None:
        self._job, self._space = job, job.reachable
        self._rows, self._columns = get_edge_endpoints(job.weights, job.roles)
        self._rng = create_generator()
        self._is_critical = np.zeros(len(job.weights), bool)

    def sample_job(self, edge_count: float, floors: Floats | None = None) -> Job:
        """Return the job on the critical rows and a reweighted sample of about `edge_count`
        edges."""
        job, space = self._job, self._space
        fraction = edge_count / max(
            estimate_edge_count(space, self._rows, self._columns, floors), edge_count, 1
        )
        size = fraction * len(self._rows)
        probabilities = (
            compute_inclusion_probabilities(job.weights, size)
            if 0 < fraction < 1
            else fraction * np.sign(job.weights)
        )
        probabilities[self._is_critical] = 1
        rows, weights = (
            sample_systematically(probabilities, self._rng.random()),
            np.zeros(space.n),
        )
        weights[rows] = job.weights[rows] / probabilities[rows]
        graph = build_bipartite_graph(space, rows, self._columns, floors)
        return replace(job, space=graph, weights=weights)

    def assign_all_rows(self, template: Solution, exemplars: Ints) -> Solution:
        assignment = self._space.assign_rows(exemplars)
        return replace(template, exemplars=exemplars, assignment=assignment, formulation=None)

    def count_uncovered(self, labels: Ints) -> int:
        """Count the uncovered rows that need and can have an exemplar. Mark some as critical."""
        if self._job.outlier_similarity is not None:
            return 0
        rows = self._rows[labels[self._rows] < 0]
        is_coverable = np.zeros(len(rows), bool)
        for part in iterate_chunks(len(rows), len(self._columns)):
            is_coverable[part] = (
                self._space.compute_similarities(rows[part], self._columns).max(axis=1) > -np.inf
            )
        self._is_critical[
            self._rng.permutation(rows[is_coverable])[: tuning.MAX_NEW_CRITICAL_ROWS]
        ] = True
        return int(is_coverable.sum())

    def _score_solution(self, solution: Solution) -> _ScoredSolution:
        job, critical_count = self._job, self._is_critical.sum()
        if job.options.objective == "coverage":
            uncovered = solution.compute_unassigned_weight(job)
        else:
            uncovered = self.count_uncovered(solution.assignment.labels)
        deficit = uncovered, -solution.compute_net_similarity(job)
        return _ScoredSolution(solution, deficit, bool(self._is_critical.sum() > critical_count))

    def generate_candidate(self, best: _ScoredSolution, round_index: int) -> _ScoredSolution:
        solution = best.solution
        floors = compute_rank_floors(self._space, solution.exemplars, tuning.EDGE_EXEMPLAR_RANK)
        job = self.sample_job(MAX_GRAPH_EDGES, floors)
        formulation, count = job.formulation, solution.get_fixed_count(job)
        solver = create_solver(job, formulation)
        costs = solver.base_costs if count else formulation.compute_costs(solution.preference)
        exemplars = solver.refine_solution(
            costs, formulation.row_index[solution.exemplars], count, 1
        )
        return self._score_solution(
            self.assign_all_rows(solution, np.sort(formulation.rows[exemplars]))
        )

    def compare_candidate(self, candidate: _ScoredSolution, best: _ScoredSolution) -> Comparison:
        is_better = candidate.deficit < best.deficit
        gains = np.subtract(best.deficit, candidate.deficit)
        if is_better and (gains > tuning.MIN_ROUND_GAIN * np.abs(best.deficit)).any():
            return Comparison(True, 0)
        return Comparison(
            is_better, tuning.NEW_CRITICAL_STALL if candidate.has_new_critical_rows else 1
        )

    def refine_solution(self, start: Solution) -> Solution:
        limits = tuning.MAX_ROUNDS, tuning.SAMPLED_STALLS
        return refine_in_rounds(
            self, self._score_solution(start), *limits, self._job.monitor
        ).solution

    def find_cover(self, goal: int | None) -> Solution:
        """Return a cover of size `goal`, or without `goal` the smallest found."""
        job, target = self._job, goal
        self._is_critical[self._rng.choice(self._rows, tuning.MAX_NEW_CRITICAL_ROWS)] = True
        while True:
            critical = self.sample_job(0)
            formulation = critical.formulation
            solver = create_subsolver(
                job, formulation.problem, critical.compute_base_costs(formulation)
            )
            try:
                run = solver.find_cover(target)
            except ClusteringError:
                target, run = None, solver.find_cover()  # to name a count that covers all rows
            exemplars = formulation.rows[run.exemplars]
            if not self.count_uncovered(self._space.assign_rows(exemplars).labels):
                break
        # A lower bound for the critical rows also holds for all rows.
        covering = Covering(solver.problem, solver.edges_per_row, job.monitor)
        lower_bound = covering.compute_lower_bound(run.exemplars)
        if goal and goal < (forced := int(solver.problem.is_forced.sum())):
            raise create_count_error(
                goal, f"{forced} have the role `always`", len(exemplars), lower_bound
            )
        if goal and len(exemplars) > goal:
            raise create_cover_error(goal, len(exemplars), lower_bound)
        padding = np.setdiff1d(self._columns, exemplars)[: goal - len(exemplars) if goal else 0]
        exemplars, preference = np.union1d(exemplars, padding), job.options.preference
        solution = Solution(exemplars, self._space.assign_rows(exemplars), preference, run, None)
        solution.equivalent_preference, solution.min_count = preference, lower_bound
        solution.is_set_cover = not goal and preference is None
        return solution


def solve_on_samples(job: Job, solve: Callable[[Job], Solution]) -> Solution:
    """Solve `job` on samples of its rows. `solve` takes a job with explicit edges."""
    job.monitor.record_approximation("sampled_rows")
    generator, count = _SampledCandidateGenerator(job), job.options.n_clusters
    if count or job.options.preference is not None:
        try:
            first = solve(generator.sample_job(tuning.INITIAL_SAMPLE_EDGES))
        except ClusteringError:
            if job.outlier_similarity is not None:
                raise
        else:
            best = generator.refine_solution(generator.assign_all_rows(first, first.exemplars))
            if not generator.count_uncovered(best.assignment.labels):
                return best
    return generator.refine_solution(generator.find_cover(count))
