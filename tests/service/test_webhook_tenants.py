"""Each API key has its own webhook secret, disabled URLs and throttles."""

import base64
import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest
from standardwebhooks import WebhookVerificationError

from tests.service.test_webhooks import SECOND_SECRET, submit_and_cancel, wait_for_webhook
from tests.service.workload import TWO_PAIRS, assert_problem
from tests.support.client import Client, assert_status, wait_until
from tests.support.receiver import SECRET, Receiver
from tests.support.service import EXEMPLAR, build_environment, start_api


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture(autouse=True)
def reset_state(receiver, bare_redis):
    receiver.received.clear()
    receiver.answer = lambda request: request.reply(204)


def start_webhook_api(redis_url, receiver, api_keys="ann,bob", webhook_secret=SECRET):
    return start_api(
        redis_url, api_keys=api_keys, webhook_prefixes=receiver.url, webhook_secret=webhook_secret
    )


@pytest.fixture(scope="module")
def ann(redis_server, receiver):
    with start_webhook_api(redis_server.url, receiver) as api:
        yield api.client


@pytest.fixture
def bob(ann):
    with Client(ann.base_url, "bob") as client:
        yield client


@pytest.fixture
def second_redis_url(redis_server):
    """A database that the module's API does not send from."""
    return redis_server.url.removesuffix("/0") + "/1"


def get_secret(client):
    return assert_status(client.get("/v1/webhooks/secret"), 200)["secret"]


def trigger_webhook(client, url):
    return submit_and_cancel(client, {**TWO_PAIRS, "webhook_url": url})


def receive_webhook(client, receiver):
    return receiver.wait_for_requests(trigger_webhook(client, receiver.url))[0]


def is_signed_with(request, secret):
    try:
        return bool(request.verify_payload(secret))
    except WebhookVerificationError:
        return False


def test_webhook_verifies_only_with_its_own_keys_secret(ann, bob, receiver):
    requests = [receive_webhook(client, receiver) for client in (ann, bob)]
    assert not any(is_signed_with(request, SECRET) for request in requests)
    secrets = [get_secret(ann), get_secret(bob)]
    matches = [[is_signed_with(request, secret) for secret in secrets] for request in requests]
    assert matches == [[True, False], [False, True]]
    assert len(base64.b64decode(secrets[0].removeprefix("whsec_"), validate=True)) == 32


def test_secret_requires_a_key_and_is_not_cached(ann):
    assert ann.get("/v1/webhooks/secret").headers["cache-control"] == "no-store"
    assert_problem(
        ann.get("/v1/webhooks/secret", headers={"Authorization": ""}), 401, "unauthorized"
    )


def test_secret_is_not_found_when_webhooks_are_disabled(second_redis_url):
    with start_api(second_redis_url) as api:
        assert_problem(api.client.get("/v1/webhooks/secret"), 404, "webhooks_disabled")


def test_rotation_signs_with_the_previous_and_the_new_secret(ann, receiver, second_redis_url):
    root_secrets = f"{SECOND_SECRET},{SECRET}"
    with start_webhook_api(second_redis_url, receiver, webhook_secret=root_secrets) as api:
        previous_secret, new_secret = get_secret(ann), get_secret(api.client)
        request = receive_webhook(api.client, receiver)
    assert previous_secret != new_secret
    candidates = (previous_secret, new_secret, SECRET, SECOND_SECRET)
    assert [is_signed_with(request, secret) for secret in candidates] == [True, True, False, False]


def test_single_key_keeps_its_secret_when_a_key_is_added(ann, receiver, second_redis_url):
    with start_webhook_api(second_redis_url, receiver, api_keys="ann") as api:
        assert get_secret(api.client) == get_secret(ann)
        request = receive_webhook(api.client, receiver)
    assert is_signed_with(request, get_secret(ann))
    assert is_signed_with(request, SECRET)


def test_record_without_uses_owner_secret_also_has_the_root_signature(ann, receiver, bare_redis):
    job = ann.submit_job({**TWO_PAIRS, "webhook_url": receiver.url})
    assert bare_redis.client.hdel(f"exemplar:webhook:{job['id']}", "uses_owner_secret") == 1
    ann.post(f"/v1/jobs/{job['id']}/cancel")
    (request,) = receiver.wait_for_requests(job)
    assert is_signed_with(request, SECRET)
    assert is_signed_with(request, get_secret(ann))


