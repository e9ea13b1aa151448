"""Starting availabilities from one update of each diagonal block of the similarity matrix."""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.space import iterate_chunks
from exemplar_core.similarity.tiles import MAX_SCALED_DISTANCE
from exemplar_core.solver.messages.pruning import InitialAvailabilities
from exemplar_core.solver.messages.updates import NO_SECOND_BEST
from exemplar_core.solver.problem import Problem


def count_partitions(n: int, requested: int | None) -> int:
    """Return `requested`, or √n / 2 by default, limited to `n`."""
    return min(requested or max(round(n**0.5 / 2), 1), n)


class Partitions(NamedTuple):
    """A request to start the messages within `partition_count` runs of consecutive input rows."""

    input_rows: Ints  # the input row of each of the problem's rows
    partition_count: int
    damping: float

    def take_rows(self, rows: Ints) -> Partitions:
        """Return the partitions restricted to a subproblem on `rows`."""
        return self._replace(input_rows=self.input_rows[rows])


class PartitionStart:
    """Computes the starting availabilities for given costs.

    From zero messages, a row sends a positive responsibility only to its best column, so the update
    needs only the row's two best similarities within its partition.
    """

    def __init__(self, problem: Problem, partitions: Partitions) -> None:
        input_rows, count = partitions.input_rows, min(partitions.partition_count, problem.n)
        self.problem, self.damping = problem, partitions.damping
        n, space = self.problem.n, self.problem.space
        order, self.part = np.argsort(input_rows), np.empty(n, np.int64)
        self.part[order] = np.minimum(np.arange(n) // (n // count), count - 1)
        self.best_column, top_two = np.arange(n), np.full((2, n), -np.inf)
        if isinstance(space, GraphSpace):
            inside = np.flatnonzero(self.part[space.rows] == self.part[space.columns])
            inside = inside[np.lexsort((-space.values[inside], space.rows[inside]))]
            rows = space.rows[inside]
            rank = np.arange(len(rows)) - np.searchsorted(rows, rows)
            top_two[rank[rank < 2], rows[rank < 2]] = space.values[inside[rank < 2]]
            self.best_column[rows[rank == 0]] = space.columns[inside[rank == 0]]
        else:
            for members in np.split(order, np.flatnonzero(np.diff(self.part[order])) + 1):
                for indices in iterate_chunks(len(members), len(members)):
                    rows, positions = members[indices], np.arange(len(indices))
                    similarities = space.compute_similarities(rows, members)
                    similarities[positions, indices] = -np.inf
                    best = similarities.argmax(axis=1)
                    self.best_column[rows], top_two[0, rows] = (
                        members[best],
                        similarities[positions, best],
                    )
                    similarities[positions, best] = -np.inf
                    top_two[1, rows] = similarities.max(axis=1)
        is_sender = (top_two > -np.inf) & (self.problem.weights > 0) & ~self.problem.is_forced
        gaps = np.maximum(
            np.where(is_sender, top_two - space.shift, 0) / space.scale, -MAX_SCALED_DISTANCE
        )
        scaled = gaps * self.problem.weights
        self.best, self.second = np.where(is_sender, scaled, float(NO_SECOND_BEST))

    def __call__(self, costs: Floats) -> InitialAvailabilities:
        rate = 1 - self.damping
        preference = np.where(
            self.problem.is_candidate,
            -costs.clip(-MAX_SCALED_DISTANCE, MAX_SCALED_DISTANCE),
            float(NO_SECOND_BEST),
        )
        support = rate * np.maximum(self.best - np.maximum(self.second, preference), 0)
        supports = np.bincount(self.best_column, support, len(costs))
        totals = rate * (preference - self.best) + supports
        column_values, best_values, diagonal_values = (
            (rate * target).astype(np.float32)
            for target in (
                np.minimum(totals, 0),
                np.minimum(totals[self.best_column] - support, 0),
                supports,
            )
        )
        return InitialAvailabilities(
            self.part, column_values, self.best_column, best_values, diagonal_values
        )
