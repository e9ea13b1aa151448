"""Searches as published. docs/papers.md lists what the papers leave unspecified."""

from functools import cached_property

import numpy as np

from exemplar_core.interface.arrays import Floats
from exemplar_core.scores.sampling import Silhouette
from exemplar_core.solver.strategy.base import Solver, SolverResult
from exemplar_core.solver.tuning import WARMUP_PERIODS
from exemplar_core.variants.searches.base import Search, Trial
from exemplar_core.variants.solver_selection import create_solver

_LONG_STEP_FACTOR = 4
# Step 4 of the adaptive scan: when the count is far from `max_clusters`, the preference decreases
# by this much per cluster above `min_clusters`.
_JUMP_PER_CLUSTER = 20


class TextbookSearch(Search):
    _last_exemplars = b""

    @property
    def _is_scan(self) -> bool:
        return "adaptive" in self.job.options.variant

    def _create_solver(self) -> Solver:
        return create_solver(self.job, self.formulation)

    def _compute_count_range(self, min_count: int) -> tuple[int, int]:
        return min_count, self.solver.problem.n

    def _compute_fitness(self, trial: Trial, silhouette: Silhouette) -> float:
        """Return the silhouette, or -inf for premature convergence: a short `convergence_iter` can
        stop a run during warm-up, on spurious exemplars that may still score well."""
        if self._is_scan:
            return silhouette.cluster_mean
        damping_period, window = (
            1 / (1 - self.job.solver_parameters.damping),
            self.job.solver_parameters.convergence_iter,
        )
        is_early = (
            0
            < trial.result.iterations
            < min(window + damping_period, WARMUP_PERIODS * damping_period)
        )
        return -np.inf if is_early else silhouette.mean

    def _select_trial(self, final_trial: Trial | None) -> Trial:
        chosen = (
            final_trial
            if final_trial and self.score_trial(final_trial) > -np.inf
            else self.find_best_trial()
        )
        chosen = chosen if self.score_trial(chosen) > -np.inf else self.find_fallback_trial()
        # A scan's trials are warm-started, so a plain run at that offset may not reproduce one.
        return chosen._replace(
            result=chosen.result._replace(cost_offset=None if self._is_scan else chosen.cost_offset)
        )

    @cached_property
    def _offset_range(self) -> tuple[float, float]:
        """The cost offsets of genes 0 and 1: those of the highest and the lowest similarity."""
        formulation = self.formulation
        highest = formulation.mean_weight * formulation.space.self_similarity
        lowest = formulation.compute_quantile(0, with_diagonal=True)
        return formulation.preference_to_offset(highest), formulation.preference_to_offset(lowest)

    def sample_initial_genes(self, size: int, rng: np.random.Generator) -> Floats:
        return rng.random(size)

    def evaluate_gene(self, gene: float) -> Trial:
        low, high = self._offset_range
        return self.evaluate_offset(low + gene * (high - low))

    def record_scan_result(self, run: SolverResult, offset: float) -> Trial:
        """Record no new trial if the exemplars equal those of the previous step."""
        if run.exemplars.tobytes() != self._last_exemplars:
            self._last_exemplars = run.exemplars.tobytes()
            return super().record_scan_result(run, offset)
        return self.offset_trials[-1][1]

    def compute_offset_step(
        self, magnitude: float, count: int, stall_count: int, is_long: bool
    ) -> float:
        """0.01 p / (0.1 √(K + 50)), times the steps for which the count K has not decreased."""
        step = (
            0.01
            * magnitude
            / (0.1 * (count + 50) ** 0.5)
            * stall_count
            * (_LONG_STEP_FACTOR if is_long else 1)
        )
        if abs(self.max_clusters - count) > max(self.max_clusters - self.min_clusters, 1):
            jump = _JUMP_PER_CLUSTER * abs(count - self.min_clusters) * self.formulation.mean_weight
            step = max(step, jump / self.formulation.unit)
        return float(step)
