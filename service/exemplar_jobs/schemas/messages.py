"""Error and warning messages whose field references each front end renders in its own terms.

A message that names a field is a template string. These format specs have a meaning:

    t"Raise {'max_iter':field}."                 A field reference.
    t"Set {'scale', 'standard':field}."          A field reference with a value.
    t"The matrix was mirrored.{advice:optional}" A nested message, omitted by a front end that lacks
                                                 the first field that it refers to.

Any other interpolation is a nested message or a plain value, and is never taken for a field. The
core writes its messages in the same way, so it needs no import from this package.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from string.templatelib import Interpolation, Template, convert
from typing import Any, NotRequired, TypedDict

from pydantic import with_config


@with_config(use_attribute_docstrings=True)
class MessagePart(TypedDict):
    """A piece of a message: plain text, a number, or a reference to a field."""

    text: str
    """The piece as it appears in `message`."""
    field: NotRequired[str]
    """The field that it refers to: `variant`, a field of `input` or `parameters` such as
    `max_distance` or `candidates.ids`, an upload option, or a setting of the service."""
    value: NotRequired[Any]
    """The number, or the value that the field has or should be given."""
    requires: NotRequired[str]
    """Omit this piece if your interface has no counterpart of this field."""


type Message = str | Template | list[MessagePart]
# Takes a field's name and a value or None. Returns None if the front end lacks that field.
type FieldFormatter = Callable[[str, Any], str | None]


def format_value(value: Any) -> str:
    """Format a field's value: a string without quotes, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")


def split_message(message: Message) -> list[MessagePart]:
    """Flatten `message` and the messages nested in it."""
    if isinstance(message, Template):
        return [part for item in message for part in _split_item(item) if part["text"]]
    return [{"text": message}] if isinstance(message, str) else message


def _split_item(item: str | Interpolation[Any]) -> Iterator[MessagePart]:
    if isinstance(item, str):
        yield {"text": item}
        return
    value, spec = _to_builtin(convert(item.value, item.conversion)), item.format_spec
    if spec == "field" and isinstance(value, str):
        yield {"text": f"`{value}`", "field": value}
    elif spec == "field":
        name, value = map(_to_builtin, value)
        yield {"text": f"`{name}={format_value(value)}`", "field": name, "value": value}
    elif spec == "optional":
        parts = split_message(value)
        fields = [part["field"] for part in parts if "field" in part]
        yield from (part | {"requires": fields[0]} for part in parts if part["text"])
    elif isinstance(value, Template | list):
        yield from split_message(value)
    elif isinstance(value, int | float) and abs(value) < 2**63:
        yield {"text": format(value, spec), "value": value}
    else:
        yield {"text": format(value, spec)}


def _to_builtin(value: Any) -> Any:
    """Convert a NumPy scalar, which no JSON encoder takes."""
    return value.item() if hasattr(value, "item") else value


def serialize_message(message: Message) -> tuple[str, list[MessagePart] | None]:
    """Return the text of `message` for HTTP, and its parts unless it is only plain text."""
    parts = split_message(message)
    is_plain = all(len(part) == 1 for part in parts)
    return "".join(part["text"] for part in parts), None if is_plain else parts


def render_message(message: Message, format_field: FieldFormatter) -> str:
    """Return the text of `message` with its field references named by `format_field`."""
    return "".join(
        ("field" in part and format_field(part["field"], part.get("value"))) or part["text"]
        for part in split_message(message)
        if "requires" not in part or format_field(part["requires"], None)
    )


def join_fields(names: Iterable[str], separator: str = ", ") -> Template:
    """Return a message that refers to each of the fields `names`."""
    first, *others = names
    return sum((t"{separator}{name:field}" for name in others), t"{first:field}")


def split_location(location: str) -> tuple[str, str]:
    """Split a location such as `input.points[3][1]` into a field's name and its subscripts."""
    path, bracket, subscripts = location.partition("[")
    section, _, name = path.partition(".")
    is_field = name and section in ("input", "parameters", "query")
    return name if is_field else path, bracket + subscripts
