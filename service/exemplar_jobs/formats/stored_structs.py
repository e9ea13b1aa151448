"""The structs that are serialized into Redis, blobs and model files.

Stored data must open in later releases. Classes and attributes can be renamed freely, but never a
`field(name=...)` or a stored value, and a new field needs a default.
"""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, field

from exemplar_jobs.formats.packing import FORMAT_VERSION
from exemplar_jobs.schemas.messages import Message, MessagePart, serialize_message

type Id = int | str
type Content = Literal["times", "vectors", "bits", "booleans", "nested", "durations", "points"]
type AxisOrder = Literal["lat_lon", "lon_lat", "unknown"]

MATRIX_KINDS = ("similarity", "distance")
ROLE_CODES = {"allowed": 0, "never": 1, "always": 2}
PAIR_CONSTRAINTS = ("must_link", "cannot_link")
# The names of the candidates' arrays start with this.
CANDIDATES_PREFIX = "candidates."


class WarningMessage(Struct, frozen=True, omit_defaults=True):
    """A warning for the user."""

    code: str = field(name="code")
    message: str = field(name="message")
    parts: list[MessagePart] | None = field(name="parts", default=None)

    @classmethod
    def from_message(cls, code: str, message: Message) -> WarningMessage:
        return cls(code, *serialize_message(message))


class NonFiniteLocations(Struct, omit_defaults=True):
    """The location of the first NaN and of each first infinity, formatted for an error message."""

    missing: str | None = field(name="missing", default=None)
    plus_infinity: str | None = field(name="plus_infinity", default=None)
    minus_infinity: str | None = field(name="minus_infinity", default=None)


class ColumnMetadata(Struct):
    """The fields of the API's `Column`, and the statistics that feature selection uses."""

    name: str = field(name="name")
    type: Literal["number", "text", "mixed", "empty"] = field(name="type")
    n_missing: int = field(name="n_missing")
    identifies_rows: bool = field(name="identifies_rows", default=False)
    problem: str | None = field(name="problem", default=None)
    is_distinct: bool = field(name="is_distinct", default=False)
    is_constant: bool = field(name="is_constant", default=False)
    is_saved_index: bool = field(name="is_saved_index", default=False)
    max_text_length: int = field(name="longest", default=0)
    missing_spellings: list[str] = field(name="missing_spellings", default_factory=list)
    non_finite: NonFiniteLocations = field(name="oddities", default_factory=NonFiniteLocations)
    holds: Content | None = field(name="holds", default=None)
    length: int = field(name="length", default=0)
    """The number of values per cell, if the column holds vectors, bits or points."""
    n_distinct: int = field(name="n_distinct", default=0)
    """The number of distinct strings, ignoring case."""
    is_row_counter: bool = field(name="counts_rows", default=False)
    is_named_index: bool = field(name="is_named_index", default=False)
    has_fractions: bool = field(name="has_fractions", default=False)
    axis_order: AxisOrder | None = field(name="axis_order", default=None)
    """Set where each cell holds a latitude and a longitude."""
    suspected_code: str | None = field(name="suspected_code", default=None)
    """The error for a job that uses this feature, if a number looks like a missing-value code."""
    problem_parts: list[MessagePart] | None = field(name="problem_parts", default=None)
    suspected_code_parts: list[MessagePart] | None = field(
        name="suspected_code_parts", default=None
    )


class DatasetHeader(Struct):
    kind: Literal["table", "array", "sparse"] = field(name="kind")
    n_rows: int = field(name="n_rows")
    n_columns: int = field(name="n_columns")
    column_details: list[ColumnMetadata] = field(name="column_details", default_factory=list)
    has_header: bool = field(name="has_header", default=False)
    skipped_rows: int = field(name="skipped_rows", default=0)
    warnings: list[WarningMessage] = field(name="warnings", default_factory=list)
    non_finite: NonFiniteLocations = field(name="oddities", default_factory=NonFiniteLocations)
    n_values: int = field(name="n_values", default=0)
    """The number of stored values of a sparse matrix."""
    first_line: int | None = field(name="first_line", default=None)
    """The line number of the first row, for a text file."""
    day_first: bool | None = field(name="day_first", default=None)
    read_as: str | None = field(name="read_as", default=None)
    """The input kind, if the file format specifies it."""
    format: int = field(name="format", default=FORMAT_VERSION)
    min_year: int | None = field(name="min_year", default=None)
    similarity_evidence: str | None = field(name="similarity_evidence", default=None)
    """Why the values seem to be similarities, although `read_as` is "distance"."""


class ColumnRoles(Struct, omit_defaults=True):
    """The index of the column that has each role."""

    features: list[int] = field(name="features")
    categories: list[int] = field(name="categories", default_factory=list)
    id: int | None = field(name="id", default=None)
    label: int | None = field(name="label", default=None)
    weight: int | None = field(name="weight", default=None)
    role: int | None = field(name="role", default=None)
    row_names: int | None = field(name="row_names", default=None)
    """The names that a matrix's columns are matched to, even where `ids` replaces them."""
    is_id_stated: bool = field(name="is_id_stated", default=False)
    demand: int | None = field(name="demand", default=None)
    opening_cost: int | None = field(name="opening_cost", default=None)
    capacity: int | None = field(name="capacity", default=None)
    group: int | None = field(name="group", default=None)
    swaps_axes: bool = field(name="swaps_axes", default=False)
    """Whether the one feature holds longitude and latitude, which haversine takes in reverse."""


