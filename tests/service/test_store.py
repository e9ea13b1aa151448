"""The store's guarantees, one step at a time, against a real Redis."""

import asyncio
import json
import time
from datetime import datetime
from operator import attrgetter

import pytest
from redis import ResponseError
from rq import Queue
from rq.serializers import JSONSerializer

from exemplar_jobs.redis_store.api_store import ApiStore
from exemplar_jobs.redis_store.blobs import REDIS_CHUNK_BYTES as CHUNK_BYTES
from exemplar_jobs.redis_store.connection import PayloadGoneError, generate_id
from exemplar_jobs.redis_store.payloads import INLINE_BYTES, WorkerPayloads
from exemplar_jobs.redis_store.records import NewJob, QueueName
from exemplar_jobs.redis_store.worker_store import WorkerStore
from exemplar_jobs.schemas import Limits
from exemplar_worker.ticket import perform
from tests.service.workload import get_stored_bytes, list_job_keys

BIG = bytes(CHUNK_BYTES + 1)


@pytest.fixture
def worker(bare_redis):
    connection = WorkerStore(bare_redis.url)
    yield connection
    connection.redis.close()


@pytest.fixture
def api(bare_redis):
    """Calls a method of ApiStore by name."""
    with asyncio.Runner() as runner:
        store = ApiStore(bare_redis.url, Limits(), None)
        yield lambda name, *arguments: runner.run(attrgetter(name)(store)(*arguments))
        runner.run(store.redis.aclose())


@pytest.fixture
def job_id(api):
    staged = {"input": api("payloads.stage", [BIG])}
    job = NewJob(generate_id(), "cluster", QueueName.SMALL, b"{}", b"{}", 60_000, 60_000, staged)
    # The second call is what a client library does after losing the reply to the first.
    for _ in range(2):
        api("accept", "owner", [job], None, None)
    return job.id


@pytest.fixture
def queue(worker):
    return Queue("exemplar-small", connection=worker.redis, serializer=JSONSerializer)


def expire_claim(worker, job_id):
    """Claim the job, let the lease expire, and run the reaper. Return the stale claim."""
    claim = worker.claim_job(job_id, 0.001)
    time.sleep(0.005)
    worker.run("reap_expired", expire_leases=True)
    return claim


def test_an_accepted_job_is_one_job_to_rq(queue, job_id):
    assert [(job.id, job.func) for job in queue.jobs] == [(job_id, perform)]


def test_rq_job_lost_before_the_claim_is_enqueued_again(worker, queue, job_id):
    Queue.dequeue_any([queue], None, connection=worker.redis, serializer=JSONSerializer)
    assert queue.job_ids == []
    worker.run("reap_expired", expire_leases=False)
    assert queue.job_ids == [job_id]


@pytest.mark.parametrize(
    "moment",
    [
        "1970-01-01T00:00:00",
        "2028-02-29T23:59:59.999",
        "2028-03-01T00:00:00.001",
        "2099-12-31T07:08:09",
    ],
)
def test_restored_rq_job_has_the_original_creation_time(worker, queue, job_id, moment):
    accepted = datetime.fromisoformat(moment + "Z")
    worker.redis.hset(f"exemplar:job:{job_id}", "created_at", round(accepted.timestamp() * 1000))
    queue.empty()
    worker.run("reap_expired", expire_leases=False)
    assert [job.created_at for job in queue.jobs] == [accepted]


def test_a_job_has_one_claim_at_a_time(worker, job_id):
    assert worker.claim_job(job_id, 60).attempt == 1
    worker.run("reap_expired", expire_leases=True)
    assert worker.claim_job(job_id, 60) is None


