"""Validates a model file, and stores its model in the format of a clustering job."""

import struct

import msgspec
import numpy as np

from exemplar_core import ClusteringError, Prediction
from exemplar_core.model.validation import check_model
from exemplar_jobs.formats.model_file import make_invalid_model_error, read_model_file
from exemplar_jobs.formats.stored_structs import InputSchema, JobSpec
from exemplar_jobs.schemas import ProblemError
from exemplar_worker.inputs.loaded_input import LoadedInput
from exemplar_worker.results.model import StoredModel
from exemplar_worker.results.reporting import build_assignment_fields, encode_result
from exemplar_worker.tasks import Context, Outputs

DECODE_ERRORS = (
    msgspec.DecodeError,
    struct.error,
    ProblemError,
    OverflowError,
    TypeError,
    ValueError,
)


def run(context: Context) -> Outputs:
    fitted, payload = read_model_file(context.payloads["input"])
    try:
        model = StoredModel.from_payload(payload)
    except DECODE_ERRORS:
        raise make_invalid_model_error("its arrays cannot be read") from None
    try:
        _validate_model(model, fitted.schema)
    except (ClusteringError, ValueError) as error:
        raise make_invalid_model_error(str(error)) from None
    empty_prediction = Prediction(np.empty(0, np.int64), np.empty(0), model.arrays["exemplars"])
    result = build_assignment_fields(
        LoadedInput(JobSpec(fitted.schema), {}), empty_prediction, model
    )
    result["columns"] = fitted.schema.column_names
    return {"result": encode_result(result), "model": [payload]}


def _validate_model(model: StoredModel, schema: InputSchema) -> None:
    count, n = np.size(model.arrays.get("exemplars", ())), model.settings.get("n")
    lengths = [(model.exemplar_ids, count), (model.exemplar_strings, count), (model.ids, n)]
    if any(names is not None and len(names) != length for names, length in lengths):
        raise ValueError("its names do not match its exemplars")
    if (
        n != model.n_rows
        or model.n_rows != schema.n_targets
        or bool(model.groups) != schema.has_groups
    ):
        raise ValueError("its header does not match its rows")
    if model.is_graph and schema.kind in ("points", "strings"):
        raise ValueError(f"`is_graph` is set, but its input is {schema.kind}")
    if not set(model.vocabularies) <= set(range(schema.n_columns)):
        raise ValueError("its categories are of no column")
    max_categories = max(map(len, model.vocabularies.values()), default=0)
    check_model(model.core, _build_probe_input(model, schema).to_data(), max_categories)


def _build_probe_input(model: StoredModel, schema: InputSchema) -> LoadedInput:
    """Build a one-row input that matches `schema`, for a trial prediction."""
    probe = LoadedInput(
        JobSpec(msgspec.structs.replace(schema, n_rows=1)), {}, vocabularies=model.vocabularies
    )
    if schema.kind == "strings":
        probe.strings, probe.extra_strings = ["a"], [["a"]] * (schema.n_columns - 1)
    elif model.is_graph:
        node_indices = np.zeros(1, np.int32)
        probe.arrays = {"source": node_indices, "target": node_indices, "similarity": np.zeros(1)}
    else:
        probe.arrays = {"values": np.zeros((1, schema.n_columns))}
    return probe
