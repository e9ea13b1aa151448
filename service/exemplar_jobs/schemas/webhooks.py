"""The body of a webhook, sent when a job or a batch ends, and the secret that verifies it."""

from datetime import datetime

from exemplar_jobs.schemas.base import ResponseModel
from exemplar_jobs.schemas.jobs import JobKind, JobStatus, StatusCounts


class Ending(ResponseModel):
    """The job or batch that has ended. Its result and metadata are to be fetched by its id."""

    id: str
    """The id of the job or the batch."""
    kind: JobKind | None = None
    """What the job did."""
    status: JobStatus | None = None
    """How the job ended."""
    error_code: str | None = None
    """The `code` of a failed job's error."""
    batch_id: str | None = None
    """The batch that the job belongs to."""
    counts: StatusCounts | None = None
    """The batch's jobs by status."""


class WebhookEvent(ResponseModel):
    """What is posted to a `webhook_url`. Every repeat has the same bytes."""

    type: str
    """`job.succeeded`, `job.failed`, `job.cancelled` or `batch.done`."""
    timestamp: datetime
    """When the job or the batch ended."""
    data: Ending
    """What has ended. Fields that do not apply are left out."""


class WebhookSecret(ResponseModel):
    """The secret that signs the webhooks of one API key."""

    secret: str
    """`whsec_` and 32 bytes in base64, as Standard Webhooks libraries accept it."""
