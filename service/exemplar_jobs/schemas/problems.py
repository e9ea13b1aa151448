"""Errors, as RFC 9457 problem objects."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus

from pydantic import Field

from exemplar_jobs.schemas.base import ResponseModel
from exemplar_jobs.schemas.messages import Message, MessagePart, serialize_message

MAX_QUOTED_LENGTH = 40


class FieldError(ResponseModel):
    """One validation error in a request."""

    location: str
    """Where it is, such as `parameters.damping` or `input.points[3][1]`. Indexes start at 0."""
    message: str
    """What is wrong there."""
    parts: list[MessagePart] | None = Field(default=None, exclude_if=lambda parts: parts is None)
    """`message` in pieces, for a client with its own names for the fields. Absent if plain text."""

    @classmethod
    def from_message(cls, location: str, message: Message) -> FieldError:
        text, parts = serialize_message(message)
        return cls(location=location, message=text, parts=parts)


class Problem(ResponseModel):
    """An error, as in RFC 9457.

    Codes:

    - `invalid_json`, `invalid_request`, `invalid_file`, `invalid_model`: 422. The body, a field, an
      upload or a model file is invalid. Nothing is stored.
    - `limit_exceeded`: 413 or 422. The message names the limit. A request that would not fit even
      in an empty queue or store is a 413.
    - `memory_budget_exceeded`: 413 if the API cannot hold the body in memory: upload the data as a
      file. In a failed job, the message says what would fit.
    - `body_incomplete`, `invalid_gzip`: 400. The connection closed within the body, or its gzip is
      damaged or truncated.
    - `body_stalled`: 408. The body arrived slower than `min_bytes_per_second`.
    - `unsupported_encoding`: 415. `Content-Encoding` is not `gzip`.
    - `unauthorized`: 401. The API key is missing or wrong.
    - `host_not_allowed`, `proxy_not_allowed`, `origin_not_allowed`: 403. A service without keys was
      called by an unlisted host name, through a proxy, or from an unlisted origin.
    - `job_not_found`, `dataset_not_found`, `batch_not_found`: 404. It never existed, has expired,
      or belongs to another key.
    - `data_not_found`: 404. Data was removed while the request was being answered.
    - `webhooks_disabled`: 404. The operator has set no webhook secret.
    - `not_found`, `method_not_allowed`: 404, 405. No such route or method.
    - `job_not_succeeded`, `not_a_cluster_job`: 409. The route needs a job that has succeeded, and
      for `predict` one that has a model.
    - `idempotency_conflict`: 409. The `Idempotency-Key` was used with another body.
    - `queue_full`, `store_full`: 429. Retry after `Retry-After` seconds. `store_full` in a failed
      job: its result far exceeded the estimate and the key's quota.
    - `store_unavailable`, `no_worker`: 503. Redis or a worker is unavailable. Retry after
      `Retry-After` seconds.
    - `storage_unavailable`, `disk_full`: 503. The directory or bucket cannot be used, or its disk
      is full. The message names it.
    - `store_misconfigured`: 503. The message says which Redis setting to change.
    - `unknown_format`, `store_too_new`: 500, 503. A later release stored the data. Upgrade.
    - `payload_damaged`: 500. Stored data is missing or corrupt, and nothing was computed from it.
      Send it again.
    - `internal_error`: 500. A bug in Exemplar, which the service's log describes.
    - `invalid_input`: Failed job. The data is invalid in a way that shows only once it is read.
    - `n_clusters_infeasible`, `n_clusters_not_reached`: Failed job. The count is proved impossible,
      or was not found. The message names the closest count that works.
    - `rules_infeasible`, `rules_not_reached`: Failed job. The load limits or pair constraints are
      proved impossible, or no clustering was found that meets them. The message names them.
    - `timeout`: Failed job. It ran longer than `timeout_seconds`.
    - `worker_crashed`: Failed job. Its worker died three times.
    """

    type: str = "about:blank"
    """Constant; `code` distinguishes problems."""
    title: str
    """The HTTP status in words."""
    status: int
    """The HTTP status."""
    code: str
    """A stable name for the cause, such as `invalid_request` or `limit_exceeded`."""
    detail: str
    """What went wrong, written for a person."""
    errors: list[FieldError] | None = None
    """With status 422, the invalid fields, rows or columns."""


class ProblemError(Exception):
    """An error that is returned to the client. Only its status says whether a retry may help."""

    def __init__(
        self, status: int, code: str, detail: str, errors: Sequence[FieldError] | None = None
    ) -> None:
        super().__init__(status, code, detail, errors)
        self.problem = Problem(
            title=HTTPStatus(status).phrase,
            status=status,
            code=code,
            detail=detail,
            errors=None if errors is None else list(errors),
        )

    def __str__(self) -> str:
        return self.problem.detail


def make_validation_error(
    errors: Sequence[FieldError], code: str = "invalid_request"
) -> ProblemError:
    """Return a 422 error whose detail repeats the first of `errors`."""
    return ProblemError(422, code, f"{errors[0].location}: {errors[0].message}", errors)


def make_field_error(
    location: str, message: Message, code: str = "invalid_request"
) -> ProblemError:
    """Return a 422 error for one location."""
    return make_validation_error([FieldError.from_message(location, message)], code)


def make_file_error(message: Message, location: str = "file") -> ProblemError:
    """Return a 422 error for an uploaded file."""
    return make_field_error(location, message, "invalid_file")


@contextmanager
def prefix_locations(prefix: str) -> Iterator[None]:
    """Prepend `prefix`, such as `jobs[3].`, to the locations of a raised problem."""
    try:
        yield
    except ProblemError as error:
        error.problem.detail = prefix + error.problem.detail
        for field_error in error.problem.errors or ():
            field_error.location = prefix + field_error.location
        raise


def truncate_text(text: str) -> str:
    """Truncate a user's `text`, so that an error never echoes much of the input."""
    truncated = text if len(text) <= MAX_QUOTED_LENGTH else text[:MAX_QUOTED_LENGTH] + "..."
    return truncated.encode(errors="replace").decode()


def quote(value: str | int | float) -> str:
    """Format a user's `value` for a message."""
    return repr(truncate_text(value)) if isinstance(value, str) else truncate_text(str(value))


def quote_values(values: Sequence[str], max_count: int = 8) -> str:
    suffix = f" and {len(values) - max_count:,} more" if len(values) > max_count else ""
    return ", ".join(map(quote, values[:max_count])) + suffix
