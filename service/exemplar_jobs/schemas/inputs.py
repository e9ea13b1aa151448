"""What a job clusters."""

from typing import Annotated, Literal

from pydantic import Field

from exemplar_jobs.schemas.base import RequestModel

type Metric = Literal[
    "sqeuclidean",
    "euclidean",
    "manhattan",
    "cosine",
    "correlation",
    "haversine",
    "gower",
    "jaccard",
    "dtw",
    "levenshtein",
    "jaro_winkler",
    "ngram",
]
type Scale = Literal["auto", "none", "standard", "minmax", "maxabs"]
type Missing = Literal["error", "mean", "drop"]
type ReadAs = Literal[
    "points", "similarity", "distance", "edges", "distance_edges", "similarity_edges", "strings"
]
type Role = Literal["allowed", "never", "always"]

STRING_METRICS = ("levenshtein", "jaro_winkler", "ngram")

Rows = Annotated[list[Annotated[list[float | None], Field(min_length=1)]], Field(min_length=1)]
Amount = Annotated[float, Field(ge=0)]
Pair = Annotated[list[int | str], Field(min_length=2, max_length=2)]
DatasetId = Annotated[str, Field(min_length=1, max_length=100)]
ColumnNames = Annotated[list[str], Field(min_length=1)]


class Edges(RequestModel):
    """A graph as parallel arrays.

    Holds one of `similarity` and `distance`. Self-loops are ignored, repeats keep the closest, and
    an absent pair is forbidden.
    """

    source: list[int | str]
    """One end of each edge: a value from `ids` where that is given, else a row number."""
    target: list[int | str]
    """The other end. With `candidates`, a value from `candidates.ids`; without those, integers
    index the candidates and strings name them in order of first appearance. For `predict`, an item
    of the original job, or one of its candidates."""
    similarity: list[float] | None = None
    """Each edge's similarity. Larger is closer."""
    distance: list[float] | None = None
    """Each edge's distance, at least 0. Smaller is closer, and the similarity is its negative."""
    directed: bool = False
    """If true, the target can be the source's exemplar but not the reverse."""
    n: Annotated[int, Field(ge=1)] | None = None
    """The number of rows. Default: the number of `ids`, or the largest row number plus 1."""


class NewItems(RequestModel):
    """Items to assign, in the form that the job was given.

    Holds exactly one of `points`, `similarity`, `distance`, `edges`, `strings` and `dataset`.
    """

    points: Rows | None = None
    """One row of numbers per item. `null` is a missing value."""
    similarity: Rows | None = None
    """Row i, column k: how good an exemplar k is for i. Larger is closer, and `null` is a forbidden
    pair. It may be asymmetric, and its diagonal does not set the preferences. n x n, or for
    `predict` one row per new item against the n originals. With `candidates`, one column for each
    of those."""
    distance: Rows | None = None
    """As `similarity`, but at least 0, and smaller is closer. The similarity is its negative."""
    edges: Edges | None = None
    """A graph."""
    strings: Annotated[list[str], Field(min_length=1)] | None = None
    """Short texts."""
    dataset: DatasetId | None = None
    """The id of an upload."""
    read_as: ReadAs | None = None
    """What the dataset holds. Default: `points` for tables and dense arrays, `similarity` for a
    sparse matrix, `distance` for PHYLIP; `strings` if the metric compares those, or if the variant
    `auto` gets a table of text; for `predict`, what the job was given. `edges` are similarities,
    but are refused if they plainly hold distances."""
    columns: ColumnNames | None = None
    """The table's columns to cluster on; letter case is ignored. Default: those that describe
    the rows. For edges: source, target and value, by default the first three."""
    id_column: str | None = None
    """The table's column of distinct ids. Default: a column named `id`, another that names each
    row, or a saved row index, if no value repeats."""
    directed: bool | None = None
    """For a dataset read as edges: the target can be the source's exemplar but not the reverse. For
    a matrix: do not mirror a triangle that is all 0 or `null` from the other."""
    ids: list[int | str] | None = None
    """A distinct string or integer for each row."""
    groups: list[int | str] | None = None
    """Each row's group, such as its shop. Each group is clustered on its own."""
    group_column: str | None = None
    """The table's column of groups. For `predict`, the default is the job's."""


