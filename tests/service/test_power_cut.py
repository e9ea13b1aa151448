"""Recovery of Redis's AOF and the kernel cache after a power failure."""

import importlib
import os
import shutil
import subprocess

import pytest
import yaml

from exemplar_core.runtime import kernel_cache
from exemplar_jobs.runtime.errors import SetupError
from exemplar_jobs.runtime.settings import Settings
from exemplar_service.serve.aof_repair import repair_aof
from exemplar_service.serve.redis_binary import find_redis_server
from tests.service.workload import TWO_PAIRS, extract_result
from tests.support.client import wait_until
from tests.support.service import EXEMPLAR, Process, serve, start_api, start_worker
from tests.support.shared import ROOT


def encode_commands(*lines):
    return b"".join(
        b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(word), word) for word in words)
        for words in map(bytes.split, lines)
    )


ACKNOWLEDGED = encode_commands(b"SELECT 0", b"MULTI", b"SET a \0\0", b"SET b 2", b"EXEC")
UNACKNOWLEDGED = encode_commands(b"MULTI", b"SET c 0123456789", b"DEL a", b"EXEC")


def find_aof_file(directory):
    (path,) = directory.rglob("*.incr.aof")
    return path


@pytest.fixture
def bare_log(tmp_path):
    path = tmp_path / "appendonlydir" / "appendonly.aof.1.incr.aof"
    path.parent.mkdir()
    path.with_name("appendonly.aof.manifest").write_text(f"file {path.name} seq 1 type i\n")
    return path


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """The data directory of a stopped `serve`, and the jobs that it had accepted."""
    data_dir = tmp_path_factory.mktemp("stopped")
    with serve(data_dir=data_dir, warm=False) as service:
        wait_until(service.client.is_ready, 400)
        return data_dir, [service.client.run_job(TWO_PAIRS) for _ in range(3)]


@pytest.fixture
def data_dir(stopped, tmp_path):
    return shutil.copytree(stopped[0], tmp_path / "data")


@pytest.mark.parametrize("n_zeros", [0, 1, 5000])
def test_truncated_transaction_is_dropped_entirely(bare_log, n_zeros):
    for cut in range(len(UNACKNOWLEDGED)):
        bare_log.write_bytes(ACKNOWLEDGED + UNACKNOWLEDGED[:cut] + bytes(n_zeros))
        repair_aof(bare_log.parent, load_failed=not n_zeros)
        assert bare_log.read_bytes() == ACKNOWLEDGED


def test_corruption_before_the_last_write_is_not_truncated(bare_log):
    n_refused = 0
    for at in range(len(ACKNOWLEDGED)):
        damaged = ACKNOWLEDGED[:at] + b"9" + ACKNOWLEDGED[at + 1 :] + UNACKNOWLEDGED
        bare_log.write_bytes(damaged)
        try:
            repair_aof(bare_log.parent, load_failed=True)
        except SetupError:
            n_refused += 1
        assert bare_log.read_bytes() == damaged
    assert n_refused > len(ACKNOWLEDGED) / 2


@pytest.mark.parametrize(
    "tail",
    [
        UNACKNOWLEDGED[:40] + bytes(8192),
        pytest.param(encode_commands(b"MULTI"), marks=pytest.mark.long),
    ],
    ids=["zeroed", "cut"],
)
def test_serve_starts_on_a_truncated_aof_with_every_accepted_job(stopped, data_dir, tail):
    with find_aof_file(data_dir).open("ab") as log:
        log.write(tail)
    with serve(data_dir=data_dir, warm=False) as service:
        wait_until(service.client.is_ready)
        assert [service.client.get_job(job["id"]) for job in stopped[1]] == stopped[1]
        assert [event["dropped_bytes"] for event in service.get_events("redis_log_mended")] == [
            len(tail)
        ]
        service.client.compute_result(TWO_PAIRS)


@pytest.mark.parametrize(
    "damage", [b"$99999999\r\n", pytest.param(bytes(64), marks=pytest.mark.long)]
)
def test_serve_rejects_an_aof_with_accepted_jobs_after_corruption(stopped, data_dir, damage):
    log, kept = find_aof_file(data_dir), stopped[1][0]
    content = log.read_bytes()
    at = content.index(b"$4\r\nHSET", content.index(stopped[1][-1]["id"].encode()))
    log.write_bytes(damaged := content[:at] + damage + content[at + len(damage) :])
    with Process([*EXEMPLAR, "serve"], data_dir=data_dir, port=0) as refused:
        assert refused.popen.wait(60) == 1
        message = refused.output.splitlines()[-1]
    assert f"{log} is damaged after byte" in message
    assert log.read_bytes() == damaged

    subprocess.run(message.rpartition("with: ")[2], shell=True, check=True)
    with serve(data_dir=data_dir, warm=False) as service:
        wait_until(lambda: service.client.get(f"/v1/jobs/{kept['id']}").status_code == 200)


