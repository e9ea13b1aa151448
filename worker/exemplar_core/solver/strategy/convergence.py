"""The default mode's message loop, which ends oscillation by damping and then reinforcement."""

import numpy as np

from exemplar_core.interface.arrays import Floats
from exemplar_core.runtime.small_arrays import clip_values, compute_small_median
from exemplar_core.solver import tuning
from exemplar_core.solver.messages.propagation import Propagation, StopRule
from exemplar_core.solver.strategy.base import Solver, jitter_costs, sample_seeded


def converge_adaptively(solver: Solver, messages: Propagation, costs: Floats) -> bool:
    """Iterate `messages`, and return whether they converged.

    A damping period is 1 / (1 - damping) iterations. It is stable if no row flips between exemplar
    and member, and the evidence is steady or the last flip is recent.

    Reinforcement shifts each row's cost in the direction of its evidence, once per period. The step
    varies randomly by row, and is nonzero without evidence, so that it breaks ties and cycles.
    """
    damping, max_iter, window, *_ = solver.parameters
    period_count, step_size, min_iterations = (
        0,
        tuning.INITIAL_STEP_SIZE,
        int(tuning.WARMUP_PERIODS / (1 - damping)),
    )
    # Ties break the same way under every seed.
    true_costs, costs = costs, jitter_costs(costs, 0, messages.dtype)
    messages.set_costs(costs)
    is_small = solver.problem.work < tuning.REPORT_INTERVAL_WORK / 100
    max_unconverged_rows = (
        solver.problem.n // tuning.ROWS_PER_UNCONVERGED_ROW * solver.problem.arrays.is_sparse
    )
    while messages.iterations < max_iter:
        period, stride = (
            1 / (1 - damping),
            tuning.MAX_UNCONVERGED_PERIODS if is_small and not period_count else 1,
        )
        flips, iterations = (
            messages.flip_count,
            min(round(stride * period), max_iter - messages.iterations),
        )
        rule = StopRule(window, min_iterations, 2 * period, max_unconverged_rows)
        if messages.advance(iterations, damping, rule):
            return True
        solver.monitor.report_progress("message_passing", messages.iterations, messages.n_exemplars)
        period_count += stride
        is_stable = messages.flip_count == flips and (
            messages.is_stable or messages.stable_iterations < 2 * period
        )
        is_at_limit = messages.iterations >= max_iter
        if (
            period_count < tuning.MAX_UNCONVERGED_PERIODS
            or is_at_limit
            or (is_stable and messages.n_exemplars)
        ):
            continue
        if damping < tuning.RAISED_DAMPING:
            solver.monitor.record_approximation("raised_damping")
            damping, period_count = tuning.RAISED_DAMPING, 0
            continue
        solver.monitor.record_approximation("reinforced_preferences")
        magnitude = np.maximum(np.abs(true_costs), compute_small_median(np.abs(true_costs)) or 1.0)
        noise = sample_seeded(len(costs), "uniform", 1, 0.1, 0.9)
        tie_breaker = noise.copy()
        tie_breaker[messages.get_exemplars()] -= 1
        evidence = clip_values(tuning.EVIDENCE_GAIN * messages.evidence / magnitude, -1, 1)
        direction = tie_breaker / tuning.TIE_BREAK_DIVISOR - evidence * (0.5 + noise)
        costs, step_size = (
            costs + step_size * magnitude * direction,
            min(step_size * tuning.STEP_GROWTH, tuning.MAX_STEP_SIZE),
        )
        messages.set_costs(costs)
    return False
