"""Linear and integer programs, solved with HiGHS."""

from typing import Any, NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime.memory import require_bytes

# HiGHS's tolerances are absolute, so costs are scaled to about 1 and clipped to `_MAX_COST`.
_MAX_COST, _MAX_SCALE_INCREASE = 1e9, 1e3
_BYTES_PER_ENTRY = 400
_MIN_GAP = 1e-7
_PROGRAM_WORK, _ENTRY_WORK, _PIVOT_WORK, _INTEGER_FACTOR = 50_000, 20, 300, 25


class ProgramResult(NamedTuple):
    values: Floats | None  # None if no feasible point was found
    duals: Floats
    bound: float  # lower bound on the objective; inf if the program is infeasible
    is_optimal: bool


class Program:
    """Minimize costs @ x. Columns and rows are added in blocks; duplicate entries are summed."""

    def __init__(self) -> None:
        self.n_columns = self.n_rows = 0
        # deterministic time estimate; one unit is about one reduced cost evaluation
        self.work = 0.0
        self._columns: list[Floats] = []
        self._rows: list[Floats] = [np.empty((2, 0))]
        self._entries: list[list[Any]] = []

    def add_columns(
        self, costs: Floats, low: Any = 0.0, high: Any = 1.0, is_integer: bool = False
    ) -> Ints:
        block = np.empty((4, len(costs)))
        block[0], block[1], block[2], block[3] = costs, low, high, is_integer
        self._columns.append(block)
        self.n_columns += len(costs)
        return np.arange(self.n_columns - len(costs), self.n_columns)

    def add_rows(self, count: int, low: Any = -np.inf, high: Any = np.inf) -> Ints:
        block = np.empty((2, count))
        block[0], block[1] = low, high
        self._rows.append(block)
        self.n_rows += count
        return np.arange(self.n_rows - count, self.n_rows)

    def add_entries(self, rows: Ints, columns: Ints, values: Floats | float = 1.0) -> None:
        self._entries.append(list(np.broadcast_arrays(rows, columns, values)))

    def _build_csc_matrix(self) -> tuple[Ints, Ints, Floats]:
        rows, columns, values = (
            np.concatenate(arrays) for arrays in zip(*self._entries, strict=True)
        )
        require_bytes(len(rows) * _BYTES_PER_ENTRY, "its rules")
        cells, inverse_index = np.unique(columns * self.n_rows + rows, return_inverse=True)
        summed = np.bincount(inverse_index, values).astype(float)
        cells, summed = cells[summed != 0], summed[summed != 0]
        starts = np.searchsorted(cells, np.arange(self.n_columns) * self.n_rows)
        return starts.astype(np.int32), (cells % self.n_rows).astype(np.int32), summed

    def solve(
        self, max_nodes: int = 0, start: Floats | None = None, gap: float = 0.0
    ) -> ProgramResult:
        """Solve to the absolute `gap`. With `max_nodes` 0, solve the linear relaxation."""
        import highspy  # most jobs never need it

        (costs, low, high, is_integer_column), limits = (
            np.hstack(self._columns),
            np.hstack(self._rows),
        )
        costs, integrality = (
            costs.clip(-_MAX_COST, _MAX_COST),
            (is_integer_column * bool(max_nodes)).astype(np.int32),
        )
        is_integer = bool(integrality.any())
        solver: Any = highspy.Highs()  # type: ignore[no-untyped-call]
        options: dict[str, Any] = {"output_flag": False, "threads": 1, "presolve": "off"}
        if is_integer:
            options |= {
                "presolve": "on",
                "mip_max_nodes": max_nodes,
                "mip_rel_gap": 0.0,
                "mip_abs_gap": max(gap, _MIN_GAP),
                "mip_feasibility_tolerance": 1e-8,
                # On small programs, restarts and strong branching cost more than they save.
                "mip_allow_restart": False,
                "mip_pscost_minreliable": 0,
            }
        for name, value in options.items():
            solver.setOptionValue(name, value)
        matrix = self._build_csc_matrix()
        shape = self.n_columns, self.n_rows, len(matrix[1])
        model_format = int(highspy.MatrixFormat.kColwise), int(highspy.ObjSense.kMinimize), 0.0
        solver.passModel(*shape, *model_format, costs, low, high, *limits, *matrix, integrality)
        if start is not None:
            solver.setSolution(len(start), np.arange(len(start), dtype=np.int32), start)
        # HiGHS keeps the first thread count it is given and fails on any other. The process that
        # hosts an estimator may also use HiGHS, before or after this call.
        solver.resetGlobalScheduler(True)
        solver.run()
        solver.resetGlobalScheduler(True)

        status, info, solution = solver.getModelStatus(), solver.getInfo(), solver.getSolution()
        pivots = max(info.simplex_iteration_count, 0) * (_PIVOT_WORK + self.n_columns / 10)
        work = _PROGRAM_WORK + _ENTRY_WORK * len(matrix[1]) + pivots
        self.work += work * (_INTEGER_FACTOR if is_integer else 1)
        if status == highspy.HighsModelStatus.kInfeasible:
            return ProgramResult(None, np.empty(0), np.inf, False)
        is_optimal = status == highspy.HighsModelStatus.kOptimal
        is_feasible = is_optimal or info.primal_solution_status == highspy.kSolutionStatusFeasible
        values = np.array(solution.col_value) if is_feasible else None
        if values is not None and is_integer:
            values = np.where(is_integer_column, values.round(), values)
        bound = info.objective_function_value if is_optimal else -np.inf
        if is_integer and (is_optimal or status == highspy.HighsModelStatus.kSolutionLimit):
            bound = info.mip_dual_bound
        return ProgramResult(values, np.array(solution.row_dual), bound, is_optimal)


def compute_cost_scale(costs: Floats, max_cost: float = 0.0) -> float:
    """Return a typical magnitude of `costs`, by which to scale them.

    It is raised by a bounded factor if that keeps `max_cost` from being clipped.
    """
    magnitudes = np.abs(costs[(costs != 0) & np.isfinite(costs)])
    scale = (
        float(np.quantile(magnitudes[:: 1 + len(magnitudes) // 500], 0.25))
        if len(magnitudes)
        else 1.0
    )
    return min(max(scale, max_cost / _MAX_COST), _MAX_SCALE_INCREASE * scale)
