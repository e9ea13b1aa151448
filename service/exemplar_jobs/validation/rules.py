"""Validates the combinations of fields, parameters, variants and input kinds."""

from typing import Any, get_args

from exemplar_jobs.formats.stored_structs import MATRIX_KINDS, InputSchema
from exemplar_jobs.schemas import Input, Limits
from exemplar_jobs.schemas.inputs import STRING_METRICS
from exemplar_jobs.schemas.messages import Message, join_fields
from exemplar_jobs.schemas.parameters import Variant
from exemplar_jobs.schemas.problems import make_field_error
from exemplar_jobs.validation import planning

SOURCES = ("points", "similarity", "distance", "edges", "strings", "dataset")
TABLE_FIELDS = (
    "columns",
    "id_column",
    "label_column",
    "weight_column",
    "demand_column",
    "role_column",
    "category_columns",
    "column_weights",
    "group_column",
)
COLUMN_FIELD_BY_ARRAY = {
    "ids": "id_column",
    "true_labels": "label_column",
    "weights": "weight_column",
    "demands": "demand_column",
    "exemplar_roles": "role_column",
    "groups": "group_column",
}

WEIGHTED_METRICS = ("sqeuclidean", "euclidean", "manhattan", "cosine", "gower", "ngram")

VARIANTS: tuple[str, ...] = get_args(Variant.__value__)
ADAPTIVE = ("adaptive", "partition_adaptive")
GENETIC = ("genetic", "gs_ga")
SEARCHING = ADAPTIVE + GENETIC
FIXED_PREFERENCE = ("ap", "path", "minimax", "geodesic", "partition", "landmark")
WITH_THRESHOLD = ("ap", "auto", "partition", "golden_section", *SEARCHING)

VARIANTS_BY_PARAMETER = {
    "preference": FIXED_PREFERENCE + ADAPTIVE,
    "preference_quantile": FIXED_PREFERENCE + ADAPTIVE,
    "n_clusters": (*FIXED_PREFERENCE, "auto", "golden_section"),
    "textbook": tuple(name for name in VARIANTS if name != "auto"),
    "min_clusters": SEARCHING,
    "max_clusters": SEARCHING,
    "min_similarity": WITH_THRESHOLD,
    "max_distance": WITH_THRESHOLD,
    "n_partitions": ("partition", "partition_adaptive"),
    "n_neighbors": ("geodesic",),
    "radius": ("geodesic",),
    "n_landmarks": ("landmark",),
    "rounds": ("landmark",),
    "population": GENETIC,
    "generations": GENETIC,
    "crossover_rate": GENETIC,
    "mutation_rate": GENETIC,
    "margin": ("gs_ga",),
}
AUTOMATIC_PREFERENCE = "chooses the preference itself"
NO_RANGE = "does not search a range of counts"
NO_THRESHOLD = "does not assign rows by their direct similarity to every exemplar"
REASONS: dict[str, Message] = {
    "preference": AUTOMATIC_PREFERENCE,
    "preference_quantile": AUTOMATIC_PREFERENCE,
    "n_clusters": t"searches the counts from {'min_clusters':field} to {'max_clusters':field}",
    "min_clusters": NO_RANGE,
    "max_clusters": NO_RANGE,
    "textbook": "has no published method",
    "min_similarity": NO_THRESHOLD,
    "max_distance": NO_THRESHOLD,
}
RANGES = (("min_clusters", "max_clusters"), ("n_clusters", "n_landmarks"), ("min_load", "max_load"))
# The value assumed for `population` or `generations` when only the other is given.
DEFAULT_GENETIC_SIZE = 20


def get_source_field(request: Input) -> str:
    """Return the name of the one field that holds the data, and reject fields that conflict."""
    sources = [name for name in SOURCES if getattr(request, name) is not None]
    if len(sources) != 1:
        listed = " and ".join(sources) or "none"
        raise make_field_error(
            "input", f"must hold exactly one of {', '.join(SOURCES)}; it has {listed}"
        )
    if sources != ["dataset"]:
        for name in ("read_as", *TABLE_FIELDS):
            if getattr(request, name) is not None:
                raise make_field_error(
                    f"input.{name}", f"applies to a dataset, not to {sources[0]}"
                )
        if request.directed and sources[0] not in MATRIX_KINDS:
            raise make_field_error(
                "input.directed",
                t"applies to a dataset or a matrix; for edges, set {'edges.directed':field}",
            )
    for array_field, column_field in COLUMN_FIELD_BY_ARRAY.items():
        if getattr(request, array_field) is not None and getattr(request, column_field) is not None:
            raise make_field_error(
                f"input.{column_field}", t"give either this or {array_field:field}, not both"
            )
    return sources[0]


