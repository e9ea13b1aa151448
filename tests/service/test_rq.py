"""RQ's own programs, unchanged, on Exemplar's queues."""

import json
import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest

from exemplar_jobs.runtime.settings import Settings
from exemplar_service.serve.redis_binary import find_redis_server
from tests.service.record_store import STORES, TABLE
from tests.service.workload import (
    TWO_PAIRS,
    build_endless_job,
    build_points_job,
    extract_result,
    has_exited,
    list_job_keys,
    start_running_job,
    wait_for_status,
)
from tests.support.client import wait_until
from tests.support.redis_server import RedisServer
from tests.support.service import Process, build_environment, start_api, start_worker
from tests.support.shared import ROOT

BIN = Path(sys.executable).parent
QUEUES = ["exemplar-small", "exemplar-bulk", "exemplar-large"]
INFEASIBLE = {**TWO_PAIRS, "parameters": {"n_clusters": 1, "max_distance": 0}}


def rq_command(action, url, *arguments):
    return [BIN / "rq", action, "--url", url, "--serializer", "json", *arguments]


def rq(*arguments):
    command = rq_command(*arguments)
    return subprocess.check_output(command, env=build_environment(), text=True, timeout=60)


def counts(url):
    """From `rq info`: each queue's jobs that are queued, executing, finished and failed."""
    line = r"queue exemplar-(\w+) (\d+), (\d+) executing, (\d+) finished, (\d+) failed"
    found = re.findall(line, rq("info", url, "--raw"))
    return {queue: tuple(map(int, numbers)) for queue, *numbers in found}


@contextmanager
def stock_worker(url, *queues, **settings):
    command = rq_command("worker", url, "--worker-class", "rq.SimpleWorker", *queues or QUEUES)
    with Process(command, **settings) as worker:
        yield worker
        # RQ's own shutdown at times waits a minute for its thread that listens for commands.
        worker.popen.kill()
        worker.popen.wait()


@pytest.fixture
def api(bare_redis):
    """A client of an API that has no worker."""
    with start_api(bare_redis.url) as running:
        yield running.client


@pytest.mark.long
def test_rq_info_and_the_dashboard_show_each_jobs_status(bare_redis, api):
    url = bare_redis.url
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [BIN / "rq-dashboard", "--json", "-b", "127.0.0.1", "-p", port, "-u", url]
    dashboard = httpx.Client(base_url=f"http://127.0.0.1:{port}/0/data", trust_env=False)

    def is_up():
        with suppress(httpx.TransportError):
            return dashboard.get("/queues.json").is_success

    def shown(queue, registry):
        page = dashboard.get(f"/jobs/exemplar-{queue}/{registry}/10/asc/1.json").json()
        return [(job["id"], job["description"]) for job in page["jobs"]]

    with (
        dashboard,
        Process(command),
        start_worker(url) as worker,
        start_running_job(api) as running,
    ):
        queued, cancelled = api.submit_job(build_endless_job()), api.submit_job(build_endless_job())
        api.post(f"/v1/jobs/{cancelled['id']}/cancel")
        succeeded, failed = api.run_job(TWO_PAIRS), api.run_job(INFEASIBLE)
        assert counts(url) == {"small": (0, 0, 1, 1), "bulk": (0, 0, 0, 0), "large": (1, 1, 0, 0)}

        wait_until(is_up)
        assert shown("large", "queued") == [(queued["id"], "cluster")]
        assert shown("large", "started") == [(running["id"], "cluster")]
        assert shown("large", "canceled") == [(cancelled["id"], "cluster")]
        assert shown("small", "finished") == [(succeeded["id"], "cluster")]
        assert shown("small", "failed") == [(failed["id"], "cluster: n_clusters_infeasible")]
        details = dashboard.get(f"/job/{failed['id']}.json").json()
        assert details["ended_at"][:19] == failed["finished_at"][:19]
        worker.wait_for_event("child_warm", 2)
        wait_until(lambda: len(dashboard.get("/workers.json").json()["workers"]) == 2)

        # A job finishes once, so a requeued RQ job only returns to its registry.
        rq("requeue", url, "--queue", "exemplar-small", failed["id"])
        wait_until(lambda: shown("small", "failed"))
        assert api.get_job(failed["id"]) == failed
        for job in (queued, cancelled, succeeded, failed):
            api.delete(f"/v1/jobs/{job['id']}")
    wait_until(lambda: not list_job_keys(bare_redis.client))