def run_compose_entry_point(directory, free_kib=100_000):
    """Run the entry point of the compose file's Valkey, up to the image's own."""
    redis = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["redis"]
    tools = directory / "tools"
    if not tools.exists():
        tools.mkdir()
        (tools / "docker-entrypoint.sh").symlink_to(shutil.which("echo"))
        server = find_redis_server(Settings().cache_dir)
        checker = server.with_name(server.name.replace("server", "check-aof"))
        (tools / "valkey-check-aof").write_text(f'#!/bin/sh\nexec "{checker}" "$@"\n')
    (tools / "df").write_text(f"#!/bin/sh\necho disk 0 0 {free_kib} 0% /\n")
    for name in ("valkey-check-aof", "df"):
        (tools / name).chmod(0o700)
    return subprocess.run(
        [*(word.replace("$$", "$") for word in redis["entrypoint"]), *redis["command"]],
        cwd=directory,
        env={"PATH": f"{tools}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("n_zeros", [0, 5000])
def test_compose_file_drops_a_truncated_write(bare_log, tmp_path, n_zeros):
    for cut in range(len(UNACKNOWLEDGED) - 1, 0, -5):
        bare_log.write_bytes(ACKNOWLEDGED + UNACKNOWLEDGED[:cut] + bytes(n_zeros))
        assert run_compose_entry_point(tmp_path).stdout.startswith("valkey-server")
        assert bare_log.read_bytes() == ACKNOWLEDGED


@pytest.mark.parametrize("damage", [b"$99999999\r\n", bytes(16)])
def test_compose_file_stops_at_corruption_before_acknowledged_writes(bare_log, tmp_path, damage):
    damaged = ACKNOWLEDGED + UNACKNOWLEDGED.replace(b"$10\r\n", damage) + UNACKNOWLEDGED
    bare_log.write_bytes(damaged)
    started = run_compose_entry_point(tmp_path)
    assert started.returncode == 1
    assert f"damaged after byte {len(ACKNOWLEDGED)}," in started.stdout
    assert bare_log.read_bytes() == damaged


@pytest.mark.skipif(not shutil.which("fallocate"), reason="needs fallocate")
def test_compose_file_reserves_disk_space_and_frees_it_on_a_full_disk(tmp_path):
    for free_kib, has_reserve in [(10**6, True), (100_000, True), (0, False), (65_000, False)]:
        assert run_compose_entry_point(tmp_path, free_kib).returncode == 0
        assert (tmp_path / "reserve").exists() == has_reserve


@pytest.fixture
def cache(service, tmp_path):
    """The files of a private copy of the cache, which the shared service has filled."""
    importlib.import_module("exemplar_core.warmup")  # imports every kernel
    for directory in {path.parent for path in kernel_cache.list_cache_files()}:
        shutil.copytree(directory, tmp_path / "kernels" / directory.name)
    return tmp_path / "kernels"


def run_worker_on_cache(cache, client, bare_redis):
    """The counts of files that a worker discarded, before it gave the right answer."""
    with (
        start_worker(bare_redis.url, cache_dir=cache.parent) as worker,
        start_api(bare_redis.url) as api,
    ):
        worker.wait_for_event("child_warm", 2)
        assert extract_result(api.client.run_job(TWO_PAIRS)) == extract_result(
            client.run_job(TWO_PAIRS)
        )
        return [event["n_files"] for event in worker.get_events("kernel_cache_mended")]


def find_smallest_kernel_files(cache):
    """A kernel's index files and data files."""
    name = min(cache.glob("*/*.nbc"), key=lambda path: path.stat().st_size).name.partition("-")[0]
    return list(cache.glob(f"*/{name}-*.nbi")), list(cache.glob(f"*/{name}-*.nbc"))


@pytest.mark.long
def test_only_the_damaged_kernels_are_compiled_again(cache, client, bare_redis):
    indexes, data = find_smallest_kernel_files(cache)
    for path in indexes:
        os.truncate(path, 0)
    for path in data:
        path.write_bytes(path.read_bytes()[:1000].rstrip(b"."))
    assert run_worker_on_cache(cache, client, bare_redis) == [len(indexes) + len(data)]


@pytest.mark.long
def test_damage_that_only_loading_shows_renews_the_whole_cache(cache, client, bare_redis):
    n_files = len(list(cache.glob("*/*.nb[ci]")))
    for path in find_smallest_kernel_files(cache)[1]:
        path.write_bytes(path.read_bytes()[:1000] + b".")
    assert run_worker_on_cache(cache, client, bare_redis) == [n_files]
