"""The base class of the preference searches: it scores and caches trials, and reports the best."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.errors import ClusteringError
from exemplar_core.interface.results import SearchPoint
from exemplar_core.jobs.job import Job, Solution
from exemplar_core.scores.sampling import Silhouette
from exemplar_core.solver.strategy.base import Solver, SolverResult
from exemplar_core.variants.plain import resolve_preference
from exemplar_core.variants.rescaling import refine_rescaled


class Trial(NamedTuple):
    cost_offset: float | None  # the cost offset; None if solved for a given cluster count
    result: SolverResult
    silhouette: Silhouette | None
    sizes: Ints  # cluster sizes, with merged duplicate rows counted once

    @property
    def n_clusters(self) -> int:
        return len(self.result.exemplars)


class ScanLevel(NamedTuple):
    """The rows and solver of an adaptive scan, and the map from its results to all rows."""

    input_rows: Ints
    solver: Solver
    map_to_original_rows: Callable[[SolverResult], SolverResult]


class Search(ABC):
    """All trials use one formulation and one solver. A preference is given as a cost offset: its
    distance below the formulation's base preference, in the solver's units."""

    solver: Solver

    def __init__(self, job: Job) -> None:
        self.job, self.formulation, options = job, job.formulation, job.options
        if not job.silhouette_scorer.is_defined:
            message = f"`{options.variant}` compares silhouettes, so every pair needs a similarity."
            raise ClusteringError("invalid_input", message)
        problem, self.solver = job.formulation.problem, self._create_solver()
        n_forced, n_candidates = (int(problem.is_forced.sum()), int(problem.is_candidate.sum()))
        if options.min_clusters:
            self.solver.check_count(max(options.min_clusters, n_forced))
        if options.max_clusters:
            self.solver.check_count(min(options.max_clusters, n_candidates))
        self.offset_trials: list[tuple[float, Trial]] = []
        self._count_trials: list[Trial] = []
        self.score_cache: dict[bytes, tuple[Silhouette | None, Ints]] = {}
        self.min_clusters, default_max = self._compute_count_range(
            max(options.min_clusters or 2, n_forced)
        )
        max_count = options.max_clusters or min(default_max, job.space.n - 1)
        self.max_clusters = min(max(max_count, self.min_clusters), n_candidates)

    @abstractmethod
    def _create_solver(self) -> Solver: ...

    @abstractmethod
    def _compute_count_range(self, min_count: int) -> tuple[int, int]:
        """Return the minimum cluster count, at least `min_count`, and the default maximum."""

    @abstractmethod
    def _compute_fitness(self, trial: Trial, silhouette: Silhouette) -> float: ...

    @abstractmethod
    def _select_trial(self, final_trial: Trial | None) -> Trial:
        """Return the trial to report. `final_trial` is the search method's own choice, if any."""

    @abstractmethod
    def sample_initial_genes(self, size: int, rng: np.random.Generator) -> Floats: ...

    @abstractmethod
    def evaluate_gene(self, gene: float) -> Trial:
        """Return the trial at the cost offset that `gene`, in [0, 1], encodes."""

    @abstractmethod
    def compute_offset_step(
        self, magnitude: float, count: int, stall_count: int, is_long: bool
    ) -> float:
        """Return an adaptive scan's increment to an offset of this `magnitude`, when the cluster
        `count` has not decreased for `stall_count` steps."""

    def compute_initial_offset(self) -> float:
        """Return an adaptive scan's initial cost offset."""
        preference = float(np.mean(resolve_preference(self.job, self.formulation)))
        return self.formulation.preference_to_offset(preference)

    def create_scan_level(self) -> ScanLevel:
        return ScanLevel(self.formulation.rows, self.solver, lambda result: result)

    @property
    def trials(self) -> list[Trial]:
        """The trials by decreasing preference, then those solved for a given cluster count."""
        return [trial for _, trial in self.offset_trials] + self._count_trials

    def score_trial(self, trial: Trial) -> float:
        """Return the fitness, or -inf if `trial` did not converge or its count is out of range."""
        is_usable = (
            trial.result.converged and self.min_clusters <= trial.n_clusters <= self.max_clusters
        )
        return (
            self._compute_fitness(trial, trial.silhouette)
            if trial.silhouette and is_usable
            else -np.inf
        )

    def record_trial(self, result: SolverResult, offset: float | None = None) -> Trial:
        key, offset = result.exemplars.tobytes(), result.cost_offset if offset is None else offset
        if key not in self.score_cache:
            self.job.monitor.report_progress("search", len(self.trials) + 1, len(result.exemplars))
            labels = self.formulation.assign_rows(result.exemplars)[1].labels
            silhouette = self.job.silhouette_scorer.score_labels(labels, len(result.exemplars))
            self.score_cache[key] = silhouette, np.bincount(labels[self.formulation.rows] + 1)[1:]
        trial = Trial(offset, result, *self.score_cache[key])
        if offset is None:
            self._count_trials.append(trial)
        else:
            self.offset_trials.insert(self._find_index(offset), (offset, trial))
        return trial

    def _find_index(self, offset: float) -> int:
        return bisect_left(self.offset_trials, offset, key=lambda pair: pair[0])

    def find_adjacent_trials(self, offset: float) -> list[tuple[float, Trial]]:
        """Return the nearest recorded trial on each side of `offset`."""
        return self.offset_trials[
            max(self._find_index(offset) - 1, 0) : self._find_index(offset) + 1
        ]

    def evaluate_offset(self, offset: float, resolution: float = 0.0) -> Trial:
        """Return the trial at `offset`, reusing a recorded one that is within `resolution`."""
        for trial_offset, trial in self.find_adjacent_trials(offset):
            if abs(trial_offset - offset) <= resolution:
                return trial
        return self._solve_at_offset(offset)

    def _solve_at_offset(self, offset: float) -> Trial:
        return self.record_trial(
            self.solver.solve_facility_location(self.solver.base_costs + offset, 0), offset
        )

    def record_scan_result(self, result: SolverResult, offset: float) -> Trial:
        """Refine and record `result`, on which a scan's messages have converged."""
        return self.record_trial(
            self.solver.refine_result(self.solver.base_costs + offset, result, 0), offset
        )

    def find_best_trial(self) -> Trial:
        return max(self.trials, key=self.score_trial)

    def find_fallback_trial(self) -> Trial:
        """Return a trial for when none has a silhouette, convergence and a count in range."""
        options, trials = self.job.options, self.trials
        if in_range := [
            trial for trial in trials if self.min_clusters <= trial.n_clusters <= self.max_clusters
        ]:
            return max(in_range, key=lambda trial: trial.result.converged)
        closest = min(
            trials, key=lambda trial: abs(trial.n_clusters - self.min_clusters)
        ).n_clusters
        try:
            return self.record_trial(
                self.solver.solve_k_medoids(min(max(closest, self.min_clusters), self.max_clusters))
            )
        except ClusteringError:
            if options.min_clusters or options.max_clusters:
                raise
            return trials[-1]

    def build_solution(self, final_trial: Trial | None = None) -> Solution:
        job, formulation, chosen = self.job, self.formulation, self._select_trial(final_trial)
        n_candidates = int(formulation.problem.is_candidate.sum())
        is_capped = chosen.n_clusters == self.max_clusters < min(job.space.n - 1, n_candidates)
        if is_capped and not job.options.max_clusters:
            job.monitor.record_approximation("search_limit")
        solution = refine_rescaled(job, Solution.from_result(job, formulation, chosen.result, None))
        solution.parameters = {
            "min_clusters": self.min_clusters,
            "max_clusters": max(self.max_clusters, self.min_clusters),
        }
        solution.search = [
            SearchPoint(
                None if offset is None else formulation.offset_to_preference(offset),
                len(result.exemplars),
                silhouette.mean if silhouette else None,
                silhouette.cluster_mean if silhouette else None, result.converged,
            )
            for offset, result, silhouette, _ in self.trials
        ]  # fmt: skip
        return solution
