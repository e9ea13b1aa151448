"""What a job that succeeded returns."""

from typing import Any

from pydantic import Field

from exemplar_jobs.schemas.base import ResponseModel
from exemplar_jobs.schemas.messages import MessagePart

type UsedParameters = dict[str, Any]
type RowValues = dict[str, Any]
type StageSeconds = dict[str, float]


class Notice(ResponseModel):
    """A warning about a file or a result.

    Codes:

    - `rows_skipped`, `totals_skipped`: A title, further header rows, empty rows, or rows of totals
      or other statistics were skipped.
    - `rows_padded`: The rows form a triangle, and were padded with blanks.
    - `header_assumed`: The first row was inferred to be names, or data. `header` overrides this.
    - `encoding_assumed`: The file is not UTF-8, and was read as cp1252.
    - `sheets_ignored`: The workbook's other sheets are far smaller, and were not read.
    - `columns_renamed`: A repeated column name got its position appended.
    - `columns_ignored`: Columns were excluded from the features, for the reason given.
    - `looks_like_coordinates`: Latitude and longitude are features among others, so the metric is
      not `haversine`.
    - `triangle_mirrored`: A matrix's empty triangle was filled from the other.
    - `forbidden_pairs`: A matrix has blank, NaN or infinite cells, which are forbidden pairs.
    - `similar_ids`: Two ids in a list of distances to candidates differ only in case or a final
      point. They count as two.
    - `unweighted_edges`: The edges have no values, so each counts as 1.
    - `not_converged`: The messages did not converge within `max_iter`.
    - `no_groups`: `auto` found no natural groups, so the rows form one cluster.
    - `faint_groups`: `auto`'s groups overlap, and are only slightly tighter than chance.
    - `looks_like_sentences`: `auto` compared sentences by spelling. Cluster their embeddings to
      find topics.
    - `all_singletons`: No two different rows share a cluster.
    - `looks_like_distance`, `looks_like_similarity`: The matrix was sent as one kind and looks like
      the other.
    - `unscaled_columns`: One column's range is over 50 times the typical one, and `scale` is
      `none`.
    - `unassigned_rows`: Some rows have the label -1, though the request did not allow outliers.
    - `not_worth_opening`: With `outlier_distance`, leaving every row unassigned would cost less
      than the one open exemplar.
    - `small_group`: A group has fewer distinct rows than `n_clusters`, and gets a cluster for each.
    - `unassigned_groups`: A group has no weight or no possible exemplar, so its rows get -1.
    - `unknown_groups`: `predict` got a group that the fit did not have, so its rows get -1.
    - `rules_not_applied`: `predict` ignored the fit's load limits or pair constraints.
    - `renamed_exemplars`: After `grow`, a new exemplar had an earlier one's id, and got `@` and its
      number appended.
    """

    code: str
    """A stable name, such as `not_converged`, `all_singletons` or `unscaled_columns`."""
    message: str
    """What was noticed and what to do about it."""
    parts: list[MessagePart] | None = Field(default=None, exclude_if=lambda parts: parts is None)
    """`message` in pieces, for a client with its own names for the fields. Absent if plain text."""


class Approximation(ResponseModel):
    """An approximation that may have changed a job's result or a score."""

    code: str
    """A stable name, such as `coarse_level`, `neighbor_graph` or `sampled_silhouette`."""
    message: str
    """What was done."""


class Trait(ResponseModel):
    """One way in which a cluster differs from the whole input."""

    column: str
    """The column's name, or its number."""
    category: str | None = None
    """For a column of categories: the one that the cluster has more of."""
    word: str | None = None
    """For a column of text: a word that more of the cluster's rows have."""
    is_date: bool = False
    """Whether the two values are days since 1970."""
    value: float | None
    """The cluster's weighted mean, or the fraction of its weight with the category or word."""
    overall: float | None
    """The same for the whole input."""


class Cluster(ResponseModel):
    """A summary of one cluster. Only the 10,000 heaviest have the last four fields."""

    exemplar: int
    """The exemplar's row number, or its number among the `candidates`."""
    size: int
    """The number of rows, with the exemplar if that is a row."""
    weight: float | None
    """The sum of its rows' weights."""
    load: float | None = None
    """The sum of its rows' demands, which are by default their weights."""
    mean_similarity: float | None
    """The members' mean similarity to the exemplar."""
    min_similarity: float | None
    """The similarity of the member furthest from the exemplar."""
    silhouette: float | None
    """The mean silhouette of its rows."""
    group: int | str | None = None
    """With groups: the one that its rows are of."""
    weighted_similarity: float | None = None
    """The members' mean similarity to the exemplar, by their weights."""
    name: str | None = None
    """What a person would call the exemplar: its text, a column that names it, or its id."""
    values: RowValues | None = None
    """The exemplar's own cells by column. Vectors, matrices and more than 64 features are omitted,
    and text is cut at 1,000 characters."""
    profile: list[Trait] | None = None
    """Up to three traits that most set it apart, ranked by their difference in standard deviations.
    A category or word must occur in a fifth of the cluster."""


