"""Prints the summary of a finished job."""

from collections import Counter
from typing import Any

from rich.console import Console

from exemplar_jobs.formats.profiles import format_number
from exemplar_jobs.schemas.problems import quote
from exemplar_jobs.tables.column_names import get_vector_name
from exemplar_service.cluster.cluster_table import (
    MAX_CLUSTERS,
    build_cluster_table,
    build_theme_table,
)
from exemplar_service.cluster.errors import escape_unprintable, format_message

MAX_COLUMNS = 30
SIMILARITY_KINDS = ("similarity", "edges", "similarity_edges")
SCORE_LABELS = {
    "silhouette": "silhouette",
    "net_similarity": "net similarity",
    "adjusted_rand": "adjusted Rand",
    "f_measure": "F-measure",
    "optimality_gap": "optimality gap",
    "min_clusters_bound": "fewest possible clusters at least",
}


def print_fallback(
    console: Console, job: dict[str, Any], dataset: dict[str, Any], input_fields: dict[str, Any]
) -> None:
    """Print a note if the job used only one column that the options did not select."""
    result = job["result"]
    columns, is_text = result["columns"] or [], result["exemplar_strings"] is not None
    is_only_feature = (
        len(columns) == 1 and dataset["n_columns"] > 1 and "columns" not in input_fields
    )
    if len(columns) > 1:
        return
    if is_text and not input_fields.keys() & {"read_as", "metric"} and dataset["n_columns"] == 1:
        note = "Each whole line was clustered as a string. If it has columns, set --delimiter."
    elif is_text and (is_only_feature or not input_fields.keys() & {"read_as", "metric"}):
        note = f"Only the column {quote(columns[0])} was clustered on, as strings."
    elif is_only_feature:
        note = (
            f"Only the column {quote(columns[0])} was left to cluster on. --columns names others."
        )
    else:
        return
    console.print(escape_unprintable(note), style="yellow")


def print_summary(
    console: Console,
    job: dict[str, Any],
    dataset: dict[str, Any],
    input_fields: dict[str, Any],
    cut: int | None,
) -> None:
    result = job["result"]
    rows = f"{len(result['labels']):,} rows"
    clusters = f"{result['n_clusters']:,} cluster{'s' * (result['n_clusters'] != 1)}"
    state = "converged" if result["converged"] else "did not converge"
    method = ", ".join(filter(None, [job["variant"], result["parameters"].get("metric"), state]))
    console.print(f"{clusters} from {rows} ({method})", style="bold")
    scores = result["scores"]
    fields = {
        "Columns": _format_names(_collapse_vector_columns(result["columns"] or [])),
        "Chosen": _format_choices(job),
        "Groups": result.get("groups") and f"{len(result['groups']):,}, each clustered on its own",
        "Ids": result["id_column"],
        "Skipped": dataset["skipped_rows"]
        and f"{dataset['skipped_rows']:,} title, empty or total lines",
        "Unassigned": _format_unassigned(result),
        "Approximations": ", ".join(
            approximation["code"].replace("_", " ")
            for approximation in result.get("approximations") or ()
        ),
        "Scores": ", ".join(
            f"{label} {format_number(scores[name])}"
            for name, label in SCORE_LABELS.items()
            if scores.get(name) is not None
        ),
    }
    for label, value in fields.items():
        if value:
            console.print(escape_unprintable(f"{label}: {value}"))
    count = result["n_clusters"]
    is_cut = cut is not None and cut < count
    read_as = input_fields.get("read_as", "similarity" if dataset["kind"] == "sparse" else "points")
    is_distance = "metric" in result["parameters"] or read_as not in SIMILARITY_KINDS
    table = (
        build_theme_table(result, cut or 0)
        if is_cut
        else build_cluster_table(result, input_fields, is_distance)
    )
    if is_cut:
        console.print(f"Themes: {cut:,}, over those clusters")
    elif cut is not None:
        console.print(f"Themes: the clusters themselves, as there are no more than {cut:,}")
    console.print(table, soft_wrap=False)
    if (hidden := (cut or 0 if is_cut else count) - MAX_CLUSTERS) > 0:
        console.print(f"The largest {MAX_CLUSTERS} are shown, and {hidden:,} more are not.")
        advice = "" if "max_distance" in result["parameters"] else ", and -k N sets their number"
        console.print(f"--clusters-output FILE writes them all{advice}.")


def _format_choices(job: dict[str, Any]) -> str:
    """Describe the service's automatic choices, with the options that override them."""
    result, choices = job["result"], []
    group_parameters = [group["parameters"] for group in result.get("groups") or [result]]
    job_parameters = result["parameters"]
    if transforms := [
        transform
        for parameters in group_parameters
        for transform in parameters.get("scaled_columns", {}).items()
    ]:
        skewed = list(dict.fromkeys(name for name, transform in transforms if transform == "log"))
        logs = f", with logarithms of {_format_names(skewed)}" if skewed else ""
        choices.append(f"columns on one scale{logs} (--scale)")
    limits = sorted(
        {
            parameters["max_distance"]
            for parameters in group_parameters
            if "max_distance" in parameters
        }
    )
    if job["variant"] == "auto" and job_parameters.get("metric") == "ngram" and limits:
        by_group = f" to {limits[-1]:g}, by group" * (len(limits) > 1)
        choices.append(f"--metric ngram --max-distance {limits[0]:g}{by_group}")
    elif job_parameters.get("geometry") in ("compact", "curved"):
        choices.append(f"{job_parameters['geometry']} groups")
    return "; ".join(choices)


def print_warnings(console: Console, result: dict[str, Any]) -> None:
    for warning in result["warnings"]:
        console.print(escape_unprintable(f"Warning: {format_message(warning)}"), style="yellow")


def _format_unassigned(result: dict[str, Any]) -> str:
    if not (count := result["labels"].count(-1)):
        return ""
    covered = result["scores"].get("covered_weight")
    coverage_note = "" if covered is None else f"; {covered:.1%} of the weight has a cluster"
    return f"{count:,} row{'s' * (count != 1)}{coverage_note}"


def _collapse_vector_columns(names: list[str]) -> list[str]:
    lengths = Counter(get_vector_name(name) or name for name in names)
    return [name + f" ({length:,} values)" * (length > 1) for name, length in lengths.items()]


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - MAX_COLUMNS
    return ", ".join(names[:MAX_COLUMNS]) + (
        f" and {omitted_count:,} more" if omitted_count > 0 else ""
    )
