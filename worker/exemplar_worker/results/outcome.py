"""The part of a stored result that the table and the plots are made from."""

from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from exemplar_jobs.formats import Bytes
from exemplar_jobs.formats.stored_structs import Id


class SearchTrial(msgspec.Struct):
    """One point of a search's curve."""

    n_clusters: int
    silhouette: float | None
    converged: bool


class _StoredResult(msgspec.Struct):
    labels: list[int]
    similarities: list[float | None]
    exemplars: list[int]
    exemplar_ids: list[Id] | None = None
    search: list[SearchTrial] | None = None
    scores: dict[str, float | None] = {}
    exemplar_strings: list[str] | None = None
    linkage: list[list[float]] | None = None
    linkage_exemplars: list[int] | None = None


@dataclass(frozen=True)
class Outcome:
    labels: NDArray[np.int64]
    similarities: NDArray[np.float64]
    exemplars: NDArray[np.int64]
    exemplar_ids: list[Id] | None
    search: list[SearchTrial] | None
    silhouette: float | None
    exemplar_strings: list[str] | None = None
    linkage: NDArray[np.float64] | None = None
    linkage_exemplars: NDArray[np.int64] | None = None

    @classmethod
    def from_json(cls, result: Bytes) -> Self:
        stored = msgspec.json.decode(result, type=_StoredResult)
        return cls(
            np.array(stored.labels, np.int64),
            np.array(stored.similarities, np.float64),
            np.array(stored.exemplars, np.int64),
            stored.exemplar_ids,
            stored.search,
            stored.scores.get("silhouette"),
            stored.exemplar_strings,
            None if stored.linkage is None else np.array(stored.linkage).reshape(-1, 4),
            None if stored.linkage is None else np.array(stored.linkage_exemplars, np.int64),
        )

    @property
    def sizes(self) -> NDArray[np.int64]:
        return np.bincount(self.labels[self.labels >= 0], minlength=len(self.exemplars))
