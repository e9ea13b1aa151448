"""A restored copy of Redis that names the original's storage: in a drill, and after a disaster."""

import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.service.storages import DirectoryStorage, list_referenced_blob_ids, open_test_storage
from tests.service.workload import encode_npy, generate_points
from tests.support.client import wait_until
from tests.support.forwarder import Forwarder
from tests.support.redis_server import RedisServer
from tests.support.service import serve, start_api

CONTENT = encode_npy(generate_points(100, n_columns=100))


@pytest.fixture(params=["directory", pytest.param("s3", marks=pytest.mark.long)])
def storage(request, tmp_path, monkeypatch):
    with open_test_storage(request.param, tmp_path, monkeypatch) as storage:
        yield storage


@pytest.fixture
def start_service(storage):
    """Starts a Redis, empty or from the directory `backup`, and an API on `storage`."""

    def start(backup=None, address=None, **settings):
        server = stack.enter_context(RedisServer(backup))
        if address:
            address.target_port = server.port
        url = f"redis://127.0.0.1:{(address or server).port}/0"
        settings = {"storage_url": storage.url, "erase_seconds": 1, **settings}
        api = stack.enter_context(start_api(url, **settings))
        return SimpleNamespace(server=server, api=api, client=api.client)

    with ExitStack() as stack:
        yield start


def upload_dataset(service):
    dataset_id = service.client.upload_dataset(CONTENT)["id"]
    (blob_id,) = list_referenced_blob_ids(service.server.client, dataset_id)
    return SimpleNamespace(path=f"/v1/datasets/{dataset_id}", id=dataset_id, blob_id=blob_id)


def wait_for_orphan_scans(service, scan_count=4):
    """Each follows the deletion of what the one before it found."""
    times = set()

    def has_scanned():
        times.add(service.server.client.hget("exemplar:state", "searched_at"))
        return len(times) > scan_count

    wait_until(has_scanned)


def back_up(service, directory):
    """Copies Redis's log, once the storage has a lease and no rewrite is due."""
    wait_for_orphan_scans(service, 2)
    wait_until(lambda: not service.server.client.hexists("exemplar:state", "log_dirty_since"))
    wait_until(lambda: len(list(service.server.directory.glob("appendonlydir/*"))) == 3)
    shutil.copytree(service.server.directory / "appendonlydir", directory / "backup/appendonlydir")
    return directory / "backup"


def stop_service(service):
    service.api.stop()
    service.server.process.kill()


@pytest.mark.parametrize(
    "original_state", ["running", pytest.param("stopped", marks=pytest.mark.long)]
)
def test_restore_drill_deletes_no_original_blob(start_service, storage, tmp_path, original_state):
    original = start_service()
    deleted, expired = upload_dataset(original), upload_dataset(original)
    backup = back_up(original, tmp_path)
    newer = upload_dataset(original)
    if original_state == "stopped":
        stop_service(original)

    copy = start_service(backup)
    assert copy.client.delete(deleted.path).status_code == 204
    copy.server.client.zadd("exemplar:expiry", {f"exemplar:dataset:{expired.id}": 0})
    wait_until(lambda: not list_referenced_blob_ids(copy.server.client))
    wait_for_orphan_scans(copy)
    assert storage.blob_ids() == {deleted.blob_id, expired.blob_id, newer.blob_id}
    assert "owner.json" in copy.api.get_events("storage_owned_by_another_redis")[0]["advice"]

    # The original does not delete the copy's blobs, and the copy can.
    own = upload_dataset(copy)
    wait_for_orphan_scans(original if original_state == "running" else copy)
    assert own.blob_id in storage.blob_ids()
    copy.client.delete(own.path)
    wait_until(lambda: own.blob_id not in storage.blob_ids())
    if original_state == "running":
        original.client.delete(newer.path)
        wait_until(lambda: storage.blob_ids() == {deleted.blob_id, expired.blob_id})


@pytest.mark.long
def test_copy_at_the_same_address_deletes_no_original_blob(start_service, storage, tmp_path):
    """As in a second cluster, where the same host name leads to another Redis."""
    with Forwarder(0) as address:
        original = start_service(address=address)
        dataset = upload_dataset(original)
        copy = start_service(back_up(original, tmp_path), address)
        assert copy.client.delete(dataset.path).status_code == 204
        wait_for_orphan_scans(copy, 10)
        assert storage.blob_ids() == {dataset.blob_id}


@pytest.mark.long
def test_copy_without_storage_url_deletes_no_original_blob(start_service, storage, tmp_path):
    original = start_service()
    dataset = upload_dataset(original)
    copy = start_service(back_up(original, tmp_path), storage_url="")
    assert copy.client.delete(dataset.path).status_code == 204
    wait_for_orphan_scans(original)
    assert storage.blob_ids() == {dataset.blob_id}


@pytest.mark.long
@pytest.mark.parametrize("takeover", ["lease removed", "records expired"])
def test_a_real_restore_cleans_up(start_service, storage, tmp_path, takeover):
    ttl_seconds = 15 if takeover == "records expired" else 3600
    original = start_service(dataset_ttl_seconds=ttl_seconds, default_ttl_seconds=1)
    older = upload_dataset(original)
    backup = back_up(original, tmp_path)
    upload_dataset(original)
    stop_service(original)

    restored = start_service(backup)
    restored.api.wait_for_event("storage_owned_by_another_redis")
    restored.client.delete(older.path)
    kept = upload_dataset(restored)
    if takeover == "lease removed":
        storage.change("owner.json", lambda _: None)
    wait_until(lambda: storage.blob_ids() == {kept.blob_id}, 60)


@pytest.mark.long
def test_a_restarted_redis_keeps_its_storage(start_service, storage):
    service = start_service()
    dataset = upload_dataset(service)
    wait_for_orphan_scans(service, 2)
    service.server.kill()
    service.server.start()
    assert service.client.delete(dataset.path).status_code == 204
    wait_until(lambda: not storage.blob_ids())
    assert not service.api.get_events("storage_owned_by_another_redis")


@pytest.mark.long
@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_a_relocated_data_directory_keeps_its_storage(tmp_path, relocate):
    with serve(data_dir=tmp_path / "old", erase_seconds=1) as service:
        dataset_id = service.client.upload_dataset(CONTENT)["id"]
        wait_until(lambda: list(tmp_path.glob("old/payloads/*/owner.json")))
    relocate(tmp_path / "old", tmp_path / "new")
    storage = DirectoryStorage(tmp_path / "new" / "payloads")
    assert len(storage.blob_ids()) == 1
    with serve(data_dir=tmp_path / "new", erase_seconds=1) as service:
        assert service.client.delete(f"/v1/datasets/{dataset_id}").status_code == 204
        wait_until(lambda: not storage.blob_ids())
