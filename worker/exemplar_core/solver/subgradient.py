"""Subgradient ascent on a Lagrangian dual, by the volume algorithm (Barahona and Anbil 2000).

Each step starts at the best multipliers so far and follows a moving average of the subgradients.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats

# The step size is a multiple of Polyak's. It grows after a step that raises the bound without
# overshooting, and shrinks after `_MAX_STALLED_STEPS` consecutive steps that do not raise it.
_INITIAL_STEP_SIZE, _MIN_STEP_SIZE, _MAX_STEP_SIZE = 0.3, 1e-4, 2.0
_STEP_GROWTH, _STEP_DECAY, _MAX_STALLED_STEPS = 1.1, 0.66, 10
# Limits on the weight of the newest subgradient in the moving average.
_MIN_SMOOTHING, _MAX_SMOOTHING = 0.01, 0.2
_RELATIVE_GAP_TOLERANCE = 1e-6


class DualSolution(NamedTuple):
    bound: float
    multipliers: Floats


def maximize_dual(
    evaluate_dual: Callable[[Floats], tuple[float, Floats]],
    multipliers: Floats,
    *,
    max_multipliers: Floats | float,
    step_scales: Floats,
    primal_cost: float,
    max_iterations: int,
    report_iteration: Callable[[int], None],
) -> DualSolution:
    """Return the highest lower bound found, and its multipliers.

    Args:
        evaluate_dual: maps multipliers, shape (n,), to (lower bound, subgradient of shape (n,)).
        multipliers: shape (n,), the starting point.
        max_multipliers: scalar or shape (n,). Steps are projected onto [0, `max_multipliers`].
        step_scales: shape (n,), non-negative; a diagonal preconditioner.
        primal_cost: the cost of a feasible solution, which is the target of Polyak's step.
        max_iterations: the limit on steps.
        report_iteration: called with the index of each step; it may raise to cancel.
    """
    bound, direction = evaluate_dual(multipliers)
    step_size, stalled_steps = _INITIAL_STEP_SIZE, 0
    for iteration in range(max_iterations):
        projected = np.where((multipliers >= max_multipliers) & (direction > 0), 0, direction)
        gap, squared_norm = primal_cost - bound, (projected * projected * step_scales).sum()
        has_converged = gap <= _RELATIVE_GAP_TOLERANCE * abs(primal_cost) or squared_norm == 0
        if has_converged or step_size < _MIN_STEP_SIZE:
            break
        report_iteration(iteration)
        step = step_size * gap / squared_norm * projected * step_scales
        trial = np.minimum(np.maximum(multipliers + step, 0), max_multipliers)
        trial_bound, subgradient = evaluate_dual(trial)
        is_aligned = (subgradient * projected * step_scales).sum() >= 0
        # The smoothing factor that minimises the norm of the new direction.
        change = subgradient - direction
        scaled_change = change * step_scales
        smoothing = -(direction * scaled_change).sum() / max((change * scaled_change).sum(), 1e-300)
        direction = direction + min(max(smoothing, _MIN_SMOOTHING), _MAX_SMOOTHING) * change
        if trial_bound > bound:
            multipliers, bound, stalled_steps = trial, trial_bound, 0
            step_size = min(step_size * (_STEP_GROWTH if is_aligned else 1), _MAX_STEP_SIZE)
        elif (stalled_steps := stalled_steps + 1) == _MAX_STALLED_STEPS:
            step_size, stalled_steps = step_size * _STEP_DECAY, 0
    return DualSolution(bound, multipliers)
