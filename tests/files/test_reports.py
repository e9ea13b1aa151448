"""Regression files: each gives the expected clusters, or an error whose suggested option does."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.core.samples import canonicalize_labels
from tests.support.service import EXEMPLAR, build_environment

DIRECTORY = Path(__file__).with_name("reports")
CASES = json.loads((DIRECTORY / "cases.json").read_text())


def run_case(service, case, upload_options, input_fields):
    """Return the result, or the error message."""
    content = (DIRECTORY / case["file"]).read_bytes()
    headers = {"Content-Type": "application/octet-stream"}
    response = service.client.post(
        "/v1/datasets", content=content, headers=headers, params=upload_options
    )
    assert response.is_success, response.text
    request = {
        "input": {**case["input"], **input_fields, "dataset": response.json()["id"]},
        "variant": case.get("variant", "ap"),
        "parameters": case["parameters"],
    }
    response = service.client.post("/v1/jobs?wait=60", json=request)
    if not response.is_success:
        return response.json()["detail"]
    return service.client.wait_for_job(response.json())["result"]


def assert_partition(labels, expected):
    assert canonicalize_labels(labels) == canonicalize_labels(expected)
    assert [label < 0 for label in labels] == [label < 0 for label in expected]


@pytest.mark.parametrize("name", CASES)
def test_report(service, name):
    case = CASES[name]
    result = run_case(service, case, {}, {})
    if advice := case.get("advice"):
        assert advice["message"] in result
        result = run_case(service, case, advice["upload"], advice["input"])
    assert_partition(result["labels"], case["partition"])


def test_the_command_advises_its_own_option(service):
    case = CASES["missing-value-code"]
    command = [*EXEMPLAR, "cluster", DIRECTORY / case["file"], "--json", "--variant=auto"]
    command += ["--missing=mean", "--n-clusters=3"]
    options = {"env": build_environment(url=service.url), "capture_output": True, "text": True}
    assert "--missing-values -999" in subprocess.run(command, **options).stderr
    output = subprocess.run([*command, "--missing-values", "-999"], **options).stdout
    assert_partition(json.loads(output)["result"]["labels"], case["partition"])
