"""An external Redis: startup checks, the causes reported by /readyz, and fail-overs."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock

from exemplar_jobs.redis_store.diagnosis import check_redis
from exemplar_jobs.runtime.errors import SetupError
from exemplar_jobs.runtime.settings import Settings
from tests.service.workload import TWO_PAIRS, assert_problem, build_points_job, start_running_job
from tests.support.client import wait_until
from tests.support.forwarder import Forwarder
from tests.support.redis_server import RedisServer
from tests.support.service import EXEMPLAR, build_environment, start_api, start_worker

PASSWORD = "hunter-4711"


def check_url(url, **settings):
    return check_redis(Settings(redis_url=url, **settings))


def build_user_url(server, rights):
    server.client.execute_command(
        "ACL SETUSER clustering reset on", f">{PASSWORD}", *rights.split()
    )
    return server.url.replace("//", f"//clustering:{PASSWORD}@")


@pytest.mark.parametrize("command", ["serve", "api", "worker"])
def test_no_command_starts_without_the_right_to_publish(bare_redis, command):
    # Since Redis 7, a new user has no channels.
    settings = build_environment(redis_url=build_user_url(bare_redis, "~* +@all"), port=0)
    outcome = subprocess.run(
        [*EXEMPLAR, command], env=settings, capture_output=True, text=True, timeout=60
    )
    assert outcome.returncode == 1
    assert "the right to publish" in outcome.stderr
    assert PASSWORD not in outcome.stderr


@pytest.mark.parametrize(
    ("options", "database", "cause"),
    [
        ("--cluster-enabled yes", 0, "cluster mode"),
        ("--cluster-enabled yes", 1, "cluster mode"),
        ("--maxmemory-policy allkeys-lru", 0, "maxmemory-policy, allkeys-lru"),
        ("--databases 1", 1, "no database"),
    ],
)
def test_misconfigured_redis_is_rejected_with_the_cause(options, database, cause):
    with RedisServer(options=options) as server, pytest.raises(SetupError, match=cause):
        check_url(f"{server.url[:-1]}{database}")


def test_a_user_is_checked_for_its_password_and_its_rights(bare_redis):
    url = build_user_url(bare_redis, "~exemplar:* ~rq:* &exemplar:* +@all")
    assert check_url(url)
    with pytest.raises(SetupError, match="user or password"):
        check_url(url.replace(PASSWORD, "other"))
    with pytest.raises(SetupError, match="RQ's keys"):
        check_url(build_user_url(bare_redis, "~exemplar:* &* +@all"))
    assert check_url(build_user_url(bare_redis, "~* &* +@all -info"))


def test_readiness_names_each_cause(tmp_path):
    with RedisServer() as server, start_api(server.url) as api:

        def cause(code):
            return assert_problem(api.client.get("/readyz"), 503, code)["detail"]

        assert "No worker is running" in cause("no_worker")
        with (
            FileLock(tmp_path / "kernels.lock"),
            start_worker(server.url, cache_dir=tmp_path) as worker,
        ):
            worker.wait_for_event("worker_started")
            assert "workers are starting" in cause("no_worker")
        assert "No worker is running" in cause("no_worker")

        server.client.config_set("maxmemory", 1)
        assert "maxmemory" in cause("store_full")
        server.client.config_set("maxmemory", 0)
        with RedisServer() as primary:
            server.client.replicaof("127.0.0.1", primary.port)
            assert "replica" in cause("store_unavailable")
        server.client.replicaof("NO", "ONE")
        server.client.config_set("maxmemory-policy", "volatile-lru")
        assert "evict" in cause("store_misconfigured")


@pytest.mark.long
def test_redis_unavailable_at_startup_is_checked_on_connection():
    with RedisServer(options="--maxmemory-policy allkeys-lru") as server:
        server.kill()
        with start_worker(server.url) as worker:
            worker.wait_for_event("worker_started")
            server.start()
            assert worker.popen.wait(60) == 1
            assert "evict" in worker.output


@pytest.mark.long
@pytest.mark.parametrize("stays", [True, False])
def test_a_planned_fail_over_needs_no_restart(stays):
    """The former primary keeps its connections, as a replica that `stays` in step or does not."""
    with (
        RedisServer(options="--repl-diskless-sync-delay 0") as old,
        RedisServer(options=f"--replicaof 127.0.0.1 {old.port}") as new,
        Forwarder(old.port) as address,
        start_worker(url := f"redis://127.0.0.1:{address.port}/0") as worker,
        start_api(url) as api,
        ThreadPoolExecutor(8) as pool,
    ):
        client = api.client
        worker.wait_for_event("child_warm", 2)
        # Several connections each, and payloads too large to be stored inline.
        requests = [build_points_job(3000), *[TWO_PAIRS] * 7]
        done = list(pool.map(client.run_job, requests))
        with start_running_job(client) as running:
            wait_until(lambda: new.client.info()["master_link_status"] == "up")
            old.client.execute_command("FAILOVER")
            wait_until(lambda: old.client.info()["master_failover_state"] == "no-failover")
            assert new.client.info()["role"] == "master"
            if not stays:
                old.client.config_set("masteruser", "nobody", "masterauth", "wrong")
                new.client.client_kill_filter(_type="replica")
                new.client.hdel("exemplar:state", "replicated_id")
            address.target_port = new.port

            wait_until(client.is_ready)
            assert [client.get_job(job["id"]) for job in done] == done
            assert list(pool.map(client.compute_result, [TWO_PAIRS] * 8))
            running = client.get_job(running["id"])
            assert (running["status"], running["attempts"]) == ("running", 1)
        assert client.compute_result(requests[0])["labels"] == done[0]["result"]["labels"]
