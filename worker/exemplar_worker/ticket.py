"""The function that every RQ job names, through which a stock `rq worker` runs Exemplar's jobs."""

import os
from contextlib import suppress
from functools import cache
from urllib.parse import quote

from redis import Redis, SSLConnection
from rq import get_current_job
from rq.exceptions import NoSuchJobError
from rq.job import JobStatus

from exemplar_jobs.redis_store.worker_store import WorkerStore
from exemplar_jobs.runtime.settings import ENV_PREFIX, Settings
from exemplar_worker.consumers.attempt import Attempt, Shutdown
from exemplar_worker.consumers.memory_budget import MemoryBudget
from exemplar_worker.consumers.process_handle import ComputeProcess


def perform() -> None:
    """Make one attempt at the current RQ job, as a queue consumer would."""
    rq_job = get_current_job()
    assert rq_job is not None
    settings, store, child, memory_budget = _get_dependencies(rq_job.connection)
    while not child.wait_until_ready(timeout=1):
        pass
    if claim := store.claim_job(rq_job.id, settings.lease_seconds):
        Attempt(store, claim, child, Shutdown(), memory_budget).run()
    # RQ overwrites the job's status with this call's outcome, so a failure must be raised.
    with suppress(NoSuchJobError):
        latest = rq_job.fetch(rq_job.id, rq_job.connection, rq_job.serializer)
        if latest.get_status(refresh=False) is JobStatus.FAILED:
            rq_job.description = latest.description
            raise RuntimeError(latest.description)


@cache
def _get_dependencies(redis: Redis) -> tuple[Settings, WorkerStore, ComputeProcess, MemoryBudget]:
    """Cached, so that a non-forking worker reuses its compute process."""
    os.environ.setdefault(f"{ENV_PREFIX}REDIS_URL", _build_redis_url(redis))
    settings = Settings()
    settings.ensure_cache_dir()
    return (
        settings,
        WorkerStore(settings.get_redis_url()),
        ComputeProcess("large"),
        MemoryBudget(settings),
    )


def _build_redis_url(redis: Redis) -> str:
    options = redis.connection_pool.connection_kwargs
    credentials = ":".join(
        quote(options.get(name) or "", safe="") for name in ("username", "password")
    )
    if "path" in options:
        return f"unix://{credentials}@{quote(options['path'])}?db={options.get('db', 0)}"
    scheme = "rediss" if redis.connection_pool.connection_class is SSLConnection else "redis"
    host = f"[{options['host']}]" if ":" in options["host"] else options["host"]
    return f"{scheme}://{credentials}@{host}:{options.get('port', 6379)}/{options.get('db', 0)}"
