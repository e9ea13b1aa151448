"""Facility location with load and pair constraints, and its solutions.

A *component* is a connected component of the `must_link` graph, often a single row. A solution
opens exemplars and assigns each component to one of them or leaves it unassigned. Its cost is the
sum of the components' losses and the exemplars' opening costs, in the job's units.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from exemplar_core.constraints import tuning
from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.runtime.grouping import Groups
from exemplar_core.runtime.memory import require_bytes
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.space import Space, concatenate_fields, iterate_chunks

UNASSIGNED = -1
# Covers an edge table and the copies made to compute its reduced costs.
_BYTES_PER_EDGE = 64


class EdgeTable(NamedTuple):
    """Candidate indices and losses, both shaped (component, rank). A missing edge has loss inf."""

    indices: Ints
    losses: Floats


class FractionalAssignment(NamedTuple):
    """Assignment entries sorted by component. A label is an exemplar index or `UNASSIGNED`."""

    components: Ints
    labels: Ints
    fractions: Floats

    @classmethod
    def from_labels(cls, labels: Ints) -> FractionalAssignment:
        return cls(np.arange(len(labels)), labels, np.ones(len(labels)))


class ConstrainedSolution(NamedTuple):
    exemplars: Ints
    assignment: FractionalAssignment
    labels: Ints  # per component: that of its largest fraction, or `UNASSIGNED` if infeasible
    capacity_duals: Floats  # per exemplar: dual value of its load constraint, per unit of load
    cost: float
    loss: float  # total loss of the assigned components
    violation: float  # 0 if all constraints but integrality hold

    @property
    def is_integral(self) -> bool:
        return len(self.assignment.components) == len(self.labels)

    def is_better_than(self, other: ConstrainedSolution) -> bool:
        if abs(self.violation - other.violation) > tuning.MIN_GAIN * other.violation:
            return self.violation < other.violation
        return self.cost < other.cost - tuning.MIN_GAIN * other.loss


def rank_within_groups(keys: Ints) -> Ints:
    """Return each element's rank among equal `keys`, which must be sorted."""
    run_starts = np.flatnonzero(np.diff(keys, prepend=keys[:1] - 1))
    return np.arange(len(keys)) - np.repeat(run_starts, np.diff(run_starts, append=len(keys)))


def argsort_within_groups(keys: Ints, values: Floats) -> Ints:
    """Argsort by `keys`, then `values`. The keys are downcast so that NumPy uses radix sort."""
    order = np.argsort(values)
    downcast_keys = keys[order].astype(np.min_scalar_type(keys.max(initial=0)))
    return order[np.argsort(downcast_keys, kind="stable")]


