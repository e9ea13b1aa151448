"""Parses a request body into jobs, and stages their inputs.

Run as a subprocess, it handles one large body, outside the API's event loop and memory.
"""

import asyncio
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec
from redis import RedisError

from exemplar_jobs.formats.stored_structs import DatasetHeader, JobSpec, SubmissionContext
from exemplar_jobs.redis_store.api_store import ApiStore
from exemplar_jobs.redis_store.connection import PayloadGoneError
from exemplar_jobs.redis_store.quotas import check_fits_empty_store
from exemplar_jobs.redis_store.records import NewJob, NewWebhook, QueueName
from exemplar_jobs.runtime.logs import describe_error
from exemplar_jobs.runtime.processes import set_oom_score
from exemplar_jobs.schemas import JobKind, Limits, ProblemError
from exemplar_service.api.common_errors import (
    make_internal_error,
    make_store_error,
    require_record,
    require_success,
)
from exemplar_service.api.parsing.parsed_requests import (
    ParsedRequest,
    parse_batch,
    parse_job,
    parse_model,
    parse_predict,
)
from exemplar_service.api.parsing.webhooks import create_webhook

# Up to this size, parsing blocks the event loop for less than a millisecond.
MAX_ON_LOOP_BYTES = 64 * 1024
# A batch's parse time depends on its job count, and a thousand jobs fit in 64 KiB.
MAX_ON_LOOP_BATCH_BYTES = 4 * 1024


class PreparedJobs(msgspec.Struct, tag=True):
    jobs: list[NewJob]
    batch_webhook: NewWebhook | None


async def _select_parser(
    store: ApiStore, context: SubmissionContext
) -> Callable[[bytes, Limits], list[ParsedRequest]]:
    match context.route:
        case "job":
            return parse_job
        case "batch":
            return parse_batch
        case "model":
            return partial(parse_model, ttl_seconds=context.ttl_seconds or None)
        case "predict":
            assert context.parent_id is not None
            parent = await read_fitted_header(store, context.owner, context.parent_id)
            return partial(parse_predict, parent_id=context.parent_id, parent=parent)


async def prepare_jobs(
    store: ApiStore, context: SubmissionContext, body: bytes, webhook_prefixes: Sequence[str]
) -> PreparedJobs:
    max_on_loop_bytes = MAX_ON_LOOP_BATCH_BYTES if context.route == "batch" else MAX_ON_LOOP_BYTES

    async def run_step[T](step: Callable[[], T]) -> T:
        return step() if len(body) <= max_on_loop_bytes else await asyncio.to_thread(step)

    requests = await run_step(partial(await _select_parser(store, context), body, store.limits))
    batch_webhook = create_webhook(requests[0].batch.webhook_url, webhook_prefixes)
    webhooks = await run_step(
        lambda: [request.build_webhook(webhook_prefixes) for request in requests]
    )
    headers: dict[str, DatasetHeader] = {}
    for dataset_id in {
        dataset_id for request in requests for dataset_id in request.dataset_ids.values()
    }:
        dataset = require_record(await store.read_dataset(context.owner, dataset_id), "dataset")
        headers[dataset_id] = msgspec.json.decode(dataset.header, type=DatasetHeader)
    built = await run_step(lambda: [request.build_job(headers) for request in requests])

    check_fits_empty_store(sum(len(part) for _, parts in built for part in parts), store.limits)
    jobs = [job for job, _ in built]
    for job, webhook in zip(jobs, webhooks, strict=True):
        job.webhook = webhook
    # The first small job wakes an idle worker; the rest get a lower priority than single jobs.
    for job in [job for job in jobs if job.queue is QueueName.SMALL][1:]:
        job.queue = QueueName.BULK
    try:
        for job, parts in built:
            job.payloads["input"] = await store.payloads.stage(parts)
    except BaseException:
        await store.payloads.unstage(handle for job in jobs for handle in job.staged_handles)
        raise
    return PreparedJobs(jobs, batch_webhook)


async def read_fitted_header(store: ApiStore, owner: str, job_id: str) -> JobSpec:
    """Return the header of a job that has a model, or raise a 404 or 409 error."""
    job = require_record(await store.read_job(owner, job_id, None), "job")
    require_success(job)
    text, _ = require_record(await store.read_contents(owner, job_id), "job")
    header = msgspec.json.decode(text, type=JobSpec)
    if job.kind.decode() == JobKind.PREDICT and "grow" not in header.parameters:
        detail = "This job is a prediction without `grow`. Use its parent, which has the exemplars."
        raise ProblemError(409, "not_a_cluster_job", detail)
    return JobSpec(header.schema, header.variant)


class ErrorResponse(msgspec.Struct, tag=True):
    """A problem's JSON. For an internal error, `log_fields` has the exception's log fields."""

    problem: str
    log_fields: dict[str, Any] = {}


def make_body_too_large_error() -> ProblemError:
    detail = "The API could not hold this body in memory. Upload the data as a file."
    return ProblemError(413, "memory_budget_exceeded", detail)


async def _prepare_file(descriptor: int) -> PreparedJobs | ErrorResponse:
    """Read the body from `descriptor`. Stdin has the context, URLs, limits and prefixes."""
    setup = sys.stdin.buffer.read()
    fields = tuple[SubmissionContext, str, str | None, dict[str, Any], list[str]]
    context, url, storage_url, limits, prefixes = msgspec.json.decode(setup, type=fields)
    try:
        with open(descriptor, "rb") as file:
            body = file.read()
        store = ApiStore(url, Limits(**limits), storage_url)
        return await prepare_jobs(store, context, body, prefixes)
    except MemoryError:
        return ErrorResponse(make_body_too_large_error().problem.model_dump_json())
    except ProblemError as error:
        return ErrorResponse(error.problem.model_dump_json())
    except (RedisError, PayloadGoneError) as error:
        return ErrorResponse(make_store_error(error).problem.model_dump_json())
    except Exception as error:
        return ErrorResponse(make_internal_error().problem.model_dump_json(), describe_error(error))


if __name__ == "__main__":
    set_oom_score()
    sys.stdout.buffer.write(msgspec.msgpack.encode(asyncio.run(_prepare_file(int(sys.argv[1])))))
