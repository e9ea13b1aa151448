"""The solvers' interface, parameters and result. `variants/solver_selection.py` picks one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.errors import ClusteringError
from exemplar_core.interface.monitor import Monitor
from exemplar_core.interface.options import Options
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.solver import tuning
from exemplar_core.solver.messages.partition_start import Partitions, PartitionStart
from exemplar_core.solver.messages.propagation import Propagation
from exemplar_core.solver.problem import Problem
from exemplar_core.solver.strategy.cluster_sizes import ClusterSizeEstimator

_MAX_CACHED_SAMPLES = 1024


class SolverParameters(NamedTuple):
    """Message-passing parameters and the local search effort."""

    damping: float
    max_iter: int
    convergence_iter: int
    seed: int
    effort: float = 1.0

    @classmethod
    def from_options(cls, options: Options) -> SolverParameters:
        damping = options.damping or 0.9
        window = 100 if options.textbook else math.ceil(2 / (1 - damping))
        max_iter = 1000 if options.textbook else max(1000, math.ceil(40 / (1 - damping)))
        max_iter = options.max_iter or min(max_iter, 100_000)
        window = options.convergence_iter or window
        return cls(damping, max_iter, window, options.seed, options.effort or 1.0)


class SolverResult(NamedTuple):
    """Exemplars, and the convergence status of the message passing that proposed them."""

    exemplars: Ints
    converged: bool
    iterations: int
    cost_offset: float | None = None  # the cost offset that reproduces them, if found by bisection

    def map_rows(self, rows: Ints) -> SolverResult:
        """Return this result of a reduced problem, whose rows have the original indices `rows`."""
        return self._replace(exemplars=rows[self.exemplars])


@lru_cache(16)
def _get_cached_samples(method: str, seed: int, *bounds: float) -> Floats:
    return np.asarray(getattr(np.random.default_rng(seed), method)(*bounds, _MAX_CACHED_SAMPLES))


def sample_seeded(count: int, method: str, seed: int, *bounds: float) -> Floats:
    """Return `count` samples from a new generator. The first are cached, as seeding is slow."""
    if count <= _MAX_CACHED_SAMPLES:
        return _get_cached_samples(method, seed, *bounds)[:count].copy()
    return np.asarray(getattr(np.random.default_rng(seed), method)(*bounds, count))


def jitter_costs(costs: Floats, seed: int, dtype: type) -> Floats:
    """`costs` with noise of a few rounding errors of `dtype`, to break ties."""
    noise = sample_seeded(len(costs), "standard_normal", seed) * tuning.JITTER_EPSILONS
    noise *= float(np.finfo(dtype).eps)
    return np.asarray(costs + noise * np.where(costs == 0, 1e-6, np.abs(costs)))


def create_count_error(
    count: int, reason: str, closest: int, bound: float = -math.inf
) -> ClusteringError:
    """`bound` is the nearest count to `count` that is not proved infeasible."""
    is_proved = bound not in (count, -math.inf)
    present_tense, past_tense = (
        ("cluster is", "cluster was") if count == 1 else ("clusters are", "clusters were")
    )
    outcome = f"{present_tense} impossible" if is_proved else f"{past_tense} not reached"
    return ClusteringError(
        "n_clusters_infeasible" if is_proved else "n_clusters_not_reached",
        f"{count} {outcome}: {reason}. "
        f"The closest count {'is' if bound == closest else 'that was found is'} {closest}.",
    )


@dataclass(eq=False)
class Solver(ABC):
    """Base class of the solvers. `base_costs` center on 0; a *cost offset* is added to all."""

    ROW_NOUN: ClassVar[str] = "rows"

    problem: Problem
    base_costs: Floats
    parameters: SolverParameters
    monitor: Monitor
    partitions: Partitions | None = None

    @abstractmethod
    def solve_facility_location(self, costs: Floats, effort: float = 1.0) -> SolverResult:
        """Solve at opening `costs`. `effort` scales any search beyond the first descent."""

    @abstractmethod
    def solve_k_medoids(self, count: int) -> SolverResult:
        """Return exactly `count` exemplars, or raise `ClusteringError` with the reason."""

    @abstractmethod
    def solve_set_cover(self) -> SolverResult:
        """Minimize the number of exemplars that cover every row, then maximize similarity."""

    @abstractmethod
    def refine_solution(self, costs: Floats, start: Ints, count: int | None, effort: float) -> Ints:
        """Improve the exemplars `start` without messages, to exactly `count` if that is given."""

    def solve(self, costs: Floats, count: int | None) -> SolverResult:
        """Solve for `count` exemplars if that is given, and otherwise at `costs`."""
        return self.solve_k_medoids(count) if count else self.solve_facility_location(costs)

    def refine_result(self, costs: Floats, result: SolverResult, effort: float) -> SolverResult:
        """Apply `refine_solution` to the exemplars of `result`, at any count."""
        exemplars = self.refine_solution(costs, result.exemplars, None, effort)
        return result._replace(exemplars=exemplars)

    def create_messages(self, costs: Floats) -> Propagation:
        start = self._partition_start(costs) if self.partitions else None
        self.monitor.message_run_count += 1
        return Propagation(self.problem, start, self.message_dtype)

    @property
    def message_dtype(self) -> type:
        return np.float32

    @cached_property
    def _partition_start(self) -> PartitionStart:
        assert self.partitions is not None
        return PartitionStart(self.problem, self.partitions)

    def pass_messages(
        self, costs: Floats, converge: Callable[[Solver, Propagation, Floats], bool]
    ) -> SolverResult:
        """`converge` iterates the messages, and returns False if it stopped at `max_iter`."""
        problem = self.problem
        if problem.space.is_complete and problem.max_loss == 0:
            # All similarities are equal, so the costs alone decide.
            costs = np.where(problem.is_candidate, costs, np.inf)
            exemplars = np.flatnonzero(problem.is_forced | (costs < 0))
            return SolverResult(
                exemplars if len(exemplars) else np.array([costs.argmin()]), True, 0
            )
        messages = self.create_messages(costs)
        if not (converged := converge(self, messages, costs)):
            self.monitor.record_approximation("iteration_limit")
        return SolverResult(messages.get_exemplars(), converged, messages.iterations)

    def check_count(self, count: int) -> None:
        """Raise `ClusteringError` if the roles rule out `count`."""
        forced_count, candidate_count = (
            int(self.problem.is_forced.sum()),
            int(self.problem.is_candidate.sum()),
        )
        if count < forced_count:
            closest = (
                forced_count
                if self.problem.space.is_complete
                else len(self.solve_set_cover().exemplars)
            )
            raise create_count_error(
                count, f"{forced_count} rows have the role `always`", closest, forced_count
            )
        if count > candidate_count:
            reason = f"only {candidate_count} {self.ROW_NOUN} may be exemplars"
            raise create_count_error(count, reason, candidate_count, candidate_count)

    @cached_property
    def cluster_sizes(self) -> ClusterSizeEstimator:
        return ClusterSizeEstimator(self.problem)

    @cached_property
    def edges_per_row(self) -> float:
        space, n = self.problem.space, self.problem.n
        if isinstance(space, GraphSpace):
            return 1 + len(space.values) / n
        return self.cluster_sizes.estimate_mean_size(
            float(space.compute_max_losses().max()) * n / 4
        )

    @cached_property
    def covering_offset(self) -> float:
        """A cost offset that favors few clusters, without the similarities being lost to
        rounding."""
        per_cluster = self.problem.max_loss / self.problem.n * self.edges_per_row
        return float((per_cluster or 1.0) - self.base_costs.min())

    def estimate_cost_offset(self, count: int) -> float:
        """Return a cost offset that should give about `count` clusters."""
        if isinstance(self.problem.space, GraphSpace):
            return self.covering_offset / 4
        return self.cluster_sizes.estimate_cost(count)


class LocalSearchSolver(Solver):
    """The default mode: exemplars are proposed, and local search refines them."""

    ROW_NOUN = "distinct rows"  # identical ones were merged

    @abstractmethod
    def propose_exemplars(
        self, costs: Floats, effort: float = 1.0, expected_count: int = 1
    ) -> SolverResult:
        """Return a start for local search. `expected_count` is a lower estimate of its size."""

    @abstractmethod
    def find_cover(self, goal: int | None = None) -> SolverResult:
        """Return the smallest set found that covers every row. With a `goal`, return the first
        that is no larger, or raise `ClusteringError`."""

    def solve_facility_location(self, costs: Floats, effort: float = 1.0) -> SolverResult:
        return self.refine_result(costs, self.propose_exemplars(costs, effort), effort)

    def solve_set_cover(self) -> SolverResult:
        cover, effort = self.find_cover(), tuning.POLISHING_EFFORT
        if self.problem.n > tuning.SMALL_COVER:
            effort *= min(self.edges_per_row / tuning.FULL_EFFORT_DEGREE, 1)
        count = len(cover.exemplars)
        exemplars = self.refine_solution(self.base_costs, cover.exemplars, count, effort)
        return cover._replace(exemplars=exemplars)

    def propose_near_count(self, count: int, cost_offset: float) -> SolverResult:
        """Propose about `count` exemplars. With forbidden pairs `cost_offset` is a poor estimate,
        so it is corrected a few times."""
        for _ in range(tuning.MAX_OFFSET_ESTIMATES):
            result = self.propose_exemplars(self.base_costs + cost_offset)
            ratio = len(result.exemplars) / count
            is_near = 1 / tuning.MAX_COUNT_RATIO < ratio < tuning.MAX_COUNT_RATIO
            if is_near or (ratio > 1 and cost_offset >= self.covering_offset):
                break
            cost_offset *= ratio**2
        return result


class SolverFactory(Protocol):
    """Creates the solver for a derived problem, so that no solver has to name another."""

    def __call__(
        self, problem: Problem, base_costs: Floats, partitions: Partitions | None = None
    ) -> LocalSearchSolver: ...
