"""Small inputs on which other Affinity Propagation tools went wrong, over HTTP."""

import json
from pathlib import Path

import pytest

from tests.core.samples import canonicalize_labels

CASES = sorted(Path(__file__).with_name("cases").glob("*.json"))


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_regression_case_gives_the_expected_partition(client, path, seed):
    """`expect.partition` is the brute-force optimum, up to renaming."""
    case = json.loads(path.read_text())
    case["request"]["parameters"]["seed"] = seed
    job, expected = client.run_job(case["request"]), case["expect"]
    result = job["result"]
    assert canonicalize_labels(result["labels"]) == expected["partition"]
    assert result["converged"]
    if result["n_clusters"] < len(result["labels"]) and "warning" not in expected:
        assert "all_singletons" not in [warning["code"] for warning in result["warnings"]]
    if "warning" in expected:
        assert expected["warning"] in [warning["code"] for warning in result["warnings"]]
    if "predict" in case:
        predicted = client.compute_result(case["predict"], f"/v1/jobs/{job['id']}/predict")
        assert predicted["labels"] == [
            result["labels"][row] for row in expected["predicted_with_rows"]
        ]
