"""Settings that all bodies share. A field's docstring is its description in the OpenAPI spec."""

from typing import Any

from pydantic import BaseModel, ConfigDict

# A named alias gets a schema of its own, and so a readable name in generated clients.
type Metadata = dict[str, Any]


class RequestModel(BaseModel):
    model_config = ConfigDict(
        use_attribute_docstrings=True, extra="forbid", strict=True, allow_inf_nan=False
    )


class ResponseModel(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)
