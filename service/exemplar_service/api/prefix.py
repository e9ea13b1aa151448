"""Serving under a path prefix, such as `/exemplar`, that a proxy puts before every route."""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from exemplar_jobs.runtime.settings import PATH_PREFIX


def get_route_path(scope: Scope) -> str:
    """Return the request's path without `root_path`."""
    return str(scope["path"]).removeprefix(scope.get("root_path", ""))


class PathPrefixMiddleware:
    """Sets ASGI's `root_path`, which the docs page and the spec follow, and prefixes `Location`.

    The proxy may pass the prefix on or strip it, and a health check may come without it.
    """

    def __init__(self, app: ASGIApp, root_path: str) -> None:
        self._app = app
        self._root_path = root_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        prefix = scope["type"] == "http" and (self._root_path or _read_forwarded_prefix(scope))
        if not prefix:
            return await self._app(scope, receive, send)

        async def send_with_prefix(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if headers.get("location", "").startswith("/"):
                    headers["location"] = prefix + headers["location"]
            await send(message)

        path = scope["path"]
        if f"{path}/".startswith(f"{prefix}/"):
            path = path.removeprefix(prefix) or "/"
        scope.update(root_path=prefix, path=prefix + path)
        return await self._app(scope, receive, send_with_prefix)


def _read_forwarded_prefix(scope: Scope) -> str:
    prefix = Headers(scope=scope).get("x-forwarded-prefix", "").rstrip("/")
    return prefix if re.fullmatch(PATH_PREFIX, prefix) else ""
