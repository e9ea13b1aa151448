"""Medoid update: move each exemplar within its cluster, with the assignment fixed."""

from typing import NamedTuple

import numpy as np

from exemplar_core.constraints import tuning
from exemplar_core.constraints.problem import (
    UNASSIGNED,
    ConstrainedProblem,
    ConstrainedSolution,
    argsort_within_groups,
)
from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.similarity.graph import import_scipy_sparse
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.space import iterate_chunks


class NearbyCandidates(NamedTuple):
    """Pairs of a component and a candidate in or near it."""

    components: Ints
    candidates: Ints

    @classmethod
    def from_problem(cls, problem: ConstrainedProblem) -> NearbyCandidates:
        candidates = problem.candidates
        own_candidates = candidates[~problem.is_idle[problem.component_index[candidates]]]
        has_no_candidate = ~problem.is_idle
        has_no_candidate[problem.component_index[own_candidates]] = False
        if not has_no_candidate.any():
            return cls(problem.component_index[own_candidates], own_candidates)
        others = np.flatnonzero(has_no_candidate)
        indices, losses = problem.find_nearest_candidates(
            candidates, tuning.NEARBY_CANDIDATES, others
        )
        positions, ranks = np.nonzero(losses < np.inf)
        components = np.append(problem.component_index[own_candidates], others[positions])
        return cls(components, np.append(own_candidates, candidates[indices[positions, ranks]]))


def _compute_center_distances(
    problem: ConstrainedProblem, solution: ConstrainedSolution, labels: Ints, candidates: Ints
) -> Floats:
    """Return a measure of distance from `candidates[i]` to the center of cluster `labels[i]`."""
    space = problem.space
    if not (isinstance(space, PointSpace) and space.metric_spec.is_norm):
        return -space.compute_pair_similarities(candidates, solution.exemplars[labels])
    is_assigned = solution.assignment.labels != UNASSIGNED
    components, targets, fractions = (array[is_assigned] for array in solution.assignment)
    rows, sizes = problem.get_component_rows(components)[0], problem.sizes[components]
    weights, targets = problem.weights[rows] * fractions.repeat(sizes), targets.repeat(sizes)
    if space.metric_spec.degree == 1:
        # One Weiszfeld iteration towards the geometric median.
        distances = -space.compute_pair_similarities(rows, solution.exemplars[targets])
        weights /= np.maximum(distances, tuning.MIN_MEDIAN_DISTANCE * distances.mean() or 1.0)
    weights /= np.maximum(np.bincount(targets, weights), 1e-300)[targets]
    shape = len(solution.exemplars), space.n
    centers = import_scipy_sparse().coo_array((weights, (targets, rows)), shape) @ space.values
    parts = iterate_chunks(len(labels), space.dims)
    offsets = (
        space.values.take(candidates[positions], 0) - centers.take(labels[positions], 0)
        for positions in parts
    )
    return np.concatenate([np.einsum("ij,ij->i", part, part) for part in offsets])


def _build_candidate_lists(
    problem: ConstrainedProblem,
    solution: ConstrainedSolution,
    nearby: NearbyCandidates,
    rng: np.random.Generator,
) -> Ints:
    """Return candidates shaped (cluster, rank): the exemplar, the most central candidates, and
    others at geometrically spaced ranks.
    """
    labels, cluster_count = solution.labels[nearby.components], len(solution.exemplars)
    labels, candidates = labels[labels != UNASSIGNED], nearby.candidates[labels != UNASSIGNED]
    if len(candidates) > len(problem.candidates):
        labels, candidates = np.divmod(
            np.unique(labels * problem.space.n + candidates), problem.space.n
        )
    if not len(labels):
        return solution.exemplars[:, None]
    order = argsort_within_groups(
        labels, _compute_center_distances(problem, solution, labels, candidates)
    )
    sizes, central_count = (
        np.bincount(labels, minlength=cluster_count)[:, None],
        tuning.CENTRAL_CANDIDATES,
    )
    steps = np.arange(tuning.OTHER_CANDIDATES)
    spaced_ranks = central_count * (np.maximum(sizes, central_count) / central_count) ** (
        (steps + rng.random()) / len(steps)
    )
    spaced_ranks = np.where(
        sizes > central_count + len(steps), spaced_ranks.astype(int), central_count + steps
    )
    ranks = np.hstack(
        [np.broadcast_to(np.arange(central_count), (cluster_count, central_count)), spaced_ranks]
    )[:, : sizes.max()]
    indices = np.minimum(sizes.cumsum()[:, None] - sizes + ranks, len(order) - 1)
    candidate_lists = np.where(
        ranks < sizes, candidates[order[indices]], solution.exemplars[:, None]
    )
    return np.column_stack([solution.exemplars, candidate_lists])


def _revert_conflicts(problem: ConstrainedProblem, exemplars: Ints, moved: Ints) -> Ints:
    """Return `moved`, reverting each exemplar whose exclusion key equals another's."""
    old_keys, new_keys = problem.get_exclusion_keys(exemplars), problem.get_exclusion_keys(moved)
    is_first = np.zeros(len(moved), bool)
    is_first[np.unique(new_keys, return_index=True)[1]] = True
    return np.where(
        (new_keys == old_keys) | (is_first & ~np.isin(new_keys, old_keys)), moved, exemplars
    )


def recenter_exemplars(
    problem: ConstrainedProblem,
    solution: ConstrainedSolution,
    nearby: NearbyCandidates,
    rng: np.random.Generator,
    choice_count: int = 1,
) -> Ints:
    """Move each exemplar to a random one of the `choice_count` best candidates for its cluster."""
    candidate_lists = _build_candidate_lists(problem, solution, nearby, rng)
    (cluster_count, width), (components, labels, fractions) = (
        candidate_lists.shape,
        solution.assignment,
    )
    assigned = np.flatnonzero((labels != UNASSIGNED) & ~problem.is_idle[components])
    totals: Floats = (
        problem.costs[candidate_lists] - problem.costs[candidate_lists[:, :1]]
    ).ravel()
    for part in iterate_chunks(len(assigned), width):
        positions = assigned[part]
        losses = problem.get_pair_losses(
            components[positions].repeat(width), candidate_lists[labels[positions]].ravel()
        )
        cells = (labels[positions, None] * width + np.arange(width)).ravel()
        totals += np.bincount(cells, losses * fractions[positions].repeat(width), len(totals))
    totals, loads = (
        totals.reshape(cluster_count, width),
        problem.compute_loads(solution.assignment, cluster_count),
    )
    is_forbidden = problem.capacities[candidate_lists] < loads[:, None] * (
        1 - tuning.SPLIT_TOLERANCE
    )
    is_forbidden |= problem.is_forced[candidate_lists[:, :1]] | (
        candidate_lists == candidate_lists[:, :1]
    )
    totals[:, 1:][is_forbidden[:, 1:]] = np.inf
    ranks = rng.integers(np.clip((totals < np.inf).sum(axis=1), 1, choice_count))
    indices = totals.argsort(axis=1, kind="stable")[np.arange(cluster_count), ranks]
    return _revert_conflicts(
        problem, solution.exemplars, candidate_lists[np.arange(cluster_count), indices]
    )
