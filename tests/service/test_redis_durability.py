"""A 2xx on a Redis of the operator's own survives its crash and its fail-over."""

import json
import subprocess
from contextlib import contextmanager

import pytest

from exemplar_jobs.redis_store.diagnosis import check_redis
from exemplar_jobs.redis_store.worker_store import WorkerStore
from exemplar_jobs.runtime.errors import SetupError
from exemplar_jobs.runtime.settings import Settings
from tests.service.workload import (
    TWO_PAIRS,
    assert_problem,
    encode_npy,
    generate_points,
    suspend_processes,
)
from tests.support.client import wait_until
from tests.support.forwarder import Forwarder
from tests.support.receiver import SECRET, Receiver
from tests.support.redis_server import RedisServer
from tests.support.service import EXEMPLAR, build_environment, start_api

OPT_OUT = "EXEMPLAR_ALLOW_NON_DURABLE_REDIS"
HIDE_CONFIG = "--rename-command CONFIG hidden-config"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--appendonly no", "`appendonly yes`"),
        (f"--appendonly no {HIDE_CONFIG}", "`appendonly yes`"),
        ("--appendfsync everysec", "`appendfsync always`"),
        ("--appendfsync no", "`appendfsync always`"),
        ("--no-appendfsync-on-rewrite yes", "`no-appendfsync-on-rewrite no`"),
    ],
)
def test_a_redis_that_can_lose_jobs_needs_the_opt_out(options, expected):
    with RedisServer(options=options) as server:
        with pytest.raises(SetupError, match=f"{expected}.*{OPT_OUT}"):
            check_redis(Settings(redis_url=server.url))
        assert check_redis(Settings(redis_url=server.url, allow_non_durable_redis=True))


@pytest.mark.parametrize("command", ["api", pytest.param("serve", marks=pytest.mark.long)])
def test_a_command_refuses_the_default_configuration_of_redis(command):
    with RedisServer(options="--appendonly no --appendfsync everysec") as server:
        variables = build_environment(redis_url=server.url, port=0)
        outcome = subprocess.run(
            [*EXEMPLAR, command], env=variables, capture_output=True, text=True, timeout=30
        )
    assert outcome.returncode == 1
    assert "`appendonly yes` (it has `no`) and `appendfsync always`" in outcome.stderr


@pytest.mark.long
def test_with_config_hidden_each_write_is_checked():
    with (
        RedisServer(options=f"--appendfsync everysec {HIDE_CONFIG}") as server,
        start_api(server.url) as api,
    ):
        job = api.client.submit_job(TWO_PAIRS)
        server.kill()
        server.start()
        assert api.client.get_job(job["id"])["status"] == "queued"
        for setting in [("appendfsync", "no"), ("appendonly", "no")]:
            server.client.execute_command("hidden-config", "SET", *setting)
            response = api.client.post("/v1/jobs", json=TWO_PAIRS)
            assert OPT_OUT in assert_problem(response, 503, "store_unavailable")["detail"]
        assert_problem(api.client.get("/readyz"), 503, "store_misconfigured")


def test_deletes_work_when_redis_has_reached_maxmemory():
    with RedisServer() as server, start_api(server.url) as api:
        job = api.client.submit_job(TWO_PAIRS)
        server.client.config_set("maxmemory", 1)
        assert_problem(api.client.post("/v1/jobs", json=TWO_PAIRS), 429, "store_full")
        assert api.client.delete(f"/v1/jobs/{job['id']}").status_code == 204


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("maxmemory-policy", "allkeys-lru"),
        pytest.param("appendfsync", "no", marks=pytest.mark.long),
    ],
)
def test_jobs_are_rejected_after_redis_is_reconfigured_unsafely(name, value):
    with RedisServer() as server, start_api(server.url) as api:
        server.client.config_set(name, value)
        response = api.client.post("/v1/jobs", json=TWO_PAIRS)
        assert name in assert_problem(response, 503, "store_unavailable")["detail"]


def test_deleted_data_leaves_the_snapshot():
    with (
        RedisServer(options="--rdbcompression no") as server,
        start_api(server.url, erase_seconds=1) as api,
    ):
        job = api.client.submit_job(TWO_PAIRS | {"metadata": {"note": "confidential"}})
        server.client.save()
        snapshot = server.directory / "dump.rdb"
        assert b"confidential" in snapshot.read_bytes()
        api.client.delete(f"/v1/jobs/{job['id']}")
        wait_until(lambda: b"confidential" not in snapshot.read_bytes())


