"""CORS for the origins in `cors_origins`."""

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp

from exemplar_service.api.auth import make_origin_error
from exemplar_service.api.errors import build_problem_response

EXPOSED_HEADERS = ("Location", "Retry-After", "Content-Disposition", "WWW-Authenticate", "Allow")


class CorsMiddleware(CORSMiddleware):
    """Handles preflight requests before authentication, because they carry no API key."""

    def __init__(self, app: ASGIApp, origins: list[str]) -> None:
        super().__init__(
            app,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=EXPOSED_HEADERS,
        )

    def preflight_response(self, request_headers: Headers) -> Response:
        if not self.is_allowed_origin(request_headers["origin"]):
            return build_problem_response(make_origin_error().problem)
        return super().preflight_response(request_headers)
