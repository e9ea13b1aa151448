import json
import logging
import re
import subprocess
import sys
import threading

import pytest
import redis

from exemplar_jobs.runtime.logs import configure_logs
from exemplar_service.api.app import render_spec
from tests.service.workload import TWO_PAIRS, assert_problem, build_endless_job, start_running_job
from tests.support.client import wait_until
from tests.support.shared import ROOT


def test_metrics_count_depth_waits_runs_and_outcomes(client):
    with start_running_job(client):
        before = client.get_metrics()
        client.compute_result(TWO_PAIRS)
        queued = client.submit_job(build_endless_job())
        after = client.get_metrics()
        client.delete(f"/v1/jobs/{queued['id']}")
    for name in (
        ("exemplar_queue_depth", "large"),
        ("exemplar_jobs_total", "cluster", "succeeded"),
        ("exemplar_job_wait_seconds_count", "small"),
        ("exemplar_job_run_seconds_count", "cluster"),
    ):
        assert after[name] - before[name] == 1, name
    assert after["exemplar_jobs_running",] == 1


def test_logs_follow_a_job_by_its_id(service):
    job = service.client.run_job(TWO_PAIRS)

    def entry(event):
        return next(
            (line for line in service.get_events(event) if line["job_id"] == job["id"]), None
        )

    assert entry("job_accepted")["role"] == "api"
    assert wait_until(lambda: entry("job_ended"))["status"] == "succeeded"


def test_a_librarys_error_is_logged_without_its_data(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    monkeypatch.setattr(threading, "excepthook", threading.excepthook)
    configure_logs("api", "info")
    try:
        float("patient-4711")
    except ValueError:
        logging.getLogger("library").exception("cannot read %s", "patient-4711")
    (line,) = capsys.readouterr().err.splitlines()
    assert '"error":"ValueError"' in line
    assert "4711" not in line


def test_internal_error_is_logged_with_its_traceback_but_no_data(service):
    client = service.client
    job = client.run_job({"input": {"strings": ["patient-4711", "patient-4712"]}})
    with redis.Redis.from_url(service.redis_url) as store:
        store.hset(f"exemplar:job:{job['id']}", "created_at", "patient-4711")
        assert_problem(client.get(f"/v1/jobs/{job['id']}"), 500, "internal_error")
        store.hset(f"exemplar:job:{job['id']}", "created_at", 0)
    error_event = service.get_events("request_refused")[-1]
    calls = error_event["trace"][0]["at"]
    assert error_event["trace"][0]["error"] == "ValueError"
    assert re.fullmatch(r"api/rendering.py:\d+ _format_timestamp", calls[-1])
    assert any(call.startswith("routes/jobs.py:") for call in calls)
    assert "patient" not in service.output


@pytest.mark.parametrize("start", ["fail()", "Thread(target=fail).start()"])
def test_an_uncaught_error_is_logged_with_its_causes_but_no_data(start):
    program = f"""
from threading import Thread
from exemplar_jobs.runtime.logs import configure_logs
def fail():
    try:
        open("/patient-4711/notes")
    except OSError as error:
        raise KeyError("patient-4711") from error
configure_logs("worker", "info")
{start}
"""
    logged = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    error, cause = json.loads(logged)["trace"]
    assert (error["error"], error["at"][-1]) == ("KeyError", "<string>:8 fail")
    assert cause == {"error": "FileNotFoundError", "errno": "ENOENT", "at": ["<string>:6 fail"]}
    assert "patient" not in logged


def test_docs_page_loads_no_external_resources(client):
    links = re.findall(r'(?:src|href)="([^"]+)"', client.get("/docs").text)
    assert links
    for link in links:
        assert re.match("/[^/]", link)
        assert client.get(link).status_code == 200


def test_the_committed_spec_is_current():
    advice = "run: python -m exemplar_service.api.app > openapi/openapi.json"
    is_current = (ROOT / "openapi" / "openapi.json").read_text() == render_spec()
    assert is_current, advice
