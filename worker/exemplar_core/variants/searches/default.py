"""Searches in the default mode.

The papers try only preferences among the similarities, which cannot reach few clusters on many
rows. These searches span the cost offsets of all cluster counts in range, on a log scale. Each
trial ends in local search, and finally the counts adjacent to the best are evaluated too.
"""

from functools import cached_property

import numpy as np

from exemplar_core.interface.arrays import Floats
from exemplar_core.scores.sampling import Silhouette
from exemplar_core.solver.strategy.all_pairs import AllPairsSolver
from exemplar_core.solver.strategy.base import SolverResult
from exemplar_core.variants.searches.base import ScanLevel, Search, Trial

# Genes that are closer than this reuse one trial.
_GENE_RESOLUTION = 0.005
# An adaptive scan's steps, as fractions of the cost offset.
_FINE_STEP, _LONG_STEP = 0.3, 0.6
# Changes to the best cluster count, and the effort for each, which is low given the warm start.
_COUNT_DELTAS, _NEIGHBOR_EFFORT = (0, -1, 1, -2, 2), 0.1
# Rows outside the largest cluster are outliers, not clusters, up to the first fraction of all rows,
# or up to the second if they are all singletons.
_MAX_OUTLIER_FRACTION, _MAX_SINGLETON_FRACTION = 0.01, 0.1


def compute_default_max_clusters(n_rows: int) -> int:
    return int(4 * n_rows**0.5)


class DefaultSearch(Search):
    solver: AllPairsSolver

    def _create_solver(self) -> AllPairsSolver:
        job, problem, costs = (
            self.job,
            self.formulation.problem,
            self.formulation.compute_costs(None),
        )
        return AllPairsSolver(problem, costs, job.solver_parameters, job.monitor)

    def _compute_count_range(self, min_count: int) -> tuple[int, int]:
        """Under a threshold, the range starts at the minimum count that satisfies it."""
        problem, max_count = self.solver.problem, self.job.options.max_clusters
        if not problem.space.is_complete:
            min_count = max(min_count, self.record_trial(self.solver.solve_set_cover()).n_clusters)
            if max_count and min_count > max_count:
                min_count = self.record_trial(self.solver.solve_k_medoids(max_count)).n_clusters
        return min_count, max(
            min(problem.n // 3, compute_default_max_clusters(self.formulation.n_distinct)),
            10,
            2 * min_count,
        )

    def _compute_fitness(self, trial: Trial, silhouette: Silhouette) -> float:
        """Return the mean silhouette, minus 2 if `trial` only separates a few outliers. That scores
        nearly 1 whatever the structure of the other rows, so it must rank last."""
        n, minority_size = trial.sizes.sum(), trial.sizes.sum() - trial.sizes.max()
        is_all_singletons = minority_size == trial.n_clusters - 1
        return silhouette.mean - 2 * bool(
            minority_size
            <= (_MAX_SINGLETON_FRACTION if is_all_singletons else _MAX_OUTLIER_FRACTION) * n
        )

    def _solve_at_offset(self, offset: float) -> Trial:
        """Skip the solver if both neighbors have one exemplar set: it is optimal between them."""
        neighbors = [
            trial for _, trial in self.find_adjacent_trials(offset) if trial.result.converged
        ]
        if len(neighbors) == 2 and np.array_equal(
            neighbors[0].result.exemplars, neighbors[1].result.exemplars
        ):
            return neighbors[0]
        return super()._solve_at_offset(offset)

    def _select_trial(self, final_trial: Trial | None) -> Trial:
        """Hill-climb on the cluster count with local search, as cost offsets skip some counts."""
        fallback = (
            self.find_fallback_trial()
            if self.score_trial(self.find_best_trial()) == -np.inf
            else None
        )
        visited_counts: set[int] = set()
        while (
            best := self.find_best_trial()
        ).n_clusters not in visited_counts and self.score_trial(best) > -np.inf:
            for count in (best.n_clusters + delta for delta in _COUNT_DELTAS):
                if self.min_clusters <= count <= self.max_clusters and count not in visited_counts:
                    costs, start = self.solver.base_costs, best.result.exemplars
                    neighbor = self.solver.search_locally(costs, start, count, _NEIGHBOR_EFFORT)
                    if neighbor.serves_all and neighbor.exemplars.tobytes() not in self.score_cache:
                        self.record_trial(
                            SolverResult(neighbor.exemplars, converged=True, iterations=0)
                        )
            visited_counts.add(best.n_clusters)
        return fallback if fallback and self.score_trial(best) == -np.inf else best

    @cached_property
    def _offset_range(self) -> tuple[float, float]:
        """Cost offsets estimated to give more than `max_clusters` and fewer than `min_clusters`."""
        estimate_cost = self.solver.cluster_sizes.estimate_cost
        low = estimate_cost(max(self.max_clusters, 1)) / 2
        return low, max(2 * estimate_cost(self.min_clusters / 2), 2 * low)

    def sample_initial_genes(self, size: int, rng: np.random.Generator) -> Floats:
        """Return a stratified sample of [0, 1], so that a small population covers the range."""
        return (np.arange(size) + rng.random(size)) / size

    def evaluate_gene(self, gene: float) -> Trial:
        low, high = self._offset_range
        offset = low * (high / low) ** gene
        return self.evaluate_offset(offset, offset * _GENE_RESOLUTION * np.log(high / low))

    def compute_initial_offset(self) -> float:
        has_preference = self.job.options.has_preference
        return super().compute_initial_offset() if has_preference else self._offset_range[0]

    def compute_offset_step(
        self, magnitude: float, count: int, stall_count: int, is_long: bool
    ) -> float:
        return magnitude * (_LONG_STEP if is_long else _FINE_STEP)

    def create_scan_level(self) -> ScanLevel:
        if not (coreset := self.solver.coreset):
            return super().create_scan_level()
        rows, solver = coreset.rows, self.solver.coreset_solver
        return ScanLevel(self.formulation.rows[rows], solver, lambda result: result.map_rows(rows))
