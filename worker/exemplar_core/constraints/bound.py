"""A Lagrangian lower bound that accounts for capacities.

The constraint that each must-link component is assigned once is relaxed with a multiplier u, which
is at most the component's outlier penalty. Each candidate k then solves a fractional knapsack with
the gains u - loss, and no plan costs less than

    Σ u + min over the permitted exemplar sets of Σ_k (cost of k - value of k's knapsack).

`min_load` and `cannot_link` only restrict the cluster count here, which keeps the bound valid.
"""

from functools import partial

import numpy as np

from exemplar_core.constraints import tuning
from exemplar_core.constraints.knapsack import Gains, solve_knapsacks
from exemplar_core.constraints.problem import UNASSIGNED, ConstrainedProblem, ConstrainedSolution
from exemplar_core.interface.arrays import Bools, Floats
from exemplar_core.interface.monitor import Monitor
from exemplar_core.solver.subgradient import maximize_dual

# Relative allowance for float64 rounding in the sums.
_ROUNDING_MARGIN = 1e-10


def _select_open_candidates(
    problem: ConstrainedProblem, reduced_costs: Floats, counts: range
) -> Bools:
    """Return the mask, shape (candidates,), that minimises the sum of `reduced_costs` among the
    sets that contain the forced candidates and have a size in `counts`."""
    reduced_costs = np.where(problem.is_forced[problem.candidates], -np.inf, reduced_costs)
    open_count = np.clip((reduced_costs < 0).sum(), counts[0], counts[-1])
    is_open = np.zeros(len(reduced_costs), bool)
    is_open[np.argpartition(reduced_costs, open_count - 1)[:open_count]] = True
    return is_open


def _evaluate_dual(
    problem: ConstrainedProblem, losses: Floats, counts: range, multipliers: Floats
) -> tuple[float, Floats]:
    """Return (lower bound, subgradient) at `multipliers`, shape (components,).

    `losses` has shape (components, candidates). The subgradient is 1 minus the total fraction of
    each component that the open candidates take.
    """
    edge_indices = np.flatnonzero(losses < multipliers[:, None])
    components, columns = np.divmod(edge_indices, losses.shape[1])
    gains = Gains(components, columns, multipliers[components] - losses[components, columns])
    savings, _, fractions = solve_knapsacks(problem, problem.candidates, gains, 0.0)
    costs = problem.costs[problem.candidates]
    is_open = _select_open_candidates(problem, costs - savings, counts)
    terms = np.concatenate([multipliers, costs[is_open], -savings[is_open]])
    subgradient = 1.0 - np.bincount(components, fractions * is_open[columns], problem.n)
    return float(terms.sum() - _ROUNDING_MARGIN * np.abs(terms).sum()), subgradient


def compute_lower_bound(
    problem: ConstrainedProblem, plan: ConstrainedSolution, counts: range, monitor: Monitor
) -> float:
    """Return a lower bound on the cost of every plan whose cluster count is in `counts`.

    `problem` must have stored losses. The components' losses in `plan` are the initial multipliers.
    """
    losses = problem.get_losses(np.arange(problem.n), problem.candidates)
    assigned, multipliers = (
        np.flatnonzero(plan.labels != UNASSIGNED),
        problem.outlier_penalties.copy(),
    )
    multipliers[assigned] = problem.get_pair_losses(assigned, plan.exemplars[plan.labels[assigned]])
    return maximize_dual(
        partial(_evaluate_dual, problem, losses, counts),
        np.minimum(multipliers, problem.outlier_penalties),
        max_multipliers=problem.outlier_penalties,
        # A component's multiplier is proportional to its weight.
        step_scales=np.bincount(problem.component_index, problem.weights, problem.n).astype(float),
        primal_cost=plan.cost,
        max_iterations=tuning.MAX_BOUND_ITERATIONS,
        report_iteration=lambda _: monitor.report_progress("certify"),
    ).bound
