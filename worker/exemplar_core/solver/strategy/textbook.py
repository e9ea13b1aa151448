"""The published method (Frey and Dueck 2007), as scikit-learn and R's apcluster run it.

Messages pass until the exemplars stop changing. Then each cluster's medoid becomes
its exemplar. A given count is found by running again at other preferences.
"""

from dataclasses import dataclass, field

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.solver import tuning
from exemplar_core.solver.medoids import complete_cover, find_medoids
from exemplar_core.solver.messages.propagation import Propagation, StopRule
from exemplar_core.solver.strategy.base import (
    Solver,
    SolverFactory,
    SolverResult,
    create_count_error,
    jitter_costs,
)


def _run_published_schedule(solver: Solver, messages: Propagation, costs: Floats) -> bool:
    damping, max_iter, window, seed, _ = solver.parameters
    messages.set_costs(jitter_costs(costs, seed, messages.dtype))
    stride = int(np.clip(tuning.REPORT_INTERVAL_WORK / solver.problem.work, 5, 250))
    converged, rule = False, StopRule(window, window + 1)
    while not converged and messages.iterations < max_iter:
        converged = messages.advance(min(stride, max_iter - messages.iterations), damping, rule)
        solver.monitor.report_progress("message_passing", messages.iterations, messages.n_exemplars)
    return converged


@dataclass(eq=False)
class TextbookSolver(Solver):
    create_subsolver: SolverFactory = field(kw_only=True)

    @property
    def message_dtype(self) -> type:
        return np.float64 if self.problem.n <= tuning.MAX_FLOAT64_ROWS else np.float32

    def solve_facility_location(self, costs: Floats, effort: float = 1.0) -> SolverResult:
        return self.refine_result(costs, self.pass_messages(costs, _run_published_schedule), effort)

    def refine_solution(self, costs: Floats, start: Ints, count: int | None, effort: float) -> Ints:
        """The published last step, which takes no `count` or `effort`."""
        return find_medoids(self.problem, costs, complete_cover(self.problem, start))

    def _solve_at_offset(self, cost_offset: float) -> SolverResult:
        return self.solve_facility_location(self.base_costs + cost_offset)._replace(
            cost_offset=cost_offset
        )

    def solve_set_cover(self) -> SolverResult:
        return self._solve_at_offset(self.covering_offset)

    def solve_k_medoids(self, count: int) -> SolverResult:
        """Bisect on the cost offset's excess over `base_offset`, where no cost is positive."""
        self.check_count(count)
        problem, closest = self.problem, self.problem.n
        base_offset, low, high = -float(self.base_costs[problem.is_candidate].max()), 0.0, np.inf
        excess = (
            -1.0
            if count == problem.is_candidate.sum()
            else self.estimate_cost_offset(count) - base_offset
        )
        # Above this cost offset, one cluster fewer outweighs every similarity.
        max_offset = 1.25 * (problem.max_loss + np.abs(self.base_costs).sum()) + 1
        for _ in range(tuning.MAX_BISECTIONS):
            result = self._solve_at_offset(base_offset + excess)
            result_count = len(result.exemplars)
            if result_count == count:
                return result
            closest = min(closest, result_count, key=lambda other: abs(other - count))
            low, high = (excess, high) if result_count > count else (low, excess)
            if high < low * tuning.MIN_BRACKET_RATIO or low + base_offset > max_offset:
                break
            excess = 2 * low if high == np.inf else high / 2 if low == 0 else (low * high) ** 0.5
        if not problem.space.is_complete and count < closest:
            # If no cover of `count` exemplars exists, that is the more useful error.
            self.create_subsolver(problem, self.base_costs).find_cover(count)
        reason = "no preference that was tried gives that many in textbook mode"
        raise create_count_error(count, reason, closest)
