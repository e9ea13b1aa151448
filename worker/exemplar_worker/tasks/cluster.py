"""Runs a clustering job. Outputs the `Result` as JSON, and the model for `predict`."""

import time
from functools import cache
from itertools import repeat
from typing import Any

import msgspec

from exemplar_core import Clustering, Hierarchy, Options
from exemplar_core.fit import cluster_items
from exemplar_jobs.schemas import Scores
from exemplar_jobs.validation.rules import check_input_compatibility
from exemplar_worker.inputs.loaded_input import LoadedInput
from exemplar_worker.inputs.loading import load_job_input
from exemplar_worker.results.explanations import (
    compute_weighted_means,
    get_row_names,
    get_row_values,
    select_explained_clusters,
)
from exemplar_worker.results.model import StoredModel
from exemplar_worker.results.profiles import Profiler
from exemplar_worker.results.reporting import (
    build_assignment_fields,
    encode_result,
    translate_core_errors,
)
from exemplar_worker.tasks import Context, Outputs

NO_SCORES = dict.fromkeys(Scores.model_fields)


def run(context: Context) -> Outputs:
    started = time.perf_counter()
    job = load_job_input(context.payloads)
    # Only now is it known whether an uploaded matrix has forbidden pairs.
    check_input_compatibility(job.spec.variant, job.spec.parameters, job.spec.schema)
    loading_seconds = time.perf_counter() - started
    with translate_core_errors(job):
        clustering = cluster_items(
            job.to_items(), _build_options(job), context.progress, context.memory_bytes
        )
    model = StoredModel.from_clustering(job, clustering)
    result = build_assignment_fields(job, clustering, model)
    result |= _build_summary(job, clustering)
    result["seconds"] = {"input": loading_seconds, **clustering.seconds}
    return {"result": encode_result(result), "model": model.to_payload()}


def _build_options(job: LoadedInput) -> Options:
    parameters: dict[str, Any] = {**job.spec.parameters, "variant": job.spec.variant}
    if "preference" in job.arrays:
        parameters["preference"] = job.arrays["preference"]
    return Options(**parameters)


@cache
def _define_cluster_struct(*fields: str) -> type[msgspec.Struct]:
    """Define a struct type with `fields`. It is much faster than a dict for many clusters."""
    return msgspec.defstruct("Cluster", fields, gc=False)


def _build_clusters(job: LoadedInput, clustering: Clustering) -> list[Any]:
    fields = {name: column.tolist() for name, column in clustering.clusters._asdict().items()}
    if job.group_names:
        codes = job.arrays["groups"][clustering.exemplars].tolist()
        fields["group"] = [job.group_names[code] for code in codes]
    clusters: list[Any] = list(map(_define_cluster_struct(*fields), *fields.values(), strict=True))
    explained = select_explained_clusters(clustering.clusters.weight)
    for index in explained.tolist():
        clusters[index] = msgspec.structs.asdict(clusters[index])
    rows = clustering.exemplars[explained].tolist()
    means = clustering.clusters.mean_similarity
    if "weights" in job.arrays:
        means = compute_weighted_means(
            job, clustering.labels, clustering.similarities, len(clusters)
        )
    for name, values in {
        "group": None,
        "weighted_similarity": means[explained].tolist(),
        "name": get_row_names(job.targets, rows),
        "values": get_row_values(job.targets, rows),
        "profile": Profiler(job, clustering.labels, explained).compute_profiles(),
    }.items():
        for index, value in zip(explained.tolist(), values or repeat(None), strict=False):
            clusters[index].setdefault(name, value)
    return clusters


def _build_summary(job: LoadedInput, clustering: Clustering) -> dict[str, Any]:
    schema, search = job.spec.schema, clustering.search
    parameters = dict(clustering.parameters)
    if schema.metric is not None:
        parameters["metric"] = schema.metric
    if schema.kind == "points":
        parameters = {"scale": schema.scale, "missing": schema.missing} | parameters
    if schema.column_names and schema.column_weights:
        parameters["column_weights"] = dict(
            zip(schema.column_names, schema.column_weights, strict=True)
        )
    groups = [
        group._asdict() | {"scores": NO_SCORES | group.scores} for group in clustering.groups or ()
    ]
    return {
        **dict(zip(Hierarchy._fields, clustering.hierarchy or (None, None), strict=True)),
        "groups": groups or None,
        "approximations": [notice._asdict() for notice in clustering.approximations],
        "clusters": _build_clusters(job, clustering),
        "scores": NO_SCORES | clustering.scores,
        "converged": clustering.converged,
        "iterations": clustering.iterations,
        "parameters": parameters,
        "search": None if search is None else [point._asdict() for point in search],
    }
