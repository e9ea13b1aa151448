"""The one problem that every stage solves: facility location, on the kernels' scale.

Choose exemplars to maximise Σ_i weight_i · s(i, its best exemplar) - Σ cost of the exemplars.
Since s ≤ 0 and s(k, k) = 0, an exemplar is always its own optimum, and this is net similarity up
to a constant and a factor. A row of weight 0 needs no exemplar.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.interface.inputs import Role
from exemplar_core.runtime.jit import kernel
from exemplar_core.runtime.simd import LANES, lane_max, load, pack_mask, store
from exemplar_core.runtime.small_arrays import is_all_true
from exemplar_core.similarity.graph import CompressedEdges, GraphSpace
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.space import DenseSpace, SolvableSpace
from exemplar_core.similarity.tiles import (
    FORBIDDEN_SIMILARITY,
    Tiles,
    compute_strip,
    count_blocks,
    find_tile_maxima,
)

# A positive weight must not round to 0 in float32.
MIN_WEIGHT = 1e-30
# A row below this fraction of the mean weight is light.
_LIGHT_WEIGHT_FRACTION = 0.05


class ProblemArrays(NamedTuple):
    """The weighted similarities as kernel arguments: edges if `is_sparse`, else tiles."""

    n: int
    is_sparse: bool
    weights: Floats  # float32, padded with zeros to whole blocks
    tiles: Tiles = Tiles.from_strips(0, np.empty(0, np.float32))
    tile_maxima: Floats = np.empty((0, 0), np.float32)
    by_row: CompressedEdges = CompressedEdges()
    by_column: CompressedEdges = CompressedEdges()


@kernel
def _raise_ceilings(arrays: ProblemArrays, is_candidate: Bools, ceilings: Floats) -> None:
    """Raise each row's ceiling to its similarity to each candidate, nearby blocks first."""
    block_count = arrays.tiles.block_count
    for block in range(block_count):
        maxima = load(ceilings, block * LANES)
        for offset in range(block_count):
            other = (block + offset) % block_count
            if pack_mask(maxima < arrays.tile_maxima[block, other]):
                for column in range(other * LANES, min((other + 1) * LANES, arrays.n)):
                    if is_candidate[column]:
                        maxima = lane_max(maxima, compute_strip(arrays.tiles, block, column))
        store(ceilings, block * LANES, maxima)


@dataclass(eq=False)
class Problem:
    """Rows of `space` are in its preferred order. Each is a candidate or has an edge to one."""

    space: SolvableSpace
    weights: Floats
    roles: Ints

    def __post_init__(self) -> None:
        self.n = self.space.n
        self.is_forced: Bools = self.roles == Role.ALWAYS
        self.is_candidate: Bools = self.roles != Role.NEVER
        self.has_roles = bool(np.count_nonzero(self.roles))

    @property
    def unthresholded(self) -> Problem:
        """The same problem on points, with every pair permitted."""
        if self.space.is_complete:
            return self
        assert isinstance(self.space, PointSpace)
        return Problem(self.space.unthresholded, self.weights, self.roles)

    @cached_property
    def has_light_rows(self) -> bool:
        """Whether a quarter of the rows weigh under 5% of the mean. Such a row is almost
        indifferent between candidates, so few of its messages can be pruned."""
        is_light = self.weights < _LIGHT_WEIGHT_FRACTION * self.weights.mean()
        return bool(is_light.mean() >= 0.25)

    def pad_to_blocks(
        self, values: Floats | Ints, fill_value: Any, dtype: type = np.float32
    ) -> Floats:
        """Return the per-row `values`, padded with `fill_value` to whole blocks."""
        out: Floats = np.empty(count_blocks(self.n) * LANES, dtype)
        out[: self.n], out[self.n :] = values, fill_value
        return out

    def _pad_weights(self) -> Floats:
        return self.pad_to_blocks(np.maximum(self.weights, MIN_WEIGHT * (self.weights > 0)), 0)

    @cached_property
    def arrays(self) -> ProblemArrays:
        space, weights = self.space, self._pad_weights()
        if isinstance(space, GraphSpace):
            return ProblemArrays(
                self.n, True, weights, by_row=space.by_row, by_column=space.by_column
            )
        assert isinstance(space, DenseSpace)
        return ProblemArrays(self.n, False, weights, space.tiles, space.tile_maxima)

    @cached_property
    def float64_arrays(self) -> ProblemArrays:
        """`arrays` for messages in float64: `compute_float64_strip` can read its tiles."""
        if not isinstance(self.space, DenseSpace):
            return self.arrays
        tiles = self.space.build_float64_tiles()
        # The maxima are at most 0, so this keeps them upper bounds despite float32 rounding.
        tile_maxima = find_tile_maxima(tiles) * np.float32(1 - 2.0**-20)
        return ProblemArrays(self.n, False, self._pad_weights(), tiles, tile_maxima)

    @cached_property
    def ceilings(self) -> Floats:
        """Each row's similarity to its best candidate, which for a candidate is 0. Padded."""
        arrays, ceilings = (
            self.arrays,
            self.pad_to_blocks(np.where(self.is_candidate, 0, FORBIDDEN_SIMILARITY), 0),
        )
        if not self.has_roles or self.is_candidate.all():
            return ceilings
        if isinstance(self.space, GraphSpace):
            _, columns, similarities = arrays.by_row
            candidate_similarities = np.where(
                self.is_candidate[columns], similarities, FORBIDDEN_SIMILARITY
            )
            np.maximum.at(ceilings, self.space.rows, candidate_similarities)
        else:
            _raise_ceilings(arrays, self.is_candidate, ceilings)
        return ceilings

    def compute_relative_costs(self, costs: Floats, count: int | None) -> tuple[Floats, Bools]:
        """Return shifted `costs` that rank feasible sets identically, and the cheapest set's mask.

        They are at most 0 in that set and at least 0 outside it, so a set's excess cost is a sum
        without cancellation. A non-candidate costs +inf.
        """
        if not (count or self.has_roles) and is_all_true(self.weights):
            return costs, costs < 0
        costs = np.where(self.is_forced, -np.inf, np.where(self.is_candidate, costs, np.inf))
        is_cheapest, pivot = np.zeros(self.n, bool), 0.0
        if not count:
            # However high its preference, a row of weight 0 is no reason to open an exemplar.
            costs = np.where((self.weights == 0) & ~self.is_forced, np.maximum(costs, 0), costs)
            is_cheapest = costs < 0
        else:
            cheapest = np.argpartition(costs, count - 1)[:count]
            is_cheapest[cheapest] = True
            is_free = count > self.is_forced.sum()
            pivot = float(costs[cheapest[-1]] if is_free else costs[~is_cheapest].min(initial=0))
        return np.where(self.is_forced, 0, costs - pivot), is_cheapest

    @property
    def work(self) -> int:
        """The approximate number of vector operations in one pass over all permitted pairs."""
        arrays = self.arrays
        return 4 * (self.n + len(arrays.by_row.indices)) if arrays.is_sparse else arrays.tiles.work

    @cached_property
    def max_loss(self) -> float:
        """An upper bound on the total weighted loss of any permitted assignment."""
        return float((self.weights * self.space.compute_max_losses()).sum())
