import signal
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.service.workload import TWO_PAIRS, build_endless_job, has_exited, wait_for_status
from tests.support.client import assert_status, wait_until
from tests.support.service import EXEMPLAR, build_environment, serve


def run_failing_serve(*arguments):
    command = [*EXEMPLAR, "serve", *map(str, arguments)]
    outcome = subprocess.run(
        command, env=build_environment(), capture_output=True, text=True, timeout=60
    )
    assert outcome.returncode == 1
    return outcome.stderr


def test_ctrl_c_leaves_no_process_and_the_next_start_resumes(tmp_path):
    # Too long a path for a Unix socket, and with characters that a URL must escape.
    data_dir = tmp_path / ("my données #1 " * 8).strip()
    with serve(data_dir=data_dir, shutdown_grace_seconds=0) as first, ThreadPoolExecutor() as pool:
        wait_until(lambda: f"ready at {first.url}" in first.output)
        done = first.client.run_job(TWO_PAIRS)
        held = pool.submit(first.client.post, "/v1/jobs?wait=60", json=build_endless_job())
        first.wait_for_event("job_started")
        processes = first.get_descendants()
        assert first.stop(signal.SIGINT) == 0
        assert len(processes) == 5
        assert all(map(has_exited, processes))
        assert "Traceback" not in first.output
        unfinished = assert_status(held.result(), 202)

    with serve(data_dir=data_dir) as second:
        assert second.client.get_job(done["id"]) == done
        wait_for_status(second.client, unfinished, "running", attempts=1)
        processes = second.get_descendants()
        second.popen.kill()
        wait_until(lambda: all(map(has_exited, processes)))


def test_the_data_directory_is_private_and_for_one_serve(tmp_path):
    tmp_path.chmod(0o755)
    with serve(data_dir=tmp_path, warm=False) as service:
        service.client.submit_job(TWO_PAIRS)
        for path in [tmp_path, *tmp_path.rglob("*")]:
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
        (redis,) = service.get_descendants("redis")
        assert redis.net_connections("inet") == []
        assert "in use by another" in run_failing_serve("--data-dir", tmp_path, "--port", 0)
        service.client.submit_job(TWO_PAIRS)


def test_port_in_use_fails_before_any_process_starts(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}" in run_failing_serve("--data-dir", tmp_path, "--port", port)
    assert list(tmp_path.iterdir()) == []


def test_it_listens_on_loopback_only(service):
    connections = psutil.Process(service.popen.pid).net_connections("inet")
    assert [c.laddr.ip for c in connections if c.status == psutil.CONN_LISTEN] == ["127.0.0.1"]


def test_the_api_process_never_loads_numba(service):
    service.client.compute_result(TWO_PAIRS)

    def has_llvm(role):
        return any(
            "llvmlite" in part.path for part in service.get_descendants(role)[0].memory_maps()
        )

    assert (has_llvm("api"), has_llvm("worker")) == (False, False)
    wait_until(lambda: service.get_descendants("child") and has_llvm("child"), 120)
