"""How a job clusters."""

from typing import Annotated, Literal

from pydantic import Field

from exemplar_jobs.schemas.base import RequestModel

type Variant = Literal[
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
type SilhouetteMetric = Literal["euclidean", "sqeuclidean"]
type Objective = Literal["similarity", "coverage"]

MAX_COUNT = 2**31 - 1
Count = Annotated[int, Field(ge=1, le=MAX_COUNT)]
Several = Annotated[int, Field(ge=2, le=MAX_COUNT)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class Parameters(RequestModel):
    """The service picks whatever is left out. A parameter that the variant ignores is refused."""

    preference: float | list[float] | None = None
    """How readily a row becomes an exemplar, in units of similarity: one number, or one per row.
    Higher gives more clusters. Default: the median similarity between rows that differ. For the
    adaptive variants, one number that starts the scan."""
    preference_quantile: Fraction | None = None
    """The preference as a quantile of the similarities: 0 is the minimum, 0.5 the median."""
    n_clusters: Count | None = None
    """Exactly this many clusters, at most the number of possible exemplars. Identical rows count
    once, except with `textbook` or load limits. Give at most one of `preference`,
    `preference_quantile` and `n_clusters`."""
    min_clusters: Several | None = None
    """The minimum number of clusters to search. Default: 2, or the fewest that meet a threshold."""
    max_clusters: Several | None = None
    """The maximum number of clusters to search. Default: the smaller of 4 sqrt(n) and n / 3, but at
    least 10 and twice `min_clusters`; unlimited with `textbook`."""
    min_similarity: float | None = None
    """For similarities and edges: no member is less similar than this to its exemplar."""
    max_distance: Annotated[float, Field(ge=0)] | None = None
    """For points, strings and distances: no member is further than this from its exemplar, in
    the metric's units. A cosine similarity of at least 0.9 is 0.1."""
    outlier_distance: Annotated[float, Field(gt=0)] | None = None
    """For points, strings and distances: a row may be left unassigned, with the label -1, at the
    cost of this distance."""
    objective: Objective | None = None
    """`coverage`, with `n_clusters` and a threshold: maximise the assigned weight, and then the
    similarity. Rows beyond the threshold get -1. Default: `similarity`."""
    min_load: Annotated[float, Field(ge=0)] | None = None
    """The minimum load of a cluster: the sum of its rows' demands, which are by default their
    weights, or 1."""
    max_load: Annotated[float, Field(gt=0)] | None = None
    """The maximum load of a cluster."""
    damping: Annotated[float, Field(ge=0.5, lt=1)] | None = None
    """The fraction of each message that is kept from one iteration to the next. Default: 0.9. For
    the adaptive variants, the initial value, 0.5 by default."""
    max_iter: Count | None = None
    """The maximum number of message-passing iterations. Default: 1,000, or 50,000 for the whole run
    of an adaptive variant."""
    convergence_iter: Count | None = None
    """Stop once the exemplars have stayed the same for this many iterations. Default: 2 / (1 -
    `damping`); 100 with `textbook`; 40 for the adaptive variants."""
    textbook: bool = False
    """Run the published method and nothing else, with `damping` 0.9, `max_iter` 1000 and
    `convergence_iter` 100 by default. Otherwise the service also keeps identical rows together,
    recovers from oscillation and improves the exemplars by local search."""
    effort: Annotated[float, Field(ge=1, le=1000)] | None = None
    """A multiplier of the work spent searching for better exemplars. Default: 1. The search ends
    early if the result is proved optimal. Work is counted, never timed, so results repeat. Above 1
    the job goes to the queue of large jobs. Not with `textbook`."""
    certify: bool = False
    """Also prove a bound on the best possible net similarity. Not for `path` or `auto` with
    forbidden pairs."""
    hierarchy: bool = False
    """Also merge the clusters, two at a time, up to one."""
    silhouette_metric: SilhouetteMetric | None = None
    """For points with the metric `sqeuclidean`: the silhouette's distance. Default: `euclidean`."""
    seed: Annotated[int, Field(ge=0, le=2**32 - 1)] = 0
    """Seeds every random choice. One request gives one answer, at any thread count."""
    n_neighbors: Count | None = None
    """Each row's number of neighbours in the graph. Default: 10."""
    radius: Annotated[float, Field(gt=0)] | None = None
    """The maximum edge length in the neighbour graph."""
    n_partitions: Count | None = None
    """The number of diagonal blocks. Default: sqrt(n) / 2."""
    n_landmarks: Count | None = None
    """The number of rows in each sample. Default: 4,000, or 20 times `n_clusters` if that is
    more."""
    rounds: Count | None = None
    """The number of samples to try. Default: 3."""
    population: Several | None = None
    """The number of preferences in each generation. Default: 12, or 60 up to 1,000 rows."""
    generations: Count | None = None
    """The number of generations. Default: 8."""
    crossover_rate: Fraction | None = None
    """The probability that two parents are crossed. Default: 0.8."""
    mutation_rate: Fraction | None = None
    """The probability that a child mutates. Default: 0.02."""
    margin: Annotated[float, Field(ge=0, le=2)] | None = None
    """The gain in silhouette over the median at which the golden section is kept without a genetic
    search. Default: 0.1."""


class PredictParameters(RequestModel):
    """How new items are assigned."""

    min_similarity: float | None = None
    """For similarities and edges: an item gets -1 if it is less similar than this to its exemplar.
    Default: the job's threshold, if it had one."""
    max_distance: Annotated[float, Field(ge=0)] | None = None
    """For points, strings and distances: an item gets -1 if it is further than this from its
    exemplar, in the units of the job's `similarities`. Default: the job's threshold."""
    grow: bool = False
    """For points and strings: items that fit no exemplar form new clusters, numbered after the old
    ones. The new job can itself be predicted from."""
