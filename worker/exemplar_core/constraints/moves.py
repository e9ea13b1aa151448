"""Open, close and swap moves, with cost changes estimated from a solution's duals."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from exemplar_core.constraints import tuning
from exemplar_core.constraints.assignment import AssignmentSolver
from exemplar_core.constraints.knapsack import Gains, solve_knapsacks
from exemplar_core.constraints.problem import UNASSIGNED, ConstrainedProblem, ConstrainedSolution
from exemplar_core.constraints.recentering import NearbyCandidates
from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.similarity.space import concatenate_fields

NO_INDEX = -1


class Move(NamedTuple):
    """Open the candidate `opened`, close the exemplar with label `closed`, or both."""

    cost_change: float  # estimated change in cost
    opened: int
    closed: int
    best_cluster: int  # the label of the cluster that gains most from the candidate
    capacity_dual: float  # estimate of the candidate's dual


def _sample_candidates(
    problem: ConstrainedProblem,
    solution: ConstrainedSolution,
    nearby: NearbyCandidates,
    rng: np.random.Generator,
) -> Ints:
    """Sample closed candidates, oversampling those near unassigned components."""
    size = max(tuning.MIN_EVALUATED, tuning.EVALUATED_PER_CLUSTER * len(solution.exemplars))
    populations = (
        problem.candidates,
        nearby.candidates[solution.labels[nearby.components] == UNASSIGNED],
    )
    samples = [
        rng.choice(population, min(size, len(population)), replace=False)
        for population in populations
    ]
    return np.setdiff1d(np.append(samples[0], samples[1][: size // 2]), solution.exemplars)


def _find_best_clusters(labels: Ints, gains: Gains, candidate_count: int) -> Ints:
    """Return the label of the cluster that gains most from each candidate."""
    edge_labels, width = labels[gains.components], max(int(labels.max()) + 1, 1)
    positions, cluster_labels = (
        np.flatnonzero((gains.values > 0) & (edge_labels != UNASSIGNED)),
        np.full(candidate_count, NO_INDEX),
    )
    cells, indices = np.unique(
        gains.candidate_indices[positions] * width + edge_labels[positions], return_inverse=True
    )
    cells = cells[np.argsort(np.bincount(indices, gains.values[positions]), kind="stable")]
    cluster_labels[cells // width] = cells % width
    return cluster_labels


def _compute_current_and_removal_costs(
    assignment_solver: AssignmentSolver, solution: ConstrainedSolution
) -> tuple[Floats, Floats]:
    """Return each component's Lagrangian cost, and its increase at the second-best exemplar."""
    problem, labels, capacity_duals = (
        assignment_solver.problem,
        solution.labels,
        solution.capacity_duals,
    )
    indices, costs = (
        assignment_solver.table.indices.copy(),
        assignment_solver.compute_lagrangian_costs(capacity_duals),
    )
    is_current = indices == labels[:, None]
    current_costs = costs.min(axis=1, initial=np.inf, where=is_current)
    # The table has no other edge for an exemplar's own component.
    if len(own_components := np.flatnonzero(costs[:, -1] == np.inf)):
        indices[own_components, :-1], losses = problem.find_nearest_candidates(
            solution.exemplars, indices.shape[1] - 1, own_components
        )
        costs[own_components, :-1] = (
            losses
            + capacity_duals[indices[own_components, :-1]] * problem.demands[own_components, None]
        )
        costs[own_components, -1] = assignment_solver.outlier_penalties[own_components]
    costs[indices == labels[:, None]] = np.inf
    for components, conflicting in problem.cannot_link_pairs.T, problem.cannot_link_pairs.T[::-1]:
        positions, ranks = np.nonzero(indices[components, :-1] == labels[conflicting, None])
        costs[components[positions], ranks] = np.inf
    return current_costs, np.where(
        labels == UNASSIGNED, 0, np.maximum(costs.min(axis=1) - current_costs, 0)
    )


