"""A service whose kernel cache is incomplete takes jobs while it compiles."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

from filelock import FileLock

from exemplar_core.runtime import kernel_cache
from exemplar_core.runtime.fingerprint import fingerprint_kernel
from exemplar_core.similarity.series import _fill_dtw_costs
from tests.support.client import wait_until
from tests.support.service import serve

POINTS_JOB = {"input": {"points": [[0, 0], [0, 1], [0, 2], [9, 7], [9, 8], [9, 9]]}}
SERIES_JOB = {"input": POINTS_JOB["input"] | {"metric": "dtw"}, "parameters": {"n_clusters": 2}}
LIST_CACHE_FILES = """
from exemplar_core import warmup
from exemplar_core.runtime import kernel_cache
warmup.warm_up()
print(*{path.parent.name for path in kernel_cache.list_cache_files()})
"""


@contextmanager
def block_series_kernel(cache_directory):
    """Fill the cache with all other kernels, and hold this one's lock as a compiler would."""
    blocked = fingerprint_kernel(_fill_dtw_costs.py_func)
    names = subprocess.check_output([sys.executable, "-c", LIST_CACHE_FILES], text=True).split()
    for name in set(names) - {blocked}:
        shutil.copytree(kernel_cache.DIRECTORY / name, cache_directory / "kernels" / name)
    with FileLock(cache_directory / "kernels" / blocked / "compilation.lock") as lock:
        yield lock


def submit_until_compiling(client, request):
    job = client.submit_job(request)
    wait_until(
        lambda: (client.get_job(job["id"]).get("progress") or {}).get("stage") == "compiling"
    )
    return job


def test_a_job_waits_only_for_its_own_kernels_and_outside_its_timeout(tmp_path):
    with block_series_kernel(tmp_path) as lock, serve(cache_dir=tmp_path) as service:
        client = service.client
        assert client.compute_result(POINTS_JOB)["exemplars"] == [1, 4]
        job = submit_until_compiling(client, SERIES_JOB | {"timeout_seconds": 3})
        assert client.get_job(job["id"], wait=4)["status"] == "running"
        assert not service.get_events("kernels_compiled")
        lock.release()
        assert client.wait_for_job(job)["result"]["labels"] == [0, 0, 0, 1, 1, 1]
        service.wait_for_event("kernels_compiled")


def test_a_cancel_does_not_kill_a_child_that_is_compiling(tmp_path):
    with block_series_kernel(tmp_path), serve(cache_dir=tmp_path) as service:
        children = set(service.get_descendants("child"))
        job = submit_until_compiling(service.client, SERIES_JOB)
        service.client.post(f"/v1/jobs/{job['id']}/cancel")
        service.wait_for_event("job_withdrawn")
        # The other lane is free. Its job outlasts the time after which a child is killed.
        blocked_job = submit_until_compiling(service.client, SERIES_JOB)
        assert service.client.get_job(blocked_job["id"], wait=1)["status"] == "running"
        assert set(service.get_descendants("child")) == children
