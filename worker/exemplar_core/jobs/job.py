"""The input (`Job`) and output (`Solution`) of every variant."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.monitor import Monitor
from exemplar_core.interface.options import Options
from exemplar_core.interface.results import SearchPoint
from exemplar_core.jobs.formulation import Formulation, Preference, expand_preferences
from exemplar_core.preprocessing.encoding import Encoding
from exemplar_core.runtime.small_arrays import compute_small_median
from exemplar_core.scores.silhouette import SilhouetteScorer, is_always_exact
from exemplar_core.similarity.space import Assignment, Space
from exemplar_core.similarity.thresholding import apply_threshold, convert_to_graph_if_sparse
from exemplar_core.solver.strategy.base import SolverParameters, SolverResult


@dataclass(eq=False)
class Job:
    """`kept` indexes the clustered rows among `n_input`. Only `space` has the job's threshold."""

    space: Space
    unthresholded: Space
    weights: Floats
    roles: Ints
    options: Options
    monitor: Monitor
    n_input: int
    kept: Ints
    encoding: Encoding | None = None
    features: Floats | None = None  # set if centroids are defined
    # Similarity per unit of weight of an unassigned row (label -1). None if that is forbidden.
    outlier_similarity: float | None = None
    first_candidate: int | None = None  # the input row at which stacked candidates start
    precision: type = np.float64  # of the given similarities, in which a limit is inclusive
    demands: Floats | None = None  # None where they are the weights
    capacities: Floats | None = None  # each row's maximum load as an exemplar
    must_link: Ints | None = None  # m x 2, as indices into the kept rows
    cannot_link: Ints | None = None
    pairwise: Space | None = (
        None  # the original texts or series, if `unthresholded` is their matrix
    )

    def __post_init__(self) -> None:
        self.solver_parameters = SolverParameters.from_options(self.options)

    @classmethod
    def from_space(cls, space: Space, options: Options, monitor: Monitor) -> Job:
        """Create a job with unit weights, in which every row is a candidate."""
        n, threshold = space.n, options.similarity_threshold
        thresholded = space if threshold is None else apply_threshold(space, threshold)
        return cls(
            thresholded, space, np.ones(n), np.zeros(n, np.int64), options, monitor, n, np.arange(n)
        )

    def create_formulation(self, space: Space) -> Formulation:
        """Outside textbook mode, identical rows merge and a large quantile may be sampled."""
        if self.options.textbook:
            return Formulation(space, self.weights, self.roles)
        preference = self.options.preference
        return Formulation(space, self.weights, self.roles, True, preference, self.monitor)

    def compute_base_costs(self, formulation: Formulation) -> Floats:
        """Return costs centered on 0. With `n_clusters`, `preference` holds opening costs."""
        if not self.options.n_clusters or self.options.preference is None:
            return formulation.compute_costs(None)
        costs = formulation.compute_costs(self.options.preference)
        return costs - compute_small_median(costs[formulation.problem.is_candidate])

    @cached_property
    def reachable(self) -> Space:
        """`space` without the pairs beyond `outlier_distance`."""
        if self.options.outlier_distance is None:
            return self.space
        space = apply_threshold(self.space, -float(self.precision(self.options.outlier_distance)))
        if self.first_candidate is None:
            return space
        is_row = self.kept < self.first_candidate
        return convert_to_graph_if_sparse(space, np.flatnonzero(is_row), np.flatnonzero(~is_row))

    @cached_property
    def formulation(self) -> Formulation:
        return self.create_formulation(self.space)

    @cached_property
    def silhouette_scorer(self) -> SilhouetteScorer:
        formulation = vars(self).get("formulation")  # reuse its merged rows and tiles
        squared = self.options.silhouette_metric == "sqeuclidean"
        if (
            formulation is None
            or not is_always_exact(self.unthresholded)
            or (formulation.row_index < 0).any()
        ):
            return SilhouetteScorer(self.unthresholded, None, squared)
        is_same = self.space is self.unthresholded
        space = (
            formulation.problem.space if is_same else self.unthresholded.take_rows(formulation.rows)
        )
        return SilhouetteScorer(space, formulation.row_index, squared)


@dataclass(eq=False)
class Solution:
    exemplars: Ints
    assignment: Assignment
    preference: Preference | None  # None where the request sets the count by other means
    run: SolverResult
    formulation: Formulation | None  # the one that the exemplars solve, if it has all the rows
    equivalent_preference: Preference | None = (
        None  # a preference that is known to give this clustering
    )
    is_set_cover: bool = False
    is_faint: bool = False  # whether `auto` found barely significant clusters
    parameters: dict[str, Any] = field(default_factory=dict)
    search: list[SearchPoint] | None = None
    optimum: float | None = None  # the highest net similarity, where the variant has proved it
    # An upper bound on it and a lower bound on the count, from constraints that `certify` ignores.
    known_bound: float = np.inf
    min_count: int = 0
    # How `predict` assigns new rows, and what that rule needs.
    rule: str = "nearest"
    anchors: Ints | None = None  # by default the exemplars, or for another rule all the rows
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)

    @classmethod
    def from_result(
        cls, job: Job, formulation: Formulation, run: SolverResult, preference: Preference | None
    ) -> Solution:
        job.monitor.report_progress("assignment", run.iterations, len(run.exemplars))
        exemplars, assignment = formulation.assign_rows(
            run.exemplars, formulation.compute_costs(preference)
        )
        repeats_at = (
            preference
            if run.cost_offset is None
            else formulation.offset_to_preference(run.cost_offset)
        )
        return cls(exemplars, assignment, preference, run, formulation, repeats_at)

    def get_fixed_count(self, job: Job) -> int | None:
        """Return the number of exemplars, or None if the preference determines it."""
        return len(self.exemplars) if self.preference is None or job.options.n_clusters else None

    def compute_unassigned_weight(self, job: Job) -> float:
        return float(job.weights[self.assignment.labels < 0].sum())

    def compute_net_similarity(self, job: Job) -> float:
        labels, similarities = self.assignment
        is_member = labels >= 0
        is_member[self.exemplars] = False
        preferences = expand_preferences(self.preference, job.weights, job.roles)[self.exemplars]
        penalty = (job.options.outlier_distance or 0.0) * self.compute_unassigned_weight(job)
        return float((job.weights * similarities)[is_member].sum() + preferences.sum() - penalty)
