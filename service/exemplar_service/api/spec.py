"""The parts of the OpenAPI document that FastAPI cannot infer."""

from typing import Annotated, Any

from fastapi import FastAPI, Query
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from exemplar_jobs.schemas import BatchRequest, JobRequest, Pending, PredictRequest, WebhookEvent
from exemplar_service.api.errors import document_errors
from exemplar_service.api.portability import REFERENCE, make_portable

# A webhook's event has only its schema: given a `webhooks` section, OpenAPI Generator writes a
# client for the receiver over the one for the service.
_BODY_MODELS = (JobRequest, PredictRequest, BatchRequest, WebhookEvent)
BINARY = {"schema": {"type": "string", "format": "binary"}}

Wait = Annotated[
    float,
    Query(ge=0, le=60, description="Hold the request this many seconds, at most 55, for the end."),
]
OptionalWait = Annotated[
    float | None,
    Query(
        ge=0,
        le=60,
        description="Answer 202 if the work takes longer than this many seconds, at most 55. "
        "Without it the request is held until the work is done, which may be too long for a proxy.",
    ),
]
PENDING: dict[int | str, dict[str, Any]] = {
    202: {"model": Pending, "description": "Not ready within `wait`. Get `Location` to go on."}
}


def describe_json_body(model: type[BaseModel]) -> dict[str, Any]:
    """Return `openapi_extra` for a `model` body that the route parses itself, for speed."""
    extra = model.model_config.get("json_schema_extra")
    assert isinstance(extra, dict)
    assert isinstance(extra["examples"], list)
    content = {
        "schema": {"$ref": REFERENCE.format(model=model.__name__)},
        "examples": {
            f"example {number}": {"value": value}
            for number, value in enumerate(extra["examples"], start=1)
        },
    }
    return {"requestBody": {"required": True, "content": {"application/json": content}}}


def _add_encoding_errors(spec: dict[str, Any]) -> None:
    """Add the Content-Encoding error responses to each operation that has a request body."""
    error_responses = {
        str(status): response for status, response in document_errors(400, 415).items()
    }
    for path in spec["paths"].values():
        for operation in path.values():
            if "requestBody" in operation:
                operation["responses"] |= error_responses


def complete_spec(app: FastAPI) -> None:
    """Add the request body schemas and the security scheme to the OpenAPI document of `app`."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        spec = generate()
        components = spec["components"]
        if "securitySchemes" not in components:
            _, bodies = models_json_schema(
                [(model, "validation") for model in _BODY_MODELS], ref_template=REFERENCE
            )
            components["schemas"] = bodies["$defs"] | components["schemas"]
            description = "One of `EXEMPLAR_API_KEYS`. Not needed where none are set."
            components["securitySchemes"] = {
                "api_key": {"type": "http", "scheme": "bearer", "description": description}
            }
            spec["security"] = [{}, {"api_key": []}]
            _add_encoding_errors(spec)
            make_portable(spec)
        return spec

    app.openapi = openapi  # type: ignore[method-assign]