def get_string_metric(request: Input, variant: str) -> str | None:
    return request.metric or ("ngram" if variant == "auto" else None)


def choose_metric(request: Input, schema: InputSchema, variant: str) -> str | None:
    """Return the metric, after checking that `metric`, `scale` and `missing` suit the input."""
    kind, is_scaled = schema.kind, request.scale not in (None, "none")
    if kind != "points":
        if is_scaled:
            raise make_field_error("input.scale", f"applies to points, not to {kind}")
        if request.missing not in (None, "error"):
            raise make_field_error("input.missing", f"applies to points, not to {kind}")
    if kind == "strings":
        if request.metric not in (None, *STRING_METRICS):
            raise make_field_error(
                "input.metric", "strings take ngram, levenshtein or jaro_winkler"
            )
        default = "levenshtein" if schema.n_columns == 1 else "ngram"
        return get_string_metric(request, variant) or default
    if kind != "points":
        if request.metric is not None:
            raise make_field_error("input.metric", f"{kind} input already says how close rows are")
        return None
    if request.metric in STRING_METRICS:
        raise make_field_error("input.metric", f"{request.metric} compares strings, not points")
    metric = (
        request.metric or schema.metric or ("gower" if schema.category_names else "sqeuclidean")
    )
    is_scaled = is_scaled and request.scale != "auto"  # `auto` skips the metrics below
    if is_scaled and metric == "dtw":
        raise make_field_error(
            "input.scale", "dtw pairs values of different columns, so scale each series"
        )
    if request.missing not in (None, "error") and metric == "dtw":
        raise make_field_error(
            "input.missing", "dtw skips blanks itself, so series may differ in length"
        )
    if is_scaled and metric == "haversine":
        raise make_field_error("input.scale", "haversine needs unscaled degrees")
    if is_scaled and metric == "jaccard":
        raise make_field_error("input.scale", "jaccard needs unscaled zeros and ones")
    if request.missing == "mean" and metric == "jaccard":
        message = (
            t"jaccard needs zeros and ones, which a mean is not; use {'missing', 'drop':field}"
        )
        raise make_field_error("input.missing", message)
    if is_scaled and metric == "gower":
        advice = t"; it is the default for category columns, so omit those or set {'metric':field}"
        message = t"the metric gower scales each column itself"
        raise make_field_error("input.scale", message if request.metric else message + advice)
    return metric


def check_metric_columns(schema: InputSchema) -> None:
    if schema.column_weights and schema.metric not in WEIGHTED_METRICS:
        message = f"{schema.metric} is no sum over columns; weights are for"
        raise make_field_error("input.column_weights", f"{message} {', '.join(WEIGHTED_METRICS)}")
    if schema.metric == "dtw" and schema.category_names:
        raise make_field_error(
            "input.metric", "dtw needs numbers, and some columns hold categories"
        )
    if schema.metric == "haversine" and (schema.n_columns != 2 or schema.category_names):
        message = "haversine needs exactly 2 numeric columns, latitude and longitude"
        raise make_field_error("input.metric", f"{message}; the input has {schema.n_columns}")
    if schema.metric == "correlation" and schema.n_columns < 2 and not schema.category_names:
        raise make_field_error("input.metric", "correlation needs at least 2 columns")


