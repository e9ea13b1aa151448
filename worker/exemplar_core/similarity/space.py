"""The interface that every source of similarities implements."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime.seeding import create_generator
from exemplar_core.similarity.tiles import MAX_SCALED_DISTANCE, Tiles, find_tile_maxima

# Relative difference below which two similarities count as equal.
TIE_TOLERANCE = 1e-11
_CHUNK_CELLS = 1 << 19


class Assignment(NamedTuple):
    """Per row: an index into the exemplars and the similarity to it, or -1 and NaN."""

    labels: Ints
    similarities: Floats

    def assign_exemplars(self, exemplars: Ints, self_similarity: float) -> Assignment:
        """Assign each exemplar to its own cluster, in place."""
        self.labels[exemplars] = np.arange(len(exemplars))
        self.similarities[exemplars] = self_similarity
        return self


def iterate_chunks(n: int, width: int, min_size: int = 256) -> Iterator[Ints]:
    """Yield range(n) in chunks small enough that `width` values per index stay in cache."""
    size = max(_CHUNK_CELLS // max(width, 1) // 16 * 16, min_size)
    return (np.arange(start, min(start + size, n)) for start in range(0, n, size))


def find_best_columns(similarities: Floats) -> Assignment:
    """Return each row's most similar column. Ties go to the lowest index."""
    best = similarities.max(axis=1)
    tie_threshold = np.maximum(best - TIE_TOLERANCE * np.abs(best), np.finfo(np.float64).min)
    labels = (similarities >= tie_threshold[:, None]).argmax(axis=1)
    has_edge = best > -np.inf
    return Assignment(np.where(has_edge, labels, -1), np.where(has_edge, best, np.nan))


def estimate_scale(gaps: Floats, top: float) -> float:
    """Return a scale for similarities that are `gaps` below `top`, capped to avoid overflow."""
    return min(float(np.median(gaps)) if len(gaps) else abs(top) or 1.0, 1e280)


def concatenate_fields(parts: Iterable[tuple[Any, ...]]) -> list[Any]:
    """Concatenate tuples of arrays position by position."""
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def find_first_occurrences(keys: Ints) -> Ints:
    """Return the index of each key's first occurrence."""
    sorted_keys = np.sort(keys)
    if (sorted_keys[1:] != sorted_keys[:-1]).all():
        return np.arange(len(keys))
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]


class Space(ABC):
    """Similarities between `n` rows, in float64; -inf for a forbidden pair."""

    n: int
    self_similarity: float = 0.0  # an upper bound on every pair's similarity
    # frequency of each row's exact text; breaks ties among duplicates
    text_frequencies: Ints | None = None

    @abstractmethod
    def take_rows(self, rows: Ints) -> Self:
        """Return the subspace of `rows`, in that order."""

    @abstractmethod
    def compute_similarities(self, rows: Ints, columns: Ints) -> Floats:
        """Return the similarities, shaped (len(rows), len(columns))."""

    @abstractmethod
    def compute_pair_similarities(self, rows: Ints, columns: Ints) -> Floats:
        """Return the similarity of `rows[i]` to `columns[i]` for each i."""

    def find_first_identical(self) -> Ints:
        """Return, for each row, the index of the first identical row."""
        return np.arange(self.n)

    def find_unique_rows(self) -> tuple[Ints, Ints]:
        """Return the indices of the unique rows, and the inverse index."""
        return np.unique(self.find_first_identical(), return_inverse=True)

    def to_solvable(self) -> SolvableSpace:
        """Return the same similarities in a representation that the solver reads."""
        assert isinstance(self, SolvableSpace)
        return self

    def find_nearest_columns(self, rows: Ints, columns: Ints) -> Assignment:
        """Return the index into `columns` of the most similar column for each of `rows`."""
        parts = iterate_chunks(len(rows), len(columns), 64)
        return Assignment(
            *concatenate_fields(
                find_best_columns(self.compute_similarities(rows[part], columns)) for part in parts
            )
        )

    def find_nearest_exemplars(self, exemplars: Ints) -> Assignment:
        """Return each row's most similar exemplar. An exemplar's own row is no exception."""
        return self.find_nearest_columns(np.arange(self.n), exemplars)

    def assign_rows(self, exemplars: Ints) -> Assignment:
        """Assign each exemplar to itself, and every other row to its most similar exemplar."""
        return self.find_nearest_exemplars(exemplars).assign_exemplars(
            exemplars, self.self_similarity
        )


class SolvableSpace(Space):
    """A space that kernels read as (similarity - shift[row]) / scale, which is at most 0."""

    scale: float
    shift: Floats
    max_similarity: float = 0.0  # an upper bound on the similarity of two different rows

    @property
    @abstractmethod
    def is_complete(self) -> bool:
        """Whether every pair is permitted."""

    def with_scale(self, scale: float) -> Self:
        """Return a shallow copy with another `scale`."""
        space = copy.copy(self)
        for cached in "tiles", "tile_maxima", "by_row", "by_column":
            vars(space).pop(cached, None)
        space.scale = scale
        return space

    @abstractmethod
    def compute_locality_order(self) -> Ints:
        """Return a permutation of the rows that places similar rows together."""

    @abstractmethod
    def compute_max_losses(self) -> Floats:
        """Return, per row, an upper bound on minus the scaled similarity of a permitted pair."""


class DenseSpace(SolvableSpace):
    """A space that kernels read tile by tile."""

    @property
    @abstractmethod
    def tiles(self) -> Tiles: ...

    @abstractmethod
    def build_float64_tiles(self) -> Tiles:
        """Return tiles that `compute_float64_strip` can read. Their float32 strips round those."""

    @cached_property
    def tile_maxima(self) -> Floats:
        return find_tile_maxima(self.tiles)

    def compute_offsets(self, origin: float) -> Floats:
        """Return the per-row offset that makes tile values relative to the similarity `origin`."""
        limit = float(MAX_SCALED_DISTANCE) * self.scale
        return np.asarray(np.clip(self.shift - origin, -limit, limit) / self.scale, np.float32)

    def sample_pairs(self, count: int) -> Floats:
        """Return the similarities of `count` pairs of different rows, sampled with a fixed seed."""
        rng = create_generator()
        rows = rng.integers(self.n, size=count)
        return self.compute_pair_similarities(
            rows, (rows + rng.integers(1, self.n, size=count)) % self.n
        )
