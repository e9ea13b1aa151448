"""Conversion of a job's rows and preferences to the solver's problem, and of results back."""

import copy
from functools import cached_property

import numpy as np

from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.interface.inputs import Role
from exemplar_core.interface.monitor import Monitor
from exemplar_core.runtime.small_arrays import (
    clip_values,
    compute_small_median,
    is_all_true,
    replace_non_finite,
)
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.quantile import compute_similarity_quantile
from exemplar_core.similarity.space import (
    TIE_TOLERANCE,
    Assignment,
    SolvableSpace,
    Space,
    iterate_chunks,
)
from exemplar_core.similarity.tiles import MAX_SCALED_DISTANCE
from exemplar_core.solver.coreset import build_coreset, sample_coreset_rows
from exemplar_core.solver.problem import Problem

Preference = float | Floats
# Typical costs are kept within this range, in which messages neither clip nor flush to 0.
_MIN_COST, _MAX_COST = 1e-20, 1e12
# In typical distances. Added to such a cost, a float64 keeps about float32's precision.
_FAR_DISTANCE = 1e9
# Outside this range of excess costs, the float32 kernels clip or flush relevant differences.
_MIN_EXCESS_COST, _MAX_EXCESS_COST = 1e-12, 1e12
# The kernels cannot distinguish similarities with a smaller relative difference.
_FLOAT32_TOLERANCE = 1e-6


def expand_preferences(preference: Preference | None, weights: Floats, roles: Ints) -> Floats:
    """Return each row's preference, capped at 0 for unforced rows of weight 0."""
    requested = 0.0 if preference is None else preference
    if is_all_true(weights):
        return requested + np.zeros(len(weights))
    return np.where((weights == 0) & (roles != Role.ALWAYS), np.minimum(requested, 0), requested)


def find_representatives(first: Ints, roles: Ints, *scores: Floats | Ints) -> Ints:
    """Return each row's representative: its duplicate with the best role, then the highest
    `scores`. Later `scores` take precedence. `first` is the index of each row's first duplicate."""
    all_rows = np.arange(len(first))
    if is_all_true(first == all_rows):
        return first
    order = np.lexsort(
        (*(-score for score in scores), roles == Role.NEVER, roles != Role.ALWAYS, first)
    )
    best_rows = order[np.flatnonzero(np.diff(first[order], prepend=-1))]
    best_row_by_first = np.empty_like(first)
    best_row_by_first[first[best_rows]] = best_rows
    return np.where(roles == Role.ALWAYS, all_rows, best_row_by_first[first])


def _find_coverable_rows(space: SolvableSpace, roles: Ints) -> Bools:
    is_candidate: Bools = roles != Role.NEVER
    if is_candidate.all():
        return np.ones(space.n, bool)
    return is_candidate | (space.find_nearest_exemplars(np.flatnonzero(is_candidate)).labels >= 0)


