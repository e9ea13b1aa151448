"""Turns the command's options into the bodies that the API takes."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
from pydantic import ValidationError

from exemplar_jobs.formats.stored_structs import PAIR_CONSTRAINTS, DatasetHeader
from exemplar_jobs.schemas import Input, JobRequest, Parameters, ProblemError, UploadOptions
from exemplar_jobs.tables.column_lookup import Columns
from exemplar_jobs.tables.strings import find_text_columns
from exemplar_jobs.validation import planning
from exemplar_service.cluster.errors import CANDIDATE_OPTIONS, CommandError, ExitCode, format_flag

Options = Mapping[str, Any]
WEIGHT_PATTERN = r"([^=]+)= *(-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?) *(?:,|$)"
COLUMN_LIST_FIELDS = ("columns", "category_columns")
# The options that name an input file other than the main one.
EXTRA_FILE_OPTIONS = ("candidates", *PAIR_CONSTRAINTS)
# Encoding and locale options also apply to the extra files. Table layout options do not.
SHARED_UPLOAD_OPTIONS = ("encoding", "decimal", "day_first", "min_year", "missing_values")
# With any of these the default variant is `ap`. Without them it is `auto`.
AP_PARAMETERS = {
    "n_clusters",
    "max_distance",
    "min_similarity",
    "preference",
    "preference_quantile",
}
AP_PARAMETERS |= {"textbook", "certify", *planning.PLANNING_PARAMETERS}


def build_upload_options(options: Options) -> dict[str, Any]:
    fields = {
        name: options[name]
        for name in UploadOptions.model_fields
        if options[name] not in (None, (), [])
    }
    if fields.get("delimiter") in ("\\t", "tab"):
        fields["delimiter"] = "\t"
    _validate_body(UploadOptions.model_validate, fields)
    return fields


def build_extra_upload_options(name: str, main_options: dict[str, Any]) -> dict[str, Any]:
    """Return upload options for the extra file `name`. A pair file's header is detected by the
    job, which knows the ids."""
    shared = {
        option: main_options[option] for option in SHARED_UPLOAD_OPTIONS if option in main_options
    }
    if name in PAIR_CONSTRAINTS:
        # Its numbers are ids, which are never missing.
        shared.pop("missing_values", None)
        shared["header"] = False
    return shared


def build_job_request(options: Options) -> dict[str, Any]:
    """Build and validate the job request before the upload. `attach_datasets` adds the ids."""
    request = {
        **_get_explicit_options(options, ("variant", "timeout_seconds")),
        "input": _get_explicit_options(options, Input.model_fields.keys() - EXTRA_FILE_OPTIONS),
        "parameters": _get_explicit_options(options, Parameters.model_fields),
    }
    if "ids" in (input_fields := request["input"]):
        input_fields["ids"] = _split_on_commas(input_fields["ids"])
    candidate_options = _get_explicit_options(options, CANDIDATE_OPTIONS.values())
    if candidate_options or options["rectangular"]:
        input_fields["candidates"] = {
            name: _split_on_commas(candidate_options[option])
            if name == "ids"
            else candidate_options[option]
            for name, option in CANDIDATE_OPTIONS.items()
            if option in candidate_options and option not in EXTRA_FILE_OPTIONS
        }
    if "preference" in (parameters := request["parameters"]):
        parameters["preference"] = _parse_preference(parameters["preference"])
    if "column_weights" in input_fields:
        input_fields["column_weights"] = _parse_column_weights(input_fields["column_weights"])
    if options["cut"] or options["plot_kind"] == "dendrogram":
        parameters["hierarchy"] = True
    allows_auto = not parameters.keys() & AP_PARAMETERS and not any(
        map(options.get, EXTRA_FILE_OPTIONS)
    )
    request.setdefault(
        "variant", "auto" if allows_auto and "candidates" not in input_fields else "ap"
    )
    _validate_body(JobRequest.model_validate, request)
    return request


def attach_datasets(
    request: dict[str, Any], dataset: dict[str, Any], extra_datasets: dict[str, dict[str, Any]]
) -> dict[str, Any]:
    """Return `request` with the dataset ids. `extra_datasets` is keyed by option name."""
    input_fields = _attach_dataset(request["input"], dataset)
    if "candidates" in extra_datasets:
        input_fields["candidates"] = _attach_dataset(
            input_fields["candidates"], extra_datasets["candidates"]
        )
    input_fields |= {
        f"{rule}_dataset": extra_datasets[rule]["id"]
        for rule in PAIR_CONSTRAINTS
        if rule in extra_datasets
    }
    return {**request, "input": input_fields | _infer_string_fields(input_fields, request, dataset)}


def _attach_dataset(fields: dict[str, Any], dataset: dict[str, Any]) -> dict[str, Any]:
    names = {
        name: [part for value in fields[name] for part in _split_column_names(value, dataset)]
        for name in COLUMN_LIST_FIELDS
        if name in fields
    }
    return {**fields, **names, "dataset": dataset["id"]}


def _split_on_commas(values: Iterable[str]) -> list[str]:
    return [name.strip() for value in values for name in value.split(",")]


def _get_explicit_options(options: Options, names: Iterable[str]) -> dict[str, Any]:
    values = {name: options.get(name) for name in names}
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in values.items()
        if value is not None and value is not False and value not in ((), [])
    }


def _parse_preference(text: str) -> float | list[float]:
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        message = "--preference: give a number, or one for each row between commas"
        raise CommandError(ExitCode.BAD_INPUT, message) from None
    return numbers if len(numbers) > 1 else numbers[0]


def _parse_column_weights(values: Iterable[str]) -> dict[str, float]:
    """Parse name=number pairs. A comma that follows no number is part of a column name."""
    weights: dict[str, float] = {}
    for value in values:
        if not re.fullmatch(f"(?:{WEIGHT_PATTERN})+", value):
            message = "--column-weights: give a name, = and a number, such as price=2,region=0.5"
            raise CommandError(ExitCode.BAD_INPUT, message)
        weights |= {
            name.strip(): float(number) for name, number in re.findall(WEIGHT_PATTERN, value)
        }
    return weights


def _validate_body(validate: Callable[[Any], object], body: dict[str, Any]) -> None:
    try:
        validate(body)
    except ValidationError as error:
        details = error.errors()[0]
        name = next(step for step in details["loc"] if step not in ("input", "parameters"))
        raise CommandError(
            ExitCode.BAD_INPUT, f"{format_flag(str(name))}: {details['msg']}"
        ) from None


def _split_column_names(value: str, dataset: dict[str, Any]) -> list[str]:
    return [value] if value in dataset["columns"] else _split_on_commas([value])


def _infer_string_fields(
    input_fields: dict[str, Any], request: dict[str, Any], dataset: dict[str, Any]
) -> dict[str, str]:
    """Return the input fields that make every variant read a text table as `auto` does."""
    if dataset["kind"] != "table" or input_fields.keys() & {"read_as", "metric"}:
        return {}
    columns = Columns(msgspec.convert(dataset | {"warnings": []}, DatasetHeader))
    try:
        texts = find_text_columns(Input.model_construct(**input_fields), columns)
    except ProblemError:
        return {}  # the service reports the error
    # A distance of 1 or more counts edits.
    is_fraction = 0 < request["parameters"].get("max_distance", 0) < 1
    metric = {"metric": "ngram"} if len(texts) > 1 or is_fraction else {}
    return {"read_as": "strings", **metric} if texts else {}
