"""Rewrites the OpenAPI document in equivalent forms that client generators handle correctly."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]

REFERENCE = "#/components/schemas/{model}"
# Without a format, generators take 32 bits.
FORMATS = {"integer": "int64", "number": "double"}

_NULL = {"type": "null"}
_SCALARS = {"integer", "number", "string", "boolean"}
_SUBSCHEMA_KEYS = ("items", "additionalProperties")
_SUBSCHEMA_LIST_KEYS = ("anyOf", "oneOf", "allOf", "prefixItems")


def make_portable(spec: dict[str, Any]) -> None:
    named_schemas = spec["components"]["schemas"]
    for schema in [*_walk_route_schemas(spec), *_walk_schemas(*named_schemas.values())]:
        if (kind := schema.get("type")) in FORMATS:
            schema.setdefault("format", FORMATS[kind])
        if "anyOf" in schema:
            _rewrite_union(schema, named_schemas)
    _disambiguate_enum_names(named_schemas)
    spec["components"]["schemas"] = dict(sorted(named_schemas.items()))


def _walk_schemas(*schemas: Any) -> Iterator[Schema]:
    """Yield `schemas` and their subschemas in post-order."""
    for schema in schemas:
        if isinstance(schema, dict):
            yield from _walk_schemas(*schema.get("properties", {}).values())
            yield from _walk_schemas(*(schema.get(key) for key in _SUBSCHEMA_KEYS))
            yield from _walk_schemas(
                *(inner for key in _SUBSCHEMA_LIST_KEYS for inner in schema.get(key, ()))
            )
            yield schema


def _walk_route_schemas(part: Any) -> Iterator[Schema]:
    for key, value in part.items() if isinstance(part, dict) else enumerate(part):
        if key == "schema":
            yield from _walk_schemas(value)
        elif isinstance(value, dict | list) and key not in ("components", "examples"):
            yield from _walk_route_schemas(value)


def _rewrite_union(schema: Schema, named_schemas: dict[str, Schema]) -> None:
    choices = [choice for choice in schema["anyOf"] if choice != _NULL]
    kinds = [choice.get("type") for choice in choices]
    if len(choices) < 2:
        return
    if {"array", "object"} & {*kinds} or {"integer", "number"} <= {*kinds}:
        # OpenAPI Generator's Java does not compile for a choice of a list or a map, and would read
        # 1.5 as the integer 1. Generators skip this form, and let the field hold any value.
        schema["if"], schema["else"] = {"anyOf": schema.pop("anyOf")}, {"not": {}}
    elif {*kinds} <= _SCALARS and not any(
        schema is named_schema for named_schema in named_schemas.values()
    ):
        # Unnamed, every such union would be called after the first field that has it.
        name, union = "Or".join(kind.title() for kind in kinds), {"anyOf": choices}
        if named_schemas.setdefault(name, union) == union:
            reference = {"$ref": REFERENCE.format(model=name)}
            is_nullable = _NULL in schema.pop("anyOf")
            schema.update({"anyOf": [reference, _NULL]} if is_nullable else reference)


def _disambiguate_enum_names(named_schemas: dict[str, Schema]) -> None:
    """Prefix values that occur in several enums, because Go's constants share one namespace."""
    enums = {name: schema for name, schema in named_schemas.items() if "enum" in schema}
    value_counts = Counter(value for schema in enums.values() for value in schema["enum"])
    for name, schema in enums.items():
        if any(value_counts[value] > 1 for value in schema["enum"]):
            prefix = re.sub("(?<=[a-z])(?=[A-Z])", "_", name)
            schema["x-enum-varnames"] = [
                (f"{prefix}_{value}" if value_counts[value] > 1 else value).upper()
                for value in schema["enum"]
            ]
