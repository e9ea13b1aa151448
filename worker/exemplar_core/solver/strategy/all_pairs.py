"""The default mode on all permitted pairs: messages propose exemplars, and local search decides.

1. *Propose.* Messages pass until they converge (`convergence.py`). They are slow where clusters are
   large, so there this solver first solves a coreset.
2. *Refine.* Local search adds, drops and swaps exemplars on the true objective until no move
   gains. It then tries other sets, from random perturbations and from a Lagrangian relaxation,
   whose bound may also prove optimality.

An exemplar's cost is minus its preference. For a given count, the messages run at a cost offset
that should give about that many, and local search makes the count exact. For the fewest clusters,
a set cover search comes between the two steps. The constants are in `tuning.py`.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime.seeding import create_generator
from exemplar_core.solver import tuning
from exemplar_core.solver.coreset import Coreset, build_coreset, sample_coreset_rows
from exemplar_core.solver.local_search.descent import LocalOptimum, find_local_optimum
from exemplar_core.solver.medoids import find_medoids
from exemplar_core.solver.strategy.base import LocalSearchSolver, SolverResult
from exemplar_core.solver.strategy.convergence import converge_adaptively
from exemplar_core.solver.strategy.covering import (
    Covering,
    create_cover_error,
    remove_isolated_rows,
)
from exemplar_core.solver.strategy.tight_counts import refine_by_annealing


class AllPairsSolver(LocalSearchSolver):
    def solve_k_medoids(self, count: int) -> SolverResult:
        self.check_count(count)
        costs, cost_offset = self.base_costs, self.estimate_cost_offset(count)
        effort = float(min(max(tuning.FEW_ROWS / self.problem.n, 1), tuning.FEW_ROWS_EFFORT))
        if self.problem.space.is_complete:
            return self._solve_complete_k_medoids(cost_offset, count, effort)
        result = self.propose_near_count(count, cost_offset)
        optimum = self.search_locally(costs, result.exemplars, count, effort)
        if not optimum.serves_all:
            result = self.find_cover(count)
            optimum = self.search_locally(costs, result.exemplars, count, effort)
        return result._replace(exemplars=refine_by_annealing(self, costs, optimum, effort))

    def solve_set_cover(self) -> SolverResult:
        if self.partitions or not (connected := remove_isolated_rows(self.problem)):
            return super().solve_set_cover()
        solver = replace(
            self, problem=connected.problem, base_costs=self.base_costs[connected.rows]
        )
        result = solver.solve_set_cover()
        return result._replace(exemplars=connected.map_to_original_rows(result.exemplars))

    def propose_exemplars(
        self, costs: Floats, effort: float = 1.0, expected_count: int = 1
    ) -> SolverResult:
        if not (coreset := self._select_coreset(costs, tuning.LARGE_CLUSTER)):
            return self.pass_messages(costs, converge_adaptively)
        effort *= tuning.CORESET_EFFORT
        result = self.coreset_solver.solve_facility_location(costs[coreset.rows], effort)
        return result.map_rows(coreset.rows)

    def refine_solution(self, costs: Floats, start: Ints, count: int | None, effort: float) -> Ints:
        optimum = self.search_locally(costs, start, count, effort)
        return refine_by_annealing(self, costs, optimum, effort) if count else optimum.exemplars

    def find_cover(self, goal: int | None = None) -> SolverResult:
        covering = Covering(self.problem, self.edges_per_row, self.monitor, self.parameters.effort)
        seed = self.parameters.seed
        if covering.is_large_graph and not self.partitions:
            self.monitor.record_approximation("swept_cover")
            cover, reduction = covering.run_sweeps(goal, seed)
            result = SolverResult(cover, True, 0)
        else:
            result = self.propose_exemplars(self.base_costs + self.covering_offset)
            # With only the count as objective, perturbations move freely among equal covers to a
            # smaller one. The set cover search does that better, but needs every edge listed.
            counting_solver = replace(self, problem=covering.build_counting_problem())
            effort = 0 if covering.lists_every_link else tuning.UNLISTED_COVER_EFFORT
            start = counting_solver.search_locally(
                np.ones(self.problem.n), result.exemplars, None, effort
            ).exemplars
            cover, reduction = covering.shrink_cover(start, goal, seed)
        if goal and len(cover) > goal:
            raise create_cover_error(
                goal, len(cover), covering.compute_lower_bound(cover, reduction)
            )
        return result._replace(exemplars=cover)

    def search_locally(
        self, costs: Floats, start: Ints, count: int | None, effort: float
    ) -> LocalOptimum:
        """Run iterated local search from `start`, with a work limit that `effort` scales."""
        self.monitor.report_progress("local_search", None, len(start))
        n, effort = self.problem.n, effort * (tuning.K_MEDOIDS_EFFORT if count else 1)
        perturbations = int(
            min(
                tuning.PERTURBATIONS * effort,
                max(tuning.PERTURBATIONS, tuning.PERTURBATIONS_PER_ROW * n),
            )
        )
        work = min(effort * max(tuning.WORK_PER_ROW * n, tuning.MIN_WORK), tuning.MAX_WORK)
        seed = self.parameters.seed
        optimum = find_local_optimum(self.problem, costs, start, count, perturbations, work, seed)
        # Extra effort continues from that optimum, in parts between which the job can be cancelled.
        extra = self.parameters.effort - 1 if perturbations else 0
        part_count = math.ceil(extra / min(tuning.EFFORT_PER_PART, tuning.MAX_WORK / (work or 1)))
        for part in range(1, part_count + 1):
            if optimum.is_optimal:
                break
            self.monitor.report_progress("local_search", None, len(optimum.exemplars))
            limits = (
                math.ceil(perturbations * extra / part_count),
                work * extra / part_count,
                seed + part,
            )
            optimum = find_local_optimum(self.problem, costs, optimum.exemplars, count, *limits)
        if optimum.was_truncated:
            self.monitor.record_approximation("round_limit")
        is_thorough = count and effort >= tuning.K_MEDOIDS_EFFORT and self.problem.space.is_complete
        if is_thorough and not optimum.is_optimal:
            return self._search_high_loss_rows(costs, optimum)
        return optimum

    def _search_high_loss_rows(self, costs: Floats, optimum: LocalOptimum) -> LocalOptimum:
        """Under heavy tails a few rows have most of the loss, and determine the exemplars.
        Perturbations among those rows alone are cheap, so many more can be tried."""
        n, count = self.problem.n, len(optimum.exemplars)
        size = min(tuning.MAX_HIGH_LOSS_ROWS, int(tuning.MAX_HIGH_LOSS_FRACTION * n))
        if n < tuning.MIN_ROWS_FOR_HIGH_LOSS or n < tuning.MIN_REDUCTION * (size + count):
            return optimum
        # A row of negative cost is far from all others, and loses that much by being a member.
        losses = -optimum.chosen.negative_losses[:n, 0] - np.minimum(costs, 0)
        losses[optimum.exemplars] = 0
        worst = np.argpartition(losses, -size)[-size:]
        if losses[worst].sum() <= tuning.MIN_LOSS_CONCENTRATION * losses.sum():
            return optimum
        coreset = build_coreset(self.problem, np.union1d(worst, optimum.exemplars), is_exact=True)
        rows, start = coreset.rows, np.flatnonzero(np.isin(coreset.rows, optimum.exemplars))
        solver = self._restrict_to(coreset)
        reduced = solver.search_locally(costs[rows], start, count, tuning.FEW_ROWS_EFFORT)
        alternative = find_local_optimum(self.problem, costs, rows[reduced.exemplars], count)
        return min(optimum, alternative, key=lambda entry: entry.excess_cost)

    def _solve_complete_k_medoids(
        self, cost_offset: float, count: int, effort: float
    ) -> SolverResult:
        """A coreset can misrank near-optimal sets, so several are refined on all rows."""
        costs = self.base_costs
        if coreset := self._select_coreset(costs + cost_offset, tuning.LARGE_COUNTED_CLUSTER):
            solver = self.coreset_solver
            reduced = solver._solve_complete_k_medoids(
                cost_offset,
                min(count, int(coreset.problem.is_candidate.sum())),
                tuning.COUNTED_CORESET_EFFORT * effort,
            )
            result = reduced.map_rows(coreset.rows)
        else:
            result = self.pass_messages(costs + cost_offset, converge_adaptively)
        optima = [self.search_locally(costs, result.exemplars, count, effort)]
        max_alternatives = min(
            int(tuning.ALTERNATIVES_WORK / self.problem.work), tuning.MAX_ALTERNATIVES
        )
        if coreset and max_alternatives and not optima[0].is_optimal:
            for alternative in solver._find_alternatives(reduced.exemplars)[:max_alternatives]:
                optima.append(self.search_locally(costs, coreset.rows[alternative], count, 0))
        # The margin keeps rounding from choosing among equals.
        limit = min(entry.excess_cost for entry in optima) * (1 + 1e-9)
        return result._replace(
            exemplars=next(entry.exemplars for entry in optima if entry.excess_cost <= limit)
        )

    def _find_alternatives(self, best: Ints) -> list[Ints]:
        """Return other local optima of the same size as `best` and nearly as good, best first."""
        problem, rng = self.problem, create_generator()
        candidates, count = np.flatnonzero(problem.is_candidate), len(best)
        starts = [rng.choice(candidates, count, replace=False) for _ in range(tuning.RESTARTS)]
        first, *others = (
            find_local_optimum(problem, self.base_costs, entry, count) for entry in [best, *starts]
        )
        excess_costs = {
            tuple(other.exemplars): other.excess_cost
            for other in others
            if other.excess_cost <= tuning.MAX_ALTERNATIVE_RATIO * first.excess_cost
            and not np.array_equal(other.exemplars, best)
        }
        return [np.array(entry) for entry in sorted(excess_costs, key=excess_costs.__getitem__)]

    @cached_property
    def coreset(self) -> Coreset | None:
        """None for few rows or forbidden pairs, or if it would not be much smaller."""
        problem = self.problem
        if problem.n < tuning.MIN_ROWS_FOR_CORESET or not problem.space.is_complete:
            return None
        size = problem.n // tuning.ROWS_PER_CORESET_ROW
        rows = sample_coreset_rows(problem, self.base_costs, size)
        if len(rows) > problem.n / 2:
            return None
        self.monitor.report_progress("coarsening", None, len(rows))
        # A medoid represents its rows better than a sampled row does, and is a better candidate.
        return build_coreset(problem, find_medoids(problem, self.base_costs, rows), is_exact=True)

    @cached_property
    def coreset_solver(self) -> AllPairsSolver:
        assert self.coreset is not None
        self.monitor.record_approximation("coarse_level")
        return self._restrict_to(self.coreset)

    def _select_coreset(self, costs: Floats, min_cluster_size: int) -> Coreset | None:
        """Return the coreset if the mean cluster at `costs` exceeds `min_cluster_size` rows."""
        if self.problem.n < tuning.MIN_ROWS_FOR_CORESET or not self.problem.space.is_complete:
            return None
        if self.problem.has_light_rows:
            min_cluster_size = tuning.LARGE_CLUSTER_OF_LIGHT_ROWS
        size = self.cluster_sizes.estimate_mean_size(
            float(np.median(costs[self.problem.is_candidate]))
        )
        return self.coreset if size > min_cluster_size else None

    def _restrict_to(self, coreset: Coreset) -> AllPairsSolver:
        return replace(
            self,
            problem=coreset.problem,
            base_costs=self.base_costs[coreset.rows],
            partitions=self.partitions and self.partitions.take_rows(coreset.rows),
        )
