"""Clustering options. The caller has validated them against the variant and the input."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from exemplar_core.interface.arrays import Floats

Variant = Literal[
    "ap",
    "auto",
    "path",
    "minimax",
    "geodesic",
    "adaptive",
    "partition",
    "partition_adaptive",
    "golden_section",
    "genetic",
    "gs_ga",
    "landmark",
]

# Called with (stage, iteration, n_clusters), possibly hundreds of times a second.
type Progress = Callable[[str, int | None, int | None], None]


@dataclass(frozen=True)
class Options:
    """The API's parameters, by the same names. None selects the core's default."""

    variant: Variant = "ap"
    preference: float | Floats | None = None
    preference_quantile: float | None = None
    n_clusters: int | None = None
    min_clusters: int | None = None
    max_clusters: int | None = None
    min_similarity: float | None = None
    max_distance: float | None = None
    outlier_distance: float | None = None
    objective: Literal["similarity", "coverage"] | None = None
    min_load: float | None = None
    max_load: float | None = None
    damping: float | None = None
    max_iter: int | None = None
    convergence_iter: int | None = None
    textbook: bool = False
    effort: float | None = None
    certify: bool = False
    hierarchy: bool = False
    silhouette_metric: Literal["euclidean", "sqeuclidean"] | None = None
    seed: int = 0
    n_neighbors: int | None = None
    radius: float | None = None
    n_partitions: int | None = None
    n_landmarks: int | None = None
    rounds: int | None = None
    population: int | None = None
    generations: int | None = None
    crossover_rate: float | None = None
    mutation_rate: float | None = None
    margin: float | None = None

    @property
    def similarity_threshold(self) -> float | None:
        """The similarity threshold, from `min_similarity` or `max_distance`."""
        return self.min_similarity if self.max_distance is None else -self.max_distance

    @property
    def has_preference(self) -> bool:
        return self.preference is not None or self.preference_quantile is not None
