"""Result types. Field names match the API's."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.messages import Message


class Notice(NamedTuple):
    """A warning, or an approximation that a job used."""

    code: str
    message: Message


class SearchPoint(NamedTuple):
    preference: float | None
    n_clusters: int
    silhouette: float | None
    cluster_silhouette: float | None
    converged: bool


class Clusters(NamedTuple):
    """One entry per cluster in each array, NaN where undefined."""

    exemplar: Ints
    size: Ints
    weight: Floats
    load: Floats
    mean_similarity: Floats
    min_similarity: Floats
    silhouette: Floats


class Hierarchy(NamedTuple):
    linkage: Floats
    linkage_exemplars: Ints


class GroupSummary(NamedTuple):
    group: int | str
    n_rows: int
    n_clusters: int
    scores: dict[str, float | int | None]
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Model:
    """All that `predict` needs: JSON values (a format version among them) and numeric arrays."""

    settings: dict[str, Any]
    arrays: dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Prediction:
    """Per row, an index into `exemplars` and the similarity to it: -1 and NaN if unassigned."""

    labels: Ints
    similarities: Floats
    exemplars: Ints
    warnings: list[Notice] = field(default_factory=list, kw_only=True)


@dataclass(frozen=True)
class Growth(Prediction):
    """`exemplars` and `model` have the old clusters, and then the new."""

    model: Model
    approximations: list[Notice]


@dataclass(frozen=True)
class Clustering(Prediction):
    """`scores` holds only those that apply; `parameters` holds JSON values by option name."""

    clusters: Clusters
    scores: dict[str, float | int | None]
    converged: bool
    iterations: int
    parameters: dict[str, Any]
    search: list[SearchPoint] | None
    approximations: list[Notice]
    seconds: dict[str, float]
    model: Model
    hierarchy: Hierarchy | None = None
    groups: list[GroupSummary] | None = None