def check_parameters(variant: str, params: dict[str, Any], limits: Limits) -> None:
    """Run the checks that do not depend on the input."""
    for name in params:
        if variant not in (variants := VARIANTS_BY_PARAMETER.get(name, VARIANTS)):
            reason = REASONS.get(name, "would ignore it")
            message = t"the variant {variant} {reason}; {name:field} is for {', '.join(variants)}"
            raise make_field_error(f"parameters.{name}", message)
    if "effort" in params and "textbook" in params:
        message = t"sets the length of the local search, which {'textbook':field} omits"
        raise make_field_error("parameters.effort", message)
    exclusive = [
        name for name in ("preference", "preference_quantile", "n_clusters") if name in params
    ]
    if len(exclusive) > 1:
        message = (
            t"{join_fields(exclusive, ' and ')} each set the number of clusters; give only one"
        )
        raise make_field_error(f"parameters.{exclusive[-1]}", message)
    if variant in ADAPTIVE and isinstance(params.get("preference"), list):
        message = t"the variant {variant} scans one shared preference; give a single number"
        raise make_field_error("parameters.preference", message)
    for low, high in RANGES:
        if low in params and high in params and params[low] > params[high]:
            message = (
                t"must be at least {low:field}, which is {params[low]:,}; got {params[high]:,}"
            )
            raise make_field_error(f"parameters.{high}", message)
    for name in ("max_iter", "convergence_iter"):
        limits.check("max_iterations", params.get(name, 0), f"parameters.{name}", "iterations")
    limits.check("max_search_runs", params.get("rounds", 0), "parameters.rounds", "rounds")
    if sizes := [name for name in ("population", "generations") if name in params]:
        n_runs = params[sizes[0]] * (params[sizes[1]] if sizes[1:] else DEFAULT_GENETIC_SIZE)
        limits.check("max_search_runs", n_runs, f"parameters.{sizes[0]}", "runs in all generations")


def check_cluster_count(params: dict[str, Any], schema: InputSchema) -> None:
    max_clusters, noun = schema.n_targets, "candidates" if schema.has_candidates else "rows"
    for name in ("n_clusters", "min_clusters"):
        if max_clusters is not None and params.get(name, 0) > max_clusters:
            message = (
                t"{params[name]:,} clusters need as many {noun}, but the input has {max_clusters:,}"
            )
            raise make_field_error(f"parameters.{name}", message)


def check_unit_is_stated(request: Input, params: dict[str, Any], schema: InputSchema) -> None:
    """Require `metric` for a distance parameter on coordinates: it may be kilometers or degrees."""
    for name in ("max_distance", "outlier_distance", "preference", "radius"):
        if name in params and schema.metric == "haversine" and request.metric is None:
            raise make_field_error(
                f"parameters.{name}",
                t"the table holds latitudes and longitudes, so the unit is ambiguous; set "
                t"{'metric', 'haversine':field} for kilometres, or {'metric', 'euclidean':field} "
                t"for degrees",
            )


def check_threshold(params: dict[str, Any], schema: InputSchema) -> None:
    valid_name, invalid_name = "max_distance", "min_similarity"
    if schema.is_similarity:
        valid_name, invalid_name = invalid_name, valid_name
    if invalid_name in params:
        hint = ", where a similarity of 0.9 is 0.1" if schema.metric == "cosine" else ""
        message = t"does not suit {schema.description}; use {valid_name:field}{hint}"
        raise make_field_error(f"parameters.{invalid_name}", message)
    if schema.metric == "ngram" and params.get("max_distance", 0) >= 1:
        raise make_field_error(
            "parameters.max_distance",
            t"is {params['max_distance']:g}, but under ngram, texts that share nothing are 1 "
            t"apart; try 0.2 to 0.6, or count edits with {'metric', 'levenshtein':field}",
        )


def check_input_compatibility(variant: str, params: dict[str, Any], schema: InputSchema) -> None:
    planning.check_input_compatibility(params, schema)
    check_threshold(params, schema)
    if "silhouette_metric" in params and schema.metric != "sqeuclidean":
        message = t"applies only to points with {'metric', 'sqeuclidean':field}"
        raise make_field_error("parameters.silhouette_metric", message)
    is_graph = schema.kind == "edges" or schema.is_sparse
    if variant in SEARCHING and (is_graph or schema.has_forbidden_pairs):
        message = t"{variant} selects by silhouette, which needs the similarity of every pair"
        raise make_field_error(
            "variant", t"{message}; for this input use ap with {'n_clusters':field}"
        )
    if variant == "landmark" and (is_graph or schema.has_forbidden_pairs):
        message = t"where some pairs may not link, a sample's exemplars cannot serve every row"
        raise make_field_error("variant", t"{message}; use ap, which scales with the links")
    if (
        variant in ("path", "auto")
        and "certify" in params
        and (is_graph or schema.has_forbidden_pairs)
    ):
        message = t"the bound is for direct links, and {variant} also joins rows that have none"
        raise make_field_error("parameters.certify", message)
    for name in ("n_neighbors", "radius"):
        if is_graph and name in params:
            raise make_field_error(
                f"parameters.{name}", "builds a graph, and this input is one already"
            )
