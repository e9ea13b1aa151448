"""A matrix of rows against candidates, read as one space in which the candidates come last."""

import copy
from typing import Self

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.similarity.edge_lists import build_bipartite_graph
from exemplar_core.similarity.matrix import MatrixView
from exemplar_core.similarity.space import (
    Assignment,
    SolvableSpace,
    Space,
    concatenate_fields,
    find_best_columns,
    iterate_chunks,
)


class RectangleSpace(Space):
    """Edges go only from a row to a candidate. The matrix is never copied."""

    def __init__(self, values: Floats, is_distance: bool) -> None:
        self.view = view = MatrixView(values, is_distance, -np.inf)
        self.n = sum(values.shape)
        # Relative to the first candidate, so rows are negative and index the matrix from its end.
        self._matrix_indices: Ints = np.arange(self.n) - len(values)
        best = (np.fmin if is_distance else np.fmax).reduce(view.values, axis=None) * view.factor
        self.self_similarity = float(np.fmax(best, 0) if is_distance else np.nan_to_num(best))

    def with_min_similarity(self, similarity: float) -> Self:
        thresholded, view = copy.copy(self), self.view
        thresholded.view = MatrixView(
            view.values, view.factor < 0, max(similarity, view.min_similarity)
        )
        return thresholded

    def take_rows(self, rows: Ints) -> Self:
        subspace = copy.copy(self)
        subspace._matrix_indices, subspace.n = self._matrix_indices[rows], len(rows)
        return subspace

    def compute_similarities(self, rows: Ints, columns: Ints) -> Floats:
        rows, columns = self._matrix_indices[rows], self._matrix_indices[columns]
        cells = self.view.values[np.minimum(rows, -1)].take(np.maximum(columns, 0), axis=1)
        similarities = self.view.to_similarities(cells)
        similarities[rows >= 0] = similarities[:, columns < 0] = -np.inf
        return similarities

    def compute_pair_similarities(self, rows: Ints, columns: Ints) -> Floats:
        rows, columns = self._matrix_indices[rows], self._matrix_indices[columns]
        cells = self.view.values[np.minimum(rows, -1), np.maximum(columns, 0)]
        return np.where((rows < 0) & (columns >= 0), self.view.to_similarities(cells), -np.inf)

    def find_nearest_exemplars(self, exemplars: Ints) -> Assignment:
        """Chunks are sized by the matrix width, because full matrix rows are read."""
        parts = iterate_chunks(self.n, max(len(exemplars), self.view.values.shape[1]))
        return Assignment(
            *concatenate_fields(
                find_best_columns(self.compute_similarities(rows, exemplars)) for rows in parts
            )
        )

    def to_solvable(self) -> SolvableSpace:
        return build_bipartite_graph(
            self,
            np.flatnonzero(self._matrix_indices < 0),
            np.flatnonzero(self._matrix_indices >= 0),
        )
