"""Assignment of components to fixed exemplars under load and pair constraints.

At the optimal duals of the load constraints, nearly every component takes the edge that minimizes
loss + dual * demand: its *base* edge. The programs start from that assignment and have columns only
for the *moves* to other edges of low reduced cost, so their size scales with the cluster
boundaries.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from exemplar_core.constraints import tuning
from exemplar_core.constraints.highs import Program, compute_cost_scale
from exemplar_core.constraints.problem import (
    UNASSIGNED,
    ConstrainedProblem,
    ConstrainedSolution,
    EdgeTable,
    FractionalAssignment,
)
from exemplar_core.interface.arrays import Bools, Floats, Ints

# Smaller fractions are rounding error of the linear program.
_FRACTION_TOLERANCE = 1e-9


def find_conflicting_edges(
    cannot_link_pairs: Ints, components: Ints, labels: Ints
) -> tuple[Ints, Ints]:
    """Return the index pairs of edges that would put a cannot-link pair in one cluster.

    Edge i joins `components[i]` to `labels[i]`; `components` is sorted.
    """
    if not len(cannot_link_pairs) or not len(components):
        return components[:0], components[:0]
    starts, ends = (
        np.searchsorted(components, cannot_link_pairs[:, 0], side) for side in ("left", "right")
    )
    pairs = np.repeat(np.arange(len(cannot_link_pairs)), ends - starts)
    first = np.arange(len(pairs)) + (ends - (ends - starts).cumsum())[pairs]
    width = labels.max() + 2
    keys, target_keys = (
        components * width + labels + 1,
        cannot_link_pairs[pairs, 1] * width + labels[first] + 1,
    )
    order = np.argsort(keys)
    second = order[np.minimum(np.searchsorted(keys, target_keys, sorter=order), len(keys) - 1)]
    is_shared = (keys[second] == target_keys) & (labels[first] != UNASSIGNED)
    return first[is_shared], second[is_shared]


class _Pricing(NamedTuple):
    """The rank of each component's cheapest edge, and the reduced costs (component, rank)."""

    capacity_duals: Floats
    base_ranks: Ints
    reduced_costs: Floats


class _Moves(NamedTuple):
    """The reassignments that form a program's first columns."""

    components: Ints
    ranks: Ints


