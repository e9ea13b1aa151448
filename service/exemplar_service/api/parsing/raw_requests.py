"""Splits a JSON body into its small fields, which pydantic checks, and its long arrays.

A raw request has a request model's fields as undecoded JSON. The arrays stay views of the body, so
a million numbers never become Python objects at once.
"""

import codecs
import re
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

import msgspec
from msgspec import Raw
from pydantic import BaseModel, ValidationError

from exemplar_jobs.formats import Bytes
from exemplar_jobs.formats.stored_structs import PAIR_CONSTRAINTS
from exemplar_jobs.schemas import (
    BatchRequest,
    Candidates,
    Edges,
    FieldError,
    Input,
    JobRequest,
    Limits,
    NewItems,
    Parameters,
    PredictParameters,
    PredictRequest,
    ProblemError,
)
from exemplar_jobs.schemas.problems import make_field_error, make_validation_error, truncate_text
from exemplar_jobs.schemas.requests import BatchOptions

MAX_ERRORS = 10
MAX_SMALL_FIELD_BYTES = 2 * 1024**2
ABSENT = Raw(b"null")

# Each field that may be long, and the smallest placeholder that pydantic accepts for it.
PLACEHOLDERS: dict[str, Any] = {
    **dict.fromkeys(("points", "similarity", "distance"), [[0.0]]),  # noqa: RUF024
    **{name: [] for name in ("ids", "true_labels", "weights", "exemplar_roles", "demands")},
    "groups": [],
    **{name: [] for name in PAIR_CONSTRAINTS},
    **{f"candidates.{name}": [] for name in ("ids", "opening_costs", "capacities", "roles")},
    "candidates.points": [[0.0]],
    **{f"edges.{name}": [] for name in ("source", "target", "similarity", "distance")},
    "strings": [""],
    "preference": [],
}
FIELD_LOCATIONS = {
    name: location
    for location, model in (
        ("in `input.candidates`", Candidates),
        ("in `parameters`", Parameters),
        ("in `input`", Input),
        ("at the top level", JobRequest),
    )
    for name in model.model_fields
}


def _define_raw_struct(model: type[BaseModel], **nested: Any) -> Any:
    """Define a struct with the fields of `model`, all raw JSON except the `nested` structs."""
    fields = [
        (name, nested[name] | None, None) if name in nested else (name, Raw, ABSENT)
        for name in model.model_fields
    ]
    return msgspec.defstruct(model.__name__, fields, forbid_unknown_fields=True, gc=False)


_EDGES = _define_raw_struct(Edges)
_INPUT = _define_raw_struct(Input, edges=_EDGES, candidates=_define_raw_struct(Candidates))
RAW_JOB = _define_raw_struct(JobRequest, input=_INPUT, parameters=_define_raw_struct(Parameters))
RAW_PREDICT = _define_raw_struct(
    PredictRequest,
    input=_define_raw_struct(NewItems, edges=_EDGES),
    parameters=_define_raw_struct(PredictParameters),
)
RAW_BATCH = _define_raw_struct(BatchRequest)


def parse_body[Parsed](
    body: Bytes, raw_type: Any, parse: Callable[[Any], Parsed], limits: Limits
) -> Parsed:
    """Decode `body` as `raw_type` and call `parse` on it. Errors become a `ProblemError`."""
    view = memoryview(body)
    if bytes(view[:3]) == codecs.BOM_UTF8:
        view = view[3:]
    try:
        return parse(msgspec.json.decode(view, type=raw_type))
    except msgspec.ValidationError as error:
        raise convert_msgspec_error(error, "") from None
    except RecursionError:
        raise limits.make_limit_error("max_nesting", "body", "nested too deeply") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        # Python writes NaN and Infinity, which JSON lacks. As numbers out of range they are
        # rejected too, but by a check that knows their row and column.
        offset_match = re.search(r"\(byte (\d+)\)", str(error))
        if offset_match and re.match(
            rb"NaN|Infinity", view[int(offset_match[1]) : int(offset_match[1]) + 8]
        ):
            patched = bytes(view).replace(b"NaN", b"1e999").replace(b"Infinity", b"1e999")
            parse_body(patched, raw_type, parse, limits)
        raise make_field_error("body", f"not valid JSON ({error})", "invalid_json") from None