def _pair_distant_swaps(
    opening_changes: Floats, closing_changes: Floats, best_clusters: Ints
) -> tuple[Ints, Ints]:
    """Return (candidate indices, labels) of swaps between different clusters.

    Openings and closings are sorted by cost and paired where their ranks differ by at most
    `PAIRING_SHIFT`. Each cluster contributes one candidate.
    """
    opening_order, closing_order = (
        np.argsort(opening_changes, kind="stable"),
        np.argsort(closing_changes, kind="stable"),
    )
    cluster_labels = np.where(
        best_clusters == NO_INDEX, -1 - np.arange(len(best_clusters)), best_clusters
    )[opening_order]
    opening_order = opening_order[np.sort(np.unique(cluster_labels, return_index=True)[1])]
    shifts = np.arange(-tuning.PAIRING_SHIFT, tuning.PAIRING_SHIFT + 1)
    first, second = np.broadcast_arrays(
        positions := np.arange(len(opening_order))[:, None], positions + shifts
    )
    is_valid = (second >= 0) & (second < len(closing_order))
    candidates, labels = opening_order[first[is_valid]], closing_order[second[is_valid]]
    return candidates[best_clusters[candidates] != labels], labels[
        best_clusters[candidates] != labels
    ]


def generate_moves(
    assignment_solver: AssignmentSolver,
    solution: ConstrainedSolution,
    nearby: NearbyCandidates,
    rng: np.random.Generator,
) -> Iterator[Move]:
    """Yield moves in ascending order of estimated cost change."""
    problem, exemplars, labels = assignment_solver.problem, solution.exemplars, solution.labels
    cluster_count, (current_costs, removal_costs) = (
        len(exemplars),
        _compute_current_and_removal_costs(assignment_solver, solution),
    )
    loads = problem.compute_loads(solution.assignment, cluster_count)
    underload_penalties = (
        np.maximum(problem.min_load_with_tolerance - loads, 0)
        * assignment_solver.penalty
        / problem.typical_demand
    )
    exemplar_costs = np.where(
        problem.is_forced[exemplars], -np.inf, problem.costs[exemplars] + underload_penalties
    )
    closing_changes = (
        np.bincount(labels + 1, removal_costs, cluster_count + 1)[1:]
        + solution.capacity_duals * loads
        - exemplar_costs
    )
    move_groups: list[tuple[Any, ...]] = []
    if problem.cluster_count is None:
        # While a constraint is violated, no cluster is closed only to save its opening cost.
        closable = np.flatnonzero((underload_penalties > 0) | (not solution.violation))
        move_groups.append((closing_changes[closable], NO_INDEX, closable, NO_INDEX, 0.0))
    if len(candidates := _sample_candidates(problem, solution, nearby, rng)):
        indices, losses = problem.find_nearest_candidates(candidates, tuning.EDGES_TO_EVALUATED)
        components, ranks = np.nonzero(losses < np.inf)
        gains = Gains(
            components,
            indices[components, ranks],
            current_costs[components] - losses[components, ranks],
        )
        best_clusters = _find_best_clusters(labels, gains, len(candidates))
        savings, capacity_duals, _ = solve_knapsacks(problem, candidates, gains, problem.min_load)
        opening_changes = problem.costs[candidates] - savings
        if problem.cluster_count is None:
            move_groups.append(
                (opening_changes, candidates, NO_INDEX, best_clusters, capacity_duals)
            )
        positions, closed = _pair_distant_swaps(opening_changes, closing_changes, best_clusters)
        move_groups.append(
            (
                opening_changes[positions] + closing_changes[closed],
                candidates[positions],
                closed,
                best_clusters[positions],
                capacity_duals[positions],
            )
        )
        # Swaps with the exemplar of the candidate's own cluster, whose members then gain more.
        extra_gains = np.where(
            labels[components] == best_clusters[gains.candidate_indices],
            removal_costs[components],
            0,
        )
        gains = gains._replace(values=gains.values + extra_gains)
        savings, capacity_duals, _ = solve_knapsacks(problem, candidates, gains, problem.min_load)
        changes = (
            np.append(closing_changes, np.inf)[best_clusters] + problem.costs[candidates] - savings
        )
        move_groups.append((changes, candidates, best_clusters, best_clusters, capacity_duals))
    if move_groups:
        fields = concatenate_fields(np.broadcast_arrays(*move_group) for move_group in move_groups)
        for positions in np.argsort(fields[0], kind="stable")[
            : np.count_nonzero(fields[0] < np.inf)
        ]:
            yield Move(*(field[positions].item() for field in fields))
