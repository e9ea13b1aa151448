"""Webhooks, from a real API to receivers on loopback. With no worker, the tests end the jobs."""

import base64
import json
import signal
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from exemplar_jobs.redis_store.owners import ANONYMOUS, OperatorStore
from exemplar_jobs.redis_store.webhook_store import MAX_ACTIVE_PER_ENDPOINT, MAX_ACTIVE_PER_ORIGIN
from exemplar_jobs.redis_store.worker_store import WorkerStore
from exemplar_jobs.schemas import Batch, Job
from tests.service.workload import (
    TWO_PAIRS,
    assert_problem,
    build_endless_job,
    get_stored_bytes,
    list_job_keys,
)
from tests.support.client import assert_status, wait_until
from tests.support.examples import FENCE
from tests.support.receiver import SECRET, Receiver
from tests.support.redis_server import RedisServer
from tests.support.service import Process, serve, start_api
from tests.support.shared import ROOT

SECOND_SECRET = base64.b64encode(bytes(range(32))).decode().rstrip("=")


@pytest.fixture(scope="module")
def receivers():
    """Two that are allowed, and one that is only ever redirected to or named as a proxy."""
    with Receiver() as first, Receiver() as second, Receiver() as unlisted_receiver:
        yield first, second, unlisted_receiver


@pytest.fixture(scope="module")
def store():
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="module")
def api(store, receivers):
    first, second, unlisted_receiver = receivers
    with pytest.MonkeyPatch.context() as patch:
        for name in ("http_proxy", "all_proxy"):
            patch.setenv(name, unlisted_receiver.url)
        patch.setenv("no_proxy", "")
        prefixes, secrets = f"{first.url}/hooks, {second.url}", f"{SECRET},{SECOND_SECRET}"
        running = start_api(store.url, webhook_prefixes=prefixes, webhook_secret=secrets)
    with running:
        yield running
        assert SECRET.removeprefix("whsec_") not in running.output
        assert "/hooks" not in running.output
    assert unlisted_receiver.received == []


@pytest.fixture
def receiver(api, store, receivers):
    store.client.flushall()
    receivers[0].received.clear()
    receivers[0].answer = lambda request: request.reply(204)
    return receivers[0]


@pytest.fixture
def webhook_request(receiver):
    return {**TWO_PAIRS, "webhook_url": f"{receiver.url}/hooks/1?run=a"}


def submit_and_cancel(client, request):
    return assert_status(client.post(f"/v1/jobs/{client.submit_job(request)['id']}/cancel"), 200)


def submit_and_cancel_batch(client, jobs, **options):
    batch = client.submit_job({"jobs": jobs, **options}, "/v1/batches")
    return assert_status(client.post(f"/v1/batches/{batch['id']}/cancel"), 200)


def wait_for_webhook(client, job, **expected):
    def reached():
        webhook = client.get_job(job["id"])["webhook"]
        return webhook.items() >= expected.items() and webhook

    return wait_until(reached)


def test_every_final_status_sends_a_signed_webhook(api, store, receiver, webhook_request):
    client = api.client
    jobs = [
        client.submit_job({**webhook_request, "metadata": {"name": "private"}}) for _ in range(4)
    ]
    assert [job["webhook"]["status"] for job in jobs] == ["waiting"] * 4
    worker = WorkerStore(store.url)
    with closing(worker.redis):
        worker.complete_job(worker.claim_job(jobs[0]["id"], 60), {}, b"null")
        worker.fail_job(worker.claim_job(jobs[1]["id"], 60), b'{"code": "timeout"}')
        for _ in range(3):
            assert client.get_job(jobs[2]["id"])["webhook"]["status"] == "waiting"
            worker.report_crash(worker.claim_job(jobs[2]["id"], 60))
    client.post(f"/v1/jobs/{jobs[3]['id']}/cancel")

    failed = [{"status": "failed", "error_code": code} for code in ("timeout", "worker_crashed")]
    for job, end in zip(
        jobs, [{"status": "succeeded"}, *failed, {"status": "cancelled"}], strict=True
    ):
        webhook = wait_for_webhook(
            client, job, status="delivered", attempts=1, next_attempt_at=None
        )
        (request,) = receiver.get_requests_for(job)
        assert (request.path, request.headers["webhook-id"]) == ("/hooks/1?run=a", webhook["id"])
        event = request.verify_payload()
        assert event == request.verify_payload(SECOND_SECRET)
        finished_at = datetime.fromisoformat(client.get_job(job["id"])["finished_at"])
        assert datetime.fromisoformat(event.pop("timestamp")) == finished_at
        data = {"id": job["id"], "kind": "cluster", **end}
        assert event == {"type": f"job.{end['status']}", "data": data}
    assert Job.model_validate(client.get_job(jobs[0]["id"])).webhook.delivered_at
    assert client.get_metrics()["exemplar_webhook_attempts_total", "delivered"] == 4
    assert client.submit_job(TWO_PAIRS)["webhook"] is None


