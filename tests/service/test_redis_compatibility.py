"""Surroundings that must make no difference: RQ's variables, and Redis's formatting of numbers."""

import re
import subprocess
import sys

import pytest

from exemplar_jobs.redis_store.connection import Connection
from exemplar_jobs.runtime.processes import build_python_command
from exemplar_jobs.runtime.settings import Settings
from exemplar_service.serve import redis_binary
from tests.service.workload import TWO_PAIRS, get_stored_bytes
from tests.support.client import wait_until
from tests.support.redis_server import RedisServer
from tests.support.service import build_environment, start_api, start_worker
from tests.support.shared import ROOT


def test_rq_key_prefix_is_ignored(bare_redis, monkeypatch):
    monkeypatch.setenv("RQ_KEY_PREFIX", "other-application")
    with start_worker(bare_redis.url) as worker, start_api(bare_redis.url) as api:
        worker.wait_for_event("child_warm")
        wait_until(api.client.is_ready)
        assert api.client.compute_result(TWO_PAIRS)["n_clusters"] == 2
        health_check = [sys.executable, "-m", "exemplar_worker.health"]
        subprocess.run(health_check, env=build_environment(redis_url=bare_redis.url), check=True)
    assert not bare_redis.client.keys("other-application*")


def test_only_call_lua_passes_arguments_to_redis():
    paths = [path for suffix in ("lua", "py") for path in ROOT.glob(f"service/**/*.{suffix}")]
    callers = [path.name for path in paths if re.search(r"redis\.p?call", path.read_text())]
    assert callers == ["call.lua"]


@pytest.mark.long
def test_round_numbers_work_on_redis_7_2_4():
    home = Settings().cache_dir / "redis-7.2.4"
    installer = build_python_command(redis_binary.__name__, str(home), "redis-server ==7.2.4")
    subprocess.run(installer, check=True)
    with RedisServer(executable=home / "prefix/bin/redis-server") as server:
        connection = Connection(server.url)
        for size in (100_000_000, 3_000_000_000):
            blob = {"handle": b"@%d" % size, "url": "file:///unused", "new_store_id": "unused"}
            connection.try_once("allocate_chunks", n_chunks=1, size=size, is_new=True, **blob)
            assert get_stored_bytes(server.client) == size
            connection.try_once("unstage", handles=[blob["handle"]])
            assert get_stored_bytes(server.client) == 0
        connection.redis.close()
        with start_api(server.url) as api:
            api.client.submit_job(TWO_PAIRS)
