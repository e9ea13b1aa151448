"""Load constraints of the integer program, in a form that HiGHS solves reliably.

HiGHS's presolve can remove feasible solutions when a row's coefficients differ by more than its
tolerances resolve. So demands are rounded to a grid of about 2^-18 of the limit, in the direction
that relaxes the constraint. Bounds and proofs of infeasibility then hold for the true demands. A
solution that violates a true limit is excluded by a cut, whose coefficients are small integers.
"""

from typing import NamedTuple

import numpy as np

from exemplar_core.constraints.highs import Program
from exemplar_core.constraints.problem import ConstrainedProblem
from exemplar_core.interface.arrays import Floats, Ints

_GRID_SIZE = 2**18


class AssignmentColumns(NamedTuple):
    """The program's columns that assign a component to a candidate."""

    columns: Ints
    components: Ints
    candidate_indices: Ints  # into the next two arrays
    candidates: Ints
    opening_columns: Ints  # per candidate: the column of its own component


def _round_to_grid(values: Floats, limits: Floats, rounding: np.ufunc) -> Floats:
    """`values` in units of the power of two above `limits`, so that small integers stay exact."""
    scaled = np.ldexp(values, -np.frexp(limits)[1]) * _GRID_SIZE
    return np.asarray(rounding(scaled) / _GRID_SIZE)


def add_load_rows(program: Program, problem: ConstrainedProblem, layout: AssignmentColumns) -> None:
    """Add a relaxation of each candidate's capacity, and of `min_load`."""
    demands, indices = problem.demands[layout.components], layout.candidate_indices
    capacities = np.minimum(
        problem.capacities_with_tolerance[layout.candidates], 2 * problem.total_demand
    )
    if (capacities < problem.total_demand).any():
        rows = program.add_rows(len(capacities), high=0)
        sizes = _round_to_grid(demands, capacities[indices], np.floor)
        program.add_entries(rows[indices], layout.columns, sizes)
        limits = _round_to_grid(capacities, capacities, np.floor)
        program.add_entries(rows, layout.opening_columns, -limits)
    if problem.min_load:
        min_load = np.array(problem.min_load_with_tolerance)
        rows = program.add_rows(len(capacities), low=0)
        sizes = _round_to_grid(np.minimum(demands, min_load), min_load, np.ceil)
        program.add_entries(rows[indices], layout.columns, sizes)
        program.add_entries(
            rows, layout.opening_columns, -_round_to_grid(min_load, min_load, np.ceil)
        )


def _cut_overload(
    program: Program,
    problem: ConstrainedProblem,
    layout: AssignmentColumns,
    members: Ints,
    index: int,
) -> None:
    """Add a cover cut from the largest `members` that fit candidate `index`.

    At any candidate that has them all, it forbids each other component that exceeds the remaining
    capacity.
    """
    members = members[np.argsort(-problem.demands[members], kind="stable")]
    capacities = problem.capacities_with_tolerance[layout.candidates]
    members = members[problem.demands[members].cumsum() <= capacities[index]]
    is_member = np.isin(layout.components, members)
    loads = problem.demands[members].sum() + problem.demands[layout.components]
    is_excluded = ~is_member & (loads > capacities[layout.candidate_indices])
    member_weight = np.bincount(layout.candidate_indices, is_excluded).max()
    rows = program.add_rows(len(capacities), high=member_weight * len(members))
    coefficients = member_weight * is_member + is_excluded
    program.add_entries(rows[layout.candidate_indices], layout.columns, coefficients)


def _cut_underload(
    program: Program, layout: AssignmentColumns, members: Ints, demands: Floats
) -> None:
    """Require of every open candidate a component with positive demand outside `members`."""
    is_other = ~np.isin(layout.components, members) & (demands[layout.components] > 0)
    rows = program.add_rows(len(layout.candidates), low=0)
    program.add_entries(rows[layout.candidate_indices], layout.columns, 1.0 * is_other)
    program.add_entries(rows, layout.opening_columns, -1.0)


def add_load_cuts(
    program: Program, problem: ConstrainedProblem, layout: AssignmentColumns, solution: Floats
) -> bool:
    """Exclude each cluster of an integer `solution` that violates a true limit. True if any did."""
    is_assigned, row_count = solution[layout.columns] > 0.5, program.n_rows
    for index in np.flatnonzero(solution[layout.opening_columns] > 0.5):
        members = layout.components[is_assigned & (layout.candidate_indices == index)]
        load = problem.demands[members].sum()
        if load > problem.capacities_with_tolerance[layout.candidates[index]]:
            _cut_overload(program, problem, layout, members, int(index))
        elif load < problem.min_load_with_tolerance:
            _cut_underload(program, layout, members, problem.demands)
    return program.n_rows > row_count