class Formulation:
    """The job's rows in the solver's order, without unreachable rows, and with duplicates merged if
    `merges`. `rows` maps problem rows to job rows, and `row_index` is its inverse (-1: omitted).
    With a `monitor` to record it, a quantile of many rows may be estimated."""

    def __init__(
        self,
        space: Space,
        weights: Floats,
        roles: Ints,
        merges: bool = False,
        preference: Preference | None = None,
        monitor: Monitor | None = None,
    ) -> None:
        self.space, self.weights, self._monitor = space, weights, monitor
        all_rows, self._has_positive_weights = np.arange(space.n), is_all_true(weights)
        representative: Ints = all_rows
        if merges:
            score = (0.0 if preference is None else preference) - weights * space.self_similarity
            scores = [score] if space.text_frequencies is None else [space.text_frequencies, score]
            representative = find_representatives(self._first_identical, roles, *scores)
        rows = (representative == all_rows).nonzero()[0]
        # Building edges for a few duplicates is much faster than copying all the other points.
        has_duplicates = len(rows) < space.n and isinstance(space, PointSpace)
        is_prepared_first = (
            has_duplicates and (np.bincount(representative) ** 2).sum() <= 2 * space.n
        )
        source = space.to_solvable() if is_prepared_first else space
        solvable = (source if len(rows) == space.n else source.take_rows(rows)).to_solvable()
        order = solvable.compute_locality_order()
        if not solvable.is_complete:
            order = order[_find_coverable_rows(solvable, roles[rows])[order]]
        self.rows, self.n_distinct = rows[order], len(order)
        row_index = np.full(space.n, -1)
        row_index[self.rows] = np.arange(len(order))
        self.row_index: Ints = row_index[representative]
        solvable = solvable.take_rows(order)
        self.mean_weight = float(weights.sum()) / len(weights) or 1.0
        # The net similarity that corresponds to 1 in the problem's objective.
        self.unit = solvable.scale * self.mean_weight
        merged_weights = np.bincount(self.row_index + 1, weights, len(order) + 1)[1:]
        self.problem = Problem(solvable, merged_weights / self.mean_weight, roles[self.rows])

    @cached_property
    def _first_identical(self) -> Ints:
        return self.space.find_first_identical()

    @property
    def has_all_rows(self) -> bool:
        """Whether the problem has a row for each of the job's."""
        return self.problem.n == self.space.n

    @cached_property
    def _break_even(self) -> Floats:
        """The preference at which each row's cost is 0: the weighted similarity of the row and its
        duplicates to the nearest other row, minus that of the duplicates to the row."""
        merged_weights, row_weights = (
            self.problem.weights * self.mean_weight,
            self.weights[self.rows],
        )
        shift, self_similarity = self.problem.space.shift, self.space.self_similarity
        values: Floats = row_weights * shift + (merged_weights - row_weights) * (
            shift - self_similarity
        )
        return replace_non_finite(values)

    @cached_property
    def base_preference(self) -> float:
        """The preference at a cost offset of 0, where the median candidate's cost is 0. Far
        outliers are excluded, or the other costs would round to one value."""
        values = self._break_even[self.problem.is_candidate]
        is_near = (
            np.abs(values - self.mean_weight * self.problem.space.max_similarity)
            < _FAR_DISTANCE * self.unit
        )
        return compute_small_median(near if len(near := values[is_near]) else values)

    def _get_row_preferences(self, preference: Preference | None) -> Floats:
        requested = preference[self.rows] if isinstance(preference, np.ndarray) else preference
        return expand_preferences(requested, self.weights[self.rows], self.problem.roles)

    def _compute_unscaled_costs(self, preference: Preference | None) -> Floats:
        """Return the opening costs in the job's units."""
        is_shared = self._has_positive_weights and not isinstance(preference, np.ndarray)
        preferences = preference or 0.0 if is_shared else self._get_row_preferences(preference)
        costs: Floats = self._break_even - preferences
        return costs

    def compute_costs(self, preference: Preference | None) -> Floats:
        """Return the opening costs on the solver's scale, at cost offset 0 without `preference`."""
        origin = self.base_preference if preference is None else 0.0
        # Similarities are clipped too, and no exemplar may cost more than the worst of those.
        costs: Floats = (self._compute_unscaled_costs(preference) - origin) / self.unit
        return clip_values(costs, -1e200, float(MAX_SCALED_DISTANCE) / 2)

    def can_resolve(self, excess_cost: float) -> bool:
        """Return whether the kernels can resolve `excess_cost` on this scale."""
        return _MIN_EXCESS_COST < excess_cost / self.unit < _MAX_EXCESS_COST

    def with_unit(self, unit: float) -> Formulation:
        """Return a copy rescaled so that 1 in the objective is `unit` in net similarity."""
        other, problem = copy.copy(self), self.problem
        space = problem.space.with_scale(unit / self.mean_weight)
        other.problem = Problem(space, problem.weights, problem.roles)
        other.unit = unit
        vars(other).pop("base_preference", None)
        return other

    def reduce_to_coreset(self, size: int) -> Formulation:
        """For points: a formulation of about `size` rows, without a threshold. Each row is merged
        with its representative as if they were identical."""
        other, problem = copy.copy(self), self.problem.unthresholded
        rows = sample_coreset_rows(problem, self.compute_costs(None), size)
        rows, labels, other.problem = build_coreset(problem, rows, is_exact=False)
        other.rows, other.row_index = self.rows[rows], np.append(labels, -1)[self.row_index]
        other._break_even, other.base_preference = self._break_even[rows], self.base_preference
        return other

    def rescale_for(self, preference: Preference) -> Formulation:
        """Return this formulation, rescaled if the costs at `preference` are out of range."""
        sizes = np.abs(self._compute_unscaled_costs(preference))
        sizes.sort()
        typical = float(sizes[len(sizes) // 2])
        if 0 < typical < _MIN_COST * self.unit:
            return self.with_unit(typical)
        # A cost beyond every loss may be clipped.
        if typical > _MAX_COST * self.unit and self.problem.max_loss > _MAX_COST:
            return self.with_unit(typical / _MAX_COST**0.5)
        return self

    def compute_excess_costs(
        self,
        exemplars: Ints,
        assignment: Assignment,
        preference: Preference | None,
        count: int | None,
    ) -> tuple[float, float]:
        """Return two excess costs in the job's units, in float64: the rows' loss relative to their
        best candidates, and the opening cost of `exemplars` relative to the cheapest set."""
        problem, space = self.problem, self.problem.space
        is_open = np.zeros(problem.n, bool)
        is_open[self.row_index[exemplars]] = True
        costs = problem.compute_relative_costs(self._compute_unscaled_costs(preference), count)[0]
        excess_opening_cost = np.maximum(np.where(is_open, costs, -costs), 0).sum()
        rows = (~is_open & (problem.weights > 0)).nonzero()[0]
        similarities, weights = assignment.similarities[self.rows[rows]], problem.weights[rows]
        gaps = space.shift[rows] - similarities
        far = (~problem.is_candidate[rows] & (gaps > _MAX_COST**0.5 * space.scale)).nonzero()[0]
        candidates = problem.is_candidate.nonzero()[0]
        for part in iterate_chunks(len(far), len(candidates)):
            indices = far[part]
            excess = (
                space.compute_similarities(rows[indices], candidates).max(axis=1)
                - similarities[indices]
            )
            gaps[indices] = np.where(excess > _FLOAT32_TOLERANCE * gaps[indices], excess, 0)
        return float((weights * gaps).sum() * self.mean_weight), float(excess_opening_cost)

    def offset_to_preference(self, cost_offset: float) -> float:
        return self.base_preference - cost_offset * self.unit

    def preference_to_offset(self, preference: float) -> float:
        return (self.base_preference - preference) / self.unit

    def compute_ideal_terms(self, preference: Preference | None, count: int | None) -> Floats:
        """Return each row's term of the net similarity at zero excess cost, where the cheapest set
        is open and every other row is assigned to its most similar row."""
        is_cheapest = self.problem.compute_relative_costs(
            self._compute_unscaled_costs(preference), count
        )[1]
        return np.where(is_cheapest, self._get_row_preferences(preference), self._break_even)

    @cached_property
    def _unmerged(self) -> SolvableSpace:
        return self.problem.space if self.has_all_rows else self.space.to_solvable()

    def compute_quantile(self, quantile: float, with_diagonal: bool = False) -> float:
        """Return a quantile of the similarities as a preference: over non-identical pairs, or with
        `with_diagonal` over the whole matrix."""
        n, similarity, duplicate_counts = self.space.n, None, np.bincount(self._first_identical)
        if duplicate_counts[0] < n:
            extra = n if with_diagonal else -int((duplicate_counts * (duplicate_counts - 1)).sum())
            similarity = compute_similarity_quantile(self._unmerged, quantile, extra, self._monitor)
        return self.mean_weight * (self.space.self_similarity if similarity is None else similarity)

    def _break_pair_ties(self, exemplars: Ints, labels: Ints, costs: Floats) -> Ints:
        """In each two-row cluster whose rows tie as the exemplar, choose the earlier row."""
        problem, space = self.problem, self.problem.space
        sizes = np.bincount(labels + 1, minlength=len(exemplars) + 1)
        if 2 not in sizes.tolist():
            return exemplars
        other = np.flatnonzero((sizes[labels + 1] == 2) & (labels >= 0) & problem.is_candidate)
        other = other[self.rows[other] < self.rows[exemplars[labels[other]]]]
        other = other[~problem.is_forced[exemplars[labels[other]]]]
        if not len(other):
            return exemplars
        current = exemplars[labels[other]]

        def compute_loss(member: Ints, exemplar: Ints) -> Floats:
            distances = (
                space.shift[member] - space.compute_pair_similarities(member, exemplar)
            ) / space.scale
            return np.where(distances < np.inf, problem.weights[member], 1) * distances

        current_loss, cost_increase = compute_loss(other, current), costs[other] - costs[current]
        size = np.minimum(np.abs(self._break_even[current]), np.abs(self._break_even[other]))
        tolerance = TIE_TOLERANCE * (current_loss + size / self.unit)
        is_tied = compute_loss(current, other) + cost_increase <= current_loss + tolerance
        resolved = exemplars.copy()
        resolved[labels[other[is_tied]]] = other[is_tied]
        return resolved

    def _assign_nearest(self, exemplars: Ints) -> tuple[Ints, Assignment]:
        exemplars = exemplars[self.rows[exemplars].argsort()]
        assignment = self.problem.space.find_nearest_exemplars(exemplars)
        return exemplars, assignment.assign_exemplars(exemplars, self.space.self_similarity)

    def assign_rows(self, exemplars: Ints, costs: Floats | None = None) -> tuple[Ints, Assignment]:
        """Map the problem's `exemplars` to sorted job rows, and assign each job row to its nearest.

        With `costs`, ties in two-row clusters are broken first.
        """
        exemplars, assignment = self._assign_nearest(exemplars)
        if costs is not None:
            resolved = self._break_pair_ties(exemplars, assignment.labels, costs)
            if resolved is not exemplars:
                exemplars, assignment = self._assign_nearest(resolved)
        labels = np.concatenate((assignment.labels, [-1]))
        similarities = np.concatenate((assignment.similarities, [np.nan]))
        return self.rows[exemplars], Assignment(
            labels[self.row_index], similarities[self.row_index]
        )