def test_batch_webhook_is_sent_after_its_last_job(api, store, receiver, webhook_request):
    client = api.client
    request = {"jobs": [webhook_request, TWO_PAIRS], "webhook_url": webhook_request["webhook_url"]}
    batch = client.submit_job(request, "/v1/batches")
    first, last = batch["job_ids"]

    def webhook():
        return Batch.model_validate(client.get(f"/v1/batches/{batch['id']}").json()).webhook

    client.delete(f"/v1/jobs/{first}")
    assert (
        receiver.wait_for_requests({"id": first})[0].verify_payload()["data"]["batch_id"]
        == batch["id"]
    )
    assert webhook().status == "waiting"
    client.post(f"/v1/jobs/{last}/cancel")
    wait_until(lambda: webhook().status == "delivered")
    (event,) = [request.verify_payload() for request in receiver.get_requests_for(batch)]
    assert (event["type"], event["data"]["counts"]["cancelled"]) == ("batch.done", 2)
    assert len(receiver.received) == 2
    client.delete(f"/v1/jobs/{last}")
    assert (list_job_keys(store.client), get_stored_bytes(store.client)) == (set(), 0)


def test_a_url_that_is_not_allowed_refuses_the_whole_request(
    api, client, store, receivers, webhook_request
):
    outside = {"webhook_url": f"{receivers[2].url}/hooks"}
    for path, body, location in [
        ("/v1/jobs", {**webhook_request, **outside}, "webhook_url"),
        (
            "/v1/jobs",
            {**webhook_request, "webhook_url": webhook_request["webhook_url"] + "a" * 2048},
            "webhook_url",
        ),
        ("/v1/batches", {"jobs": [webhook_request], **outside}, "webhook_url"),
        ("/v1/batches", {"jobs": [webhook_request], "webhook_url": 5}, "webhook_url"),
        (
            "/v1/batches",
            {"jobs": [webhook_request, {**webhook_request, **outside}]},
            "jobs[1].webhook_url",
        ),
    ]:
        refusal = assert_problem(api.client.post(path, json=body), 422, "invalid_request")
        assert refusal["errors"][0]["location"] == location
    assert list_job_keys(store.client) == set()
    refusal = assert_problem(client.post("/v1/jobs", json=webhook_request), 422, "invalid_request")
    assert "has not set EXEMPLAR_WEBHOOK_PREFIXES" in refusal["detail"]


def test_replayed_request_sends_one_webhook(api, receiver, webhook_request):
    options = {"json": webhook_request, "headers": {"Idempotency-Key": "once"}}
    job = assert_status(api.client.post("/v1/jobs", **options), 202)
    api.client.post(f"/v1/jobs/{job['id']}/cancel")
    webhook = wait_for_webhook(api.client, job, status="delivered")
    api.client.post(f"/v1/jobs/{job['id']}/cancel")
    assert assert_status(api.client.post("/v1/jobs", **options), 200)["webhook"] == webhook


