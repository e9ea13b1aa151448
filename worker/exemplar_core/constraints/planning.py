"""Search for a solution that satisfies the constraints, starting from unconstrained exemplars."""

from dataclasses import replace

import numpy as np

from exemplar_core.constraints import tuning
from exemplar_core.constraints.exact import ExactResult, build_all_edges, solve_exactly
from exemplar_core.constraints.problem import (
    UNASSIGNED,
    ConstrainedProblem,
    ConstrainedSolution,
    rank_within_groups,
)
from exemplar_core.constraints.recentering import NearbyCandidates
from exemplar_core.constraints.regions import optimize_regions
from exemplar_core.constraints.search import ConstrainedSearch, SearchState
from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.monitor import Monitor
from exemplar_core.runtime.grouping import Groups
from exemplar_core.runtime.seeding import create_generator
from exemplar_core.similarity.space import SolvableSpace
from exemplar_core.solver.coreset import build_coreset, sample_coreset_rows
from exemplar_core.solver.problem import Problem
from exemplar_core.solver.strategy.base import SolverParameters


def _build_start(
    problem: ConstrainedProblem, preferred: Ints, count: int, rng: np.random.Generator
) -> Ints:
    """Return `count` exemplars, at most one per component: forced, `preferred`, then random."""
    rows = np.concatenate(
        [np.flatnonzero(problem.is_forced), preferred, rng.permutation(problem.candidates)]
    )
    rows = rows[problem.costs[rows] < np.inf]
    return np.asarray(
        rows[np.sort(np.unique(problem.get_exclusion_keys(rows), return_index=True)[1])[:count]]
    )


def _apportion_exemplars(search: ConstrainedSearch, exemplars: Ints, counts: range) -> Ints:
    """Add exemplars to overloaded clusters, and remove those of underloaded ones."""
    problem, nearby, rng = search.problem, search.nearby, search.rng
    indices, losses = problem.find_nearest_candidates(exemplars, 1)
    labels = np.where(losses[:, 0] < problem.outlier_penalties, indices[:, 0], UNASSIGNED)
    loads = np.bincount(labels + 1, problem.demands, len(exemplars) + 1)[1:]
    needed = loads / np.maximum(problem.capacities[exemplars], 1e-300)
    max_quotas = loads / problem.min_load if problem.min_load else np.inf
    quotas = np.minimum(np.maximum(np.ceil(needed) if len(counts) > 1 else needed, 1), max_quotas)
    count = int(np.clip(round(quotas.sum()), counts[0], counts[-1]))
    if quotas.sum() > count and quotas.sum() > needed.sum():
        quotas = needed + (quotas - needed) * max(count - needed.sum(), 0) / (quotas - needed).sum()
    quotas = (quotas + 1e-9) * count / (quotas + 1e-9).sum()
    # Rounding in locality order preserves each region's total, so few rows are assigned far away.
    allocations, locality_order = (
        np.empty(len(quotas), int),
        problem.space.take_rows(exemplars).to_solvable().compute_locality_order(),
    )
    allocations[locality_order] = np.diff(
        np.floor(quotas[locality_order].cumsum() + 0.5), prepend=0
    )

    order = rng.permutation(np.flatnonzero(labels[nearby.components] != UNASSIGNED))
    order = order[np.argsort(labels[nearby.components[order]], kind="stable")]
    clusters = labels[nearby.components[order]]
    added = nearby.candidates[order[rank_within_groups(clusters) < allocations[clusters] - 1]]
    return _build_start(problem, np.append(exemplars[allocations > 0], added), count, rng)


def _build_coreset_search(search: ConstrainedSearch, count: int) -> ConstrainedSearch | None:
    """Return `search` on a coreset with summed weights and demands, or None if none applies."""
    problem, nearby, space = search.problem, search.nearby, search.problem.space
    size = max(tuning.MIN_CORESET_SIZE, tuning.CORESET_PER_CLUSTER * count)
    components = np.flatnonzero(~problem.is_idle)
    is_complete = isinstance(space, SolvableSpace) and space.is_complete
    if len(components) < tuning.MIN_CORESET_REDUCTION * size or not is_complete:
        return None
    assert isinstance(space, SolvableSpace)
    components = components[
        space.take_rows(problem.first_rows[components]).compute_locality_order()
    ]
    weights = np.add.reduceat(problem.weights[problem.members.rows], problem.members.starts[:-1])
    unconstrained = Problem(
        space.take_rows(problem.first_rows[components]),
        weights[components],
        np.zeros(len(components), int),
    )
    kept = sample_coreset_rows(unconstrained, np.zeros(len(components)), size)
    coreset_labels = np.full(problem.n, -1)
    kept, coreset_labels[components], _ = build_coreset(unconstrained, kept, is_exact=True)
    rows = problem.first_rows[components[kept]]

    def sum_by_label(values: Floats) -> Floats:
        return np.bincount(coreset_labels[components], values[components], len(kept)).astype(float)

    row_weights = np.zeros(space.n)
    row_weights[rows] = sum_by_label(weights)
    reduced = replace(
        problem,
        members=Groups(rows, np.arange(len(rows) + 1)),
        weights=row_weights,
        component_index=np.full(space.n, -1),
        demands=sum_by_label(problem.demands),
        outlier_penalties=sum_by_label(problem.outlier_penalties),
        is_idle=np.zeros(len(rows), bool),
        cannot_link_pairs=problem.cannot_link_pairs[:0],
    )
    sample = search.rng.permutation(len(nearby.components))[
        : tuning.CANDIDATES_PER_CORESET_ROW * len(rows)
    ]
    sample = np.sort(sample)
    return replace(
        search,
        problem=reduced,
        nearby=NearbyCandidates(
            coreset_labels[nearby.components[sample]], nearby.candidates[sample]
        ),
    )