class AssignmentSolver:
    """Assignment solver for fixed `exemplars`.

    `table` holds each component's edges to the exemplars, then one to the outlier facility. For a
    required component that edge has a penalty, so an infeasible exemplar set still has a solution.
    """

    def __init__(self, problem: ConstrainedProblem, exemplars: Ints, width: int) -> None:
        self.problem, self.exemplars, self.cluster_count = problem, exemplars, len(exemplars)
        indices, losses = problem.find_nearest_candidates(exemplars, width)
        self._max_loss = max(
            float(losses.max(initial=0, where=losses < np.inf)),
            float(problem.outlier_penalties.max(initial=0, where=~problem.is_required)),
        )
        self.penalty = tuning.PENALTY * (self._max_loss or 1.0)
        if problem.cluster_count is None:
            self.penalty += 2 * float(problem.costs[problem.candidates].max(initial=0))
        self._scaled_demands = problem.demands / problem.typical_demand
        self.outlier_penalties = np.where(
            problem.is_required,
            self.penalty * (1 + self._scaled_demands),
            problem.outlier_penalties,
        )
        indices = np.column_stack([indices, np.full(problem.n, UNASSIGNED)])
        losses = np.column_stack([losses, self.outlier_penalties])
        labels = np.flatnonzero(problem.component_index[exemplars] >= 0)
        own_components = problem.component_index[exemplars[labels]]
        losses[own_components], indices[own_components] = np.inf, UNASSIGNED
        losses[own_components, 0], indices[own_components, 0] = (
            problem.get_pair_losses(own_components, exemplars[labels]),
            labels,
        )
        self.table = EdgeTable(indices, losses)
        self._all_components = np.arange(problem.n)
        self.work: float = tuning.WORK_PER_ROW * len(problem.members.rows) + losses.size

    def compute_lagrangian_costs(self, capacity_duals: Floats) -> Floats:
        costs = np.append(capacity_duals, 0)[self.table.indices]
        costs *= self.problem.demands[:, None]
        costs += self.table.losses
        return costs

    def _compute_pricing(self, capacity_duals: Floats) -> _Pricing:
        reduced_costs = self.compute_lagrangian_costs(capacity_duals)
        base_ranks = reduced_costs.argmin(axis=1)
        reduced_costs -= reduced_costs[self._all_components, base_ranks][:, None]
        reduced_costs[self._all_components, base_ranks] = np.inf
        return _Pricing(capacity_duals, base_ranks, reduced_costs)

    @cached_property
    def _cannot_link_degrees(self) -> tuple[Ints, Ints]:
        """The components in any `cannot_link` pair, and their degrees."""
        return np.unique(self.problem.cannot_link_pairs, return_counts=True)

    def _select_moves(self, pricing: _Pricing, is_selected: Bools) -> _Moves:
        """Return the moves in `is_selected`, adding degree + 1 for each cannot-link component."""
        conflicting, degrees = self._cannot_link_degrees
        if len(conflicting):
            ranks = pricing.reduced_costs[conflicting].argsort(axis=1).argsort(axis=1)
            is_selected[conflicting] |= ranks <= degrees[:, None]
            is_selected[conflicting, -1] = True
        return _Moves(*np.nonzero(is_selected & (pricing.reduced_costs < np.inf)))

    def _build_program(
        self, pricing: _Pricing, moves: _Moves, cost_scale: float
    ) -> tuple[Program, Ints]:
        """Build the program without load slack columns.

        Also return the load balance rows, which are in units of `typical_demand`.
        """
        problem, indices, program = self.problem, self.table.indices, Program()
        base_labels = indices[self._all_components, pricing.base_ranks]
        components, targets = moves.components, indices[moves]
        columns = program.add_columns(pricing.reduced_costs[moves] / cost_scale, is_integer=True)

        loads = np.bincount(base_labels + 1, self._scaled_demands, self.cluster_count + 1)[1:]
        balance_rows = program.add_rows(self.cluster_count, -loads, -loads)
        for labels, sign in (targets, 1), (base_labels[components], -1):
            positions = np.flatnonzero(labels != UNASSIGNED)
            program.add_entries(
                balance_rows[labels[positions]],
                columns[positions],
                sign * self._scaled_demands[components[positions]],
            )
        capacity_duals = pricing.capacity_duals * problem.typical_demand / cost_scale
        low = problem.min_load or -problem.typical_demand
        high = np.minimum(problem.capacities[self.exemplars], 2 * problem.total_demand + abs(low))
        bounds = low / problem.typical_demand, high / problem.typical_demand
        program.add_entries(balance_rows, program.add_columns(-capacity_duals, *bounds), -1.0)

        counts = np.bincount(components, minlength=problem.n)
        has_choice = counts > 1
        positions, choice_rows = (
            np.flatnonzero(has_choice[components]),
            program.add_rows(int(has_choice.sum()), high=1),
        )
        program.add_entries(
            choice_rows[(has_choice.cumsum() - 1)[components[positions]]], columns[positions]
        )
        if len(problem.cannot_link_pairs):
            self._add_cannot_link_rows(program, base_labels, components, targets, counts)
        return program, balance_rows

    def _add_cannot_link_rows(
        self, program: Program, base_labels: Ints, components: Ints, targets: Ints, counts: Ints
    ) -> None:
        """Add the cannot-link rows. A base edge's value is 1 minus the sum of the moves."""
        conflicting, first_columns = self._cannot_link_degrees[0], counts.cumsum() - counts
        edge_components, labels = (
            np.append(components, conflicting),
            np.append(targets, base_labels[conflicting]),
        )
        order = np.argsort(edge_components, kind="stable")
        sides = [
            order[positions]
            for positions in find_conflicting_edges(
                self.problem.cannot_link_pairs, edge_components[order], labels[order]
            )
        ]
        base_edge_counts = sum(side >= len(components) for side in sides)
        rows = program.add_rows(len(sides[0]), high=1 - base_edge_counts)
        for side in sides:
            is_move = side < len(components)
            program.add_entries(rows[is_move], side[is_move])
            base_components = edge_components[side[~is_move]]
            sizes = counts[base_components]
            columns = np.arange(sizes.sum()) + np.repeat(
                first_columns[base_components] - sizes.cumsum() + sizes, sizes
            )
            program.add_entries(np.repeat(rows[~is_move], sizes), columns, -1.0)

    def _decode_solution(
        self, pricing: _Pricing, moves: _Moves, values: Floats, capacity_duals: Floats
    ) -> ConstrainedSolution:
        fractions = values[: len(moves.components)]
        base_fractions = 1 - np.bincount(moves.components, fractions, self.problem.n)
        components, fractions = (
            np.append(self._all_components, moves.components),
            np.append(base_fractions, fractions),
        )
        positions = np.flatnonzero(fractions > _FRACTION_TOLERANCE)
        positions = positions[np.argsort(components[positions], kind="stable")]
        labels = self.table.indices[
            components[positions], np.append(pricing.base_ranks, moves.ranks)[positions]
        ]
        is_integral = len(positions) == self.problem.n
        assignment = (
            FractionalAssignment.from_labels(labels)
            if is_integral
            else FractionalAssignment(components[positions], labels, fractions[positions])
        )
        return self.problem.evaluate_solution(self.exemplars, assignment, capacity_duals)

    def _compute_shortfall_costs(self, capacity_duals: Floats) -> Floats:
        """Return the cost per unit of load below `min_load`, in addition to the dual."""
        return np.asarray(
            np.maximum(self.penalty / self.problem.typical_demand + capacity_duals, 0)
        )

    def _solve_boxstep(
        self, pricing: _Pricing, moves: _Moves, step: float
    ) -> tuple[Floats, Floats, bool]:
        """Solve the relaxation with load violations at cost `step`, which bounds each dual's
        change.

        Return the column values, the new duals, and whether all duals stayed inside that box.
        """
        typical_demand, capacity_duals = self.problem.typical_demand, pricing.capacity_duals
        cost_scale = max(
            compute_cost_scale(pricing.reduced_costs[moves], self._max_loss),
            1e-3 * np.abs(capacity_duals).max() * typical_demand,
        )
        program, balance_rows = self._build_program(pricing, moves, cost_scale)
        shortfall, max_overload = (
            self._compute_shortfall_costs(capacity_duals),
            np.inf if step < np.inf else 0,
        )
        underload_columns = program.add_columns(
            np.minimum(shortfall, step) * typical_demand / cost_scale, high=np.inf
        )
        overload_columns = program.add_columns(
            np.full(self.cluster_count, step * typical_demand / cost_scale), high=max_overload
        )
        program.add_entries(balance_rows, underload_columns)
        program.add_entries(balance_rows, overload_columns, -1.0)
        values, duals, *_ = program.solve()
        self.work += pricing.reduced_costs.size + program.work
        if values is None:
            return np.zeros(len(moves.components)), capacity_duals, True
        box_violations = np.append(
            values[overload_columns], values[underload_columns[shortfall > step]]
        )
        return (
            values,
            capacity_duals - duals[balance_rows] * cost_scale / typical_demand,
            bool(box_violations.max() < _FRACTION_TOLERANCE),
        )

    def solve_relaxation(self, capacity_duals: Floats) -> ConstrainedSolution:
        """Return the optimal fractional solution, starting from the estimate `capacity_duals`.

        This is column generation by the boxstep method. While no dual changes by more than `step`,
        a move with reduced cost above 2 * `step` per unit of demand cannot improve the solution. If
        that leaves too many moves, the cheapest are added until no other has a negative reduced
        cost.
        """
        problem, all_components = self.problem, self._all_components
        has_limit = problem.capacities[self.exemplars] < np.inf
        capacity_duals = capacity_duals.clip(
            -np.inf if problem.min_load else 0, np.where(has_limit, np.inf, 0)
        )
        pricing, is_selected = (
            self._compute_pricing(capacity_duals),
            np.zeros(self.table.losses.shape, bool),
        )
        if not (problem.min_load or has_limit.any()):
            moves = self._select_moves(pricing, is_selected)
            return self._decode_solution(
                pricing, moves, *self._solve_boxstep(pricing, moves, np.inf)[:2]
            )
        per_demand = 1 / np.where(problem.demands > 0, problem.demands, np.nan)[:, None]
        move_count = max(tuning.MIN_INITIAL_MOVES, tuning.MOVES_PER_CLUSTER * self.cluster_count)
        move_count, step, is_inside_box = (
            max(move_count, int(tuning.MOVE_FRACTION * problem.n)),
            0.0,
            False,
        )
        for iteration in range(tuning.MAX_PRICING_ROUNDS):
            rates = pricing.reduced_costs * per_demand
            finite, size = rates[(rates < np.inf) & (rates > 0)], move_count << min(iteration, 1)
            max_rate = np.partition(finite, size)[size] if size < len(finite) else np.inf
            step = max(max_rate / 2, step * (1 if is_inside_box else tuning.STEP_GROWTH))
            if (
                step > self.penalty / problem.typical_demand
                or iteration + 1 == tuning.MAX_PRICING_ROUNDS
            ):
                step, is_selected[:, -1] = np.inf, True
            is_selected[all_components, pricing.base_ranks] = True
            moves = self._select_moves(
                pricing, np.logical_or(is_selected, rates <= max_rate, out=is_selected)
            )
            values, capacity_duals, is_inside_box = self._solve_boxstep(pricing, moves, step)
            if is_inside_box and 2 * step <= max_rate:
                break
            previous_pricing, pricing = pricing, self._compute_pricing(capacity_duals)
            min_selected_costs = pricing.reduced_costs.min(
                axis=1, where=is_selected, initial=np.inf
            )
            is_missed = ~is_selected[all_components, pricing.base_ranks] & (
                min_selected_costs > _FRACTION_TOLERANCE * max_rate
            )
            if iteration + 1 == tuning.MAX_PRICING_ROUNDS or (
                is_inside_box and not is_missed.any()
            ):
                pricing = previous_pricing
                break
        return self._decode_solution(pricing, moves, values, capacity_duals)

    def round_solution(
        self, relaxed: ConstrainedSolution, effort: float = 1.0
    ) -> ConstrainedSolution:
        """Round the fractional solution `relaxed` to an integral one."""
        if relaxed.is_integral:
            return relaxed
        problem, pricing = self.problem, self._compute_pricing(relaxed.capacity_duals)
        components, labels, _ = relaxed.assignment
        is_used = np.zeros(pricing.reduced_costs.shape, bool)
        is_same = (self.table.indices[components] == labels[:, None]) & (
            self.table.losses[components] < np.inf
        )
        is_used[components, is_same.argmax(axis=1)] = True
        is_split = is_used.sum(axis=1) > 1
        finite = pricing.reduced_costs[pricing.reduced_costs < np.inf]
        split_gap = (
            max(int(is_split.sum()) - tuning.MAX_SPLITS_AT_BASE_GAP, 0)
            * tuning.GAP_PER_SPLIT
            / problem.n
        )
        tolerance = (tuning.ROUNDING_GAP / effort + split_gap) * relaxed.loss
        move_count = tuning.ROUNDING_MOVES + tuning.ROUNDING_MOVES_PER_SPLIT * int(is_split.sum())
        best = problem.evaluate_solution(
            self.exemplars, FractionalAssignment.from_labels(relaxed.labels), relaxed.capacity_duals
        )
        # Try hard constraints first, then penalties, which always give a solution.
        attempts = [] if relaxed.violation else [(move_count, True), (4 * move_count, True)]
        for size, is_strict in [*attempts, (move_count, False)]:
            limit = np.partition(finite, size)[size] if size < len(finite) else np.inf
            is_selected = is_used | (pricing.reduced_costs < limit)
            is_selected[is_split] |= (
                pricing.reduced_costs[is_split].argsort(axis=1).argsort(axis=1) < 3
            )
            is_selected[is_split, -1] = True
            moves = self._select_moves(pricing, is_selected)
            if is_strict:
                is_unassigned = moves.ranks == is_selected.shape[1] - 1
                positions = ~(is_unassigned & problem.is_required[moves.components])
                moves = _Moves(moves.components[positions], moves.ranks[positions])
            cost_scale = compute_cost_scale(pricing.reduced_costs[moves], self._max_loss)
            program, balance_rows = self._build_program(pricing, moves, cost_scale)
            if not is_strict:
                costs = (
                    self._compute_shortfall_costs(pricing.capacity_duals)
                    * problem.typical_demand
                    / cost_scale
                )
                program.add_entries(balance_rows, program.add_columns(costs, high=np.inf))
            max_nodes = round(effort * tuning.ROUNDING_NODES) + 1
            values = program.solve(max_nodes, gap=tolerance / cost_scale).values
            self.work += program.work
            if values is not None:
                solution = self._decode_solution(pricing, moves, values, relaxed.capacity_duals)
                best = solution if solution.is_better_than(best) else best
                if not best.violation:
                    break
        return best
