"""The record types that are written to and read from Redis."""

from enum import StrEnum
from typing import Literal, NamedTuple

import msgspec

# An opaque reference to a payload. Only `payloads` interprets it.
type Handle = bytes


class QueueName(StrEnum):
    """`bulk` is for the small jobs of batches, so that they do not delay single small jobs."""

    SMALL = "small"
    BULK = "bulk"
    LARGE = "large"


class InternalKind(StrEnum):
    """The kinds of job that the API creates internally. Client jobs have a `JobKind`."""

    INSPECT = "inspect"
    EXPORT = "export"
    PLOT = "plot"


class PayloadReference(NamedTuple):
    """A reference to the payload `name` of another record, for a new record to share."""

    kind: Literal["job", "dataset"]
    id: str
    name: str


class NewWebhook(msgspec.Struct):
    """`origin` is a digest of the URL's scheme, host and port, and `endpoint` of its path."""

    url: str
    origin: str
    endpoint: str


class NewJob(msgspec.Struct):
    """A job that is ready to be accepted.

    `header` is JSON for its task, `view` the JSON fields returned to clients unchanged, and
    `output_bytes` the expected size of its outputs.
    """

    id: str
    kind: str
    queue: QueueName
    header: bytes
    view: bytes
    timeout_ms: int
    ttl_ms: int
    payloads: dict[str, Handle | PayloadReference]
    output_bytes: int = 0
    webhook: NewWebhook | None = None

    @property
    def staged_handles(self) -> list[Handle]:
        return [source for source in self.payloads.values() if isinstance(source, bytes)]


class Claim(msgspec.Struct, tag=True):
    """A job leased to a worker. `token` authorizes finishing it until the lease expires."""

    id: str
    kind: str
    queue: QueueName
    header: bytes
    timeout_seconds: float
    payloads: dict[str, Handle]
    attempt: int
    token: str
    lease_ms: int
    owner: str


class Idempotency(msgspec.Struct):
    """Digests of an `Idempotency-Key` and of the request that came with it."""

    key: str
    fingerprint: str


class JobRecord(NamedTuple):
    """A job as Redis returns it.

    Times are in milliseconds. `view`, `progress`, `error` and `webhook` are JSON.
    """

    id: bytes
    kind: bytes
    status: bytes
    view: bytes
    progress: bytes | None
    attempts: bytes
    created_at: bytes
    started_at: bytes | None
    finished_at: bytes | None
    expires_at: bytes | None
    error: bytes | None
    batch: bytes | None
    sequence: bytes | None
    webhook: bytes | None
    payload: Handle | None

    @property
    def is_done(self) -> bool:
        return self.finished_at is not None


class BatchRecord(NamedTuple):
    id: bytes
    job_ids: bytes
    counts: dict[str, int]
    webhook: bytes | None

    @property
    def is_done(self) -> bool:
        return self.counts["queued"] + self.counts["running"] == 0


class DatasetRecord(NamedTuple):
    header: bytes
    expires_at: bytes


class OwnerUsage(NamedTuple):
    """The storage usage of one owner."""

    owner: str
    job_count: int
    dataset_count: int
    byte_count: int


class ServiceMetrics(msgspec.Struct):
    """A snapshot of the service's metrics. `queued` and `workers` are keyed by queue."""

    queued: dict[str, int]
    workers: dict[str, int]
    running: int
    stored_bytes: int
    counters: dict[str, int]
    histogram_seconds: list[float]
