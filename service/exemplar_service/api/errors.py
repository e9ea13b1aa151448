"""Converts every exception to an `application/problem+json` response."""

import logging
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from redis import RedisError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from exemplar_jobs.redis_store.connection import PayloadGoneError
from exemplar_jobs.runtime.logs import describe_error, log
from exemplar_jobs.schemas import FieldError, Problem, ProblemError
from exemplar_jobs.schemas.problems import make_validation_error, truncate_text
from exemplar_service.api.common_errors import make_internal_error, make_store_error

PROBLEM_TYPE = "application/problem+json"
MAX_FIELD_ERRORS = 5

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    415: {"Accept-Encoding": "gzip"},
    429: {"Retry-After": "5"},
    503: {"Retry-After": "1"},
}
_STATUS_DESCRIPTIONS = {
    400: "The body is truncated, or its gzip is corrupt.",
    401: "API keys are set, and the request has none of them.",
    403: "No keys are set, and the request names an unlisted host or origin.",
    404: "It does not exist, has expired, or belongs to another key.",
    408: "The body arrived slower than `min_bytes_per_second`.",
    409: "The job has not succeeded, or the `Idempotency-Key` came with another request before.",
    413: "The request is larger than a limit, and would be at any time.",
    415: "The body has a `Content-Encoding` other than `gzip`.",
    422: "The request is invalid. `errors` has the locations.",
    429: "The key's queue or store quota is full. Retry after `Retry-After` seconds.",
    503: "Redis, the storage or a worker is unavailable, or the disk is full. Retry later.",
}


def build_problem_response(problem: Problem) -> Response:
    return Response(
        problem.model_dump_json(exclude_none=True),
        problem.status,
        _HEADERS.get(problem.status),
        PROBLEM_TYPE,
    )


def document_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI responses for the error `statuses` of a route."""
    content = {PROBLEM_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {
        status: {"description": _STATUS_DESCRIPTIONS[status], "content": content}
        for status in statuses
    }


def _to_problem_error(error: Exception) -> ProblemError:
    match error:
        case ProblemError():
            return error
        case RequestValidationError():
            field_errors = [
                FieldError(
                    location=".".join(truncate_text(str(part)) for part in detail["loc"]),
                    message=detail["msg"],
                )
                for detail in error.errors()[:MAX_FIELD_ERRORS]
            ]
            return make_validation_error(field_errors)
        case HTTPException():
            status = HTTPStatus(error.status_code)
            return ProblemError(status, status.name.lower(), f"{status.phrase}. See /docs.")
        case ClientDisconnect():
            return ProblemError(400, "body_incomplete", "The connection closed within the body.")
        case RedisError() | PayloadGoneError():
            return make_store_error(error)
    return make_internal_error()


async def _handle_exception(request: Request, error: Exception) -> Response:
    problem = _to_problem_error(error).problem
    # The route's pattern, as the path itself may hold anything.
    route = getattr(request.scope.get("route"), "path", None)
    if route != "/readyz":
        level = logging.WARNING if problem.status >= 500 else logging.INFO
        cause = describe_error(error) if problem.status >= 500 else {}
        log(
            "request_refused", level, route=route, status=problem.status, code=problem.code, **cause
        )
    response = build_problem_response(problem)
    if problem.status == HTTPStatus.METHOD_NOT_ALLOWED:
        # Starlette would name the methods of only the first route with this path.
        methods = request.app.openapi()["paths"].get(route, ["get"])
        response.headers["Allow"] = ", ".join(methods).upper()
    return response


def register_error_handlers(app: FastAPI) -> None:
    for exception_type in (
        ProblemError,
        RequestValidationError,
        HTTPException,
        ClientDisconnect,
        RedisError,
        PayloadGoneError,
        Exception,
    ):
        app.add_exception_handler(exception_type, _handle_exception)
