"""A fast estimate of the cluster count at a given opening cost.

A row can be the exemplar of its c most similar rows if their total gain over the c-th similarity
covers the cost. So the sorted similarities of a few sampled rows give cluster size by cost.
"""

import numpy as np

from exemplar_core.interface.arrays import Floats
from exemplar_core.similarity.tiles import MAX_SCALED_DISTANCE
from exemplar_core.solver.problem import Problem

_SAMPLE_ROWS = 48
_SIZE_STEPS = 96


class ClusterSizeEstimator:
    def __init__(self, problem: Problem) -> None:
        space, self.n = problem.space, problem.n
        rows = np.unique(np.linspace(0, self.n - 1, _SAMPLE_ROWS).astype(np.int64))
        distances = (
            space.shift[rows, None] - space.compute_similarities(rows, np.arange(self.n))
        ) / space.scale
        distances[np.arange(len(rows)), rows] = 0
        # Round to float32 like the kernels, so that rounding in the input's units cannot break
        # ties.
        distances = (
            np.minimum(distances, float(MAX_SCALED_DISTANCE)).astype(np.float32).astype(np.float64)
        )
        if not space.is_complete:
            distances = np.minimum(distances, 2 * space.compute_max_losses().max() + 1)
        self.sizes = np.unique(np.geomspace(1, self.n, _SIZE_STEPS).round().astype(np.int64))
        if np.ptp(problem.weights) == 0:
            distances.sort(axis=1)
            weights = np.broadcast_to(problem.weights, distances.shape)
        else:
            order = distances.argsort(axis=1)
            distances, weights = (
                np.take_along_axis(distances, order, axis=1),
                problem.weights[order],
            )
        starts = np.concatenate([[0], self.sizes[:-1]])
        cumulative_weight = np.add.reduceat(weights, starts, axis=1).cumsum(axis=1)
        cumulative_loss = np.add.reduceat(weights * distances, starts, axis=1).cumsum(axis=1)
        self.gains: Floats = np.maximum.accumulate(
            cumulative_weight * distances[:, self.sizes - 1] - cumulative_loss, axis=1
        )

    def _estimate_sizes(self, costs: Floats) -> Floats:
        affordable = (self.gains <= costs[:, None, None]).sum(axis=2)
        return np.asarray(self.sizes[np.maximum(affordable - 1, 0)], np.float64)

    def estimate_mean_size(self, cost: float) -> float:
        """Return the mean size of a row's cluster at `cost`, which sets the work per iteration."""
        return float(self._estimate_sizes(np.array([cost])).mean())

    def _build_cost_grid(self) -> Floats:
        gains = np.sort(self.gains[self.gains > 0])
        return gains[:: 1 + len(gains) // 64] if len(gains) else np.ones(1)

    def estimate_cost(self, count: float) -> float:
        costs = self._build_cost_grid()
        counts = self.n * (1 / self._estimate_sizes(costs)).mean(axis=1)
        return float(np.exp(np.interp(-np.log(count), -np.log(counts), np.log(costs))))
