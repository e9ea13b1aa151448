"""The default mode where rows may stay unassigned, which a dummy facility models.

Where the permitted pairs can be listed, that facility joins their graph, and a subsolver solves it.
Many points are reduced to a coreset until they can, and then refined on candidate lists.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.similarity.edge_lists import MAX_GRAPH_EDGES, estimate_edge_count
from exemplar_core.similarity.points import PointSpace
from exemplar_core.solver import tuning
from exemplar_core.solver.coreset import build_coreset, sample_coreset_rows
from exemplar_core.solver.outlier_facility import (
    add_outlier_facility,
    append_outlier_facility,
    build_coverage_problem,
    convert_to_graph_problem,
    get_edge_endpoints,
)
from exemplar_core.solver.problem import Problem
from exemplar_core.solver.strategy.base import (
    LocalSearchSolver,
    Solver,
    SolverFactory,
    SolverResult,
)
from exemplar_core.solver.strategy.candidate_rounds import refine_on_candidate_lists
from exemplar_core.solver.strategy.max_coverage import maximize_covered_weight


def _can_list_edges(problem: Problem) -> bool:
    """Return whether the edges fit a graph. Spaces other than points have no alternative."""
    if not isinstance(problem.space, PointSpace):
        return True
    return (
        estimate_edge_count(problem.space, *get_edge_endpoints(problem.weights, problem.roles))
        <= MAX_GRAPH_EDGES
    )


@dataclass(eq=False)
class OutlierSolver(Solver):
    ROW_NOUN = LocalSearchSolver.ROW_NOUN

    create_subsolver: SolverFactory = field(kw_only=True)
    outlier_similarity: float = field(kw_only=True)  # of an unassigned row, in the job's units
    maximizes_coverage: bool = field(kw_only=True)  # whether the assigned weight comes first

    def solve_k_medoids(self, count: int) -> SolverResult:
        self.check_count(count)
        result = self._solve_with_outliers(self.base_costs, count)
        return result._replace(exemplars=self._maximize_coverage(result.exemplars))

    def solve_facility_location(self, costs: Floats, effort: float = 1.0) -> SolverResult:
        """Return at least one exemplar, even if none gains more than its cost."""
        result = self._solve_with_outliers(costs, None)
        return result if len(result.exemplars) else self._solve_with_outliers(costs, 1)

    def solve_set_cover(self) -> SolverResult:
        """No row needs an exemplar, so return the forced exemplars, or else one."""
        return self._solve_with_outliers(self.base_costs, max(int(self.problem.is_forced.sum()), 1))

    def refine_solution(self, costs: Floats, start: Ints, count: int | None, effort: float) -> Ints:
        """Search on explicit edges. Returns `start` if no exemplar has a gain above its cost."""
        exemplars = self._search_edges(
            add_outlier_facility(self.problem, self.outlier_similarity), costs, start, count, effort
        )
        return self._maximize_coverage(exemplars) if len(exemplars) else start

    def _search_edges(
        self, problem: Problem, costs: Floats, start: Ints, count: int | None, effort: float
    ) -> Ints:
        """`problem` includes the outlier facility; `costs`, `start` and the result do not."""
        costs, start, count = append_outlier_facility(costs, start, count)
        return self.create_subsolver(problem, costs).refine_solution(costs, start, count, effort)[
            :-1
        ]

    def _solve_with_outliers(self, costs: Floats, count: int | None) -> SolverResult:
        if _can_list_edges(self.problem):
            return self._solve_on_edges(costs, count)
        result = self._propose_exemplars(costs, count)
        refined = refine_on_candidate_lists(
            self, costs, result.exemplars, count, 1, self.outlier_similarity
        )
        return result._replace(exemplars=refined.exemplars)

    def _solve_on_edges(self, costs: Floats, count: int | None) -> SolverResult:
        problem = add_outlier_facility(self.problem, self.outlier_similarity)
        empty_indices = np.empty(0, np.int64)
        if len(problem.arrays.by_row.indices) > tuning.MAX_OUTLIER_MESSAGE_EDGES:
            self.monitor.record_approximation("greedy_start")
            effort = 1 if count else tuning.GREEDY_EFFORT
            return SolverResult(
                self._search_edges(problem, costs, empty_indices, count, effort), True, 0
            )
        solver = self.create_subsolver(problem, np.append(costs if count else self.base_costs, 0))
        result = solver.solve(np.append(costs, 0), count and count + 1)
        return result._replace(exemplars=result.exemplars[:-1])

    def _propose_exemplars(self, costs: Floats, count: int | None) -> SolverResult:
        """Solve a coreset. If even that has too many edges, solve without outliers."""
        problem, unthresholded = self.problem, self.problem.unthresholded
        size = max(tuning.CORESET_ROWS_PER_CLUSTER * (count or 0), tuning.MIN_OUTLIER_CORESET_SIZE)
        rows = sample_coreset_rows(unthresholded, costs, size)
        rows, _, reduced = build_coreset(unthresholded, rows, is_exact=False)
        reduced = replace(reduced, space=problem.space.take_rows(rows))
        if (count or 0) > reduced.is_candidate.sum() or not _can_list_edges(reduced):
            return self.create_subsolver(unthresholded, self.base_costs).solve(costs, count)
        self.monitor.record_approximation("coarse_level")
        solver = replace(self, problem=reduced, base_costs=self.base_costs[rows])
        return solver.solve(costs[rows], count).map_rows(rows)

    def _maximize_coverage(self, exemplars: Ints) -> Ints:
        """Maximize the covered weight alone, then the similarity of the covered rows. Under a
        single penalty that prioritizes weight, similarities are mostly lost to rounding."""
        if not self.maximizes_coverage or not _can_list_edges(self.problem):
            return exemplars
        graph, count, costs = (
            convert_to_graph_problem(self.problem),
            len(exemplars),
            self.base_costs,
        )

        def run_local_search(problem: Problem, start: Ints) -> Ints:
            problem, effort = add_outlier_facility(problem, -1.0), tuning.COVERAGE_EFFORT
            return self._search_edges(problem, np.zeros(problem.n - 1), start, count, effort)

        rows, counting = build_coverage_problem(graph)
        start, seed = np.searchsorted(rows, exemplars), self.parameters.seed
        exemplars = rows[maximize_covered_weight(counting, start, run_local_search, seed)]
        covered_weights = np.where(graph.space.assign_rows(exemplars).labels >= 0, graph.weights, 0)
        solver = self.create_subsolver(replace(graph, weights=covered_weights), costs)
        return solver.refine_solution(costs, exemplars, count, 1)
