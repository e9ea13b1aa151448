"""Assigns new items to a finished job's exemplars, and with `grow` adds to those."""

import numpy as np

from exemplar_core import Options
from exemplar_core.growth import grow_model
from exemplar_core.predict import predict_labels
from exemplar_jobs.schemas.problems import make_field_error
from exemplar_jobs.tables.name_matching import find_column_order
from exemplar_jobs.validation.per_row import build_id_index
from exemplar_worker.inputs.loaded_input import LoadedInput, find_rows
from exemplar_worker.inputs.loading import load_job_input
from exemplar_worker.results.model import StoredModel
from exemplar_worker.results.reporting import (
    build_assignment_fields,
    encode_result,
    translate_core_errors,
)
from exemplar_worker.tasks import Context, Outputs


def run(context: Context) -> Outputs:
    # A job that format 1 queued holds its parent's model by the name `model`.
    fitted = StoredModel.from_payload(context.payloads.get("fitted") or context.payloads["model"])
    job = load_job_input(context.payloads, fitted.vocabularies)
    _align_with_fitted_rows(job, fitted)
    _align_with_fitted_groups(job, fitted)
    parameters = job.spec.parameters
    min_similarity = Options(
        **{name: parameters[name] for name in parameters.keys() - {"grow"}}
    ).similarity_threshold
    arguments = fitted.core, job.to_data(), job.arrays.get("groups"), min_similarity
    with translate_core_errors(job):
        if "grow" not in parameters:
            return {
                "result": encode_result(
                    build_assignment_fields(job, predict_labels(*arguments), fitted)
                )
            }
        growth = grow_model(*arguments, context.memory_bytes)
    grown = fitted.apply_growth(job, growth)
    result = build_assignment_fields(job, growth, grown)
    result["approximations"] = [notice._asdict() for notice in growth.approximations]
    return {"result": encode_result(result), "model": grown.to_payload()}


def _align_with_fitted_groups(job: LoadedInput, fitted: StoredModel) -> None:
    """Recode groups with the model's codes, appending new groups. Names also match as
    normalized text, since a file does not distinguish 7 from "7"."""
    if not fitted.groups:
        return
    from exemplar_worker.files.table import fold_category  # Arrow loads slowly

    names, codes = list(fitted.groups), []
    code_by_name = build_id_index(names)
    code_by_folded_name = {
        fold_category(str(name)): code for name, code in reversed(code_by_name.items())
    }
    for name in job.group_names:
        codes.append(
            code_by_name.get(name, code_by_folded_name.get(fold_category(str(name)), len(names)))
        )
        names += [name] * (codes[-1] == len(names))
    job.arrays["groups"], job.group_names = np.array(codes)[job.arrays["groups"]], names


def _align_with_fitted_rows(job: LoadedInput, fitted: StoredModel) -> None:
    """Map edge targets and matrix columns to fitted rows, in the model's dense or sparse format."""
    arrays = job.arrays
    if job.target_ids is not None:
        fitted_ids = fitted.ids or range(fitted.n_rows)
        rows = find_rows(job.target_ids, fitted_ids, "is no possible exemplar of the original job")
        arrays["target"] = rows[arrays["target"]]
    elif job.spec.schema.is_sparse and job.spec.schema.n_columns != fitted.n_rows:
        message = f"the matrix needs {fitted.n_rows:,} columns, one per item to link to"
        raise make_field_error("input.dataset", message)
    if job.column_ids and fitted.ids and (order := find_column_order(job.column_ids, fitted.ids)):
        arrays["values"] = arrays["values"][:, order]
    if job.spec.schema.kind == "edges" or fitted.is_graph == ("source" in arrays):
        return
    sign = -1 if job.spec.schema.kind == "distance" else 1
    if fitted.is_graph:
        source, target = np.nonzero(~np.isnan(arrays["values"]))
        similarity = sign * arrays["values"][source, target]
        arrays |= {"source": source, "target": target, "similarity": similarity}
    else:
        arrays["values"] = np.full((job.n_rows, fitted.n_rows), np.nan)
        arrays["values"][arrays.pop("source"), arrays["target"]] = sign * arrays["similarity"]
