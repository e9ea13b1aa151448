"""Refinement on candidate lists: the generators for the objective and for a smaller set cover."""

from dataclasses import dataclass

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.solver import tuning
from exemplar_core.solver.candidate_lists.refinement import CandidateLists, EvaluatedSolution
from exemplar_core.solver.local_search.descent import find_local_optimum
from exemplar_core.solver.outlier_facility import add_outlier_facility, append_outlier_facility
from exemplar_core.solver.refinement import Comparison, refine_in_rounds
from exemplar_core.solver.strategy.base import Solver
from exemplar_core.solver.strategy.covering import Covering


@dataclass
class _LocalSearchGenerator:
    solver: Solver
    lists: CandidateLists
    costs: Floats
    count: int | None
    effort: float
    outlier_similarity: float
    row_count: int = 0  # of the latest restricted problem

    def generate_candidate(self, best: EvaluatedSolution, round_index: int) -> EvaluatedSolution:
        solver, lists = self.solver, self.lists
        solver.monitor.report_progress("local_search", None, len(best.exemplars))
        rows, graph = lists.restrict_problem(best)
        self.row_count, start = len(rows), np.searchsorted(rows, best.exemplars)
        request: tuple[Floats, Ints, int | None] = (
            self.costs[rows],
            start,
            self.count and min(self.count, int(graph.is_candidate.sum())),
        )
        if self.outlier_similarity > -np.inf:
            graph = add_outlier_facility(
                graph, self.outlier_similarity / solver.problem.space.scale
            )
            request = append_outlier_facility(*request)
        work = self.effort * max(tuning.ROUND_WORK_PER_ROW * len(rows), tuning.MIN_ROUND_WORK)
        seed = solver.parameters.seed + round_index
        optimum = find_local_optimum(graph, *request, tuning.ROUND_PERTURBATIONS, work, seed)
        if optimum.was_truncated:
            solver.monitor.record_approximation("round_limit")
        exemplars = optimum.exemplars[optimum.exemplars < len(rows)]  # not the outlier facility
        candidate = lists.evaluate_solution(rows[exemplars if len(exemplars) else start])
        return (
            lists.recenter_exemplars(candidate)
            if lists.is_sampled(len(candidate.exemplars))
            else candidate
        )

    def compare_candidate(
        self, candidate: EvaluatedSolution, best: EvaluatedSolution
    ) -> Comparison:
        if self.count not in (None, len(best.exemplars)):
            return Comparison(True, 0)
        gain, is_better = candidate.compute_gain_over(best), candidate.rank < best.rank
        cluster_count = len((candidate if is_better else best).exemplars)
        if gain < tuning.SAMPLE_GROWTH_GAIN and self.lists.grow_sample(cluster_count):
            return Comparison(is_better, 0)
        is_cheap = self.row_count * (16 + self.lists.dims) < tuning.CHEAP_ROUND
        stall = 1 / tuning.CHEAP_STALLS if is_cheap else 1
        return Comparison(is_better, stall if gain < tuning.MIN_ROUND_GAIN else 0)


def refine_on_candidate_lists(
    solver: Solver,
    costs: Floats,
    start: Ints,
    count: int | None,
    effort: float = 1.0,
    outlier_similarity: float = -np.inf,
) -> EvaluatedSolution:
    """Improve the exemplars `start` by local search, on a new candidate list in each round."""
    problem, parameters = solver.problem, solver.parameters
    solver.monitor.record_approximation("shortlisted_candidates")
    lists = CandidateLists(problem, costs, parameters.seed, outlier_similarity=outlier_similarity)
    generator = _LocalSearchGenerator(solver, lists, costs, count, effort, outlier_similarity)
    initial = lists.evaluate_solution(np.union1d(start, np.flatnonzero(problem.is_forced)))
    max_rounds = round(parameters.effort * tuning.MAX_ROUNDS)
    return refine_in_rounds(generator, initial, max_rounds, parameters.effort, solver.monitor)


@dataclass
class _SetCoverGenerator:
    solver: Solver
    lists: CandidateLists
    target_count: int

    def generate_candidate(self, best: Ints, round_index: int) -> Ints:
        graph = self.lists.restrict_problem(
            self.lists.evaluate_solution(best), is_covering=True
        ).problem
        covering = Covering(
            graph, 1 + len(graph.arrays.by_row.indices) / graph.n, self.solver.monitor
        )
        return covering.shrink_cover(best, None, self.solver.parameters.seed + round_index)[0]

    def compare_candidate(self, candidate: Ints, best: Ints) -> Comparison:
        if len(candidate) <= self.target_count:
            return Comparison(True, np.inf)
        return Comparison(True, 1, resets_stalls=len(candidate) < len(best))


def shrink_cover_on_candidate_lists(solver: Solver, cover: Ints, target_count: int) -> Ints:
    """Return the smallest cover found from `cover`, or the first within `target_count`."""
    if len(cover) <= target_count:
        return cover
    seed, effort = solver.parameters.seed, solver.parameters.effort
    lists = CandidateLists(solver.problem, solver.base_costs, seed, allows_sampling=False)
    max_rounds, max_stalls = round(effort * tuning.MAX_ROUNDS), effort * tuning.COVERING_STALLS
    generator = _SetCoverGenerator(solver, lists, target_count)
    return refine_in_rounds(generator, cover, max_rounds, max_stalls, solver.monitor)