@dataclass(eq=False)
class ConstrainedProblem:
    """A candidate is a row index of `space`. An exemplar's own component is assigned to it."""

    space: Space
    members: Groups  # the rows of each component
    # Per row:
    weights: Floats
    component_index: Ints  # -1 in a coreset, where an exemplar belongs to no component
    costs: Floats  # opening cost; inf for a row that is not a candidate
    is_forced: Bools
    capacities: Floats
    # Per component:
    demands: Floats
    outlier_penalties: Floats  # loss if unassigned; inf if it must be assigned
    is_idle: Bools  # zero weight, zero demand, and in no `cannot_link` pair
    # Global:
    min_load: float
    cluster_count: int | None
    cannot_link_pairs: Ints  # shape (m, 2): components that must be in different clusters

    def __post_init__(self) -> None:
        self.n = len(self.demands)
        self.sizes = np.diff(self.members.starts)
        self.first_rows = self.members.rows[self.members.starts[:-1]]
        self.candidates = np.flatnonzero(self.costs < np.inf)
        self._cell_count = len(self.members.rows) * len(self.candidates)
        self.is_cached = 0 < self._cell_count <= tuning.MAX_STORED_LOSSES
        self.is_required: Bools = self.outlier_penalties == np.inf
        # A component that contains a `cannot_link` pair can only be unassigned.
        self.is_self_conflicting = np.zeros(self.n, bool)
        self.is_self_conflicting[self.cannot_link_pairs[np.equal(*self.cannot_link_pairs.T), 0]] = (
            True
        )
        self.capacities_with_tolerance = self.capacities * (1 + tuning.LOAD_TOLERANCE)
        self.min_load_with_tolerance = self.min_load * (1 - tuning.LOAD_TOLERANCE)
        self.total_demand = float(self.demands.sum())
        self.typical_demand = self.total_demand / (int((self.demands > 0).sum()) or 1) or 1.0

    def get_exclusion_keys(self, candidates: Ints) -> Ints:
        """Return a key per candidate. Candidates with equal keys cannot both be exemplars."""
        return np.where(
            self.component_index[candidates] < 0, candidates, self.component_index[candidates]
        )

    def get_component_rows(self, components: Ints) -> tuple[Ints, Ints]:
        """Return the concatenated rows of `components`, and each component's start offset."""
        if len(self.members.rows) == self.n:
            return self.first_rows[components], np.arange(len(components))
        sizes = self.sizes[components]
        starts = sizes.cumsum() - sizes
        shifts = np.repeat(self.members.starts[components] - starts, sizes)
        return self.members.rows[np.arange(len(shifts)) + shifts], starts

    def _compute_row_losses(self, rows: Ints, columns: Ints, similarities: Floats) -> Floats:
        distances = np.where(rows == columns, 0, self.space.self_similarity - similarities)
        return np.multiply(distances, self.weights[rows], out=distances, where=distances < np.inf)

    def _mask_forbidden(self, components: Ints, columns: Ints, losses: Floats) -> Floats:
        is_forbidden = (
            self.demands[components] > self.capacities_with_tolerance[columns]
        ) | self.is_self_conflicting[components]
        if self.is_idle.any():
            is_forbidden |= self.is_idle[components] & (self.component_index[columns] != components)
        losses[is_forbidden] = np.inf
        return losses

    def _compute_losses(self, components: Ints, columns: Ints) -> Floats:
        rows, starts = self.get_component_rows(components)
        losses = self._compute_row_losses(
            rows[:, None], columns, self.space.compute_similarities(rows, columns)
        )
        if len(rows) > len(components):
            losses = np.add.reduceat(losses, starts)
        return self._mask_forbidden(components[:, None], columns, losses)

    @cached_property
    def _cached_losses(self) -> tuple[Floats, Ints] | None:
        """The loss matrix to all candidates and each candidate's column index, if cached."""
        if not self.is_cached:
            return None
        require_bytes(self._cell_count * _BYTES_PER_EDGE / 2, "its links")
        return self._compute_losses(np.arange(self.n), self.candidates), (
            self.costs < np.inf
        ).cumsum() - 1

    def get_losses(self, components: Ints, columns: Ints) -> Floats:
        """Return the losses, shaped (len(components), len(columns)); inf if forbidden."""
        if self._cached_losses is None:
            return self._compute_losses(components, columns)
        losses, indices = self._cached_losses
        return np.asarray(losses[components[:, None], indices[columns]])

    def get_pair_losses(self, components: Ints, columns: Ints) -> Floats:
        """Return the loss of `components[i]` at candidate `columns[i]` for each i."""
        if self._cached_losses is None:
            return self.compute_pair_losses(components, columns)
        losses, indices = self._cached_losses
        return np.asarray(losses[components, indices[columns]])

    def compute_pair_losses(self, components: Ints, columns: Ints) -> Floats:
        if not len(components):
            return np.empty(0)
        rows, starts = self.get_component_rows(components)
        are_singletons = len(rows) == len(components)
        targets = columns if are_singletons else np.repeat(columns, self.sizes[components])
        losses = self._compute_row_losses(
            rows, targets, self.space.compute_pair_similarities(rows, targets)
        )
        return self._mask_forbidden(
            components, columns, losses if are_singletons else np.add.reduceat(losses, starts)
        )

    def _find_nearest_in_graph(self, rows: Ints, columns: Ints, width: int) -> Ints:
        space = self.space
        assert isinstance(space, GraphSpace)
        column_index = np.full(space.n, -1)
        column_index[columns] = np.arange(len(columns))
        edges = space.to_csr(np.arange(1, len(space.values) + 1))[rows].tocoo()
        sources = np.concatenate([np.arange(len(rows)), edges.row])
        targets = column_index[np.concatenate([rows, edges.col])]
        values = np.concatenate([np.full(len(rows), np.inf), space.values[edges.data - 1]])
        kept = np.flatnonzero(targets >= 0)
        kept = kept[np.lexsort((-values[kept], sources[kept]))]
        ranks = rank_within_groups(sources[kept])
        kept, ranks = kept[ranks < width], ranks[ranks < width]
        indices = np.full((len(rows), width), -1)
        indices[sources[kept], ranks] = targets[kept]
        return indices

    def find_nearest_candidates(
        self, columns: Ints, width: int, components: Ints | None = None
    ) -> EdgeTable:
        """Return each component's edges to its `width` nearest `columns`, unsorted."""
        components = np.arange(self.n) if components is None else components
        width = min(width, len(columns))
        require_bytes(len(components) * width * _BYTES_PER_EDGE, "its links")
        is_indexed = isinstance(self.space, PointSpace | GraphSpace) and not self.is_cached
        if width == len(columns) or not is_indexed:
            batches = iterate_chunks(len(components), len(columns))
            return EdgeTable(
                *concatenate_fields(
                    _select_smallest_losses(self.get_losses(components[positions], columns), width)
                    for positions in batches
                )
            )
        if isinstance(self.space, PointSpace):
            indices = self.space.find_k_nearest(columns, width, self.first_rows[components]).labels
        else:
            indices = self._find_nearest_in_graph(self.first_rows[components], columns, width)
        losses, (positions, ranks) = np.full(indices.shape, np.inf), np.nonzero(indices >= 0)
        losses[positions, ranks] = self.get_pair_losses(
            components[positions], columns[indices[positions, ranks]]
        )
        return EdgeTable(np.maximum(indices, 0), losses)

    def compute_loads(self, assignment: FractionalAssignment, cluster_count: int) -> Floats:
        assigned_demands = self.demands[assignment.components] * assignment.fractions
        return np.bincount(assignment.labels + 1, assigned_demands, cluster_count + 1)[1:].astype(
            float
        )

    def find_violated_pairs(self, labels: Ints) -> Ints:
        """Return the cannot-link pairs that `labels` puts in the same cluster."""
        pair_labels = labels[self.cannot_link_pairs]
        return np.asarray(
            self.cannot_link_pairs[
                (pair_labels[:, 0] == pair_labels[:, 1]) & (pair_labels[:, 0] != UNASSIGNED)
            ]
        )

    def evaluate_solution(
        self,
        exemplars: Ints,
        assignment: FractionalAssignment,
        capacity_duals: Floats | None = None,
    ) -> ConstrainedSolution:
        """Compute cost and violation from the problem data, independently of any solver."""
        components, targets, fractions = assignment
        is_assigned, cluster_count = targets != UNASSIGNED, len(exemplars)
        losses = self.outlier_penalties[components]
        losses[is_assigned] = self.get_pair_losses(
            components[is_assigned], exemplars[targets[is_assigned]]
        )
        is_infeasible = losses == np.inf
        losses = np.where(is_infeasible, 0, losses) * fractions
        violation = float(
            (fractions * (1 + self.demands[components] / self.typical_demand))[is_infeasible].sum()
        )

        labels, loads = targets, self.compute_loads(assignment, cluster_count)
        tolerance = (
            0.0 if len(components) == self.n else tuning.SPLIT_TOLERANCE * self.typical_demand
        )
        load_violations = np.maximum(
            loads - self.capacities_with_tolerance[exemplars], self.min_load_with_tolerance - loads
        )
        violation += float(load_violations[load_violations > tolerance].sum()) / self.typical_demand
        if len(components) == self.n:
            violation += len(self.find_violated_pairs(labels))
        else:
            max_fractions = np.maximum.reduceat(
                fractions, np.flatnonzero(np.diff(components, prepend=-1))
            )
            labels, is_main = np.empty(self.n, np.int64), fractions == max_fractions[components]
            labels[components[is_main]] = targets[is_main]
            labels[components[is_infeasible]] = UNASSIGNED
        cost = float(losses.sum() + self.costs[exemplars].sum())
        capacity_duals = np.zeros(cluster_count) if capacity_duals is None else capacity_duals
        return ConstrainedSolution(
            exemplars,
            assignment,
            labels,
            capacity_duals,
            cost,
            float(losses[is_assigned].sum()),
            violation,
        )


def _select_smallest_losses(losses: Floats, width: int) -> EdgeTable:
    if width == losses.shape[1]:
        return EdgeTable(np.broadcast_to(np.arange(width), losses.shape), losses)
    indices = np.argpartition(losses, width - 1, axis=1)[:, :width].copy()
    return EdgeTable(indices, np.take_along_axis(losses, indices, axis=1))