def test_failed_webhook_is_retried_after_its_job_is_deleted(
    api, store, receiver, receivers, webhook_request
):
    client = api.client
    receiver.answer = lambda request: request.reply(307, location=receivers[2].url)
    deleted, expired = (
        submit_and_cancel(client, webhook_request),
        submit_and_cancel(client, {**webhook_request, "ttl_seconds": 1}),
    )
    error = "The receiver answered 307, and redirects are not followed."
    wait_for_webhook(client, deleted, status="pending", last_error=error)
    assert client.get_metrics()["exemplar_webhooks_pending",] == 2
    client.delete(f"/v1/jobs/{deleted['id']}")
    receiver.wait_for_requests(expired)

    def respond_after_deletion(request):
        wait_until(lambda: not store.client.keys("exemplar:job:*"))
        request.reply(200)

    receiver.answer = respond_after_deletion
    wait_until(lambda: not list_job_keys(store.client))
    for job in (deleted, expired):
        repeats = [
            (one.headers["webhook-id"], one.verify_payload())
            for one in receiver.get_requests_for(job)
        ]
        assert repeats == [repeats[0]] * max(len(repeats), 2)
    assert (client.get_metrics()["exemplar_webhooks_pending",], get_stored_bytes(store.client)) == (
        0,
        0,
    )


def test_receiver_can_stop_or_delay_retries(api, receiver, webhook_request):
    receiver.answer = lambda request: request.reply(410)
    wait_for_webhook(
        api.client, submit_and_cancel(api.client, webhook_request), status="failed", attempts=1
    )
    soon = datetime.now(UTC) + timedelta(minutes=59)
    date = format_datetime(soon + timedelta(minutes=1), usegmt=True)
    for index, value in enumerate(["3600", date]):
        job_request = {**TWO_PAIRS, "webhook_url": f"{receiver.url}/hooks/{index}"}
        receiver.answer = lambda request, value=value: request.reply(429, retry_after=value)
        webhook = wait_for_webhook(
            api.client, submit_and_cancel(api.client, job_request), attempts=1
        )
        assert datetime.fromisoformat(webhook["next_attempt_at"]) > soon


def test_response_body_is_not_read(api, receiver, webhook_request):
    def respond_endlessly(request):
        request.reply(200)
        request.keep_sending(bytes(2**16), 0)

    receiver.answer = respond_endlessly
    wait_for_webhook(
        api.client, submit_and_cancel(api.client, webhook_request), status="delivered", attempts=1
    )


def test_unresponsive_receiver_does_not_delay_others(api, receiver, receivers, webhook_request):
    client, release = api.client, threading.Event()

    def answer(request):
        if "stuck" in request.path:
            release.wait(60)
        request.reply(204)

    def at(*paths, base=f"{receiver.url}/hooks"):
        return [{**webhook_request, "webhook_url": f"{base}/{path}"} for path in paths]

    receiver.answer = answer
    try:
        submit_and_cancel_batch(
            client, at(*(f"stuck?n={n}" for n in range(MAX_ACTIVE_PER_ENDPOINT + 5)))
        )
        wait_until(lambda: len(receiver.received) >= MAX_ACTIVE_PER_ENDPOINT)
        wait_for_webhook(client, submit_and_cancel(client, webhook_request), status="delivered")
        assert len(receiver.received) == MAX_ACTIVE_PER_ENDPOINT + 1
        submit_and_cancel_batch(client, at(*(f"stuck/{n}" for n in range(MAX_ACTIVE_PER_ORIGIN))))
        wait_until(lambda: len(receiver.received) > MAX_ACTIVE_PER_ORIGIN)
        wait_for_webhook(
            client, submit_and_cancel(client, *at("", base=receivers[1].url)), status="delivered"
        )
        assert len(receiver.received) == MAX_ACTIVE_PER_ORIGIN + 1
    finally:
        release.set()
    wait_until(lambda: client.get_metrics()["exemplar_webhooks_pending",] == 0)
    assert len(receiver.received) == MAX_ACTIVE_PER_ENDPOINT + 5 + 1 + MAX_ACTIVE_PER_ORIGIN


