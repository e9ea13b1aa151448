"""Simulated annealing for an exemplar count close to the size of a minimum cover.

At such a count nearly every swap leaves a row unserved, so neither descent nor perturbation moves
between feasible sets. Here an unserved row incurs a penalty instead, which increases while the row
is unserved. All penalties decrease while the set is feasible. The problem must be sparse.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime.jit import index, jit_inline_llvm, jit_internal, kernel
from exemplar_core.solver.local_search.exemplar_set import (
    NO_INDEX,
    ExemplarSet,
    close_exemplar,
    create_empty_set,
    open_exemplar,
)
from exemplar_core.solver.local_search.gains import Gains, allocate_gains, compute_gains
from exemplar_core.solver.local_search.perturbation import (
    count_column_edges,
    create_rng_state,
    sample_neighbor,
    sample_uniform,
)
from exemplar_core.solver.problem import Problem, ProblemArrays

# The initial temperature as a fraction of `cluster_loss`, and the final one as a fraction of that.
_INITIAL_TEMPERATURE, _COOLING_RATIO = 0.04, 0.1
# At each adjustment, `_PENALTY_RATE` times `cluster_loss` is divided among the unserved rows'
# penalties. If no row is unserved, every penalty decreases by that fraction of itself.
_STEPS_PER_ADJUSTMENT, _PENALTY_RATE = 10, 0.2


class _AnnealingState(NamedTuple):
    candidates: Ints
    max_losses: Floats  # per row: a bound on its loss with any exemplar; its cap adds the penalty
    unserved: Ints  # scratch, shape (n + 1,)
    best_exemplars: Ints  # the best set so far that serves every row
    best_cost: Floats  # shape (1,): that set's losses plus opening costs
    cluster_loss: float  # excess cost per exemplar, the scale of penalties and temperatures
    random: Ints


@jit_internal
def _evaluate_solution(
    arrays: ProblemArrays, chosen: ExemplarSet, state: _AnnealingState
) -> tuple[int, int]:
    """Fill `state.unserved`, and record `chosen` in `state` if it is the best feasible set.

    Return (number of unserved rows, the unforced exemplar that is cheapest to close or `NO_INDEX`).
    """
    unserved_count, cost, cheapest = 0, 0.0, NO_INDEX
    for row in range(arrays.n):
        state.unserved[unserved_count] = row
        unserved_count += (chosen.nearest[row] == NO_INDEX) & (arrays.weights[row] > 0)
    for row in range(0 if unserved_count else arrays.n):
        cost -= chosen.negative_losses[row, 0]
    for exemplar in chosen.exemplars[: chosen.size[0]]:
        cost += chosen.cost[exemplar]
        is_better = cheapest == NO_INDEX or chosen.saving[exemplar] > chosen.saving[cheapest]
        cheapest = index(exemplar) if is_better and not chosen.is_forced[exemplar] else cheapest
    if not unserved_count and cost < state.best_cost[0]:
        state.best_cost[0] = cost
        for position in range(len(state.best_exemplars)):
            state.best_exemplars[position] = chosen.exemplars[position]
    return unserved_count, cheapest


@jit_internal
def _adjust_penalties(chosen: ExemplarSet, state: _AnnealingState, unserved_count: int) -> None:
    """Increase the penalties of the first `unserved_count` rows of `state.unserved`, or decrease
    all penalties if that count is 0."""
    for row in state.unserved[:unserved_count]:
        chosen.cap[row] += _PENALTY_RATE * state.cluster_loss / unserved_count
        chosen.negative_losses[row, 0] = chosen.negative_losses[row, 1] = -chosen.cap[row]
    for row in range(0 if unserved_count else len(chosen.cap)):
        decrease = _PENALTY_RATE * (chosen.cap[row] - state.max_losses[row])
        chosen.cap[row] -= decrease
        if decrease > 0 and chosen.second[row] == NO_INDEX:
            chosen.negative_losses[row, 1] += decrease
            chosen.saving[chosen.nearest[row]] += decrease


@jit_inline_llvm
def _sample_column(arrays: ProblemArrays, state: _AnnealingState, unserved_count: int) -> int:
    """Return a random candidate or, with probability 0.5, a column of a random unserved row."""
    if not unserved_count or sample_uniform(state.random) > 0.5:
        return index(state.candidates[int(sample_uniform(state.random) * len(state.candidates))])
    return sample_neighbor(
        arrays,
        index(state.unserved[int(sample_uniform(state.random) * unserved_count)]),
        state.random,
    )


@kernel
def _open_exemplars(arrays: ProblemArrays, chosen: ExemplarSet, exemplars: Ints) -> None:
    for column in exemplars:
        open_exemplar(arrays, chosen, index(column))


@kernel
def _run_cooling_cycle(
    arrays: ProblemArrays,
    chosen: ExemplarSet,
    gains: Gains,
    state: _AnnealingState,
    work_budget: float,
) -> None:
    """Make swaps at a decreasing temperature until `work_budget` is spent. Updates `state`."""
    gains.work[0, 0] = step_count = 0
    unserved_count, cheapest = _evaluate_solution(arrays, chosen, state)
    while gains.work[0, 0] < work_budget and cheapest != NO_INDEX:
        step_count += 1
        gains.work[0, 0] += 20
        if step_count % _STEPS_PER_ADJUSTMENT == 0:
            _adjust_penalties(chosen, state, unserved_count)
            gains.work[0, 0] += unserved_count or 3 * arrays.n
        column = _sample_column(arrays, state, unserved_count)
        if chosen.position[column] != NO_INDEX or chosen.cost[column] == np.inf:
            continue
        compute_gains(arrays, chosen, gains, column, index(0))
        gain, leaving = gains.add_gain[column] + chosen.saving[cheapest], cheapest
        if gains.swap_gain[column] > gain:
            gain, leaving = gains.swap_gain[column], index(gains.partner[column])
        cooling = _COOLING_RATIO ** (gains.work[0, 0] / work_budget)
        temperature = _INITIAL_TEMPERATURE * state.cluster_loss * cooling
        if gain > temperature * np.log(sample_uniform(state.random)):
            open_exemplar(arrays, chosen, column)
            close_exemplar(arrays, chosen, leaving)
            unserved_count, cheapest = _evaluate_solution(arrays, chosen, state)
            gains.work[0, 0] += 3 * arrays.n + 60 * count_column_edges(arrays, leaving)


def run_annealing(
    problem: Problem,
    costs: Floats,
    start: Ints,
    excess_cost: float,
    work_budgets: Iterable[float],
    seed: int,
) -> Ints:
    """Return the best feasible set found, ascending, of as many exemplars as `start`.

    `start` must serve every row, and has `excess_cost` under `costs`, shape (n,). Each of
    `work_budgets` runs one cooling cycle from the initial temperature.
    """
    arrays, chosen = problem.arrays, create_empty_set(problem, costs, len(start))
    max_losses = problem.weights * problem.space.compute_max_losses()
    chosen.cap[:] = max_losses
    chosen.negative_losses[:] = -max_losses[:, None]
    _open_exemplars(arrays, chosen, start)
    state = _AnnealingState(
        np.flatnonzero(problem.is_candidate), max_losses, np.empty(problem.n + 1, np.int64),
        start.copy(), np.array([np.inf]), excess_cost / len(start), create_rng_state(seed),
    )  # fmt: skip
    gains = allocate_gains(arrays)
    for work_budget in work_budgets:
        _run_cooling_cycle(arrays, chosen, gains, state, float(work_budget))
    return np.sort(state.best_exemplars)
