"""An upper bound on the objective of every exemplar set, by Lagrangian relaxation.

For any multipliers u ≥ 0, no set costs less than Σ_i u_i + Σ_k min(0, r_k), with reduced costs

    r_k = cost_k - Σ_i max(0, u_i + weight_i · s(i, k)).

A forced exemplar's term counts even if positive; for exactly K exemplars, the K lowest count. A row
of weight 0 needs no exemplar, so its u is 0. Costs are `compute_relative_costs`, measured from the
cheapest set's. The objective is minus the cost.
"""

import numpy as np

from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.interface.monitor import Monitor
from exemplar_core.runtime import threads
from exemplar_core.runtime.jit import kernel
from exemplar_core.runtime.simd import (
    LANES,
    count_bits,
    double_zeros,
    extract_lane,
    lane_max,
    load,
    pack_mask,
    select,
    widen,
)
from exemplar_core.runtime.threads import parallel_range
from exemplar_core.similarity.tiles import FORBIDDEN_THRESHOLD, STORED
from exemplar_core.solver.local_search.descent import LocalOptimum
from exemplar_core.solver.local_search.exemplar_set import NO_INDEX
from exemplar_core.solver.panels import (
    GatherBuffers,
    RowThresholds,
    allocate_gather_buffers,
    gather_rows,
    get_panel_width,
)
from exemplar_core.solver.problem import MIN_WEIGHT, Problem, ProblemArrays
from exemplar_core.solver.subgradient import maximize_dual

# Narrowing a similarity, and a weight, to float32 can each lower their product by one part in 2²⁴.
_FLOAT32_CORRECTION = 1 - 2.0**-22
# The iteration limit is `_WORK_BUDGET` / `Problem.work`, clipped to this range.
_MIN_ITERATIONS, _MAX_ITERATIONS, _WORK_BUDGET = 60, 1500, 4e10
# Relative allowance for float64 rounding in the sums.
_ROUNDING_MARGIN = 1e-12


@kernel
def _sum_columns(
    work_counters: Ints,
    thread: int,
    arrays: ProblemArrays,
    gathered: GatherBuffers,
    query: tuple[RowThresholds, Floats, Ints, Ints],
    out: tuple[Floats, Ints],
) -> None:
    """Set sums[k] = Σ_i max(0, u_i + weight_i · s(i, k)) for the columns k of `panels`.

    `query` is (levels, multipliers u, panels, one bit mask of open columns per panel). `out` is
    (sums, cover_counts); cover_counts[thread, i] is increased by the number of open columns in
    which row i has a positive term.
    """
    (levels, multipliers, panels, open_masks), (sums, cover_counts) = query, out
    rows, similarities = gathered.rows[thread], gathered.similarities[thread]
    width, chunk_size = get_panel_width(arrays), 1 + len(panels) // 256
    for chunk_start in parallel_range(work_counters, len(panels), chunk_size):
        for position in range(chunk_start, min(chunk_start + chunk_size, len(panels))):
            panel_sums = double_zeros()
            entry_count, _ = gather_rows(arrays, levels, panels[position], rows, similarities)
            for entry in range(entry_count):
                row, similarity = rows[entry], widen(load(similarities, entry * LANES))
                excess = similarity * (arrays.weights[row] * _FLOAT32_CORRECTION) + multipliers[row]
                excess = select(similarity > FORBIDDEN_THRESHOLD, lane_max(excess, 0), 0)
                panel_sums += excess
                cover_counts[thread, row] += count_bits(
                    pack_mask(excess > 0) & open_masks[position]
                )
            for lane in range(width):
                sums[panels[position] * width + lane] = extract_lane(panel_sums, lane)


