"""The default mode for many points, in time and memory that are linear in the rows.

1. *Propose.* Where clusters are large, a coreset of a few dozen rows per cluster is solved. Where
   they are small, messages pass on a nearest-neighbour graph. Both ignore any threshold.
2. *Refine.* Local search runs in rounds, each on a new candidate list (`candidate_rounds.py`).
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.solver import tuning
from exemplar_core.solver.candidate_lists.neighbors import build_knn_problem, has_low_recall
from exemplar_core.solver.candidate_lists.refinement import CandidateLists
from exemplar_core.solver.coreset import Coreset, build_coreset, sample_coreset_rows
from exemplar_core.solver.local_search.descent import find_local_optimum
from exemplar_core.solver.medoids import complete_cover
from exemplar_core.solver.sampling import compute_inclusion_probabilities, sample_systematically
from exemplar_core.solver.strategy.base import LocalSearchSolver, SolverFactory, SolverResult
from exemplar_core.solver.strategy.candidate_rounds import (
    refine_on_candidate_lists,
    shrink_cover_on_candidate_lists,
)
from exemplar_core.solver.strategy.covering import count_disjoint_rows, create_cover_error


@dataclass(eq=False)
class ManyPointsSolver(LocalSearchSolver):
    create_subsolver: SolverFactory = field(kw_only=True)

    def solve_k_medoids(self, count: int) -> SolverResult:
        self.check_count(count)
        costs = self.base_costs
        if reduced := self._create_coreset_solver(costs, count):
            coreset, solver = reduced
            result = solver.solve_k_medoids(count).map_rows(coreset.rows)
        else:
            result = self._propose_on_neighbors(costs, count, count)
        refined = refine_on_candidate_lists(self, costs, result.exemplars, count)
        if refined.is_uncovered.any():
            cover = self.find_cover(count, refined.exemplars).exemplars
            refined = refine_on_candidate_lists(self, costs, cover, count)
        return result._replace(exemplars=refined.exemplars)

    def propose_exemplars(
        self, costs: Floats, effort: float = 1.0, expected_count: int = 1
    ) -> SolverResult:
        """The count is not known in advance, so a coreset that proves too small is built again."""
        while reduced := self._create_coreset_solver(costs, expected_count):
            coreset, solver = reduced
            coreset_costs = costs[coreset.rows]
            result = solver.propose_exemplars(coreset_costs, effort, expected_count)
            count = len(result.exemplars)
            if count <= max(
                2 * len(coreset.rows) / tuning.CORESET_ROWS_PER_CLUSTER, expected_count
            ):
                return solver.refine_result(coreset_costs, result, effort).map_rows(coreset.rows)
            expected_count = count
        start_size = min(expected_count, self.problem.n // tuning.MIN_START_CLUSTER_SIZE)
        return self._propose_on_neighbors(costs, None, start_size)

    def refine_solution(self, costs: Floats, start: Ints, count: int | None, effort: float) -> Ints:
        refined = refine_on_candidate_lists(self, costs, start, count, effort)
        return complete_cover(self.problem, refined.exemplars)

    def find_cover(self, goal: int | None = None, start: Ints | None = None) -> SolverResult:
        """The search begins at the exemplars `start`, which need not be a cover."""
        start = np.flatnonzero(self.problem.is_candidate)[:1] if start is None else start
        cover = self.refine_solution(self.base_costs + self.covering_offset, start, None, 0)
        cover = shrink_cover_on_candidate_lists(self, cover, goal or 1)
        if goal and len(cover) > goal:
            raise create_cover_error(goal, len(cover), count_disjoint_rows(self.problem, cover))
        return SolverResult(cover, True, 0)

    @cached_property
    def covering_offset(self) -> float:
        """A cost offset that exceeds the largest possible total loss."""
        return (self.problem.max_loss or 1.0) - float(self.base_costs.min())

    def _create_coreset_solver(
        self, costs: Floats, count: int
    ) -> tuple[Coreset, LocalSearchSolver] | None:
        """Return None if a coreset for `count` clusters would hold most of the rows."""
        size = max(tuning.CORESET_ROWS_PER_CLUSTER * count, tuning.MIN_CORESET_SIZE)
        if size > self.problem.n / 2:
            return None
        self.monitor.report_progress("coarsening")
        self.monitor.record_approximation("coarse_level")
        problem = self.problem.unthresholded
        coreset = build_coreset(problem, sample_coreset_rows(problem, costs, size), is_exact=False)
        partitions = self.partitions and self.partitions.take_rows(coreset.rows)
        solver = self.create_subsolver(coreset.problem, self.base_costs[coreset.rows], partitions)
        return coreset, solver

    def _propose_on_neighbors(
        self, costs: Floats, count: int | None, start_size: int
    ) -> SolverResult:
        """An initial clustering from about `start_size` exemplars gives each row's neighbours, and
        the cost offset for a `count`."""
        self.monitor.report_progress("neighbours")
        self.monitor.record_approximation("neighbor_graph")
        problem = self.problem.unthresholded
        lists = CandidateLists(problem, costs, 0, allows_sampling=False)
        start = sample_coreset_rows(problem, costs, start_size)
        probabilities = compute_inclusion_probabilities(1.0 * problem.is_candidate, 1)
        start = np.union1d(
            start[problem.is_candidate[start]], sample_systematically(probabilities, 0.5)
        )
        graph = lists.restrict_problem(lists.evaluate_solution(start)).problem
        initial = find_local_optimum(
            graph, costs, start, count and min(count, int(graph.is_candidate.sum()))
        )
        evaluated = lists.evaluate_solution(initial.exemplars)
        if has_low_recall(problem, evaluated.near.labels):
            graph = build_knn_problem(problem)
        else:
            graph = lists.restrict_problem(evaluated).problem
        solver = self.create_subsolver(graph, costs, self.partitions)
        if not count:
            return solver.propose_exemplars(costs)
        marginal_gain = -np.quantile(
            initial.chosen.saving[initial.exemplars], tuning.MARGINAL_CLUSTERS
        )
        return solver.propose_near_count(
            count, tuning.OFFSET_PER_MARGINAL_GAIN * float(marginal_gain)
        )
