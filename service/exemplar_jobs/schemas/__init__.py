"""The public contract: every request and response body, the limits, and the errors."""

from exemplar_jobs.schemas.datasets import (
    Column,
    Dataset,
    DatasetList,
    DatasetSummary,
    UploadOptions,
)
from exemplar_jobs.schemas.inputs import Candidates, Edges, Input, NewItems
from exemplar_jobs.schemas.jobs import (
    Batch,
    Job,
    JobKind,
    JobList,
    JobStatus,
    Pending,
    PlotKind,
    Progress,
    StatusCounts,
    Webhook,
    WebhookStatus,
)
from exemplar_jobs.schemas.limits import Limits
from exemplar_jobs.schemas.parameters import Parameters, PredictParameters, Variant
from exemplar_jobs.schemas.problems import FieldError, Problem, ProblemError
from exemplar_jobs.schemas.requests import BatchRequest, JobRequest, PredictRequest
from exemplar_jobs.schemas.results import (
    Cluster,
    Group,
    Notice,
    Result,
    Scores,
    SearchPoint,
    Trait,
)
from exemplar_jobs.schemas.webhooks import WebhookEvent

__all__ = [
    "Batch",
    "BatchRequest",
    "Candidates",
    "Cluster",
    "Column",
    "Dataset",
    "DatasetList",
    "DatasetSummary",
    "Edges",
    "FieldError",
    "Group",
    "Input",
    "Job",
    "JobKind",
    "JobList",
    "JobRequest",
    "JobStatus",
    "Limits",
    "NewItems",
    "Notice",
    "Parameters",
    "Pending",
    "PlotKind",
    "PredictParameters",
    "PredictRequest",
    "Problem",
    "ProblemError",
    "Progress",
    "Result",
    "Scores",
    "SearchPoint",
    "StatusCounts",
    "Trait",
    "UploadOptions",
    "Variant",
    "Webhook",
    "WebhookEvent",
    "WebhookStatus",
]
