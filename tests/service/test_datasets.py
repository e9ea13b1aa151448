import numpy as np
import pytest

from exemplar_jobs.schemas import Dataset
from tests.service.workload import (
    assert_problem,
    encode_npy,
    extract_result,
    generate_points,
    start_running_job,
)
from tests.support.client import assert_status

POINTS = generate_points(2000, n_columns=80)


def as_csv(array):
    return "\n".join(",".join(map(str, row)) for row in array.tolist()).encode()


@pytest.mark.parametrize("save", [encode_npy, as_csv])
def test_a_job_keeps_its_dataset_after_that_is_deleted(client, save):
    dataset = client.upload_dataset(save(POINTS))
    assert Dataset.model_validate(dataset).n_rows == 2000
    path = f"/v1/datasets/{dataset['id']}"
    assert assert_status(client.get(path), 200) == dataset

    request = {"input": {"dataset": dataset["id"]}}
    with start_running_job(client):
        job = client.submit_job(request)
        assert client.delete(path).status_code == 204
    assert_problem(client.get(path), 404, "dataset_not_found")
    assert_problem(client.post("/v1/jobs", json=request), 404, "dataset_not_found")

    inline = client.run_job({"input": {"points": POINTS.tolist()}})
    assert extract_result(client.wait_for_job(job))["labels"] == extract_result(inline)["labels"]
    assert len(client.get(f"/v1/jobs/{job['id']}/result.csv").text.splitlines()) == 2001


def test_an_upload_of_unknown_length_is_read_whole(client):
    content = encode_npy(np.arange(600_000.0).reshape(-1, 3))
    parts = (content[start : start + 70_001] for start in range(0, len(content), 70_001))
    assert client.upload_dataset(parts)["n_rows"] == 200_000


def test_workers_parse_error_reaches_the_client(client):
    assert assert_problem(client.post("/v1/datasets", content=b""), 422, "invalid_file")["errors"]
