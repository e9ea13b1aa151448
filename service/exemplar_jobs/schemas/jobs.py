"""Jobs and batches, as clients see them."""

from datetime import datetime
from enum import StrEnum

from exemplar_jobs.schemas.base import Metadata, ResponseModel
from exemplar_jobs.schemas.parameters import Variant
from exemplar_jobs.schemas.problems import Problem
from exemplar_jobs.schemas.results import Result


class JobStatus(StrEnum):
    """`succeeded`, `failed` and `cancelled` are final."""

    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class JobKind(StrEnum):
    """`cluster` finds exemplars; `predict` assigns new items to another job's; `model` holds the
    exemplars of a model file."""

    CLUSTER = "cluster"
    PREDICT = "predict"
    MODEL = "model"


class PlotKind(StrEnum):
    """`clusters` is a 2-D view with the exemplars, `heatmap` the distances in cluster order,
    `search` the silhouette against the number of clusters, `profiles` what sets each cluster
    apart, and `dendrogram` the hierarchy."""

    CLUSTERS = "clusters"
    HEATMAP = "heatmap"
    SEARCH = "search"
    PROFILES = "profiles"
    DENDROGRAM = "dendrogram"


class Progress(ResponseModel):
    """The progress of a running job."""

    stage: str
    """The current stage."""
    iteration: int | None = None
    """The iteration of message passing."""
    n_clusters: int | None = None
    """The number of exemplars so far."""


class WebhookStatus(StrEnum):
    """`waiting` for the job or batch to end, `pending` from then until it is `delivered`, or has
    `failed` for good."""

    WAITING = "waiting"
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"


class Webhook(ResponseModel):
    """The state of the delivery to a `webhook_url`."""

    id: str
    """The header `webhook-id` of every attempt."""
    url: str
    """The request's `webhook_url`."""
    status: WebhookStatus
    """The delivery's status."""
    attempts: int
    """How many attempts have ended."""
    last_error: str | None
    """Why the latest attempt failed, if it did."""
    next_attempt_at: datetime | None
    """While it is pending, when the next attempt is due."""
    delivered_at: datetime | None
    """When the receiver answered with a 2xx."""


class Job(ResponseModel):
    """A job and, once it has succeeded, its result."""

    id: str
    """The job's id."""
    kind: JobKind
    """What the job does."""
    status: JobStatus
    """The job's status."""
    variant: Variant
    """The method."""
    metadata: Metadata | None
    """The request's `metadata`."""
    batch_id: str | None = None
    """The batch that the job belongs to."""
    parent_id: str | None = None
    """For a `predict` job, the job whose exemplars it uses."""
    progress: Progress | None
    """The latest progress."""
    attempts: int
    """The number of times a worker has started it. More than 1 means that a worker was lost."""
    created_at: datetime
    """When it was accepted."""
    started_at: datetime | None
    """When a worker last started it."""
    finished_at: datetime | None
    """When it ended."""
    expires_at: datetime | None
    """When it will be removed. Known once it has ended."""
    error: Problem | None
    """Why it failed."""
    webhook: Webhook | None = None
    """The delivery to its `webhook_url`."""
    result: Result | None
    """The result, once it has succeeded."""


class Pending(ResponseModel):
    """An upload, a table or a picture that is not ready yet. `Location` says where to ask again."""

    id: str
    """For an upload, the dataset's id. For a table or a picture, the value of `resume`."""


class JobList(ResponseModel):
    """One page of jobs, newest first."""

    items: list[Job]
    """The jobs. They carry results only with `include=result`."""
    next_cursor: str | None
    """Pass this as `cursor` for the next page. `null` on the last."""


class StatusCounts(ResponseModel):
    """How many of a batch's jobs have each status."""

    queued: int
    """Jobs that wait for a worker."""
    running: int
    """Jobs that a worker has."""
    succeeded: int
    """Jobs with a result."""
    failed: int
    """Jobs with an error."""
    cancelled: int
    """Jobs that were stopped."""


class Batch(ResponseModel):
    """Jobs that were submitted together."""

    id: str
    """The batch's id."""
    job_ids: list[str]
    """Its jobs, in the order of the request."""
    counts: StatusCounts
    """Its jobs by status."""
    done: bool
    """Whether every job has ended."""
    webhook: Webhook | None = None
    """The delivery to its `webhook_url`."""