class _LagrangianDual:
    def __init__(self, problem: Problem, costs: Floats, count: int | None) -> None:
        self.problem, self.count, self.arrays = problem, count, problem.arrays
        self.costs = costs[: problem.n]
        self.gathered = allocate_gather_buffers(self.arrays)
        self.width = 1 if self.arrays.is_sparse else LANES
        self.sums = np.zeros(len(self.arrays.weights))

    def _scan_panels(self, multipliers: Floats, panels: Ints, open_masks: Ints) -> Ints:
        """Run `_sum_columns`, which updates `self.sums`. Return the cover counts, shape (n,)."""
        problem, weights = self.problem, self.problem.weights
        level = -multipliers / np.maximum(weights, MIN_WEIGHT)
        levels = RowThresholds.from_rows(
            problem, np.clip(level - 1e-3 * np.abs(level), FORBIDDEN_THRESHOLD, 1)
        )
        cover_counts = np.zeros((threads.get_thread_count(), problem.n), np.int64)
        query = levels, multipliers, panels, open_masks
        arguments = self.arrays, self.gathered, query, (self.sums, cover_counts)
        threads.run_parallel(
            _sum_columns, *arguments, work=problem.work / 8, n_threads=len(self.gathered.rows)
        )
        return np.asarray(cover_counts.sum(axis=0))

    def compute_bound(self, multipliers: Floats) -> tuple[float, Bools]:
        """Return (lower bound on the cost, mask of the open columns of shape (n,))."""
        panels = np.arange(-(-self.problem.n // self.width))
        self._scan_panels(multipliers, panels, np.zeros_like(panels))
        sums, is_open = self.sums[: self.problem.n], self.problem.is_forced.copy()
        reduced_costs = self.costs - sums
        if self.count is None:
            is_open |= reduced_costs < 0
        else:
            ranking = np.where(is_open, -np.inf, reduced_costs)
            is_open[np.argpartition(ranking, self.count - 1)[: self.count]] = True
        opening_cost = np.maximum(np.where(is_open, self.costs, -self.costs), 0).sum()
        savings, multiplier_sum = sums[is_open].sum(), multipliers.sum()
        rounding = _ROUNDING_MARGIN * (savings + opening_cost + multiplier_sum)
        return float(multiplier_sum - savings + opening_cost - rounding), is_open

    def evaluate_dual(self, multipliers: Floats) -> tuple[float, Floats]:
        """Return (lower bound, subgradient of shape (n,)): 1 minus each row's cover count."""
        bound, is_open = self.compute_bound(multipliers)
        columns = np.flatnonzero(is_open)
        masks = np.bincount(columns // self.width, 2.0 ** (columns % self.width)).astype(np.int64)
        panels = np.flatnonzero(masks)
        cover_counts = self._scan_panels(multipliers, panels, masks[panels])
        return bound, (1.0 - cover_counts) * (self.problem.weights > 0)

    def use_exact_similarities(self) -> None:
        """Compute similarities in float64, and skip no tile, since `tile_maxima` is float32."""
        if not self.arrays.is_sparse and self.arrays.tiles.function != STORED:
            tiles = self.arrays.tiles._replace(
                needs_float64=np.ones(self.arrays.tiles.block_count, bool)
            )
            self.arrays = self.arrays._replace(
                tiles=tiles, tile_maxima=np.zeros_like(self.arrays.tile_maxima)
            )


def _initialize_multipliers(
    problem: Problem, solution: LocalOptimum, count: int | None
) -> tuple[Floats, Floats]:
    """Return (multipliers, step scales), each of shape (n,).

    A row's multiplier is its loss in `solution` plus a fraction of its exemplar's cost.
    """
    chosen, n, weights = solution.chosen, problem.n, problem.weights
    nearest, is_served = chosen.nearest[:n], chosen.nearest[:n] != NO_INDEX
    losses = -weights * np.where(is_served, chosen.nearest_similarity[:n], 0)
    sizes = np.maximum(np.bincount(nearest[is_served], minlength=n), 1)[nearest]
    costs = np.where(is_served, np.maximum(chosen.cost[nearest], 0), 0)
    if count is not None:
        costs = np.full(n, solution.excess_cost / count)
    has_second = chosen.second[:n] != NO_INDEX
    removal_losses = np.where(
        has_second, -losses - weights * chosen.second_similarity.per_row[:n], np.inf
    )
    removal_losses = np.minimum(removal_losses, costs) * (weights > 0)
    totals = np.bincount(np.maximum(nearest, 0), removal_losses, n)[nearest]
    multipliers = losses + removal_losses * (costs / np.maximum(np.maximum(totals, costs), 1e-300))
    return multipliers, np.sqrt(multipliers * multipliers.mean()) + costs / sizes / 4 + 1e-30


def compute_upper_bound(
    problem: Problem, solution: LocalOptimum, count: int | None, monitor: Monitor
) -> float:
    """Return a bound on the objective of every set of `count` exemplars (None: of any size).

    `solution` supplies the costs, the initial multipliers and the target of the steps.
    """
    dual = _LagrangianDual(problem, solution.chosen.cost, count)
    ideal_objective = float((problem.weights * problem.ceilings[: problem.n]).sum())
    multipliers, step_scales = _initialize_multipliers(problem, solution, count)
    multipliers = maximize_dual(
        dual.evaluate_dual,
        multipliers,
        max_multipliers=np.inf,
        step_scales=step_scales,
        primal_cost=solution.excess_cost - ideal_objective,
        max_iterations=int(np.clip(_WORK_BUDGET / problem.work, _MIN_ITERATIONS, _MAX_ITERATIONS)),
        report_iteration=lambda index: monitor.report_progress(
            "certify", index, len(solution.exemplars)
        ),
    ).multipliers
    dual.use_exact_similarities()
    return -dual.compute_bound(multipliers)[0]
