"""`python docs/generate_reference.py` rewrites docs/reference.md.

Routes, fields and codes come from openapi/openapi.json, so regenerate that first.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer

from exemplar_core.interface.monitor import APPROXIMATIONS
from exemplar_jobs.runtime.settings import ENV_PREFIX, Settings
from exemplar_jobs.schemas import Limits, UploadOptions
from exemplar_jobs.validation.rules import VARIANTS_BY_PARAMETER
from exemplar_service.cli import app

REFERENCE_PATH = Path(__file__).with_name("reference.md")
SPEC_PATH = Path(__file__).parents[1] / "openapi" / "openapi.json"
SCHEMA_SECTIONS = {
    "Request fields": (
        "JobRequest Input Edges Candidates Parameters PredictRequest PredictParameters BatchRequest"
    ),
    "Result fields": "Job Progress Result Scores Cluster Trait Group SearchPoint",
    "Other responses": (
        "Problem FieldError MessagePart Dataset Column Batch Webhook WebhookEvent Ending"
    ),
}
BOUND_SYMBOLS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
CODES_HEADING = "\n\nCodes:"
BYTE_UNITS = {"GiB": 2**30, "MiB": 2**20, "KiB": 2**10}
# Integer bounds from here up reflect only the width of the type.
INT32_MAX = 2**31 - 1

type Schema = dict[str, Any]


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (
        " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row)
        for row in (header, ["---"] * len(header), *rows)
    )
    return "\n".join(f"| {line} |" for line in lines)


def format_names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def format_type(schema: Schema, schemas: dict[str, Schema]) -> str:
    """Describe the JSON Schema `schema`, resolving its references in `schemas`."""
    schema = schema.get("if", schema)
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        if any(name in names.split() for names in SCHEMA_SECTIONS.values()):
            return f"[{name}](#{name.lower()})"
        return format_type(schemas[name], schemas)
    if alternatives := schema.get("anyOf") or schema.get("oneOf"):
        non_null = (one for one in alternatives if one.get("type") != "null")
        return " or ".join(format_type(one, schemas) for one in non_null)
    if "enum" in schema:
        return format_names(schema["enum"])
    if schema.get("type") == "array":
        return f"list of {format_type(schema['items'], schemas)}"
    bounds = [
        f"{symbol} {schema[keyword]:g}"
        for keyword, symbol in BOUND_SYMBOLS.items()
        if schema.get(keyword, INT32_MAX) < INT32_MAX
    ]
    return f"{schema.get('type', 'any')} {', '.join(bounds)}".strip()


def format_fields(name: str, schemas: dict[str, Schema]) -> str:
    rows = []
    for field_name, field in schemas[name]["properties"].items():
        description = field["description"]
        if field.get("default") not in (None, False):
            description += f" Default: `{field['default']}`."
        if name == "Parameters" and field_name in VARIANTS_BY_PARAMETER:
            description += f" Variants: {format_names(VARIANTS_BY_PARAMETER[field_name])}."
        rows.append((f"`{field_name}`", format_type(field, schemas), description))
    table = format_table(("Field", "Type", "Description"), rows)
    summary = schemas[name]["description"].partition(CODES_HEADING)[0]
    return f"### {name}\n\n{summary}\n\n{table}"


def format_routes(paths: dict[str, Schema]) -> str:
    rows = [
        (
            f"`{method.upper()} {path}`",
            format_names(
                one["name"] for one in operation.get("parameters", ()) if one["in"] != "path"
            ),
            operation["description"],
        )
        for path, operations in paths.items()
        for method, operation in operations.items()
    ]
    return format_table(("Route", "Query and headers", "Description"), rows)


def format_codes(schema: Schema) -> str:
    """Tabulate the list items "- `code`: text" in the description of `schema`."""
    items = re.split(r"^- ", schema["description"], flags=re.MULTILINE)[1:]
    return format_table(("Code", "Description"), (item.split(":", 1) for item in items))


def format_default(name: str) -> str:
    field = Settings.model_fields[name]
    if field.default_factory or field.default in (None, "", []):
        return ""
    if name.endswith("_bytes"):
        unit, size = next(item for item in BYTE_UNITS.items() if field.default % item[1] == 0)
        return f"{field.default // size} {unit}"
    return f"`{str(field.default).lower()}`"


def format_settings(names: Iterable[str]) -> str:
    rows = (
        (f"`{name}`", format_default(name), Settings.model_fields[name].description)
        for name in names
    )
    return format_table(("Name", "Default", "Description"), rows)


def format_commands(command: Any, name: str) -> Iterator[str]:
    """Yield the heading, help and option tables of each leaf command under `command`."""
    if subcommands := getattr(command, "commands", None):
        for subcommand_name, subcommand in subcommands.items():
            yield from format_commands(subcommand, f"{name} {subcommand_name}")
        return
    yield f"### {name}\n\n{command.help}"
    panels: dict[str, list[tuple[str, str]]] = {}
    for parameter in command.params:
        if not parameter.hidden:
            names = format_names([*parameter.opts, *parameter.secondary_opts])
            variable = f" Also `{parameter.envvar}`." if parameter.envvar else ""
            title = parameter.rich_help_panel or parameter.param_type_name.capitalize()
            panels.setdefault(title, []).append((names, parameter.help + variable))
    for title, rows in panels.items():
        yield format_table((title, "Description"), rows)


def render_reference() -> str:
    spec = json.loads(SPEC_PATH.read_text(encoding="utf-8"))
    schemas = spec["components"]["schemas"]
    upload_options = UploadOptions.model_fields.items()
    sections = {
        "Routes": [format_routes(spec["paths"])],
        "Upload options": [
            "Query parameters of `POST /v1/datasets`.",
            format_table(
                ("Parameter", "Description"),
                ((f"`{name}`", field.description) for name, field in upload_options),
            ),
        ],
        **{
            title: [format_fields(name, schemas) for name in names.split()]
            for title, names in SCHEMA_SECTIONS.items()
        },
        "Error codes": [format_codes(schemas["Problem"])],
        "Warning codes": [format_codes(schemas["Notice"])],
        "Approximations": [
            format_table(
                ("Code", "Message"), ((f"`{code}`", text) for code, text in APPROXIMATIONS.items())
            )
        ],
        "Limits": [
            "`GET /v1/limits` returns the values in force. Each is also a [setting](#settings), "
            "with sizes given in bytes.",
            format_settings(Limits.model_fields),
        ],
        "Settings": [
            f"Each is an environment variable: `{ENV_PREFIX}` and the name in capitals.",
            format_settings(
                name for name in Settings.model_fields if name not in Limits.model_fields
            ),
        ],
        "Commands": list(format_commands(typer.main.get_command(app), "exemplar")),
    }
    blocks = [
        "# Reference",
        "Generated from the source by `python docs/generate_reference.py`. "
        "A running service describes every route and query parameter at `/docs`.",
        " · ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in sections),
    ]
    for title, section_blocks in sections.items():
        blocks += [f"## {title}", *section_blocks]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_reference(), encoding="utf-8")
