"""Lengths between rows, whatever the kind of input."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.similarity.matrix import MatrixSpace, allocate_square_matrix
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.range_search import supports_tree_search
from exemplar_core.similarity.space import Space, iterate_chunks

_LANDMARKS, _AXES = 256, 32
# Squared distances break the triangle inequality in a good share of near triples. A mere
# dissimilarity breaks it in few, or only just.
_BROKEN_SHARE, _BROKEN_BY = 0.02, 1.2
# Far beyond any length that matters, and its square still fits a float32.
_LONGEST = 1e15


def _evenly(n: int, most: int) -> Ints:
    return np.unique(np.linspace(0, n - 1, most).astype(np.int64))


@dataclass(eq=False)
class Ruler:
    """Every pair of the space's rows must have a similarity."""

    space: Space

    @cached_property
    def _scale_and_power(self) -> tuple[float, float]:
        """A typical gap below the highest similarity, and the power that makes gaps lengths."""
        space, probes = self.space, _evenly(self.space.n, 64)
        gaps = space.self_similarity - space.compute_similarities(probes, probes)
        scale = float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0
        if isinstance(space, PointSpace):
            return scale, 1 / (space.metric_spec.degree or 1)
        np.fill_diagonal(gaps, 0)
        detours = (gaps[:, :, None] + gaps).min(axis=1)
        return scale, 0.5 if np.mean(gaps > _BROKEN_BY * detours) > _BROKEN_SHARE else 1.0

    def lengths(self, similarities: Floats) -> Floats:
        scale, power = self._scale_and_power
        gaps = np.maximum(self.space.self_similarity - similarities, 0) / scale
        return np.asarray(np.minimum(gaps**power, _LONGEST))

    def between(self, rows: Ints, columns: Ints) -> Floats:
        return self.lengths(self.space.compute_similarities(rows, columns))

    def nearest(self, rows: Ints, columns: Ints, count: int) -> tuple[Ints, Floats]:
        """[row, rank]: the places of the nearest columns, nearest first, and the lengths."""
        if supports_tree_search(self.space):
            places, similarities = self.space.find_k_nearest(columns, count, rows)
            return places, self.lengths(similarities)
        found = self.space.compute_similarities(rows, columns)
        if count == 1:
            places = found.argmax(axis=1)[:, None]
        else:
            places = np.argpartition(-found, count - 1, axis=1)[:, :count]
            ranks = np.argsort(-np.take_along_axis(found, places, 1), axis=1, kind="stable")
            places = np.take_along_axis(places, ranks, 1)
        return places, self.lengths(np.take_along_axis(found, places, 1))

    def among(self, rows: Ints) -> Ruler:
        """For these rows alone. Unless boxes make searches quick, it holds all their lengths."""
        if supports_tree_search(self.space):
            return Ruler(self.space.take_rows(rows))
        lengths, _ = allocate_square_matrix(len(rows), "the distances of a sample")
        for part in iterate_chunks(len(rows), len(rows)):
            lengths[part] = self.between(rows[part], rows)
        np.fill_diagonal(lengths, 0)
        ruler = Ruler(MatrixSpace(np.minimum(lengths, lengths.T), is_distance=True))
        ruler._scale_and_power = 1.0, 1.0
        return ruler

    def coordinates(self, rows: Ints) -> Floats:
        """Points with about these rows' lengths between them, up to a factor: their own, or else
        by classical scaling on landmarks (de Silva and Tenenbaum 2004)."""
        if isinstance(self.space, PointSpace) and self.space.metric_spec.is_norm:
            offsets = self.space.values[rows] - np.median(self.space.values[rows[:256]], axis=0)
            sizes = np.abs(offsets).max(axis=1)
            unit = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
            return np.asarray(np.clip(offsets / unit, -_LONGEST, _LONGEST))
        places = _evenly(len(rows), _LANDMARKS)
        squares = self.between(rows, rows[places]) ** 2
        squares[rows[:, None] == rows[places]] = 0
        products = squares[places].mean(axis=0) - squares
        products -= products.mean(axis=1, keepdims=True)
        spreads, axes = np.linalg.eigh((products[places] + products[places].T) / 2)
        kept = np.flatnonzero(spreads > 1e-9 * spreads[-1])[-_AXES:]
        if not len(kept):
            return np.zeros((len(rows), 1))
        return np.asarray(products @ (axes[:, kept] / np.sqrt(spreads[kept])))