def test_410_disables_the_url_for_its_key_until_enabled(ann, bob, receiver):
    url = f"{receiver.url}/hooks?run=1"
    receiver.answer = lambda request: request.reply(410)
    wait_for_webhook(ann, trigger_webhook(ann, url), status="failed")
    receiver.answer = lambda request: request.reply(204)
    assert bob.post("/v1/webhooks/enable", params={"url": url}).status_code == 204
    webhook = wait_for_webhook(ann, trigger_webhook(ann, url), attempts=1)
    assert (webhook["status"], len(receiver.received)) == ("failed", 1)
    assert "answered 410" in webhook["last_error"]

    wait_for_webhook(bob, trigger_webhook(bob, url), status="delivered")
    wait_for_webhook(ann, trigger_webhook(ann, f"{receiver.url}/hooks?run=2"), status="delivered")
    assert ann.post("/v1/webhooks/enable", params={"url": url}).status_code == 204
    wait_for_webhook(ann, trigger_webhook(ann, url), status="delivered")


def test_purge_removes_the_keys_disabled_urls(ann, bob, receiver, bare_redis):
    receiver.answer = lambda request: request.reply(410)
    for client in (ann, bob):
        job = trigger_webhook(client, receiver.url)
        wait_for_webhook(client, job, status="failed")
        client.delete(f"/v1/jobs/{job['id']}")
    subprocess.run(
        [*EXEMPLAR, "keys", "purge"],
        env=build_environment(redis_url=bare_redis.url),
        input=b"ann",
        check=True,
    )
    receiver.answer = lambda request: request.reply(204)
    wait_for_webhook(ann, trigger_webhook(ann, receiver.url), status="delivered")
    wait_for_webhook(bob, trigger_webhook(bob, receiver.url), status="failed")


@pytest.mark.parametrize("status_code", [429, 502, 503, 504])
def test_retry_after_throttles_the_keys_other_webhooks(ann, bob, receiver, status_code):
    url = f"{receiver.url}/hooks"
    receiver.answer = lambda request: request.reply(status_code, retry_after="3600")
    first = wait_for_webhook(ann, trigger_webhook(ann, url), attempts=1)
    receiver.answer = lambda request: request.reply(204)
    throttled_job = trigger_webhook(ann, f"{url}?run=2")
    wait_for_webhook(bob, trigger_webhook(bob, url), status="delivered")
    wait_for_webhook(ann, trigger_webhook(ann, f"{receiver.url}/other"), status="delivered")
    webhook = ann.get_job(throttled_job["id"])["webhook"]
    assert (webhook["attempts"], webhook["next_attempt_at"]) == (0, first["next_attempt_at"])
    assert receiver.get_requests_for(throttled_job) == []


@pytest.mark.parametrize("headers", [{}, {"retry_after": "1"}])
def test_throttled_webhooks_are_delivered_afterwards(ann, receiver, bare_redis, headers):
    receiver.answer = lambda request: request.reply(429, **headers)
    jobs = [trigger_webhook(ann, receiver.url)]
    wait_until(lambda: ann.get_job(jobs[0]["id"])["webhook"]["attempts"])
    receiver.answer = lambda request: request.reply(204)
    jobs.append(trigger_webhook(ann, receiver.url))
    for job in jobs:
        wait_for_webhook(ann, job, status="delivered")
    assert not bare_redis.client.exists("exemplar:webhook_throttles")


def test_retry_after_accepts_an_asctime_date(ann, receiver):
    retry_at = datetime.now(UTC) + timedelta(hours=1)
    value = time.asctime(retry_at.timetuple())
    receiver.answer = lambda request: request.reply(429, retry_after=value)
    webhook = wait_for_webhook(ann, trigger_webhook(ann, receiver.url), attempts=1)
    assert datetime.fromisoformat(webhook["next_attempt_at"]) > retry_at - timedelta(minutes=1)
