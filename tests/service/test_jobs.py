from datetime import datetime, timedelta

import pytest

from exemplar_jobs.schemas import Job, JobList
from tests.service.workload import (
    TWO_PAIRS,
    assert_problem,
    block_small_consumer,
    build_endless_job,
    build_points_job,
    encode_npy,
    generate_points,
    has_exited,
    start_running_job,
    suspend_processes,
    wait_for_status,
)
from tests.support.client import assert_status, wait_until

MISSING = "0" * 32


def test_a_job_is_accepted_then_read_by_its_location(client):
    response = client.post("/v1/jobs", json={**TWO_PAIRS, "metadata": {"run": ["é", 10**30]}})
    accepted = assert_status(response, 202)
    assert (accepted["status"], accepted["attempts"], accepted["result"]) == ("queued", 0, None)
    assert response.headers["retry-after"] == "1"

    response = client.get(response.headers["location"], params={"wait": 60})
    job = assert_status(response, 200)
    assert "retry-after" not in response.headers
    assert set(job) == set(Job.model_fields)
    assert job["metadata"] == {"run": ["é", 10**30]}
    first, second, third, fourth = job["result"]["labels"]
    assert first == second != third == fourth
    record = Job.model_validate(job)
    assert record.created_at <= record.started_at <= record.finished_at
    assert record.expires_at - record.finished_at == timedelta(days=7)


def test_a_job_that_ends_within_the_wait_is_a_200_even_if_it_fails(client):
    request = {**TWO_PAIRS, "parameters": {"n_clusters": 1, "max_distance": 0}}
    job = assert_status(client.post("/v1/jobs?wait=60", json=request), 200)
    assert (job["status"], job["error"]["code"]) == ("failed", "n_clusters_infeasible")
    assert job["attempts"] == 1


def test_wait_timeout_returns_202_with_progress(client):
    job = assert_status(client.post("/v1/jobs?wait=0.05", json=build_endless_job()), 202)

    def iteration():
        return (client.get_job(job["id"])["progress"] or {}).get("iteration") or 0

    first = wait_until(iteration)
    wait_until(lambda: iteration() > first)
    client.delete(f"/v1/jobs/{job['id']}")


def test_inputs_and_results_of_several_chunks_arrive_whole(client):
    ids = [f"{row:06}" + "x" * 400 for row in range(6000)]
    request = build_points_job(6000, parameters={"preference": 0})
    request["input"]["ids"] = ids
    result = client.compute_result(request)
    assert len(result["exemplars"]) > 5000
    assert result["exemplar_ids"] == [ids[row] for row in result["exemplars"]]


def test_cancel_stops_running_and_queued_jobs_and_frees_the_consumer(client):
    with start_running_job(client) as running:
        queued = client.submit_job(build_endless_job())
        for job in (queued, running):
            assert (
                assert_status(client.post(f"/v1/jobs/{job['id']}/cancel"), 200)["status"]
                == "cancelled"
            )
        client.compute_result(build_points_job(2000))
        assert [client.get_job(job["id"])["attempts"] for job in (queued, running)] == [0, 1]
        assert client.get_job(running["id"])["status"] == "cancelled"


def test_cancel_does_not_change_a_finished_job(client):
    job = client.run_job(TWO_PAIRS)
    assert assert_status(client.post(f"/v1/jobs/{job['id']}/cancel"), 200) == job


def test_timeout_kills_an_unresponsive_compute_process_but_not_the_consumer(service, client):
    client.compute_result(build_points_job(2000))
    (child,) = service.get_descendants("large child")
    with suspend_processes([child]):
        job = client.run_job(build_endless_job(timeout_seconds=0.2))
        wait_until(lambda: has_exited(child))
    assert (job["status"], job["error"]["code"], job["attempts"]) == ("failed", "timeout", 1)
    client.compute_result(build_points_job(2000))


def test_queue_time_does_not_count_towards_the_timeout(client):
    with start_running_job(client):
        job = client.submit_job(build_endless_job(timeout_seconds=0.2))
        assert client.get_job(job["id"], wait=0.5)["status"] == "queued"
    job = client.wait_for_job(job)
    started, finished = (datetime.fromisoformat(job[f"{x}_at"]) for x in ("started", "finished"))
    assert job["error"]["code"] == "timeout"
    assert finished - started >= timedelta(seconds=0.19)


def test_small_jobs_and_tasks_do_not_wait_for_a_long_job(client):
    with start_running_job(client) as long_job:
        small = client.run_job(TWO_PAIRS)
        assert client.get(f"/v1/jobs/{small['id']}/result.csv").status_code == 200
        assert client.get_job(long_job["id"])["status"] == "running"


def test_a_small_job_that_overruns_moves_to_the_large_queue(service, client):
    with block_small_consumer(service):
        slow = wait_for_status(client, client.submit_job(TWO_PAIRS), "running")
        client.compute_result(TWO_PAIRS)
        assert client.get_job(slow["id"])["status"] == "queued"
    slow = client.wait_for_job(slow)
    assert (slow["status"], slow["attempts"]) == ("succeeded", 1)


