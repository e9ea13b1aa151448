"""What the results of `cluster` and `predict` jobs have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from exemplar_core import ClusteringError, Prediction
from exemplar_jobs.formats import Bytes
from exemplar_jobs.formats.packing import encode_json
from exemplar_jobs.formats.stored_structs import WarningMessage
from exemplar_jobs.schemas import FieldError, ProblemError
from exemplar_worker.inputs.loaded_input import LoadedInput
from exemplar_worker.results.model import StoredModel

# A slice of this size fits in the CPU cache as Python objects.
ROWS_PER_SLICE = 16_384


@contextmanager
def translate_core_errors(job: LoadedInput) -> Iterator[None]:
    try:
        yield
    except ClusteringError as error:
        count_location = (
            "parameters.n_clusters" if "n_clusters" in job.spec.parameters else "parameters"
        )
        locations = {"n_clusters": count_location, "rules": "parameters"}
        matches = (value for prefix, value in locations.items() if error.code.startswith(prefix))
        field_error = FieldError.from_message(next(matches, "input"), error.message)
        raise ProblemError(422, error.code, field_error.message, [field_error]) from None


def encode_result(result: dict[str, Any]) -> list[Bytes]:
    """Encode `result` as JSON chunks, converting one slice of rows at a time to Python numbers."""
    if len(result["labels"]) <= ROWS_PER_SLICE:
        return [encode_json(result)]
    parts: list[Bytes] = []
    rest = dict(result)
    for name in ("labels", "similarities"):
        values = rest.pop(name)
        parts.append(b'%b"%b":[' % (b"," if parts else b"{", name.encode()))
        for start in range(0, len(values), ROWS_PER_SLICE):
            parts += [memoryview(encode_json(values[start : start + ROWS_PER_SLICE]))[1:-1], b","]
        parts[-1] = b"]"
    return [*parts, b",", memoryview(encode_json(rest))[1:]]


def build_assignment_fields(
    job: LoadedInput, prediction: Prediction, model: StoredModel
) -> dict[str, Any]:
    """Return the `Result` fields that are common to all job kinds."""
    spec = job.spec
    columns, id_column = None, None
    if job.table is not None and spec.columns is not None:
        names = [column.metadata.name for column in job.table.columns]
        columns = [names[index] for index in spec.columns.features]
        id_column = None if spec.columns.id is None else names[spec.columns.id]
    return {
        "labels": prediction.labels,
        "similarities": prediction.similarities,
        "exemplars": prediction.exemplars,
        "exemplar_ids": model.exemplar_ids,
        "exemplar_strings": model.exemplar_strings,
        "n_clusters": len(prediction.exemplars),
        "ids": job.ids if spec.schema.kind == "edges" and (job.table or job.found_ids) else None,
        "columns": columns,
        "id_column": id_column,
        "warnings": [
            *spec.warnings,
            *(WarningMessage.from_message(*notice) for notice in prediction.warnings),
        ],
    }