def run_each_job_kind(client):
    """Return the output of one job of each kind."""
    dataset = client.upload_dataset(TABLE)
    requests = [{"input": {"dataset": dataset["id"]}}, build_points_job(2000)]
    from_table, large = map(client.run_job, requests)
    batch = client.submit_job(
        {"jobs": [build_points_job(30, seed) for seed in range(3)]}, "/v1/batches"
    )
    jobs = [
        from_table,
        large,
        *(client.wait_for_job(client.get_job(id_)) for id_ in batch["job_ids"]),
    ]
    jobs.append(client.run_job(build_points_job(5), f"/v1/jobs/{large['id']}/predict"))
    outputs = [f"/v1/jobs/{from_table['id']}/{name}" for name in ("result.csv", "plot.png")]
    files = [client.get(path).raise_for_status().content for path in outputs]
    return list(map(extract_result, jobs)), files, client.run_job(INFEASIBLE)["error"]


def test_standard_rq_worker_gives_the_same_results(bare_redis, api, client):
    expected = run_each_job_kind(client)
    with stock_worker(bare_redis.url) as worker:
        assert run_each_job_kind(api) == expected
        assert len(worker.get_descendants("child")) == 1
    assert [failed for *_, failed in counts(bare_redis.url).values() if failed] == [1]


@pytest.mark.long
def test_standard_rq_worker_enforces_timeouts_and_leases(bare_redis, api):
    url = bare_redis.url
    with stock_worker(url, "exemplar-large", lease_seconds=1) as worker:
        assert api.run_job(build_endless_job(timeout_seconds=0.2))["error"]["code"] == "timeout"
        job = wait_for_status(api, api.submit_job(build_endless_job()), "running")
        assert counts(url)["large"] == (0, 1, 0, 1)
        children = worker.get_descendants()
        worker.popen.kill()
        wait_for_status(api, job, "queued", attempts=1)
        wait_until(lambda: all(map(has_exited, children)))
    assert counts(url)["large"] == (1, 0, 0, 1)


def test_jobs_are_requeued_after_rq_empty(bare_redis, api):
    url = bare_redis.url
    jobs = [
        api.submit_job(request)
        for request in (TWO_PAIRS, TWO_PAIRS, TWO_PAIRS, build_points_job(2000))
    ]
    assert "3 jobs removed from exemplar-small" in rq("empty", url, *QUEUES)
    wait_until(
        lambda: counts(url) == {"small": (3, 0, 0, 0), "bulk": (0,) * 4, "large": (1, 0, 0, 0)}
    )
    restored = bare_redis.client.lrange("rq:queue:exemplar-small", 0, -1)
    assert [job_id.decode() for job_id in restored] == [job["id"] for job in jobs[:3]]
    with stock_worker(url):
        jobs = list(map(api.wait_for_job, jobs))
    assert [(job["status"], job["attempts"]) for job in jobs] == [("succeeded", 1)] * 4


@pytest.mark.long
def test_standard_rq_worker_runs_a_job_queued_in_format_1(tmp_path):
    shutil.unpack_archive(STORES / "format-1.zip", tmp_path)
    queued = json.loads((tmp_path / "answers.json").read_text())["queued"]
    with RedisServer(tmp_path / "redis") as redis, start_api(redis.url) as api:
        assert api.client.get_job(queued["id"])["status"] == "queued"
        with stock_worker(redis.url):
            assert extract_result(api.client.wait_for_job(queued))["labels"] == [0, 0, 1, 1]
        assert counts(redis.url)["small"] == (0, 0, 1, 0)


@pytest.mark.long
def test_standard_rq_worker_connects_with_a_socket_and_a_password(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("redis")  # a socket's path must be short
    path = tmp_path / "a b.sock"
    url = f"unix://:p%40ss@{quote(str(path))}?db=3"
    options = ["--port", 0, "--unixsocket", path, "--requirepass", "p@ss", "--dir", tmp_path]
    with Process([find_redis_server(Settings().cache_dir), *options]):
        wait_until(path.exists)
        with start_api(url) as api, stock_worker(url):
            assert len(api.client.compute_result(build_points_job(5000))["labels"]) == 5000


def test_only_one_file_names_rqs_keys():
    sources = [
        *ROOT.glob("service/**/*.py"),
        *ROOT.glob("service/**/*.lua"),
        *ROOT.glob("worker/**/*.py"),
    ]
    naming = [path.name for path in sources if re.search("['\"]rq:", path.read_text())]
    assert naming == ["rq.lua"]
