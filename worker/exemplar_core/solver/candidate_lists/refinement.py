"""Restricted problems for rounds of local search, in time that is linear in the rows.

A round lists candidates around the current exemplars, connects each row to those near it, and runs
local search on that graph. Large clusters are sampled, and each exemplar then moves to the best
candidate for its whole cluster. A set is accepted only if it is better on all rows, in float64.
"""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.interface.inputs import Role
from exemplar_core.runtime.grouping import Groups, group_rows
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.space import Assignment
from exemplar_core.solver import tuning
from exemplar_core.solver.candidate_lists.candidates import (
    CandidateList,
    RowArrays,
    build_candidate_list,
)
from exemplar_core.solver.candidate_lists.edges import build_candidate_graph, compute_cluster_losses
from exemplar_core.solver.medoids import select_best_members
from exemplar_core.solver.problem import Problem
from exemplar_core.solver.sampling import normalize_sum, sample_systematically


class EvaluatedSolution(NamedTuple):
    """A set of exemplars with its assignment, loss and opening cost on all rows."""

    exemplars: Ints
    near: Assignment  # [row, rank], as if there were no threshold
    is_uncovered: Bools
    loss: float
    cost: float

    @property
    def rank(self) -> tuple[int, float]:
        """Lower is better."""
        return int(self.is_uncovered.sum()), self.loss + self.cost

    def compute_gain_over(self, other: EvaluatedSolution) -> float:
        """Return the gain over `other` as a fraction of the loss, or ±inf if coverage differs."""
        if coverage_gain := other.rank[0] - self.rank[0]:
            return coverage_gain * np.inf
        return ((other.loss - self.loss) + (other.cost - self.cost)) / (self.loss or 1e-300)


class RestrictedProblem(NamedTuple):
    """The problem on `rows`, in which only the listed rows are candidates."""

    rows: Ints
    problem: Problem