@contextmanager
def start_replicated_service(**settings):
    with (
        RedisServer(options="--repl-diskless-sync-delay 0") as primary,
        RedisServer(options=f"--replicaof 127.0.0.1 {primary.port}") as replica,
        Forwarder(primary.port) as address,
        start_api(f"redis://127.0.0.1:{address.port}/0", **settings) as api,
    ):
        wait_until(lambda: replica.client.info()["master_link_status"] == "up")
        yield primary, replica, address, api.client


def disconnect_replica(primary, replica):
    replica.client.config_set("masteruser", "nobody", "masterauth", "wrong")
    primary.client.execute_command("ACL SETUSER default -psync -sync")
    primary.client.client_kill_filter(_type="replica")


def test_every_accepted_job_survives_a_fail_over():
    with start_replicated_service() as (primary, replica, address, client):
        accepted_ids = [client.submit_job(TWO_PAIRS)["id"] for _ in range(20)]
        disconnect_replica(primary, replica)
        response = client.post("/v1/jobs", json=TWO_PAIRS)
        assert "replica" in assert_problem(response, 503, "store_unavailable")["detail"]
        assert (
            "replica" in assert_problem(client.get("/readyz"), 503, "store_unavailable")["detail"]
        )
        assert client.get_job(accepted_ids[0])["status"] == "queued"

        primary.process.kill()
        replica.client.replicaof("NO", "ONE")
        address.target_port = replica.port
        assert [client.get_job(job_id)["id"] for job_id in accepted_ids] == accepted_ids
        client.submit_job(TWO_PAIRS)


@pytest.mark.long
def test_a_failure_that_a_fail_over_undoes_is_never_reported():
    with (
        Receiver() as receiver,
        start_replicated_service(
            webhook_prefixes=receiver.url, webhook_secret=SECRET, lease_seconds=1
        ) as (primary, replica, address, client),
    ):
        request = {"jobs": [TWO_PAIRS | {"webhook_url": receiver.url}]}
        batch = client.submit_job(request, "/v1/batches")
        (job_id,) = batch["job_ids"]
        disconnect_replica(primary, replica)
        worker = WorkerStore(primary.url)
        assert worker.fail_job(worker.claim_job(job_id, 60), b'{"code": "timeout"}') == "failed"
        for path in (f"/v1/jobs/{job_id}", "/v1/jobs", f"/v1/batches/{batch['id']}"):
            assert "replica" in assert_problem(client.get(path), 503, "store_unavailable")["detail"]

        def get_webhook_field(name):
            return primary.client.hget(f"exemplar:webhook:{job_id}", name)

        # The sender has leased the webhook, and has then either sent it or timed out on WAIT.
        wait_until(lambda: get_webhook_field("token") or receiver.received)
        primary.client.hdel(f"exemplar:webhook:{job_id}", "token")
        wait_until(lambda: get_webhook_field("token") or receiver.received)
        assert receiver.received == []

        primary.process.kill()
        replica.client.replicaof("NO", "ONE")
        address.target_port = replica.port
        assert client.post(f"/v1/jobs/{job_id}/cancel").json()["status"] == "cancelled"
        (webhook,) = wait_until(lambda: receiver.received)
        assert json.loads(webhook.body)["type"] == "job.cancelled"


@pytest.mark.long
def test_writes_fail_while_a_replica_is_stalled():
    with start_replicated_service() as (_, replica, _, client):
        job_ids = [client.submit_job(TWO_PAIRS)["id"] for _ in range(2)]
        keyed = {"json": TWO_PAIRS, "headers": {"Idempotency-Key": "first"}}
        with suspend_processes([replica.process]):
            for response in (
                client.post("/v1/jobs", **keyed),
                client.post("/v1/jobs", **keyed),
                client.post("/v1/datasets", content=encode_npy(generate_points(10))),
                client.post(f"/v1/jobs/{job_ids[0]}/cancel"),
                client.delete(f"/v1/jobs/{job_ids[1]}"),
            ):
                assert_problem(response, 503, "store_unavailable")
        job_id = client.post("/v1/jobs", **keyed).raise_for_status().json()["id"]
        assert replica.client.exists(f"exemplar:job:{job_id}")


@pytest.mark.long
def test_the_last_replica_can_be_removed_as_the_message_says():
    with start_replicated_service() as (primary, replica, _, client):
        client.submit_job(TWO_PAIRS)
        disconnect_replica(primary, replica)
        detail = assert_problem(client.get("/readyz"), 503, "store_unavailable")["detail"]
        primary.client.execute_command(*detail.split("`")[1].split())
        client.submit_job(TWO_PAIRS)