class InputSchema(Struct):
    """The kind, shape and preprocessing of a job's input. `predict` is checked against it."""

    kind: str = field(name="kind")
    n_rows: int | None = field(name="n_rows")
    """None for an edge table, whose rows are known only once it is read."""
    n_columns: int = field(name="n_columns", default=0)
    metric: str | None = field(name="metric", default=None)
    scale: str = field(name="scale", default="none")
    missing: str = field(name="missing", default="error")
    directed: bool = field(name="directed", default=False)
    is_sparse: bool = field(name="is_sparse", default=False)
    has_forbidden_pairs: bool = field(name="has_forbidden_pairs", default=False)
    column_names: list[str] | None = field(name="column_names", default=None)
    category_names: list[str] = field(name="category_names", default_factory=list)
    has_distance_edges: bool = field(name="has_distance_edges", default=False)
    has_candidates: bool = field(name="has_candidates", default=False)
    n_candidates: int | None = field(name="n_candidates", default=None)
    """None if the candidates are an edge table's targets, which are known only once it is read."""
    column_weights: list[float] | None = field(name="column_weights", default=None)
    """One weight for each of `column_names`."""
    has_groups: bool = field(name="has_groups", default=False)
    group_column: str | None = field(name="group_column", default=None)
    has_threshold: bool | None = field(name="has_threshold", default=None)
    """None for a job of format 1, which did not record it."""
    format: int = field(name="format", default=FORMAT_VERSION)
    checks_missing_codes: bool = field(name="checks_missing_codes", default=False)
    """Whether new rows are checked for missing-value codes such as -999. False in older models."""

    @property
    def is_distance(self) -> bool:
        """Whether the values of a matrix or of edges are distances."""
        return self.kind == "distance" or self.has_distance_edges

    @property
    def is_similarity(self) -> bool:
        return self.kind in ("similarity", "edges") and not self.is_distance

    @property
    def n_targets(self) -> int | None:
        """The number of possible exemplars, which matrix columns and edge targets refer to."""
        return self.n_candidates if self.has_candidates else self.n_rows

    @property
    def description(self) -> str:
        if self.kind != "edges":
            return self.kind
        return f"edges of {'distances' if self.is_distance else 'similarities'}"

    @property
    def accepts_blanks(self) -> bool:
        return self.missing != "error" or self.metric in ("gower", "dtw")


class JobSpec(Struct):
    """A job's description, without its arrays."""

    schema: InputSchema = field(name="form")
    variant: str = field(name="variant", default="ap")
    parameters: dict[str, Any] = field(name="parameters", default_factory=dict)
    columns: ColumnRoles | None = field(name="columns", default=None)
    has_non_finite: bool = field(name="has_oddities", default=False)
    """Whether an uploaded matrix has cells that are blank, NaN or infinite."""
    is_predict: bool = field(name="is_predict", default=False)
    warnings: list[WarningMessage] = field(name="warnings", default_factory=list)
    is_condensed: bool = field(name="is_condensed", default=False)
    """Whether the dataset lists one triangle of the matrix, row by row."""
    rejects_distance_edges: bool = field(name="may_hold_distances", default=False)
    """Whether to reject edges that look like distances, as `read_as` did not say similarities."""
    rejects_named_matrix: bool = field(name="may_be_matrix", default=False)
    """Whether to reject a table whose column names are its row ids, as `read_as` is unset."""
    mirrors_triangle: bool = field(name="may_be_triangle", default=False)
    """Whether to make a sparse matrix undirected if all its values lie in one triangle."""
    max_rows: int | None = field(name="max_rows", default=None)
    """The row limit of an edge table, which the worker checks."""
    rejects_leading_ids: bool = field(name="may_start_with_ids", default=False)
    """Whether to reject a rectangular matrix whose first column looks like row ids."""
    candidates: JobSpec | None = field(name="candidates", default=None)
    """The candidates, described as points. For a matrix or edges they have no columns."""

    @property
    def is_rectangular(self) -> bool:
        """Whether a matrix's columns, or the targets of edges, are other items than the rows."""
        return self.is_predict or self.schema.has_candidates


class ModelHeader(Struct):
    """A fitted model. `arrays` is stored empty, and the arrays follow the header."""

    settings: dict[str, Any] = field(name="settings")
    arrays: dict[str, Any] = field(name="arrays")
    n_rows: int = field(name="n_rows")
    """The number of fitted rows, or of candidates if there were any."""
    is_graph: bool = field(name="is_graph")
    vocabularies: dict[int, list[str]] = field(name="vocabularies")
    exemplar_ids: list[Id] | None = field(name="exemplar_ids")
    exemplar_strings: list[str] | None = field(name="exemplar_strings")
    ids: list[Id] | None = field(name="ids")
    """The ids of those `n_rows`, for input kinds whose new items refer to them."""
    groups: list[Id] | None = field(name="groups", default=None)


class ExportHeader(Struct):
    """The header of a job that exports a table or a model."""

    table: str = field(name="table", default="rows")
    format: str = field(name="format", default="csv")
    columns: list[str] | None = field(name="columns", default=None)
    n_clusters: int | None = field(name="n_clusters", default=None)
    fitted: JobSpec | None = field(name="fitted", default=None)
    """The source job's header, if its model is exported."""


class SubmissionContext(Struct):
    """The route and owner of a request. Stored idempotency digests cover its exact JSON."""

    route: Literal["job", "batch", "predict", "model"] = field(name="kind")
    owner: str = field(name="owner")
    parent_id: str | None = field(name="parent_id", default=None)
    ttl_seconds: int | UnsetType = field(name="ttl_seconds", default=UNSET)