def test_purge_removes_an_owners_webhooks_without_sending_them(
    api, store, receiver, webhook_request
):
    client = api.client
    receiver.answer = lambda request: request.reply(503, retry_after="3600")
    outliving = submit_and_cancel(client, webhook_request)
    wait_for_webhook(client, outliving, attempts=1)
    client.delete(f"/v1/jobs/{outliving['id']}")
    client.submit_job(
        {"jobs": [webhook_request, webhook_request], "webhook_url": webhook_request["webhook_url"]},
        "/v1/batches",
    )
    operator = OperatorStore(store.url)
    with closing(operator.redis):
        operator.purge("another")
        assert client.get_metrics()["exemplar_webhooks_pending",] == 1
        operator.purge(ANONYMOUS)
    assert (list_job_keys(store.client), get_stored_bytes(store.client)) == (set(), 0)
    assert len(receiver.received) == 1


def build_settings(receiver, **more):
    return {"webhook_prefixes": receiver.url, "webhook_secret": SECRET, **more}


@pytest.mark.long
def test_several_apis_share_webhooks_and_take_over_expired_leases(bare_redis):
    release = threading.Event()
    with Receiver(lambda request: release.wait(60) and request.reply(204)) as receiver:
        webhook_request, settings = (
            {**TWO_PAIRS, "webhook_url": receiver.url},
            build_settings(receiver),
        )
        with start_api(bare_redis.url, lease_seconds=2, **settings) as first_api:
            job = submit_and_cancel(first_api.client, webhook_request)
            receiver.wait_for_requests(job)
            with start_api(bare_redis.url, **settings) as second_api:
                # The lease is renewed for as long as its holder waits for the answer.
                with pytest.raises(TimeoutError):
                    wait_until(lambda: len(receiver.received) > 1, 5)
                first_api.stop(signal.SIGKILL)
                first, second = receiver.wait_for_requests(job, 2)
                assert first.headers["webhook-id"] == second.headers["webhook-id"]
                release.set()
                wait_for_webhook(second_api.client, job, status="delivered")
                with start_api(bare_redis.url, **settings) as third:
                    submit_and_cancel_batch(third.client, [webhook_request] * 300)
                    wait_until(lambda: not third.client.get_metrics()["exemplar_webhooks_pending",])
        assert len(receiver.received) == 302


@pytest.mark.long
@pytest.mark.parametrize(("path", "reason"), [("/other", "a path"), (None, "has not set")])
def test_prefixes_that_were_narrowed_apply_to_earlier_jobs(bare_redis, path, reason):
    with Receiver() as receiver:
        with start_api(bare_redis.url, **build_settings(receiver)) as api:
            job = api.client.submit_job({**TWO_PAIRS, "webhook_url": f"{receiver.url}/hooks"})
        narrowed = build_settings(receiver, webhook_prefixes=receiver.url + path) if path else {}
        with start_api(bare_redis.url, webhook_attempts=2, **narrowed) as api:
            api.client.post(f"/v1/jobs/{job['id']}/cancel")
            assert (
                reason
                in wait_for_webhook(api.client, job, status="failed", attempts=2)["last_error"]
            )
        assert receiver.received == []


def create_self_signed_certificate(directory):
    directory.mkdir()
    key, certificate = directory / "key.pem", directory / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=receiver"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context, certificate