class CandidateLists:
    """`outlier_similarity` is that of an unassigned row, or -inf if all must be assigned."""

    def __init__(
        self,
        problem: Problem,
        costs: Floats,
        seed: int,
        allows_sampling: bool = True,
        outlier_similarity: float = -np.inf,
    ) -> None:
        assert isinstance(problem.space, PointSpace)
        self._problem, self._space = problem, problem.space
        self._unthresholded, self.dims = self._space.unthresholded, self._space.dims
        self._costs = np.where(problem.is_candidate, costs, np.inf)
        self._outlier_distance, self._allows_outliers = (
            -float(outlier_similarity),
            outlier_similarity > -np.inf,
        )
        self._rng = np.random.default_rng(seed)
        self._sample_factor = 1 if allows_sampling else np.inf
        neighbor_count = tuning.NEAR_CLUSTERS_PER_DIMENSION * self._space.dims
        self._near_clusters = min(neighbor_count, tuning.MAX_NEAR_CLUSTERS)

    def _get_sample_size(self, count: int) -> float:
        """Return the sample size for `count` clusters, or inf if that is most of the rows."""
        size = self._sample_factor * max(
            tuning.INITIAL_ROWS_PER_CLUSTER * count, tuning.INITIAL_SAMPLE_SIZE
        )
        return size if size < tuning.MAX_SAMPLE_FRACTION * self._problem.n else np.inf

    def is_sampled(self, count: int) -> bool:
        return self._get_sample_size(count) < np.inf

    def grow_sample(self, count: int) -> bool:
        """Enlarge the sample, or return False if it suffices. Low dimensions need fewer rows."""
        rows_per_cluster = min(
            tuning.ROWS_PER_DIMENSION * self._space.dims, tuning.MAX_ROWS_PER_CLUSTER
        )
        if self._get_sample_size(count) >= max(
            rows_per_cluster * count, tuning.MIN_FINAL_SAMPLE_SIZE
        ):
            return False
        self._sample_factor *= tuning.SAMPLE_GROWTH
        return True

    def evaluate_solution(self, exemplars: Ints, ranks: int | None = None) -> EvaluatedSolution:
        ranks = ranks or (1 if self.is_sampled(len(exemplars)) else self._near_clusters)
        near, weights = self._unthresholded.find_k_nearest(exemplars, ranks), self._problem.weights
        distances = np.nan_to_num(-near.similarities[:, 0], nan=1e300)
        is_unserved = (distances > self._space.max_distance_with_tolerance) & (weights > 0)
        if self._allows_outliers:
            distances[is_unserved], is_unserved = self._outlier_distance, np.zeros_like(is_unserved)
        loss = float(np.einsum("i,i", weights, distances)) / self._space.scale
        return EvaluatedSolution(
            exemplars, near, is_unserved, loss, float(self._costs[exemplars].sum())
        )

    def _compute_losses(self, solution: EvaluatedSolution) -> Floats:
        max_loss = (
            self._space.max_distance_with_tolerance / self._space.scale
            if self._allows_outliers
            else 1e200
        )
        losses = np.fmin(solution.near.similarities[:, 0] / -self._space.scale, max_loss)
        return np.asarray(losses)

    def _list_candidates(self, solution: EvaluatedSolution) -> tuple[CandidateList, Groups]:
        problem, exemplars, labels = self._problem, solution.exemplars, solution.near.labels[:, 0]
        labels[exemplars] = np.arange(len(exemplars))
        weights, losses = problem.weights, self._compute_losses(solution)
        if self._allows_outliers:
            # Outliers must not shift a center, but remain candidates for new exemplars.
            is_outlier = solution.near.similarities[:, 0] < -self._space.max_distance_with_tolerance
            losses[is_outlier] *= 1 + tuning.UNCOVERED_WEIGHT * weights[is_outlier]
            weights = weights * ~is_outlier
        if solution.is_uncovered.any():
            # The extra weight moves the candidates towards uncovered rows.
            weights = weights + solution.is_uncovered * tuning.UNCOVERED_WEIGHT
        groups = group_rows(labels, len(exemplars))
        rows = RowArrays(self._space.values, weights, losses, self._costs)
        return build_candidate_list(rows, groups, exemplars, self._rng), groups

    def _compute_probabilities(self, solution: EvaluatedSolution) -> Floats:
        """Return inclusion probabilities: half equal per cluster, half proportional to loss. Rows
        near the threshold are always included, as any of them may rule a candidate out."""
        weights, labels = self._problem.weights, solution.near.labels[:, 0] + 1
        totals = np.bincount(labels, weights)
        importance = normalize_sum(weights / np.where(totals > 0, totals, 1)[labels])
        importance += normalize_sum(weights * self._compute_losses(solution))
        probabilities = np.minimum(
            importance * (self._get_sample_size(len(solution.exemplars)) / 2), 1
        )
        is_near_limit = (
            solution.near.similarities[:, 0]
            < -tuning.NEAR_THRESHOLD_FRACTION * self._space.max_distance_with_tolerance
        )
        is_near_limit &= not self._allows_outliers
        return np.where(is_near_limit | (self._costs < 0), 1, probabilities)

    def restrict_problem(
        self, solution: EvaluatedSolution, is_covering: bool = False
    ) -> RestrictedProblem:
        """Build a restricted problem. If `is_covering`, edges extend to the threshold."""
        problem, space, (candidate_list, _) = (
            self._problem,
            self._space,
            self._list_candidates(solution),
        )
        rows, weights, near = np.arange(problem.n), problem.weights, solution.near
        if self.is_sampled(len(solution.exemplars)):
            probabilities = self._compute_probabilities(solution)
            sampled, weights = (
                sample_systematically(probabilities, self._rng.random()),
                np.zeros(problem.n),
            )
            weights[sampled] = problem.weights[sampled] / probabilities[sampled]
            rows = np.union1d(sampled, candidate_list.rows)
        if near.labels.shape[1] == 1:
            near = self._unthresholded.find_k_nearest(solution.exemplars, self._near_clusters, rows)
        # A candidate matters if it is nearer than a row's second exemplar, which may also move.
        radii = -(0.75 * near.similarities[:, 1] + 0.25 * near.similarities[:, 2])
        radii = np.fmin(
            np.full_like(radii, np.inf) if is_covering else radii, space.max_distance_with_tolerance
        )
        permitted = np.where(
            near.similarities >= -space.max_distance_with_tolerance, near.similarities, -np.inf
        )
        graph = build_candidate_graph(
            candidate_list, space, rows, Assignment(near.labels, permitted), radii
        )
        roles = np.full(problem.n, Role.NEVER)
        roles[candidate_list.rows] = problem.roles[candidate_list.rows]
        roles = roles[rows]
        # A row without an edge to a candidate is ignored in this round.
        weights = weights[rows] * ((graph.degrees > 0) | (roles != Role.NEVER))
        return RestrictedProblem(rows, Problem(graph, weights, roles))

    def recenter_exemplars(self, solution: EvaluatedSolution) -> EvaluatedSolution:
        """Move each exemplar to its cluster's best candidate, until the gain is too small."""
        problem = self._problem
        for _ in range(tuning.MAX_RECENTERING_ROUNDS):
            candidate_list, groups = self._list_candidates(solution)
            losses = compute_cluster_losses(
                candidate_list, self._space, problem.weights, groups, self._outlier_distance
            )
            scores = -losses - self._costs[candidate_list.rows]
            scores[problem.is_forced[candidate_list.rows]] = np.inf
            count = len(solution.exemplars)
            clusters = np.repeat(np.arange(count), np.diff(candidate_list.starts))
            exemplars = np.sort(candidate_list.rows[select_best_members(clusters, scores, count)])
            if np.array_equal(exemplars, solution.exemplars):
                break
            solution, previous = self.evaluate_solution(exemplars, 1), solution
            if solution.compute_gain_over(previous) < tuning.MIN_ROUND_GAIN:
                return min(solution, previous, key=lambda result: result.rank)
        return solution
