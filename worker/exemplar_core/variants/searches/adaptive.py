"""Adaptive AP (Wang et al. 2008): one message-passing run with a decreasing preference.

Damping starts at 0.5 and increases while the messages oscillate. At each convergence, the clusters
are scored and the preference decreases, by a larger step the longer the cluster count has stalled.
"""

from dataclasses import replace

from exemplar_core.jobs.job import Solution
from exemplar_core.solver.messages.partition_start import Partitions, count_partitions
from exemplar_core.solver.messages.propagation import StopRule
from exemplar_core.solver.strategy.base import SolverParameters, SolverResult, jitter_costs
from exemplar_core.variants.searches.base import ScanLevel, Search

_INITIAL_DAMPING, _ESCAPE_DAMPING, _MAX_DAMPING = 0.5, 0.85, 0.95
_MAX_ITERATIONS, _WINDOW = 50_000, 40
# Iterations between steps of the preference, and between checks for oscillation.
_STEP_DELAY, _OSCILLATION_WINDOW = 10, 40


def _scan_preferences(
    search: Search,
    level: ScanLevel,
    parameters: SolverParameters,
    offset: float,
    has_long_steps: bool,
) -> None:
    """Record a trial at each convergence, increasing the cost `offset` until the cluster count
    reaches `search.min_clusters`."""
    (damping, max_iter, window, seed, _), solver = parameters, level.solver
    messages, monitor = solver.create_messages(solver.base_costs + offset), solver.monitor
    one_cluster_offset = solver.problem.max_loss - float(solver.base_costs.min())
    min_magnitude, count, stall_count, is_finished = abs(offset) or 1e-3, solver.problem.n, 0, False

    def compute_step(count: int, stall_count: int) -> float:
        is_long = has_long_steps and (stall_count > 1 or count > search.max_clusters)
        return search.compute_offset_step(
            max(abs(offset), min_magnitude), count, stall_count, is_long
        )

    while not is_finished:
        messages.set_costs(jitter_costs(solver.base_costs + offset, seed, messages.dtype))
        previous_count, remaining = messages.n_exemplars, max_iter - messages.iterations
        rule = StopRule(window, messages.iterations + _STEP_DELAY)
        has_converged = messages.advance(
            min(window + _OSCILLATION_WINDOW, remaining), damping, rule
        )
        monitor.report_progress("message_passing", messages.iterations, messages.n_exemplars)
        is_finished = messages.iterations >= max_iter or offset > 2 * one_cluster_offset
        if messages.iterations >= max_iter:
            monitor.record_approximation("iteration_limit")
        if has_converged or is_finished:
            result = level.map_to_original_rows(
                SolverResult(messages.get_exemplars(), has_converged, messages.iterations)
            )
            new_count = search.record_scan_result(result, offset).n_clusters
            stall_count, count = (1 if new_count < count else stall_count + 1), new_count
            is_finished |= count <= search.min_clusters
            offset += compute_step(count, stall_count)
        elif messages.stable_iterations < _OSCILLATION_WINDOW or not messages.n_exemplars:
            is_decreasing = 0 < messages.n_exemplars < previous_count / 2
            if damping >= _ESCAPE_DAMPING:
                offset += compute_step(messages.n_exemplars, 1)
            if not is_decreasing and damping < _MAX_DAMPING:
                damping = round(damping + (0.05 if damping < _ESCAPE_DAMPING else 0.025), 6)


def solve_adaptive(search: Search, is_partitioned: bool = False) -> Solution:
    """AAP. `is_partitioned` makes it PAAP (Sun et al. 2009): a partitioned start, and long steps
    where short ones stall."""
    options, offset, level = (
        search.job.options,
        search.compute_initial_offset(),
        search.create_scan_level(),
    )
    damping, problem = options.damping or _INITIAL_DAMPING, level.solver.problem
    max_iter, window = (options.max_iter or _MAX_ITERATIONS, options.convergence_iter or _WINDOW)
    parameters = {"damping": damping, "max_iter": max_iter, "convergence_iter": window}
    if is_partitioned:
        parameters["n_partitions"] = count = count_partitions(problem.n, options.n_partitions)
        partitions = Partitions(level.input_rows, count, damping)
        level = level._replace(solver=replace(level.solver, partitions=partitions))
    if problem.max_loss == 0:
        search.evaluate_offset(offset)
    else:
        _scan_preferences(
            search,
            level,
            SolverParameters(damping, max_iter, window, options.seed),
            offset,
            is_partitioned,
        )
    solution = search.build_solution()
    solution.parameters |= parameters
    return solution
