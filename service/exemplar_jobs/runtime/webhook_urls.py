"""Validates webhook URLs, parsed by httpx, which also sends the requests."""

import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote_to_bytes

if TYPE_CHECKING:
    import httpx

DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(rb"[a-z0-9._:-]+")
# Servers differ in what they treat as a dot segment: some decode twice, read a backslash as a
# slash, or drop what follows a semicolon.
_DOT_SEGMENT = re.compile(rb"[/\\]\.\.?\s*([/\\;?#\0]|$)")


class Target(NamedTuple):
    """A URL, with its origin and path segments normalized for comparison."""

    url: httpx.URL
    origin: tuple[str, bytes, int]
    segments: tuple[bytes, ...]


def parse_target(text: str) -> Target:
    """Parse the URL `text`. Raise ValueError with a reason that does not quote it."""
    # Imported here, as it would slow the start of every process that has no webhooks.
    import httpx

    try:
        url = httpx.URL(text)
        # Reading the host decodes an international name, which may fail.
        is_absolute = url.scheme in DEFAULT_PORTS and url.host
    except httpx.InvalidURL, ValueError:
        raise ValueError("is not a valid URL") from None
    if not is_absolute:
        raise ValueError("must start with https:// or http:// and a host")
    if url.userinfo:
        raise ValueError("must not hold a user name or a password")
    if url.fragment:
        raise ValueError("must not have a fragment (#), as that is never sent")
    host = url.raw_host.lower()
    port = DEFAULT_PORTS[url.scheme] if url.port is None else url.port
    if not _HOST.fullmatch(host) or not 0 < port < 2**16:
        raise ValueError("must have a plain host name or address, and a port from 1 to 65535")
    # Plain dot segments are resolved by now.
    path = url.raw_path.partition(b"?")[0]
    if _DOT_SEGMENT.search(unquote_to_bytes(unquote_to_bytes(path))):
        raise ValueError("must not have an encoded or disguised `.` or `..` in its path")
    segments = path.removesuffix(b"/").split(b"/")
    return Target(url, (url.scheme, host, port), tuple(map(unquote_to_bytes, segments)))


@cache
def parse_prefix(text: str) -> Target:
    prefix = parse_target(text)
    if prefix.url.query:
        raise ValueError("must not have a query")
    return prefix


def parse_allowed_target(text: str, prefixes: Sequence[str]) -> Target:
    """Parse the URL `text`. Raise ValueError unless it is under one of `prefixes`."""
    if not prefixes:
        raise ValueError("cannot be used, as the operator has not set EXEMPLAR_WEBHOOK_PREFIXES")
    target = parse_target(text)
    same_origin_prefixes = [
        prefix for prefix in map(parse_prefix, prefixes) if prefix.origin == target.origin
    ]
    if any(
        target.segments[: len(prefix.segments)] == prefix.segments
        for prefix in same_origin_prefixes
    ):
        return target
    part = "a path" if same_origin_prefixes else "a scheme, host or port"
    raise ValueError(f"has {part} that the operator's EXEMPLAR_WEBHOOK_PREFIXES do not allow")
