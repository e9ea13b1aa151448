"""Local search that alternates between moving exemplars and assigning components."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from exemplar_core.constraints import tuning
from exemplar_core.constraints.assignment import AssignmentSolver
from exemplar_core.constraints.moves import NO_INDEX, Move, generate_moves
from exemplar_core.constraints.problem import ConstrainedProblem, ConstrainedSolution
from exemplar_core.constraints.recentering import NearbyCandidates, recenter_exemplars
from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.monitor import Monitor


class SearchState(NamedTuple):
    assignment_solver: AssignmentSolver
    solution: ConstrainedSolution


class _MoveBatch:
    """Moves in distinct clusters that together keep the total demand within the load limits."""

    def __init__(self, problem: ConstrainedProblem, exemplars: Ints) -> None:
        self.moves: list[Move] = []
        self._problem, self._exemplars = problem, np.append(exemplars, NO_INDEX)
        self._exclusion_keys = np.append(
            problem.get_exclusion_keys(np.arange(problem.space.n)), NO_INDEX
        )
        self._used_keys: set[int] = set(self._exclusion_keys[exemplars].tolist())
        self._changed_clusters: set[int] = set()
        self._capacities = np.append(
            np.minimum(problem.capacities_with_tolerance, problem.total_demand), 0
        )
        self._spare_capacity = (
            self._capacities[exemplars].sum() - problem.demands[problem.is_required].sum()
        )
        self._cluster_count = len(exemplars)

    def get_key(self, move: Move) -> tuple[int, int]:
        """Return (opened row, closed row), which identifies `move` across solutions."""
        return move.opened, int(self._exemplars[move.closed])

    def try_add(self, move: Move) -> None:
        problem, (opened, closed) = self._problem, self.get_key(move)
        clusters, exclusion_key = (
            {move.closed, move.best_cluster} - {NO_INDEX},
            int(self._exclusion_keys[opened]),
        )
        if clusters & self._changed_clusters or (
            exclusion_key in self._used_keys and exclusion_key != self._exclusion_keys[closed]
        ):
            return
        spare_capacity = self._spare_capacity + self._capacities[opened] - self._capacities[closed]
        cluster_count = self._cluster_count + (opened != NO_INDEX) - (closed != NO_INDEX)
        if not cluster_count or (
            spare_capacity < 0 and self._capacities[opened] < self._capacities[closed]
        ):
            return
        if (
            cluster_count > self._cluster_count
            and cluster_count * problem.min_load_with_tolerance > problem.total_demand
        ):
            return
        self.moves.append(move)
        self._changed_clusters |= clusters
        self._used_keys |= {exclusion_key} - {NO_INDEX}
        self._spare_capacity, self._cluster_count = spare_capacity, cluster_count


@dataclass(eq=False)
class ConstrainedSearch:
    problem: ConstrainedProblem
    nearby: NearbyCandidates
    monitor: Monitor
    rng: np.random.Generator
    effort: float
    width: int = tuning.EDGES_PER_COMPONENT
    work: float = 0.0
    _tried_moves: set[tuple[int, int]] = field(default_factory=set)

    def __post_init__(self) -> None:
        # Per candidate: the lowest cost of any solution so far that has it as an exemplar.
        self.best_costs = np.full(self.problem.space.n, np.inf)

    def compute_work_budget(self, solution: ConstrainedSolution) -> float:
        """Return the work budget for one stage of the search."""
        size_dependent_work = (
            tuning.WORK_PER_COMPONENT * self.problem.n
            + tuning.WORK_PER_CLUSTER * len(solution.capacity_duals)
        )
        return self.effort * (tuning.WORK + size_dependent_work)

    def solve_assignment(
        self, exemplars: Ints, capacity_duals: Floats | None = None
    ) -> SearchState:
        """Solve the fractional assignment to `exemplars`."""
        self.monitor.report_progress("rules", None, len(exemplars))
        width = len(exemplars) if len(exemplars) <= tuning.MAX_COUNT_FOR_ALL_EDGES else self.width
        assignment_solver = AssignmentSolver(self.problem, exemplars, width)
        solution = assignment_solver.solve_relaxation(
            np.zeros(len(exemplars)) if capacity_duals is None else capacity_duals
        )
        self.work += assignment_solver.work
        if not solution.violation:
            self.best_costs[exemplars] = np.minimum(self.best_costs[exemplars], solution.cost)
        return SearchState(assignment_solver, solution)

    def widen_edge_table(self, state: SearchState) -> SearchState:
        """Quadruple the edges per component while that improves the solution."""
        while True:
            solution, losses = state.solution, state.assignment_solver.table.losses[:, :-1]
            cluster_count, width = len(solution.exemplars), losses.shape[1]
            has_more_edges = width < cluster_count and (losses < np.inf).all(axis=1).any()
            if (
                not has_more_edges
                or self.problem.n * min(4 * width, cluster_count) > tuning.MAX_EDGES
            ):
                return state
            self.width = 4 * width
            wider_state = self.solve_assignment(
                solution.exemplars, None if solution.violation else solution.capacity_duals
            )
            if not wider_state.solution.is_better_than(
                solution._replace(cost=solution.cost - tuning.MIN_TRIAL_GAIN * solution.loss)
            ):
                self.width = width
                return state
            state = wider_state

    def round_state(self, state: SearchState) -> SearchState:
        self.monitor.report_progress("rules", None, len(state.solution.exemplars))
        assignment_solver, work_before = state.assignment_solver, state.assignment_solver.work
        solution = assignment_solver.round_solution(state.solution, self.effort)
        self.work += assignment_solver.work - work_before
        return SearchState(assignment_solver, solution)

    def run_descent(
        self, state: SearchState, incumbent: ConstrainedSolution | None = None
    ) -> SearchState:
        """Alternate recentering and assignment while the cost falls and may reach `incumbent`'s."""
        work_limit = self.work + tuning.INFEASIBLE_WORK_FACTOR * self.compute_work_budget(
            state.solution
        )
        for _ in range(tuning.MAX_RECENTERING_ROUNDS):
            if self.work > work_limit:
                break
            solution = state.solution
            exemplars = recenter_exemplars(self.problem, solution, self.nearby, self.rng)
            if np.array_equal(exemplars, solution.exemplars):
                break
            new_state = self.solve_assignment(exemplars, solution.capacity_duals)
            if not new_state.solution.is_better_than(solution):
                break
            state, gain = new_state, solution.cost - new_state.solution.cost
            if new_state.solution.violation < solution.violation * (1 - 1e-6):
                continue
            if gain < tuning.MIN_RECENTERING_GAIN * solution.loss:
                break
            if incumbent and incumbent.is_better_than(
                new_state.solution._replace(
                    cost=new_state.solution.cost - tuning.MAX_DEFICIT_RATIO * gain
                )
            ):
                break
        return state

    def run_random_walk(self, state: SearchState) -> SearchState:
        """Return the best state of a short random walk of recenterings and a final descent."""
        best, work_limit = state, self.work + self.compute_work_budget(state.solution) / 4
        for _ in range(round(self.effort * tuning.RANDOM_WALK_ROUNDS)):
            if self.work > work_limit:
                break
            choice_count, solution = tuning.RANDOM_WALK_CHOICES, state.solution
            exemplars = recenter_exemplars(
                self.problem, solution, self.nearby, self.rng, choice_count
            )
            state = self.solve_assignment(exemplars, solution.capacity_duals)
            best = state if state.solution.is_better_than(best.solution) else best
        state = self.run_descent(state, best.solution)
        return state if state.solution.is_better_than(best.solution) else best

    def _select_moves(
        self, state: SearchState, max_moves: int, is_perturbation: bool
    ) -> list[Move]:
        """Return the best untried move, and up to `max_moves` improving ones in distinct clusters.

        With `is_perturbation`, swaps within one cluster are skipped.
        """
        batch = _MoveBatch(self.problem, state.solution.exemplars)
        for move in generate_moves(*state, self.nearby, self.rng):
            if len(batch.moves) == max_moves or (batch.moves and move.cost_change >= 0):
                break
            if batch.get_key(move) not in self._tried_moves and not (
                is_perturbation and move.closed == move.best_cluster
            ):
                batch.try_add(move)
        if len(batch.moves) == 1:
            self._tried_moves.add(batch.get_key(batch.moves[0]))
        return batch.moves

    def _apply_moves(self, solution: ConstrainedSolution, moves: list[Move]) -> SearchState:
        closed = [move.closed for move in moves if move.closed != NO_INDEX]
        opened = np.array([move.opened for move in moves if move.opened != NO_INDEX], np.int64)
        capacity_duals = [move.capacity_dual for move in moves if move.opened != NO_INDEX]
        # An infeasible solution's duals include the penalty, so they are a poor warm start.
        initial_duals = (
            None
            if solution.violation
            else np.append(np.delete(solution.capacity_duals, closed), capacity_duals)
        )
        return self.solve_assignment(
            np.append(np.delete(solution.exemplars, closed), opened), initial_duals
        )

    def improve_state(self, state: SearchState, keep_integral: bool = False) -> SearchState:
        """Try batches of moves, each followed by a descent. The batch size grows on success."""
        max_stalled_rounds = self.effort * (
            tuning.MAX_FAILED_INTEGRAL_TRIALS if keep_integral else tuning.MAX_FAILED_TRIALS
        )
        max_moves, stalled_rounds, work_before = (
            1 + len(state.solution.exemplars) // tuning.CLUSTERS_PER_MOVE,
            0,
            self.work,
        )
        self._tried_moves.clear()
        while stalled_rounds < max_stalled_rounds:
            solution, is_perturbation = (
                state.solution,
                stalled_rounds % 2 == 1 and not keep_integral,
            )
            if self.work - work_before > self.compute_work_budget(solution) * (
                tuning.INFEASIBLE_WORK_FACTOR if solution.violation else 1
            ):
                break
            moves = self._select_moves(state, max_moves, is_perturbation)
            if not moves and not (
                is_perturbation and (moves := self._select_moves(state, max_moves, False))
            ):
                break
            new_state = self.run_descent(self._apply_moves(solution, moves), solution)
            if keep_integral and new_state.solution.is_better_than(solution):
                new_state = self.round_state(new_state)
            if new_state.solution.is_better_than(solution):
                is_significant = (
                    solution.violation
                    or solution.cost - new_state.solution.cost
                    > tuning.MIN_TRIAL_GAIN * solution.loss
                )
                state, max_moves, stalled_rounds = (
                    new_state,
                    max(max_moves, 2 * len(moves)),
                    0 if is_significant else stalled_rounds + 1,
                )
            else:
                max_moves, stalled_rounds = max(len(moves) // 4, 1), stalled_rounds + 1
        return state
