"""Repeated local search on the scale of the solution.

The kernels work in float32, on a scale that is chosen before the answer is known. Far rows and
huge preferences can make the differences that decide it too large or too small for that scale.
"""

from dataclasses import replace

import numpy as np

from exemplar_core.jobs.formulation import Preference
from exemplar_core.jobs.job import Job, Solution
from exemplar_core.variants.solver_selection import create_subsolver

_MAX_RESCALINGS, _MAX_EXCESS_COST = 4, 1e305
# Costs above this multiple of the loss absorb it in rounding.
_MAX_COST_RATIO = 1e7


def _search_rescaled(
    job: Job, best: Solution, preference: Preference | None, count: int | None, force: bool
) -> tuple[Solution, float, float]:
    """Search on the scale of the excess cost, while that is out of range and decreases.

    Return the best solution, its excess loss and its excess opening cost.
    """
    scaled = best.formulation
    assert scaled is not None
    loss, cost = scaled.compute_excess_costs(best.exemplars, best.assignment, preference, count)
    for _ in range(_MAX_RESCALINGS):
        if not loss + cost or (scaled.can_resolve(loss + cost) and not force):
            break
        scaled, force = (
            scaled.with_unit(min(loss + cost, _MAX_EXCESS_COST) / scaled.problem.n),
            False,
        )
        costs, start = scaled.compute_costs(preference), scaled.row_index[best.exemplars]
        solver = create_subsolver(job, scaled.problem, costs)
        exemplars, assignment = scaled.assign_rows(
            solver.refine_solution(costs, start, count, 1), costs
        )
        excess = scaled.compute_excess_costs(exemplars, assignment, preference, count)
        if np.inf > loss + cost <= sum(excess):
            break
        best = replace(best, exemplars=exemplars, assignment=assignment, formulation=scaled)
        loss, cost = excess
    return best, loss, cost


def refine_rescaled(job: Job, solution: Solution) -> Solution:
    if job.options.textbook:
        return solution
    preference, count = solution.preference, solution.get_fixed_count(job)
    solution, loss, cost = _search_rescaled(job, solution, preference, count, False)
    if count or cost <= _MAX_COST_RATIO * loss:
        return solution
    # The count is now fixed, so a shared preference no longer affects the optimum.
    row_preferences = preference if isinstance(preference, np.ndarray) else None
    return _search_rescaled(job, solution, row_preferences, len(solution.exemplars), True)[0]
