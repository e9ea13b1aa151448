"""The bodies that make jobs."""

from typing import Annotated

from pydantic import ConfigDict, Field, JsonValue

from exemplar_jobs.schemas.base import Metadata, RequestModel
from exemplar_jobs.schemas.inputs import Input, NewItems
from exemplar_jobs.schemas.parameters import Parameters, PredictParameters, Variant

Seconds = Annotated[float, Field(gt=0)]
WebhookUrl = Annotated[str, Field(max_length=2048)]

POINTS_EXAMPLE: JsonValue = {
    "input": {"points": [[0, 0], [0, 1], [9, 9], [9, 8]], "ids": ["a", "b", "c", "d"]},
    "variant": "ap",
    "parameters": {"n_clusters": 2},
    "metadata": {"run": "nightly"},
}
STRINGS_EXAMPLE: JsonValue = {
    "input": {"strings": ["colour", "color", "colors", "centre", "center"]},
    "parameters": {"max_distance": 2},
}
EDGES_EXAMPLE: JsonValue = {
    "input": {
        "ids": ["ann", "bob", "cy", "dee", "eve"],
        "edges": {
            "source": ["ann", "bob", "dee"],
            "target": ["bob", "cy", "eve"],
            "similarity": [0.9, 0.8, 0.7],
        },
    }
}


class JobOptions(RequestModel):
    """What any job may carry beside its input."""

    metadata: Metadata | None = None
    """Any JSON object. It is returned with the job."""
    timeout_seconds: Seconds | None = None
    """Fail the job if it runs longer than this. Time in the queue does not count."""
    ttl_seconds: Annotated[int, Field(ge=1)] | None = None
    """How long the job is kept after it ends. Default: 7 days."""
    webhook_url: WebhookUrl | None = None
    """Gets a signed POST when the job ends. It must lie under a prefix that the operator allows."""


class JobRequest(JobOptions):
    """A clustering job."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [POINTS_EXAMPLE, STRINGS_EXAMPLE, EDGES_EXAMPLE]}
    )

    input: Input
    """What to cluster."""
    variant: Variant = "ap"
    """The method. `ap` is Affinity Propagation; `auto` finds the natural groups, of any
    shape, and their number."""
    parameters: Parameters | None = None
    """How to cluster."""


class PredictRequest(JobOptions):
    """New items to assign to a finished job's exemplars."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"input": {"points": [[1, 0], [8, 8]]}}]}
    )

    input: NewItems
    """The new items."""
    parameters: PredictParameters | None = None
    """How to assign them."""


class BatchOptions(RequestModel):
    """What a batch may carry beside its jobs."""

    webhook_url: WebhookUrl | None = None
    """Gets one signed POST when the last job ends. Each job may have its own too."""


class BatchRequest(BatchOptions):
    """Jobs that are all accepted, or all refused."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"jobs": [POINTS_EXAMPLE, STRINGS_EXAMPLE]}]}
    )

    jobs: Annotated[list[JobRequest], Field(min_length=1)]
    """The jobs, up to the limit `max_batch_jobs`."""