class Candidates(RequestModel):
    """The possible exemplars, apart from the rows. The result's `exemplars` index them.

    Beside points it holds `points` or a `dataset`. Beside a matrix or edges, even an empty object
    says that the columns or the targets are the candidates.
    """

    points: Rows | None = None
    """One row of numbers per candidate, with the columns of the input's points."""
    dataset: DatasetId | None = None
    """The id of an upload with a row for each candidate. Its columns are matched to the input's by
    name. Beside a matrix or edges, its ids are matched to the columns' names or to the targets."""
    columns: ColumnNames | None = None
    """The table's columns that stand for the input's, in their order, if the names differ."""
    ids: list[int | str] | None = None
    """A distinct string or integer for each candidate."""
    id_column: str | None = None
    """The table's column of distinct ids. Default: a column that names each row."""
    opening_costs: list[Amount] | None = None
    """What it costs to make each candidate an exemplar, in units of weight times distance."""
    opening_cost_column: str | None = None
    """The table's column of opening costs."""
    capacities: list[Amount | None] | None = None
    """The maximum load of each candidate. `null` is no limit. With `max_load`, the lower
    applies."""
    capacity_column: str | None = None
    """The table's column of capacities. A blank is no limit."""
    roles: list[Role] | None = None
    """For each candidate, whether it may (`allowed`), may not (`never`) or must (`always`) be an
    exemplar."""
    role_column: str | None = None
    """The table's column of roles. A blank is `allowed`."""


class Input(NewItems):
    """What to cluster.

    Holds exactly one of `points`, `similarity`, `distance`, `edges`, `strings` and `dataset`.
    """

    label_column: str | None = None
    """The table's column of true labels."""
    weight_column: str | None = None
    """The table's column of weights."""
    demand_column: str | None = None
    """The table's column of demands."""
    role_column: str | None = None
    """The table's column of exemplar roles. A blank is `allowed`."""
    category_columns: list[str] | None = None
    """Columns of the table to read as categories even though they hold numbers."""
    column_weights: dict[str, Annotated[float, Field(ge=0, le=1e12)]] | None = None
    """A factor for each named column's term in the distance, after scaling. The default is 1, 0
    excludes a column, and a vector's name covers all its elements. For `sqeuclidean`, `euclidean`,
    `manhattan`, `cosine`, `gower` and `ngram`."""
    true_labels: list[int | str] | None = None
    """A known class for each row. It only adds scores, and never affects the clustering."""
    weights: list[Amount] | None = None
    """A weight for each row, which multiplies its similarity to its exemplar. A row of weight 0
    opens no exemplar: it joins the nearest permitted one, or gets -1. Default and quantile
    preferences are multiplied by the mean weight, so the unit does not matter."""
    exemplar_roles: list[Role] | None = None
    """For each row, whether it may (`allowed`), may not (`never`) or must (`always`) be an
    exemplar. `always` counts towards `n_clusters`."""
    demands: list[Amount] | None = None
    """What each row adds to its cluster's load. Default: its weight."""
    candidates: Candidates | None = None
    """The possible exemplars, where they are not the rows."""
    must_link: list[Pair] | None = None
    """Pairs of rows that must share a cluster. A value is an id, or a row number if no id is a
    number."""
    cannot_link: list[Pair] | None = None
    """Pairs of rows that must not share a cluster, written as for `must_link`."""
    must_link_dataset: DatasetId | None = None
    """The id of an upload of two columns, in place of `must_link`."""
    cannot_link_dataset: DatasetId | None = None
    """The id of an upload of two columns, in place of `cannot_link`."""
    metric: Metric | None = None
    """How to compare points or strings; the similarity is minus the distance. Default:
    `sqeuclidean`, `levenshtein` for strings, and for a table `gower` with category columns,
    `haversine` with only latitude and longitude, and `jaccard` with bit strings. `haversine` takes
    latitude and longitude in degrees and gives kilometres. `jaccard` takes rows of 0 and 1. `dtw`
    takes a series in each row, and skips blanks. `ngram` compares names and records, from 0 to 1;
    it is the default for several columns of strings, and under the variant `auto`."""
    scale: Scale | None = None
    """How to scale each column of points. `auto` makes columns in different units comparable, and
    leaves those of similar spread alone. It is the default for a table, unless that holds a vector
    or coordinates, or the request has a `metric`, `textbook`, `candidates` or a value in the data's
    own units. Otherwise the default is `none`. `standard`, `minmax` and `maxabs` are not for
    `haversine`, `gower`, `jaccard` or `dtw`."""
    missing: Missing | None = None
    """What to do with a point that has a missing value: reject it (`error`, the default), use the
    column's `mean` (not with `jaccard`), or `drop` the row, which gets the label -1. `gower`
    accepts blanks: a row that is more than half blank is never an exemplar, and one that is all
    blank gets -1. It does not apply to candidates."""
