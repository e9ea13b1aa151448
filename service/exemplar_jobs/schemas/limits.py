"""How much the service accepts."""

from typing import Annotated

from pydantic import Field, PositiveInt

from exemplar_jobs.schemas.base import ResponseModel
from exemplar_jobs.schemas.problems import FieldError, ProblemError

MIB = 1024**2
GIB = 1024**3
DAY = 24 * 3600


class Limits(ResponseModel):
    """The limits in force. Each is set by its name in capitals after `EXEMPLAR_`."""

    max_body_bytes: PositiveInt = 512 * MIB
    """Size of a JSON request, once any `Content-Encoding` is undone."""
    max_upload_bytes: PositiveInt = 8 * GIB
    """Size of an uploaded file, once any `Content-Encoding` is undone."""
    max_unpacked_bytes: PositiveInt = 8 * GIB
    """Size of a compressed file or body once it is unpacked."""
    max_unpack_ratio: PositiveInt = 100
    """How many times its own size a file or body may unpack to, where that is above 1 GiB."""
    max_rows: PositiveInt = 10_000_000
    """Rows to cluster in one job. Also its candidates, and its pairs of each kind."""
    max_columns: PositiveInt = 20_000
    """Columns of points, of a table or of a dense matrix."""
    max_cells: PositiveInt = 2_000_000_000
    """Rows times columns of points, of a table or of a dense matrix."""
    max_edges: PositiveInt = 50_000_000
    """Edges of a graph, stored values of a sparse matrix, and rows of an uploaded table."""
    max_string_length: PositiveInt = 1_000
    """Characters in a string to cluster, an id, a label or a column name."""
    max_nesting: PositiveInt = 16
    """Depth of arrays and objects in `metadata`."""
    max_metadata_bytes: PositiveInt = 64 * 1024
    """Size of a job's `metadata` as JSON."""
    max_iterations: PositiveInt = 1_000_000
    """`max_iter` and `convergence_iter`."""
    max_search_runs: PositiveInt = 20_000
    """Search effort: `population` times `generations`, and `rounds`."""
    max_batch_jobs: PositiveInt = 1_000
    """Jobs in one batch."""
    max_timeout_seconds: PositiveInt = DAY
    """A job's `timeout_seconds`."""
    max_ttl_seconds: PositiveInt = 90 * DAY
    """A job's `ttl_seconds`."""
    default_ttl_seconds: PositiveInt = 7 * DAY
    """How long a job without `ttl_seconds` is kept after it ends."""
    dataset_ttl_seconds: PositiveInt = 7 * DAY
    """How long a dataset is kept after its upload."""
    max_queued_jobs: PositiveInt = 20_000
    """Jobs that wait for a worker."""
    max_stored_bytes: PositiveInt = 128 * GIB
    """Inputs, datasets and results held at one time. The default is at most half of the storage
    directory's disk, and equals `max_redis_bytes` without blob storage."""
    max_redis_bytes: PositiveInt = 4 * GIB
    """The part of those that is in Redis's memory: records, and payloads of up to 32 KiB."""
    max_share_percent: Annotated[int, Field(ge=1, le=100)] = 75
    """One API key's quota, as a percentage of what the other keys leave free of `max_queued_jobs`,
    `max_stored_bytes` and `max_redis_bytes`. It is 100 with one key or none."""
    min_bytes_per_second: PositiveInt = 10_000
    """The minimum transfer rate of a request body. A fast start earns no credit."""
    max_stall_seconds: PositiveInt = 60
    """How far a body may fall behind that rate before the request gets a 408."""

    def make_limit_error(self, name: str, location: str, actual: str) -> ProblemError:
        """The refusal for passing the limit `name`. `actual` describes what was sent."""
        message = f"{actual}; the limit {name} is {getattr(self, name):,}"
        status = 413 if name in _SIZE_LIMITS else 422
        errors = [FieldError(location=location, message=message)]
        return ProblemError(status, "limit_exceeded", f"{location}: {message}", errors)

    def check(self, name: str, amount: float, location: str, unit: str) -> None:
        """Refuse an `amount` of `unit` above the limit `name`."""
        if amount > getattr(self, name):
            shown = f"{amount:,}" if amount < 10**18 else "more than 10^18"
            raise self.make_limit_error(name, location, f"{shown} {unit}")

    def check_unpacked_size(
        self, size: int, packed_size: int, unit: str = "bytes when unpacked", location: str = "file"
    ) -> None:
        """The ratio stops a small file from keeping a worker busy all the way to the limit."""
        self.check("max_unpacked_bytes", size, location, unit)
        if size > max(GIB, self.max_unpack_ratio * packed_size):
            raise self.make_limit_error(
                "max_unpack_ratio", location, f"{size:,} {unit}, from {packed_size:,}"
            )

    def check_shape(
        self, n_rows: int, n_columns: int, location: str, row_limit: str = "max_rows"
    ) -> None:
        self.check(row_limit, n_rows, location, "rows")
        self.check("max_columns", n_columns, location, "columns")
        self.check("max_cells", n_rows * n_columns, location, "cells")


_SIZE_LIMITS = ("max_body_bytes", "max_upload_bytes", "max_unpacked_bytes", "max_unpack_ratio")
