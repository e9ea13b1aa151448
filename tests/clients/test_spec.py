"""The OpenAPI spec is complete, its examples run, and the service conforms to it."""

import json
import subprocess
import sys

import pytest

from tests.support.client import assert_status
from tests.support.service import serve
from tests.support.shared import ROOT

SPEC = json.loads((ROOT / "openapi" / "openapi.json").read_text(encoding="utf-8"))
OPERATIONS = [operation for path in SPEC["paths"].values() for operation in path.values()]
CONFIG = """
[checks]
enabled = true
# No schema can say that a matrix must be square, so what fits the schema may still be refused.
positive_data_acceptance.enabled = false

[[operations]]
include-operation-id = ["get_result_csv", "get_result_parquet", "get_clusters_csv",
    "get_plot", "get_model", "predict"]
parameters = {{ job_id = "{}" }}

[[operations]]
# The tool takes `id=false` or `columns=false` for a boolean. Each is a list of one string.
include-operation-id = ["list_jobs", "get_result_csv", "get_result_parquet", "get_clusters_csv"]
checks.negative_data_rejection.enabled = false

[[operations]]
include-operation-id = "get_dataset"
parameters = {{ dataset_id = "{}" }}
"""


def test_all_operations_parameters_and_fields_have_descriptions():
    fields = {
        f"{name}.{field}": schema
        for name, model in SPEC["components"]["schemas"].items()
        for field, schema in model.get("properties", {}).items()
    }
    for operation in OPERATIONS:
        fields[operation["operationId"]] = operation
        for parameter in operation.get("parameters", ()):
            fields[f"{operation['operationId']}?{parameter['name']}"] = parameter
    assert [name for name, schema in fields.items() if not schema.get("description")] == []


def iterate_objects(node):
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from iterate_objects(child)


@pytest.mark.parametrize(
    ("json_type", "expected_format"), [("integer", "int64"), ("number", "double")]
)
def test_every_number_has_its_64_bit_format(json_type, expected_format):
    numbers = [schema for schema in iterate_objects(SPEC) if schema.get("type") == json_type]
    assert numbers
    assert [schema for schema in numbers if schema.get("format") != expected_format] == []


def test_no_two_enums_give_go_the_same_constant():
    constants = [
        name.upper()
        for schema in SPEC["components"]["schemas"].values()
        for name in schema.get("x-enum-varnames", schema.get("enum", ()))
    ]
    assert len(constants) == len(set(constants))


def get_examples(path):
    named_examples = SPEC["paths"][path]["post"]["requestBody"]["content"]["application/json"][
        "examples"
    ]
    return [example["value"] for example in named_examples.values()]


def test_examples_run_unmodified(client):
    jobs = [client.run_job(request) for request in get_examples("/v1/jobs")]
    for request in get_examples("/v1/jobs/{job_id}/predict"):
        jobs.append(client.run_job(request, f"/v1/jobs/{jobs[0]['id']}/predict"))
    for request in get_examples("/v1/batches"):
        batch = assert_status(client.post("/v1/batches", json=request), 202)
        jobs += [client.get_job(job_id, wait=60) for job_id in batch["job_ids"]]
    assert [job["status"] for job in jobs] == ["succeeded"] * 6


@pytest.mark.parametrize(
    ("n_examples", "phases"),
    [
        (5, "examples,fuzzing"),
        pytest.param(150, "examples,coverage,fuzzing,stateful", marks=pytest.mark.long),
    ],
)
def test_schemathesis_reports_no_failure(n_examples, phases, tmp_path):
    # Use a separate service, since Schemathesis deletes and cancels the jobs it finds.
    with serve(max_iterations=2_000, max_search_runs=500, max_rows=10_000) as service:
        # Existing ids let the read-only routes return more than 404.
        job = service.client.run_job(get_examples("/v1/jobs")[0])
        dataset = service.client.upload_dataset(b"x,y\n1,2\n")
        (tmp_path / "schemathesis.toml").write_text(CONFIG.format(job["id"], dataset["id"]))
        options = ["--seed", "1", "--max-examples", str(n_examples), "--phases", phases]
        completed = subprocess.run(
            [
                sys.executable,
                "-m",
                "schemathesis.cli",
                "run",
                f"{service.url}/openapi.json",
                *options,
            ],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=60 * n_examples,
        )
    assert completed.returncode == 0, completed.stdout[-20_000:] + completed.stderr
    assert f"Tested: {len(OPERATIONS)}" in completed.stdout