def test_stale_claim_changes_nothing_and_leaves_no_data(api, worker, job_id):
    late = expire_claim(worker, job_id)
    current = worker.claim_job(job_id, 60)
    assert worker.renew_lease(late, None) is None
    assert worker.complete_job(current, {"result": b"=right"}, b"{}") == "succeeded"
    final = api("read_job", "owner", job_id, "result")

    for claim in (late, current):
        assert (
            worker.complete_job(claim, {"result": WorkerPayloads(worker, None).stage([BIG])}, b"{}")
            is None
        )
        assert worker.fail_job(claim, b"{}") is None
        assert [worker.report_crash(claim), worker.requeue_job(claim)] == [None] * 2
    assert api("cancel_job", "owner", job_id) == final
    api("delete_job", "owner", job_id)
    assert (list_job_keys(worker.redis), get_stored_bytes(worker.redis)) == (set(), 0)


def test_succeed_and_claim_is_idempotent(api, worker, queue, job_id):
    later = [
        NewJob(
            generate_id(), "cluster", QueueName.SMALL, b"{}", b"{}", 60_000, 60_000, {"input": b"="}
        )
        for _ in range(2)
    ]
    api("accept", "owner", later, generate_id(), None)
    arguments = {
        "id": job_id,
        "token": worker.claim_job(job_id, 60).token,
        "payloads": {"result": b"=right"},
        "progress": b"{}",
        "next": {"queues": ["large", "small"], "token": "next", "lease_ms": 60_000},
    }
    first, repeated = (worker.run("succeed_and_claim", **arguments) for _ in range(2))
    assert (first[0], first[1][0].decode()) == (b"succeeded", later[0].id)
    assert repeated == [None, first[1]]
    assert queue.job_ids == [later[1].id]


def test_a_result_cannot_overwrite_a_cancellation(api, worker, job_id):
    claim = worker.claim_job(job_id, 60)
    api("cancel_job", "owner", job_id)
    assert worker.complete_job(claim, {"result": b"=late"}, b"{}") is None
    job = api("read_job", "owner", job_id, "result")
    assert (job.status, job.payload) == (b"cancelled", None)


def test_third_lost_attempt_fails_the_job_and_requeues_do_not_count(api, worker, job_id):
    for _ in range(5):
        worker.requeue_job(worker.claim_job(job_id, 60))
    assert [expire_claim(worker, job_id).attempt for _ in range(3)] == [1, 2, 3]
    job = api("read_job", "owner", job_id, None)
    assert (job.status, json.loads(job.error)["code"]) == (b"failed", "worker_crashed")


def test_expired_staged_blob_is_freed_and_cannot_be_a_result(worker, job_id):
    claim = worker.claim_job(job_id, 60)
    before = list_job_keys(worker.redis), get_stored_bytes(worker.redis)
    handle = WorkerPayloads(worker, None).stage([BIG])
    worker.redis.zadd("exemplar:staged", {handle: 0})
    worker.run("reap_expired", expire_leases=True)
    assert (list_job_keys(worker.redis), get_stored_bytes(worker.redis)) == before
    with pytest.raises(PayloadGoneError):
        WorkerPayloads(worker, None).read(handle)
    assert worker.complete_job(claim, {"result": handle}, b"{}") == "queued"


@pytest.mark.parametrize(
    "size", [0, INLINE_BYTES, INLINE_BYTES + 1, CHUNK_BYTES, 3 * CHUNK_BYTES + 7]
)
def test_payloads_round_trip_between_the_api_and_workers(api, worker, size):
    content = (bytes(range(251)) * (size // 251 + 1))[:size]
    parts = [content[:5], b"", memoryview(content)[5:]]
    assert WorkerPayloads(worker, None).read(api("payloads.stage", parts)) == content
    assert api("payloads.read", WorkerPayloads(worker, None).stage(parts)) == content


def test_metrics_reaper_and_deletes_work_at_maxmemory(api, worker, job_id):
    worker.redis.config_set("maxmemory", 1)
    try:
        assert api("read_metrics").queued["small"] == 1
        worker.run("reap_expired", expire_leases=True)
        assert api("delete_job", "owner", job_id)
    finally:
        worker.redis.config_set("maxmemory", 0)


def test_store_of_a_later_format_is_rejected(worker, job_id):
    worker.redis.hset("exemplar:state", "format", 1000)
    with pytest.raises(ResponseError, match="later release"):
        worker.claim_job(job_id, 60)
