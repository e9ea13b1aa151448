"""Authentication: an API key if any are set, and otherwise host and origin checks."""

import hmac
import ipaddress
import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from exemplar_jobs.redis_store.owners import ANONYMOUS, compute_owner_id
from exemplar_jobs.runtime.settings import Settings
from exemplar_jobs.schemas import ProblemError
from exemplar_jobs.schemas.problems import quote
from exemplar_service.api.errors import build_problem_response
from exemplar_service.api.prefix import get_route_path

# Matches Forwarded, X-Forwarded-For, X-Original-Forwarded-For, Via, X-Real-IP, CF-Connecting-IP...
PROXY_HEADER_PATTERN = re.compile(r"forwarded|^via$|(real|client|connecting)-?ip$")


def make_origin_error() -> ProblemError:
    detail = "A web page may call the service only if its origin is in EXEMPLAR_CORS_ORIGINS."
    return ProblemError(403, "origin_not_allowed", detail)


def _reject_proxied_request(scope: Scope, headers: Headers) -> None:
    """A proxy connects from loopback, so the peer address does not show that a client is local."""
    if header_name := next(filter(PROXY_HEADER_PATTERN.search, headers), None):
        evidence = f"has the header {quote(header_name)}"
    elif scope["http_version"] == "1.0":
        # By default nginx adds no header, but before 1.29.7 it downgrades to HTTP/1.0.
        evidence = "uses HTTP/1.0"
    else:
        return
    detail = (
        f"The request {evidence}, which indicates a proxy, and the service has no API keys. "
        "Set EXEMPLAR_API_KEYS, or EXEMPLAR_ALLOW_UNAUTHENTICATED=true to let every client of "
        "the proxy read and delete every job."
    )
    raise ProblemError(403, "proxy_not_allowed", detail)


class AuthMiddleware:
    """Rejects a request, or sets `scope["owner"]` to the digest of its API key."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._owners = [
            compute_owner_id(key.get_secret_value().encode()) for key in settings.api_keys
        ]
        self._allowed_hosts = {
            "localhost",
            settings.host.lower(),
            *map(str.lower, settings.allowed_hosts),
        }
        self._allows_any_address = settings.allow_unauthenticated
        self._allows_proxy = bool(settings.api_keys) or settings.allow_unauthenticated
        self._origins = settings.cors_origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._app
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            is_api = get_route_path(scope).startswith("/v1")
            try:
                if not self._allows_proxy:
                    _reject_proxied_request(scope, headers)
                if not self._owners:
                    self._check_host_and_origin(headers, is_api=is_api)
                scope["owner"] = (
                    self._resolve_owner(headers) if self._owners and is_api else ANONYMOUS
                )
            except ProblemError as error:
                handler = build_problem_response(error.problem)
        await handler(scope, receive, send)

    def _resolve_owner(self, headers: Headers) -> str:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        owner = compute_owner_id(key.strip().encode("latin-1"))
        # Every key is compared, each in constant time.
        match_count = sum(hmac.compare_digest(owner, known_owner) for known_owner in self._owners)
        if scheme.lower() != "bearer" or not match_count:
            detail = "Send one of the service's API keys as `Authorization: Bearer KEY`."
            raise ProblemError(401, "unauthorized", detail)
        return owner

    def _check_host_and_origin(self, headers: Headers, *, is_api: bool) -> None:
        host = headers.get("host", "localhost").lower()
        if not self._is_allowed_host(host):
            detail = "Without API keys, a host name must be listed in EXEMPLAR_ALLOWED_HOSTS."
            raise ProblemError(403, "host_not_allowed", detail)
        origin = headers.get("origin")
        if origin in self._origins:
            return
        is_cross_origin = origin is not None and origin.lower().partition("://")[2] != host
        # Browsers omit Origin for images and links, but still send Sec-Fetch-Site.
        if is_cross_origin or (
            is_api and headers.get("sec-fetch-site") in ("cross-site", "same-site")
        ):
            raise make_origin_error()

    def _is_allowed_host(self, host: str) -> bool:
        """Return whether the Host header `host` is allowed. This prevents DNS rebinding."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return (
                name in self._allowed_hosts
                or ipaddress.ip_address(name).is_loopback
                or self._allows_any_address
            )
        except ValueError:
            return False