def validate_request[Request: BaseModel](
    raw_request: Any, model: type[Request], limits: Limits
) -> tuple[Request, dict[str, Raw]]:
    """Return the validated request, with placeholders for its long arrays, and those arrays."""
    limits.check("max_metadata_bytes", len(raw_request.metadata), "metadata", "bytes")
    raw_arrays: dict[str, Raw] = {}
    fields = _decode_small_fields(raw_request, "", raw_arrays)
    _check_nesting(fields.get("metadata"), limits)
    return _validate_fields(model, fields), raw_arrays


def parse_batch_options(raw_request: Any) -> BatchOptions:
    fields = {
        name: _decode_small_value(getattr(raw_request, name), name)
        for name in BatchOptions.model_fields
    }
    return _validate_fields(BatchOptions, fields)


def _validate_fields[Request: BaseModel](model: type[Request], fields: dict[str, Any]) -> Request:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        errors = error.errors(include_url=False, include_input=False)[:MAX_ERRORS]
        raise make_validation_error(
            [_convert_pydantic_error(f["loc"], f["msg"]) for f in errors]
        ) from None


def convert_msgspec_error(
    error: msgspec.ValidationError, prefix: str, first_index: int = 0
) -> ProblemError:
    """Convert a msgspec error in the value at `prefix`, whose indices start at `first_index`."""
    message, path = str(error), ""
    if match := re.fullmatch(r"(.*) - at `\$([\w.\[\]]*)`", message, re.DOTALL):
        message, path = match.groups()
    path = re.sub(r"^\[(\d+)]", lambda index: f"[{int(index[1]) + first_index}]", path)
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", message, re.DOTALL):
        name = truncate_text(unknown[1])
        path, message = f"{path}.{name}", _describe_unknown_field(name)
    elif "out of range" in message:
        message = "must be a finite number; write null for a missing value or a forbidden pair"
    return make_field_error((prefix + path).lstrip(".") or "body", message[:200])


def is_array(raw: Raw) -> bool:
    return memoryview(raw)[0] == ord("[")


def _describe_unknown_field(name: str) -> str:
    if name in FIELD_LOCATIONS:
        return f"not allowed here; a clustering job takes it {FIELD_LOCATIONS[name]}"
    suggestions = get_close_matches(name, FIELD_LOCATIONS, n=1)
    return f"unknown field; did you mean `{suggestions[0]}`?" if suggestions else "unknown field"


def _decode_small_fields(raw_request: Any, path: str, raw_arrays: dict[str, Raw]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name in raw_request.__struct_fields__:
        value = getattr(raw_request, name)
        if value is ABSENT or value is None:
            continue
        location = path + name
        key = location.partition(".")[2]
        if not isinstance(value, Raw):
            fields[name] = _decode_small_fields(value, location + ".", raw_arrays)
        elif key in PLACEHOLDERS and is_array(value):
            raw_arrays[key] = value
            fields[name] = PLACEHOLDERS[key]
        else:
            fields[name] = _decode_small_value(value, location)
    return fields


def _decode_small_value(raw: Raw, location: str) -> Any:
    if len(raw) > MAX_SMALL_FIELD_BYTES:
        raise make_field_error(
            location, f"too long: {len(raw):,} bytes, above {MAX_SMALL_FIELD_BYTES:,}"
        )
    try:
        value = msgspec.json.decode(raw)
    except msgspec.ValidationError as error:
        raise convert_msgspec_error(error, location) from None
    # JSON has one kind of number, so 3.0 is a valid count.
    is_integer = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_integer else value


def _check_nesting(metadata: object, limits: Limits) -> None:
    level = [metadata]
    for _ in range(limits.max_nesting + 1):
        containers = [value for value in level if isinstance(value, dict | list)]
        if not containers:
            return
        level = [v for c in containers for v in (c.values() if isinstance(c, dict) else c)]
    raise limits.make_limit_error("max_nesting", "metadata", "nested too deeply")


def _convert_pydantic_error(path: tuple[int | str, ...], message: str) -> FieldError:
    # pydantic adds the name of each member of a union that it tried.
    segments = [segment for segment in path if segment != "float" and "[" not in str(segment)]
    location = "".join(
        f"[{segment}]" if isinstance(segment, int) else f".{segment}" for segment in segments
    )
    return FieldError(location=location.lstrip("."), message=message)