@pytest.mark.long
def test_each_failure_has_its_own_message(bare_redis, tmp_path, monkeypatch):
    def respond_slowly(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nSlow: ")
        request.keep_sending(b"a", 0.1)

    tls, certificate = create_self_signed_certificate(tmp_path / "trusted")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with (
        Receiver(tls=tls) as trusted,
        Receiver(tls=create_self_signed_certificate(tmp_path / "unknown")[0]) as unknown,
        Receiver(respond_slowly) as dripping,
        Receiver(lambda request: request.wfile.write(b"no HTTP\r\n\r\n")) as garbled,
        socket.socket() as closed_socket,
    ):
        closed_socket.bind(("127.0.0.1", 0))
        unreachable_url = f"http://127.0.0.1:{closed_socket.getsockname()[1]}"
        errors = {
            trusted.url: None,
            unknown.url: "The receiver's certificate was not accepted.",
            dripping.url: "The receiver did not answer within 2 s.",
            garbled.url: "The receiver gave no valid HTTP answer.",
            unreachable_url: "No connection to the receiver could be made.",
        }
        settings = build_settings(trusted, webhook_prefixes=",".join(errors), webhook_attempts=1)
        with start_api(bare_redis.url, webhook_timeout_seconds=2, **settings) as api:
            for url, error in errors.items():
                job = submit_and_cancel(api.client, {**TWO_PAIRS, "webhook_url": url})
                assert wait_for_webhook(api.client, job, attempts=1)["last_error"] == error


@pytest.mark.long
def test_no_webhook_is_sent_before_the_aof_is_synced(bare_redis, tmp_path):
    # A directory at the path of an AOF file makes each sync fail.
    blocking_directory = tmp_path / "appendonly.aof.1.incr.aof"
    with Receiver() as receiver:
        settings = build_settings(receiver, redis_log_dir=tmp_path, lease_seconds=1)
        with start_api(bare_redis.url, **settings) as api:
            job = api.client.submit_job({**TWO_PAIRS, "webhook_url": receiver.url})
            blocking_directory.mkdir()
            assert_problem(
                api.client.post(f"/v1/jobs/{job['id']}/cancel"), 503, "storage_unavailable"
            )
            with pytest.raises(TimeoutError):
                wait_until(lambda: receiver.received, 2)
            blocking_directory.rmdir()
            assert receiver.wait_for_requests(job)[0].verify_payload()["type"] == "job.cancelled"


@pytest.mark.long
def test_predictions_timeouts_and_large_bodies_send_webhooks():
    with Receiver() as receiver, serve(**build_settings(receiver)) as service:
        client, hook = service.client, {"webhook_url": receiver.url}
        parent = client.run_job(TWO_PAIRS)
        prediction = client.run_job({**TWO_PAIRS, **hook}, f"/v1/jobs/{parent['id']}/predict")
        assert prediction["webhook"]["status"] in ("pending", "delivered")
        assert (
            receiver.wait_for_requests(prediction)[0].verify_payload()["data"]["kind"] == "predict"
        )
        late = client.run_job(build_endless_job(timeout_seconds=0.2, **hook))
        assert (
            receiver.wait_for_requests(late)[0].verify_payload()["data"]["error_code"]
            == late["error"]["code"]
        )
        # A body of this size is parsed in a process of its own.
        body = json.dumps({"jobs": [{**TWO_PAIRS, **hook}], **hook}) + " " * 65 * 2**20
        batch = assert_status(client.post("/v1/batches", content=body), 202)
        assert (
            receiver.wait_for_requests(batch)[0].verify_payload()["data"]["counts"]["succeeded"]
            == 1
        )
        assert receiver.wait_for_requests({"id": batch["job_ids"][0]})


def test_the_manuals_receiver_takes_a_webhook_and_refuses_a_forgery(api, receiver, webhook_request):
    submit_and_cancel(api.client, webhook_request)
    (request,) = wait_until(lambda: receiver.received)
    page = (ROOT / "docs/webhooks.md").read_text()
    (code,) = [code for _, language, _, code in FENCE.findall(page) if language == "python"]
    secret = assert_status(api.client.get("/v1/webhooks/secret"), 200)["secret"]
    command = ["env", f"WEBHOOK_SECRET={secret}", sys.executable, "-uc", code.replace("9000", "0")]
    with Process(command) as example:
        url = wait_until(lambda: example.output.partition("\n")[0]).split()[-1]
        statuses = [
            api.client.post(url, content=body, headers=request.headers).status_code
            for body in (request.body.replace(b"cancelled", b"succeeded"), *[request.body] * 2)
        ]
        assert statuses == [401, 204, 204]
        assert example.output.count(f"job.cancelled {request.verify_payload()['data']['id']}") == 1
