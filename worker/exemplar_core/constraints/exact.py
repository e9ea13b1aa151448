"""The full problem, including the choice of exemplars, as one integer program."""

from typing import NamedTuple

import numpy as np

from exemplar_core.constraints import tuning
from exemplar_core.constraints.assignment import find_conflicting_edges
from exemplar_core.constraints.highs import Program, ProgramResult, compute_cost_scale
from exemplar_core.constraints.load_rows import AssignmentColumns, add_load_cuts, add_load_rows
from exemplar_core.constraints.problem import (
    UNASSIGNED,
    ConstrainedProblem,
    ConstrainedSolution,
    FractionalAssignment,
)
from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.similarity.space import concatenate_fields, iterate_chunks


class EdgeList(NamedTuple):
    """Edges sorted by component. Each candidate has an edge from its own component."""

    components: Ints
    targets: Ints  # candidates, or `UNASSIGNED`
    losses: Floats

    def select_edges(self, indices: Ints) -> EdgeList:
        return EdgeList(self.components[indices], self.targets[indices], self.losses[indices])


class ExactResult(NamedTuple):
    solution: ConstrainedSolution | None
    bound: float  # lower bound on the cost; inf if the problem is infeasible
    is_optimal: bool


def build_edges(problem: ConstrainedProblem, components: Ints, candidates: Ints) -> EdgeList:
    """Return the permitted edges between `components` and `candidates`, both sorted."""
    losses = np.column_stack(
        [problem.get_losses(components, candidates), problem.outlier_penalties[components]]
    )
    positions, candidate_indices = np.nonzero(losses < np.inf)
    return EdgeList(
        components[positions],
        np.append(candidates, UNASSIGNED)[candidate_indices],
        losses[positions, candidate_indices],
    )


def build_all_edges(problem: ConstrainedProblem, max_edges: int) -> EdgeList | None:
    """Return all permitted edges, or None if more than `max_edges` lead to candidates."""
    parts, edge_count = [], 0
    if np.count_nonzero(~problem.is_idle) > max_edges or not problem.is_cached:
        return None
    for components in iterate_chunks(problem.n, len(problem.candidates), 16):
        parts.append(build_edges(problem, components, problem.candidates))
        if (edge_count := edge_count + int((parts[-1].targets != UNASSIGNED).sum())) > max_edges:
            return None
    return EdgeList(*concatenate_fields(parts))


class FacilityProgram(NamedTuple):
    """A solution's cost is `origin` + `unit` * the program's objective."""

    problem: ConstrainedProblem
    program: Program
    layout: AssignmentColumns
    cost_scale: float
    cost_offset: float

    def solve(self, max_nodes: int = 0, start: Floats | None = None) -> ProgramResult:
        """As `Program.solve`, repeated with cuts while the solution violates a true load limit."""
        for _ in range(tuning.MAX_CUT_ROUNDS):
            result = self.program.solve(max_nodes, start)
            if not max_nodes or result.values is None:
                break
            if not add_load_cuts(self.program, self.problem, self.layout, result.values):
                break
        return result


def build_facility_program(
    problem: ConstrainedProblem, edges: EdgeList, count_range: tuple[float, float]
) -> FacilityProgram:
    """Build a program with one column per edge and a cluster count in `count_range`.

    A candidate is open if its own component is assigned to it.
    """
    components, targets, losses = edges
    assignment_edges = np.flatnonzero(targets != UNASSIGNED)
    opening_edges = assignment_edges[
        problem.component_index[targets[assignment_edges]] == components[assignment_edges]
    ]
    opening_edges = opening_edges[np.argsort(targets[opening_edges])]
    candidates, candidate_indices = targets[opening_edges], np.full(len(targets), UNASSIGNED)
    candidate_indices[assignment_edges] = np.searchsorted(candidates, targets[assignment_edges])
    _, first_edges, component_indices = np.unique(
        components, return_index=True, return_inverse=True
    )

    min_losses = np.minimum.reduceat(losses, first_edges)
    costs, opening_costs = losses - min_losses[component_indices], problem.costs[candidates]
    common_cost = float(opening_costs.min()) if count_range[0] == count_range[1] else 0.0
    typical_costs = (
        costs[assignment_edges]
        if costs[assignment_edges].any()
        else np.append(costs, opening_costs - common_cost)
    )
    unit = compute_cost_scale(
        typical_costs,
        max(costs[targets == UNASSIGNED].max(initial=0), (opening_costs - common_cost).max()),
    )
    costs[opening_edges] += opening_costs - common_cost
    is_fixed = np.zeros(len(costs))
    is_fixed[opening_edges] = problem.is_forced[candidates]
    program = Program()
    columns = program.add_columns(costs / unit, is_fixed, is_integer=True)
    program.add_entries(program.add_rows(len(first_edges), 1, 1)[component_indices], columns)
    program.add_entries(program.add_rows(1, *count_range), opening_edges)

    other_edges = np.setdiff1d(assignment_edges, opening_edges)
    for sides in (
        (other_edges,),
        find_conflicting_edges(problem.cannot_link_pairs, components, candidate_indices),
    ):
        rows = program.add_rows(len(sides[0]), high=0)
        program.add_entries(rows, opening_edges[candidate_indices[sides[0]]], -1.0)
        for side in sides:
            program.add_entries(rows, side)

    layout = AssignmentColumns(
        assignment_edges,
        components[assignment_edges],
        candidate_indices[assignment_edges],
        candidates,
        opening_edges,
    )
    add_load_rows(program, problem, layout)
    origin = float(min_losses.sum()) + common_cost * count_range[0]
    return FacilityProgram(problem, program, layout, unit, origin)


def evaluate_targets(problem: ConstrainedProblem, targets: Ints) -> ConstrainedSolution:
    exemplars = np.unique(targets[targets != UNASSIGNED])
    labels = np.where(targets == UNASSIGNED, UNASSIGNED, np.searchsorted(exemplars, targets))
    return problem.evaluate_solution(exemplars, FractionalAssignment.from_labels(labels))


def solve_exactly(
    problem: ConstrainedProblem, edges: EdgeList, min_clusters: int, max_nodes: int
) -> ExactResult:
    """Solve the problem, given all its `edges` and a valid lower bound `min_clusters`."""
    if len(np.unique(edges.components)) < problem.n:
        return ExactResult(None, np.inf, False)
    count_range = (problem.cluster_count or min_clusters, problem.cluster_count or np.inf)
    model = build_facility_program(problem, edges, count_range)
    values, _, bound, is_optimal = model.solve(max_nodes)
    solution = None if values is None else evaluate_targets(problem, edges.targets[values > 0.5])
    bound = model.cost_offset + model.cost_scale * bound
    if solution is None or solution.violation:
        return ExactResult(None, bound, False)
    # If a large cost was clipped, the bound is valid but the solution may be suboptimal.
    tolerance = tuning.SPLIT_TOLERANCE * model.cost_scale + tuning.MIN_GAIN * abs(solution.cost)
    return ExactResult(solution, bound, is_optimal and solution.cost - bound <= tolerance)