class Scores(ResponseModel):
    """The quality of a clustering, without its unassigned rows. `null` where undefined."""

    net_similarity: float | None = None
    """What Affinity Propagation maximises: each other row's weighted similarity to its exemplar,
    plus the exemplars' preferences. With `n_clusters`, a search or the fewest clusters, the
    request implies no preference, so none is added."""
    covered_weight: float | None = None
    """The fraction of the weight that is assigned to a cluster, from 0 to 1."""
    silhouette: float | None = None
    """The mean silhouette over rows, from -1 to 1. Higher is better. It uses the job's metric
    without its threshold; for similarities, the highest value minus the similarity. `null` if some
    pair has no value."""
    cluster_silhouette: float | None = None
    """The mean of the clusters' mean silhouettes."""
    silhouette_sample_size: int | None = None
    """The number of rows sampled for the silhouettes, above 10,000 distinct rows."""
    davies_bouldin: float | None = None
    """The Davies-Bouldin index. Lower is better. Euclidean, on the scaled columns; only for points,
    and not for `haversine` or `gower`."""
    calinski_harabasz: float | None = None
    """The Calinski-Harabasz index, under the same conditions. Higher is better."""
    f_measure: float | None = None
    """With true labels: each class's best F1 against a cluster, weighted by its size."""
    fowlkes_mallows: float | None = None
    """With true labels: the Fowlkes-Mallows index."""
    adjusted_rand: float | None = None
    """With true labels: the adjusted Rand index."""
    normalized_mutual_info: float | None = None
    """With true labels: the normalised mutual information."""
    upper_bound: float | None = None
    """With `certify`: no choice of exemplars has a higher net similarity. Where no preference
    counts, that is among choices of as many exemplars."""
    optimality_gap: float | None = None
    """With `certify`: the bound's distance from `net_similarity`, as a fraction of that."""
    min_clusters_bound: int | None = None
    """With `certify`, when seeking the fewest clusters: a lower bound on their number."""


class Group(ResponseModel):
    """One of the groups that were each clustered on their own."""

    group: int | str
    """Its name."""
    n_rows: int
    """Its number of rows."""
    n_clusters: int
    """Its number of clusters."""
    scores: Scores
    """The quality of its clustering."""
    parameters: UsedParameters
    """The parameter values used for it."""


class SearchPoint(ResponseModel):
    """One clustering that a search tried."""

    preference: float | None
    """The preference at which it was found; `null` if it was sought by its number of clusters."""
    n_clusters: int
    """Its number of clusters."""
    silhouette: float | None
    """Its mean silhouette over rows."""
    cluster_silhouette: float | None
    """The mean of its clusters' mean silhouettes."""
    converged: bool
    """Whether its message passing converged; true if it needed none."""


class Result(ResponseModel):
    """A clustering. That of a `predict` or `model` job has only the fields up to `warnings`."""

    labels: list[int]
    """For each input row, an index into `exemplars`, or -1 if the row is unassigned. A row without
    edges is its own cluster, unless its role is `never`."""
    similarities: list[float | None]
    """For each input row, its similarity to its exemplar; `null` where there is none. An exemplar's
    own entry is 0 for distances, and otherwise the input's highest similarity."""
    exemplars: list[int]
    """The exemplars' row numbers, ascending, from 0. With `candidates`, their numbers there.
    After `grow`, the new rows count on from the original job's."""
    exemplar_ids: list[int | str] | None = None
    """The exemplars' ids, where the input has ids. With `candidates`, the ids of those."""
    exemplar_strings: list[str] | None = None
    """The exemplars' texts, where strings were clustered."""
    n_clusters: int
    """The number of clusters."""
    ids: list[int | str] | None = None
    """Each row's id, where the rows come from the ends of an edge list."""
    columns: list[str] | None = None
    """The table's columns that were clustered on."""
    id_column: str | None = None
    """The table's column that gave the ids."""
    warnings: list[Notice]
    """Warnings about the input or the result."""
    approximations: list[Approximation] | None = None
    """Each approximation that the job used. Empty if it used none."""
    clusters: list[Cluster] | None = None
    """A summary of each cluster, in the order of `exemplars`."""
    scores: Scores | None = None
    """The quality of the clustering."""
    converged: bool | None = None
    """Whether the message passing converged."""
    iterations: int | None = None
    """The iterations of message passing behind this clustering; 0 if it needed none."""
    parameters: UsedParameters | None = None
    """The values used, with `metric` and `scale`. `damping`, `max_iter`, `convergence_iter` and
    `n_partitions` are absent if no messages passed. `preference` gives this clustering when it is
    sent in place of whatever set the number of clusters; it is `null` where no value is known to do
    that."""
    search: list[SearchPoint] | None = None
    """For the variants that search, every clustering tried."""
    linkage: list[list[float]] | None = None
    """With `hierarchy`: the merges in SciPy's linkage format, whose leaves are the clusters. Each
    has the two nodes that merge, their height, and the number of clusters below it."""
    linkage_exemplars: list[int] | None = None
    """With `hierarchy`: each merge's exemplar, which is one of `exemplars`."""
    groups: list[Group] | None = None
    """With groups: a summary of each."""
    seconds: StageSeconds | None = None
    """The time spent in each stage."""
