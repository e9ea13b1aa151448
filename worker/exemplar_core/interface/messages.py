"""Error and warning messages.

A message that names a field of the request is a template string, such as
`t"Raise {'max_iter':field} or set {'scale', 'standard':field}."`, so that a caller can render the
field in its own terms. `exemplar_jobs.schemas.messages` describes the format specs.
"""

from collections.abc import Sequence
from string.templatelib import Interpolation, Template, convert
from typing import Any

type Message = str | Template


def format_message(message: Message) -> str:
    """Return `message` as plain text, with field names in backticks."""
    return message if isinstance(message, str) else "".join(map(_format_item, message))


def _format_item(item: str | Interpolation[Any]) -> str:
    if isinstance(item, str):
        return item
    value = convert(item.value, item.conversion)
    if item.format_spec == "field":
        return f"`{value}`" if isinstance(value, str) else f"`{value[0]}={value[1]}`"
    return format_message(value) if isinstance(value, Template) else format(value, item.format_spec)


def join_messages(messages: Sequence[Message], conjunction: str = "and") -> Template:
    """Join one or more `messages` as in "a, b and c"."""
    joined = t"{messages[0]}"
    for message in messages[1:-1]:
        joined += t", {message}"
    return t"{joined} {conjunction} {messages[-1]}" if len(messages) > 1 else joined


def list_fields(names: Sequence[str]) -> Message:
    """Refer to the fields `names`. The request has `capacities` inside `candidates`."""
    fields = ["candidates.capacities" if name == "capacities" else name for name in names]
    return join_messages([t"{name:field}" for name in fields] or ["the constraints"])
