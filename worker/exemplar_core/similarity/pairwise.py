"""Base class for texts and series, whose distances are not a formula over coordinates."""

import copy
from abc import abstractmethod
from typing import Self

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.matrix import MatrixSpace, allocate_square_matrix
from exemplar_core.similarity.space import SolvableSpace, Space, iterate_chunks

DISTANCE_TOLERANCE = 1e-12


class PairwiseSpace(Space):
    """Computes distances on demand. The solver reads a matrix, or a graph under a threshold."""

    max_distance: float = np.inf
    pair_work: float  # cost of one distance, in coordinate differences

    @abstractmethod
    def compute_distances(self, rows: Ints, columns: Ints) -> Floats:
        """Return the distances, shaped (len(rows), len(columns))."""

    @abstractmethod
    def compute_pair_distances(self, rows: Ints, columns: Ints) -> Floats:
        """Return the distance from `rows[i]` to `columns[i]` for each i."""

    @abstractmethod
    def build_graph(self) -> GraphSpace:
        """Return the graph of pairs within `max_distance`."""

    def with_max_distance(self, max_distance: float) -> Self:
        space = copy.copy(self)
        space.max_distance = max_distance
        return space

    def _to_similarities(self, distances: Floats) -> Floats:
        if self.max_distance == np.inf:
            return 0.0 - distances
        is_near = distances <= self.max_distance + DISTANCE_TOLERANCE
        return np.where(is_near, 0.0 - np.minimum(distances, self.max_distance), -np.inf)

    def compute_similarities(self, rows: Ints, columns: Ints) -> Floats:
        return self._to_similarities(self.compute_distances(rows, columns))

    def compute_pair_similarities(self, rows: Ints, columns: Ints) -> Floats:
        return self._to_similarities(self.compute_pair_distances(rows, columns))

    def to_solvable(self) -> SolvableSpace:
        if self.max_distance < np.inf:
            return self.build_graph()
        unique_rows, inverse = self.find_unique_rows()
        n = len(unique_rows)
        matrix, _ = allocate_square_matrix(n, "its distance matrix")
        for rows in iterate_chunks(n, n // 4):
            start, stop = rows[0], rows[-1] + 1
            matrix[start:stop, start:] = distances = self.compute_distances(
                unique_rows[rows], unique_rows[start:]
            )
            matrix[stop:, start:stop] = distances[:, len(rows) :].T
        return MatrixSpace(matrix, is_distance=True).take_with_repeats(inverse)