def _sample_start(search: ConstrainedSearch, count: int) -> Ints:
    """Return exemplars near components that are sampled in proportion to their demand."""
    problem, (components, candidates) = search.problem, search.nearby
    probabilities = (problem.demands / np.maximum(np.bincount(components, minlength=problem.n), 1))[
        components
    ]
    order = np.argsort(-probabilities / search.rng.exponential(size=len(probabilities)))
    return _build_start(problem, candidates[order], count, search.rng)


def _get_sort_key(state: SearchState) -> tuple[float, float]:
    return state.solution.violation, state.solution.cost


def _search_relaxation(
    search: ConstrainedSearch, starts: list[Ints], restarts: float = 0
) -> list[SearchState]:
    """Return the relaxed states, best first. A few large clusters can have several layouts that no
    single move connects, hence the `restarts`."""
    states: list[SearchState] = []
    for start in starts:
        incumbent = states[0].solution if states else None
        states.append(
            search.run_descent(search.widen_edge_table(search.solve_assignment(start)), incumbent)
        )
    work_limit, count = (
        search.work + tuning.RESTART_WORK_FACTOR * search.compute_work_budget(states[0].solution),
        len(starts[0]),
    )
    for _ in range(round(restarts)):
        if search.work < work_limit:
            states.append(search.run_descent(search.solve_assignment(_sample_start(search, count))))
    if restarts:
        # A descent stops early, so layouts are compared only after random walks.
        best_states = sorted(states, key=_get_sort_key)[: tuning.RANDOM_WALK_STARTS]
        states = [search.run_random_walk(search.run_random_walk(state)) for state in best_states]
    best, *others = sorted(states, key=_get_sort_key)
    return [search.run_random_walk(search.widen_edge_table(search.improve_state(best))), *others]


def _refine_on_all_rows(
    search: ConstrainedSearch, coarse_solution: ConstrainedSolution
) -> SearchState:
    start = _build_start(
        search.problem, coarse_solution.exemplars, len(coarse_solution.exemplars), search.rng
    )
    duals = coarse_solution.capacity_duals[np.argsort(coarse_solution.exemplars)][
        start.argsort().argsort()
    ]
    return search.run_descent(search.widen_edge_table(search.solve_assignment(start, duals)))


def _run_search(search: ConstrainedSearch, exemplars: Ints, counts: range) -> ConstrainedSolution:
    problem = search.problem
    count = int(np.clip(np.count_nonzero(problem.costs[exemplars] < np.inf), counts[0], counts[-1]))
    start = _build_start(problem, exemplars, max(count, int(problem.is_forced.sum())), search.rng)
    starts = [_apportion_exemplars(search, start, counts), start]
    if len(starts[0]) != len(start) or np.isin(start, starts[0]).all():
        del starts[1]
    if coarse := _build_coreset_search(search, len(starts[0])):
        search.monitor.record_approximation("pooled_rules")
        best, *others = _search_relaxation(coarse, starts, search.effort * tuning.RESTARTS)
        search.width, max_cost = (
            coarse.width,
            best.solution.cost + tuning.CORESET_GAP * best.solution.loss,
        )
        close = [
            other for other in others if _get_sort_key(other) < (best.solution.violation, max_cost)
        ]
        refined = [
            _refine_on_all_rows(search, entry.solution)
            for entry in [best, *close][: tuning.MAX_CORESET_SOLUTIONS]
        ]
        state = search.run_random_walk(min(refined, key=_get_sort_key))
    else:
        state = _search_relaxation(search, starts)[0]
    integral = search.round_state(state)
    has_rounding_loss = (
        integral.solution.cost - state.solution.cost > 2 * tuning.ROUNDING_GAP * state.solution.loss
    )
    if integral.solution.violation or (
        has_rounding_loss and len(state.solution.exemplars) <= tuning.MAX_COUNT_FOR_ALL_EDGES
    ):
        integral = search.improve_state(integral, keep_integral=True)
    return optimize_regions(search, integral)


def find_constrained_solution(
    problem: ConstrainedProblem,
    exemplars: Ints,
    counts: range,
    parameters: SolverParameters,
    monitor: Monitor,
) -> ExactResult:
    """Solve `problem` starting from `exemplars`. `counts` includes every feasible count."""
    monitor.report_progress("rules")
    outcome, effort = ExactResult(None, -np.inf, False), parameters.effort
    if edges := build_all_edges(problem, tuning.MAX_EXACT_EDGES):
        outcome = solve_exactly(problem, edges, counts[0], round(effort * tuning.EXACT_NODES) + 1)
        if outcome.is_optimal or outcome.bound == np.inf:
            return outcome
    monitor.record_approximation("rules_search")
    search = ConstrainedSearch(
        problem, NearbyCandidates.from_problem(problem), monitor, create_generator(), effort
    )
    solution = _run_search(search, exemplars, counts)
    if not solution.violation and (
        outcome.solution is None or solution.is_better_than(outcome.solution)
    ):
        return outcome._replace(solution=solution)
    if not edges and (edges := build_all_edges(problem, tuning.MAX_FALLBACK_EDGES)):
        return solve_exactly(problem, edges, counts[0], round(effort * tuning.FALLBACK_NODES) + 1)
    return outcome
