"""The conditions and work budgets for `annealing.py`."""

import math
from collections.abc import Iterator

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.solver import tuning
from exemplar_core.solver.local_search.annealing import run_annealing
from exemplar_core.solver.local_search.descent import LocalOptimum, find_local_optimum
from exemplar_core.solver.local_search.exemplar_set import NO_INDEX
from exemplar_core.solver.outlier_facility import convert_to_graph_problem
from exemplar_core.solver.problem import Problem
from exemplar_core.solver.strategy.base import Solver


def _is_count_tight(problem: Problem, solution: LocalOptimum) -> bool:
    """Return whether `solution` serves every row, and some row only by one unforced exemplar."""
    if problem.space.is_complete or not solution.serves_all:
        return False
    has_single_exemplar = (solution.chosen.second[: problem.n] == NO_INDEX) & (problem.weights > 0)
    return not problem.is_forced[solution.chosen.nearest[: problem.n][has_single_exemplar]].all()


def refine_by_annealing(
    solver: Solver, costs: Floats, solution: LocalOptimum, effort: float
) -> Ints:
    """Return the exemplars of `solution`, or as many with a lower excess cost, by annealing.

    `costs` has shape (n,). `effort` scales the number of cooling cycles; 0 disables annealing.
    """
    problem, count = solver.problem, len(solution.exemplars)
    if solution.is_optimal or not effort or count > tuning.MAX_ANNEALED_EXEMPLARS:
        return solution.exemplars
    if not _is_count_tight(problem, solution):
        return solution.exemplars
    listed_fraction = 1 if problem.arrays.is_sparse else problem.is_candidate.mean()
    edge_count = solver.edges_per_row * problem.n * listed_fraction
    if edge_count > tuning.MAX_ANNEALED_EDGES:
        return solution.exemplars

    def generate_work_budgets() -> Iterator[float]:
        for _ in range(
            math.ceil(tuning.ANNEALING_RUNS * min(effort, 1) * solver.parameters.effort)
        ):
            solver.monitor.report_progress("local_search", None, count)
            yield min(tuning.ANNEALING_WORK_PER_EDGE * edge_count, tuning.MAX_ANNEALING_WORK)

    seed = solver.parameters.seed
    start = run_annealing(
        convert_to_graph_problem(problem),
        costs,
        solution.exemplars,
        solution.excess_cost,
        generate_work_budgets(),
        seed,
    )
    alternative = find_local_optimum(problem, costs, start, count)
    # The margin prevents rounding errors from breaking ties.
    is_better = alternative.serves_all and alternative.excess_cost < solution.excess_cost * (
        1 - 1e-9
    )
    return alternative.exemplars if is_better else solution.exemplars