def test_delete_stops_a_job_and_removes_it(client):
    with start_running_job(client) as job:
        assert client.delete(f"/v1/jobs/{job['id']}").status_code == 204
        assert_problem(client.get(f"/v1/jobs/{job['id']}"), 404, "job_not_found")
        client.compute_result(build_points_job(2000))


def test_a_job_expires_after_its_ttl(client):
    job = client.submit_job({**TWO_PAIRS, "ttl_seconds": 1})
    wait_until(lambda: client.get(f"/v1/jobs/{job['id']}").status_code == 404)
    assert assert_status(client.get("/v1/jobs", params={"id": job["id"]}), 200)["items"] == []


def test_bulk_polling_gives_each_known_job_once_and_newest_first(client):
    ids = [client.run_job(TWO_PAIRS)["id"] for _ in range(3)]
    page = assert_status(
        client.get("/v1/jobs", params={"id": [ids[0], MISSING, ids[2], ids[0]]}), 200
    )
    assert [(job["id"], job["result"]) for job in page["items"]] == [(ids[2], None), (ids[0], None)]
    page = assert_status(client.get("/v1/jobs", params={"id": ids, "include": "result"}), 200)
    assert [job.result.n_clusters for job in JobList.model_validate(page).items] == [2, 2, 2]


def test_predict_makes_a_job_that_outlives_its_parent(client):
    parent = client.run_job(TWO_PAIRS)
    path = f"/v1/jobs/{parent['id']}/predict"
    job = client.submit_job({"input": {"points": [[8, 8], [1, 0]]}}, path)
    client.delete(f"/v1/jobs/{parent['id']}")
    job = client.wait_for_job(job)
    assert (job["kind"], job["parent_id"]) == ("predict", parent["id"])
    assert job["result"]["labels"] == parent["result"]["labels"][2:0:-1]
    again = client.post(f"/v1/jobs/{job['id']}/predict", json=TWO_PAIRS)
    assert_problem(again, 409, "not_a_cluster_job")


def test_outputs_of_a_job_that_succeeded(client):
    job = client.run_job(TWO_PAIRS)
    table = client.get(f"/v1/jobs/{job['id']}/result.csv")
    assert table.headers["content-type"] == "text/csv; charset=utf-8"
    assert len(table.text.splitlines()) == 5
    picture = client.get(f"/v1/jobs/{job['id']}/plot.png")
    assert (picture.headers["content-type"], picture.content[1:4]) == ("image/png", b"PNG")
    assert client.get(f"/v1/jobs/{job['id']}/plot.png?kind=search").status_code == 422


def test_outputs_and_predict_need_a_job_that_succeeded(client):
    with start_running_job(client) as job:
        path = f"/v1/jobs/{job['id']}"
        assert_problem(client.get(f"{path}/result.csv"), 409, "job_not_succeeded")
        assert_problem(client.get(f"{path}/plot.png"), 409, "job_not_succeeded")
        assert_problem(client.post(f"{path}/predict", json=TWO_PAIRS), 409, "job_not_succeeded")


@pytest.mark.parametrize(
    "query", ["wait=61", "wait=-1", "wait=nan", "wait=soon", "limit=0", "cursor=x", "status=done"]
)
def test_a_bad_query_names_its_parameter(client, query):
    name = query.partition("=")[0]
    path = f"/v1/jobs/{MISSING}" if name == "wait" else "/v1/jobs"
    errors = assert_problem(client.get(f"{path}?{query}"), 422, "invalid_request")["errors"]
    assert [error["location"] for error in errors] == [f"query.{name}"]


def test_unknown_routes_and_methods_are_problems_too(client):
    assert_problem(client.get("/v1/nothing"), 404, "not_found")
    response = client.put(f"/v1/jobs/{MISSING}")
    assert_problem(response, 405, "method_not_allowed")
    assert set(response.headers["allow"].split(", ")) >= {"GET", "DELETE"}


def test_a_result_of_many_chunks_comes_whole_and_in_order(client):
    fitted = client.run_job({"input": {"points": [[0], [1], [2], [100], [101], [102]]}})
    values = generate_points(250_001, n_columns=1) * 40 + 51.00001
    request = {"input": {"dataset": client.upload_dataset(encode_npy(values))["id"]}}
    job = client.run_job(request, f"/v1/jobs/{fitted['id']}/predict")
    labels = (values[:, 0] > 51).astype(int)
    assert job["result"]["labels"] == labels.tolist()
    expected = -((values[:, 0] - 1 - 100 * labels) ** 2)
    assert job["result"]["similarities"] == pytest.approx(expected, rel=1e-4, abs=1e-3)
    response = client.get(f"/v1/jobs/{job['id']}")
    assert int(response.headers["content-length"]) == len(response.content) > 4 * 1024**2


@pytest.mark.parametrize("parameters", [{}, {"n_clusters": 1, "max_distance": 0}])
def test_submit_with_wait_returns_the_same_body_as_get(client, parameters):
    waited = client.run_job(
        {**build_points_job(300), "parameters": parameters, "metadata": {"a": "\0"}}
    )
    assert client.get_job(waited["id"]) == waited
