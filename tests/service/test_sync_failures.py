"""A sync that fails once, as Linux reports a write-back error, and would succeed if repeated."""

import errno
import os

import pytest

from exemplar_jobs.blob_storage.directory import Directory
from exemplar_jobs.blob_storage.interface import StorageUnavailableError
from exemplar_jobs.redis_store.aof import AppendOnlyFile
from exemplar_jobs.redis_store.connection import Connection
from exemplar_jobs.redis_store.payloads import WorkerPayloads
from exemplar_jobs.runtime.errors import SetupError
from exemplar_service.serve.aof_repair import repair_aof
from tests.service.workload import TWO_PAIRS
from tests.support.client import wait_until
from tests.support.service import serve


def fail_next_sync(monkeypatch, on_failure=lambda path: None):
    def raise_io_error(descriptor):
        monkeypatch.undo()
        on_failure(f"/proc/self/fd/{descriptor}")
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(os, "fsync", raise_io_error)
    monkeypatch.setattr(os, "fdatasync", raise_io_error)


def discard_pages(path):
    with open(path, "r+b") as file:
        file.write(bytes(4096))


def test_no_sync_of_a_log_file_succeeds_after_one_has_failed(tmp_path, monkeypatch):
    path = tmp_path / "appendonly.aof.1.incr.aof"
    path.write_bytes(b"*")
    log = AppendOnlyFile(tmp_path)
    fail_next_sync(monkeypatch)
    for reader in (log, log, AppendOnlyFile(tmp_path)):
        with pytest.raises(OSError, check=lambda error: error.errno == errno.EIO):
            reader.sync()
        assert not reader.is_synced()
    path.unlink()
    path.with_name("appendonly.aof.2.incr.aof").write_bytes(b"*")
    log.sync()
    assert log.is_synced()


def test_serve_responds_after_a_failed_sync_only_once_the_aof_is_rewritten(tmp_path, monkeypatch):
    def submit_job():
        return service.client.post("/v1/jobs", json=TWO_PAIRS).status_code == 202

    with serve(data_dir=tmp_path, warm=False) as service:
        wait_until(submit_job)
        (path,) = tmp_path.glob("redis/appendonlydir/*.incr.aof")
        # This process stands for the supervisor, whose periodic sync may be the one to fail.
        fail_next_sync(monkeypatch)
        with pytest.raises(OSError, match="Input/output"):
            AppendOnlyFile(path.parent).sync()
        wait_until(submit_job)
        assert not path.exists()


def test_a_worker_writes_a_payload_again_after_a_failed_sync(bare_redis, tmp_path, monkeypatch):
    connection, content = Connection(bare_redis.url), b"result" * 10_000
    payloads = WorkerPayloads(connection, tmp_path.as_uri())
    payloads.stage([content])
    fail_next_sync(monkeypatch, discard_pages)
    assert payloads.read(payloads.stage([content])) == content
    assert bare_redis.client.zcard("exemplar:freed") == 1
    connection.redis.close()


def test_a_directory_whose_sync_failed_is_created_again(tmp_path, monkeypatch):
    fail_next_sync(monkeypatch)
    with pytest.raises(StorageUnavailableError):
        Directory(tmp_path / "store").create()
    assert not (tmp_path / "store").exists()


def test_a_repair_whose_sync_failed_stops_the_start(tmp_path, monkeypatch):
    (tmp_path / "appendonly.aof.1.incr.aof").write_bytes(b"*2")
    (tmp_path / "appendonly.aof.manifest").write_text("file appendonly.aof.1.incr.aof seq 1 type i")
    fail_next_sync(monkeypatch)
    with pytest.raises(SetupError, match="Input/output error"):
        repair_aof(tmp_path, load_failed=False)
