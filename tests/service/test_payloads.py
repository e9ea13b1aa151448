"""Payloads in a directory and in a bucket: corrupt, unavailable, deleted and orphaned."""

import uuid
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from redis import Redis

from exemplar_jobs.blob_storage.interface import CHUNK_BYTES
from tests.service.storages import list_referenced_blob_ids, open_test_storage
from tests.service.workload import (
    TWO_PAIRS,
    assert_problem,
    build_points_job,
    encode_npy,
    extract_result,
    generate_points,
    list_job_keys,
    wait_for_status,
)
from tests.support.client import wait_until
from tests.support.redis_server import RedisServer
from tests.support.service import serve, start_api

ARRAY = generate_points(600, n_columns=1000)
assert ARRAY.nbytes > CHUNK_BYTES
DAMAGE = {
    "one bit": lambda content: content[:999] + bytes([content[999] ^ 1]) + content[1000:],
    "cut short": lambda content: content[:-8],
    "longer": lambda content: content + bytes(8),
    "missing": lambda content: None,
}


@pytest.fixture(scope="module", params=["directory", pytest.param("s3", marks=pytest.mark.long)])
def site(request, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("site")
    with (
        pytest.MonkeyPatch.context() as patch,
        open_test_storage(request.param, scratch, patch) as storage,
        serve(data_dir=scratch / "data", storage_url=storage.url, erase_seconds=1) as service,
        Redis.from_url(service.redis_url) as redis,
    ):
        log = scratch / "data/redis/appendonlydir"
        yield SimpleNamespace(
            service=service, client=service.client, storage=storage, redis=redis, log=log
        )


def upload(site):
    """A dataset's id, and its blob's."""
    dataset = site.client.upload_dataset(encode_npy(ARRAY))["id"]
    (blob,) = list_referenced_blob_ids(site.redis, dataset)
    return dataset, blob


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_dataset_is_never_computed_on(site, damage):
    dataset, blob = upload(site)
    site.storage.change(blob, DAMAGE[damage])
    job = site.client.run_job({"input": {"dataset": dataset}})
    assert (job["status"], job["error"]["code"]) == ("failed", "payload_damaged")


def test_a_damaged_result_is_not_served(site):
    large, small = (
        site.client.run_job(request)["id"] for request in (build_points_job(5000), TWO_PAIRS)
    )
    blob = site.redis.hget(f"exemplar:job:{large}", "payload:result")[1:].decode()
    site.storage.change(blob, DAMAGE["one bit"])
    inline = site.redis.hget(f"exemplar:job:{small}", "payload:result")
    site.redis.hset(
        f"exemplar:job:{small}", "payload:result", inline.replace(b"0,0,1,1", b"0,1,1,1")
    )
    for job in (large, small):
        for path in ("", "/result.csv"):
            assert_problem(site.client.get(f"/v1/jobs/{job}{path}"), 500, "payload_damaged")
        assert site.client.delete(f"/v1/jobs/{job}").status_code == 204


def test_jobs_wait_for_an_unavailable_storage(site):
    client = site.client
    expected = extract_result(client.run_job({"input": {"dataset": upload(site)[0]}}))
    dataset, _ = upload(site)
    with site.storage.make_unavailable():
        error_response = assert_problem(
            client.post("/v1/datasets", content=encode_npy(ARRAY)), 503, "storage_unavailable"
        )
        assert site.storage.url.removeprefix("file://") in error_response["detail"]
        assert_problem(client.get("/readyz"), 503, "storage_unavailable")
        assert client.compute_result(TWO_PAIRS)["n_clusters"] == 2
        job = wait_for_status(client, client.submit_job({"input": {"dataset": dataset}}), "running")
        assert client.get_job(job["id"], wait=0.5)["status"] == "running"
    assert extract_result(client.wait_for_job(job)) == expected
    wait_until(client.is_ready)


def test_deleted_data_leaves_the_storage_and_the_log(site):
    def is_in_log():
        # A rewrite may remove a file between the listing and the reading.
        while True:
            with suppress(FileNotFoundError):
                return any(secret.encode() in file.read_bytes() for file in site.log.iterdir())

    secret = uuid.uuid4().hex
    job = site.client.run_job(TWO_PAIRS | {"metadata": {"secret": secret}})
    dataset, blob = upload(site)
    assert is_in_log()
    assert blob in site.storage.blob_ids()
    site.client.delete(f"/v1/jobs/{job['id']}")
    site.client.delete(f"/v1/datasets/{dataset}")
    wait_until(lambda: not is_in_log() and blob not in site.storage.blob_ids())


def test_only_orphans_are_garbage_collected(site):
    _, held = upload(site)
    orphan, foreign = uuid.uuid4().hex, uuid.uuid4().hex
    directory = site.redis.hget("exemplar:state", "store_id").decode()
    site.storage.add("of-another-service", foreign)
    site.storage.add(directory, "notes.txt")
    site.storage.add(directory, orphan)
    wait_until(lambda: orphan not in site.storage.blob_ids())
    assert {held, foreign, "notes.txt"} <= site.storage.blob_ids()


def test_a_process_without_the_setting_reads_what_others_stored(site):
    job = site.client.run_job(build_points_job(5000))
    with start_api(site.service.redis_url) as api:
        assert api.client.get_job(job["id"]) == job


def test_a_file_that_changes_between_two_jobs_is_noticed(service, client):
    request = {"input": {"dataset": client.upload_dataset(encode_npy(ARRAY))["id"]}}
    client.compute_result(request)
    data_dir = Path(service.get_descendants("api")[0].environ()["EXEMPLAR_DATA_DIR"])
    with Redis.from_url(service.redis_url) as redis:
        (blob,) = list_referenced_blob_ids(redis, request["input"]["dataset"])
    with next(data_dir.glob(f"payloads/*/{blob}")).open("r+b") as file:
        assert Path(file.name).stat().st_mode & 0o077 == 0
        file.seek(1024)
        file.write(bytes(8))
    assert client.run_job(request)["error"]["code"] == "payload_damaged"


@pytest.mark.parametrize("lost", ["whole chunks", "the bytes of a booked chunk"])
@pytest.mark.long
def test_an_upload_that_a_promoted_replica_holds_in_part_is_refused(bare_redis, lost):
    def follow(follower, leader):
        leader.client.config_set("repl-diskless-sync-delay", 0)
        follower.client.replicaof("127.0.0.1", leader.client.config_get("port")["port"])
        wait_until(lambda: follower.client.info("replication")["master_link_status"] == "up")
        follower.client.replicaof("no", "one")

    def wait_for_chunk(index):
        def find():
            keys = bare_redis.client.keys(f"exemplar:blob:*:{index}")
            return keys and bare_redis.client.strlen(keys[0]) and keys[0]

        return wait_until(find)

    def body():
        content, mib = encode_npy(ARRAY), 1024**2
        yield content[: 2 * mib]
        chunk = wait_for_chunk(1)
        follow(replica, bare_redis)
        if lost == "whole chunks":
            yield content[2 * mib : 3 * mib]
            wait_for_chunk(2)
        else:
            replica.client.set(chunk, "")
        # The API's own address now serves what the replica had.
        follow(bare_redis, replica)
        yield content[(3 if lost == "whole chunks" else 2) * mib :]

    with RedisServer() as replica, start_api(bare_redis.url) as api:
        assert_problem(api.client.post("/v1/datasets", content=body()), 503, "storage_unavailable")
        assert list_job_keys(bare_redis.client) == set()
        assert api.client.upload_dataset(encode_npy(ARRAY))["n_rows"] == len(ARRAY)
