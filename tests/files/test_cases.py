"""Regression cases for small files, run over HTTP and through the CLI."""

import json
import subprocess

import pytest

from tests.core.samples import canonicalize_labels
from tests.support.service import EXEMPLAR, build_environment
from tests.support.shared import SHARED

CASES_PATH = SHARED / "cases" / "files" / "cases.json"
CASES = json.loads(CASES_PATH.read_text()) if CASES_PATH.exists() else {}


def run_over_http(service, file, case):
    """Return the result, or the error message."""
    headers = {"Content-Type": "application/octet-stream"}
    response = service.client.post("/v1/datasets", content=file.read_bytes(), headers=headers)
    if response.is_success:
        items = {**case["input"], "dataset": response.json()["id"]}
        request = {"input": items, "parameters": case["parameters"]}
        response = service.client.post("/v1/jobs?wait=60", json=request)
    if not response.is_success:
        return response.json()["detail"]
    job = service.client.wait_for_job(response.json())
    return job["result"] or job["error"]["detail"]


def run_through_cli(service, file, case):
    options = [
        f"--{name.replace('_', '-')}="
        + ",".join(map(str, value if isinstance(value, list) else [value]))
        for name, value in (case["input"] | case["parameters"]).items()
    ]
    command = [*EXEMPLAR, "cluster", file, "--json", *options]
    process = subprocess.run(
        command, env=build_environment(url=service.url), capture_output=True, text=True
    )
    return process.stderr if process.returncode else json.loads(process.stdout)["result"]


@pytest.mark.parametrize("run", [run_over_http, run_through_cli])
@pytest.mark.parametrize("name", CASES)
def test_case(service, shared, run, name):
    case = CASES[name]
    result, expected = run(service, CASES_PATH.with_name(case["file"]), case), case["expect"]
    if isinstance(result, str):
        messages = expected.get("refused") or expected.get("or_refused") or []
        assert any(message in result for message in messages), result
        return
    assert "refused" not in expected
    if "partition" in expected:
        assert canonicalize_labels(result["labels"]) == canonicalize_labels(expected["partition"])
        assert [label < 0 for label in result["labels"]] == [n < 0 for n in expected["partition"]]
    if "exemplar_ids" in expected:
        assert set(map(str, result["exemplar_ids"])) == set(expected["exemplar_ids"])
    if "exemplars" in expected:
        assert result["exemplars"] == expected["exemplars"]
    min_similarity = min(value for value in result["similarities"] if value is not None)
    assert (
        expected.get("similarity_above", -1e300)
        < min_similarity
        < expected.get("similarity_below", 1e300)
    )
