"""The minimum number of exemplars that serve every row: a search, and lower bounds."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Bools, Ints
from exemplar_core.interface.errors import ClusteringError
from exemplar_core.interface.inputs import Role
from exemplar_core.interface.monitor import Monitor
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.points import PointSpace
from exemplar_core.solver import tuning
from exemplar_core.solver.bound import compute_upper_bound
from exemplar_core.solver.local_search.descent import find_local_optimum
from exemplar_core.solver.local_search.incidence import Incidence, build_incidence
from exemplar_core.solver.local_search.reductions import Reduction, reduce_cover
from exemplar_core.solver.local_search.set_cover import find_min_cover
from exemplar_core.solver.problem import MIN_WEIGHT, Problem
from exemplar_core.solver.strategy.base import create_count_error


class ConnectedRows(NamedTuple):
    """The subproblem on the `rows` that have edges, and the isolated rows that must be
    exemplars."""

    rows: Ints
    problem: Problem
    isolated_exemplars: Ints

    def map_to_original_rows(self, exemplars: Ints) -> Ints:
        """Map the subproblem's `exemplars` to the whole graph's, ascending, with the isolated
        ones."""
        return np.sort(np.concatenate([self.isolated_exemplars, self.rows[exemplars]]))


def remove_isolated_rows(problem: Problem) -> ConnectedRows | None:
    """Return `problem` without its isolated rows, or None if it is no graph or they are fewer
    than the fraction `MIN_ISOLATED_FRACTION` of its rows."""
    space = problem.space
    if not isinstance(space, GraphSpace):
        return None
    has_edges = space.degrees > 0
    has_edges[space.columns] = True
    rows = np.flatnonzero(has_edges)
    if (
        len(rows) > (1 - tuning.MIN_ISOLATED_FRACTION) * problem.n
        or not problem.weights[rows].any()
    ):
        return None
    # Every edge is kept in order, so the similarity scale is unchanged.
    subproblem = Problem(space.take_rows(rows), problem.weights[rows], problem.roles[rows])
    is_needed = (problem.weights > 0) | problem.is_forced
    return ConnectedRows(rows, subproblem, np.flatnonzero(is_needed & ~has_edges))


def _get_search_budget(row_count: int) -> float:
    return min(tuning.COVERING_WORK_PER_ROW * row_count, tuning.MAX_COVERING_WORK)


class Covering:
    """The set cover instance of `problem`: rows of positive weight that no forced exemplar serves.

    `links_per_row` estimates the mean degree, and `effort` multiplies the search's work budget.
    """

    def __init__(
        self, problem: Problem, links_per_row: float, monitor: Monitor, effort: float = 1.0
    ) -> None:
        self._effort = effort
        self._problem, self._edges_per_row, self._monitor = problem, links_per_row, monitor
        self._forced, self._is_needed = np.flatnonzero(problem.is_forced), problem.weights > 0
        if len(self._forced):
            self._is_needed &= problem.space.assign_rows(self._forced).labels < 0
        edge_count = max(links_per_row * self._is_needed.sum(), 1)
        self._sample_fraction, is_graph = (
            tuning.MAX_COVER_EDGES / edge_count,
            problem.arrays.is_sparse,
        )
        self.lists_every_link = bool(is_graph or edge_count <= tuning.MAX_COVER_EDGES)
        self._is_small = self.lists_every_link and problem.n <= tuning.SMALL_COVER
        self._effort_factor = tuning.SMALL_COVER_EFFORT if self._is_small else 1
        self.is_large_graph = bool(is_graph and edge_count >= tuning.MIN_SWEEP_EDGES)

    def build_counting_problem(self) -> Problem:
        """Return the problem with negligible weights, so that only the exemplar count matters."""
        return Problem(self._problem.space, MIN_WEIGHT * self._is_needed, self._problem.roles)

    def _build_incidence(self, is_listed: Bools) -> Incidence:
        expected_edge_count = int(1.25 * self._edges_per_row * is_listed.sum())
        return build_incidence(self._problem, is_listed, expected_edge_count)

    def _reduce_instance(self, incidence: Incidence) -> Reduction:
        work_budget = float(tuning.REDUCTION_WORK_PER_EDGE * len(incidence.rows))
        work_budget += _get_search_budget(self._problem.n) / 10
        return reduce_cover(incidence, work_budget * self._effort_factor, self._is_small)

    def _split_work_budget(self, work_budget: float) -> Iterator[float]:
        """Yield `work_budget` times the effort in batches, reporting progress before each."""
        batch_count = max(math.ceil(self._effort * work_budget / tuning.MAX_COVERING_WORK), 1)
        for _ in range(batch_count):
            self._monitor.report_progress("covering")
            yield self._effort * work_budget / batch_count

    def run_sweeps(self, target_size: int | None, seed: int) -> tuple[Ints, Reduction]:
        """Search without an initial cover, stopping early at `target_size` exemplars.

        Return (exemplars of the smallest cover found, the reduction of the instance).
        """
        self._monitor.report_progress("covering")
        incidence = self._build_incidence(self._is_needed)
        reduction = self._reduce_instance(incidence)
        self._monitor.report_progress("covering")
        work_budget = _get_search_budget(int(reduction.is_live_row.sum()))
        work_budget *= self._effort_factor
        work_budget *= tuning.LARGE_TARGET_COVER_EFFORT if target_size else 1
        remaining_size = (target_size or 0) - len(self._forced)
        batches = self._split_work_budget(work_budget)
        columns = find_min_cover(incidence, reduction, None, remaining_size, batches, seed)
        return np.union1d(self._forced, columns), reduction

    def shrink_cover(
        self, best_cover: Ints, target_size: int | None, seed: int
    ) -> tuple[Ints, Reduction]:
        """Search from the exemplars `best_cover`, stopping early at `target_size` exemplars.

        If the edges are too many to list, a sample of the rows is covered, and the rows left
        uncovered join the sample. Without a `target_size`, that continues only while reductions
        solve each sample. Return (exemplars of the smallest cover found, the last reduction).
        """
        problem, cover, is_listed = self._problem, best_cover, self._is_needed.copy()
        search_budget = _get_search_budget(problem.n)
        search_budget *= tuning.TARGET_COVER_EFFORT if target_size else self.lists_every_link
        if not self.lists_every_link:
            is_listed &= np.random.default_rng(seed).random(problem.n) < self._sample_fraction
            search_budget /= tuning.MAX_COVER_SAMPLES
        for _ in range(tuning.MAX_COVER_SAMPLES):
            self._monitor.report_progress("covering", None, len(best_cover))
            incidence = self._build_incidence(is_listed)
            reduction = self._reduce_instance(incidence)
            live_count = int(reduction.is_live_row.sum())
            if len(best_cover) <= (target_size or 1) or (live_count and not search_budget):
                break
            if self.lists_every_link and not target_size:
                row_count = min(problem.n, tuning.ROWS_PER_LIVE_ROW * live_count)
                search_budget = self._effort_factor * _get_search_budget(row_count)
            remaining_size = (target_size or 0) - len(self._forced)
            batches = self._split_work_budget(search_budget)
            columns = find_min_cover(incidence, reduction, cover, remaining_size, batches, seed)
            cover = np.union1d(self._forced, columns)
            if not 0 < len(cover) < len(best_cover):
                break
            is_uncovered = self._is_needed & (problem.space.assign_rows(cover).labels < 0)
            if not is_uncovered.any():
                return cover, reduction
            is_listed |= is_uncovered
        return best_cover, reduction

    def compute_lower_bound(self, cover: Ints, reduction: Reduction | None = None) -> int:
        """Return a lower bound on the size of every cover.

        The exemplars `cover` only initialise the multipliers. `reduction` is computed if None.
        """
        problem = self._problem
        if reduction is None and self.lists_every_link:
            incidence = self._build_incidence(self._is_needed)
            reduction = reduce_cover(incidence, tuning.MAX_COVERING_WORK, self._is_small)
        elif reduction is None:
            reduction = Reduction.create_initial(
                self._is_needed, problem.is_candidate & ~problem.is_forced
            )
        fixed_count = len(self._forced) + int(reduction.is_chosen.sum())
        if not reduction.is_live_row.any():
            return max(fixed_count, 1)
        roles = np.where(reduction.is_live_column, Role.ALLOWED, Role.NEVER)
        residual = Problem(problem.space, MIN_WEIGHT * reduction.is_live_row, roles)
        start = np.unique(reduction.dominator[cover])
        solution = find_local_optimum(
            residual, np.ones(problem.n), start[residual.is_candidate[start]]
        )
        min_cost = -compute_upper_bound(residual, solution, None, self._monitor)
        # The margin covers rounding, and the similarities' contribution at `MIN_WEIGHT`.
        return fixed_count + math.ceil(min_cost - 1e-4)


def count_disjoint_rows(problem: Problem, rows: Ints) -> int:
    """Return the size of a greedy subset of the points `rows` in which no two can share an
    exemplar. It is a lower bound on the size of every cover."""
    space, count = problem.space, 0
    assert isinstance(space, PointSpace)
    rows = rows[problem.weights[rows] > 0][: tuning.MAX_DISJOINT_ROWS]
    # Twice the threshold, by the triangle inequality, which missing values can violate.
    diameter_factor = (
        np.inf if space.metric_spec.accepts_mixed_columns else 2 ** (space.metric_spec.degree or 1)
    )
    max_distance = diameter_factor * space.max_distance_with_tolerance * (1 + 1e-9)
    may_share_exemplar = -space.unthresholded.compute_similarities(rows, rows) <= max_distance
    is_remaining = np.ones(len(rows), bool)
    for position in range(len(rows)):
        if is_remaining[position]:
            count, is_remaining = count + 1, is_remaining & ~may_share_exemplar[position]
    return count


def create_cover_error(target_size: int, best_size: int, lower_bound: int) -> ClusteringError:
    """Return the error for a search that reached `best_size` exemplars but not `target_size`.

    No cover has fewer than `lower_bound` exemplars.
    """
    reason = "no set of so few exemplars was found that every row may link to"
    if lower_bound > target_size:
        reason = "so few exemplars leave some rows with none that they may link to"
    return create_count_error(target_size, reason, best_size, max(lower_bound, target_size))
