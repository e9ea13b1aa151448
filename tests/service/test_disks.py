"""`serve` on a small disk of its own, which fills up or loses its power."""

import errno
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.service.workload import (
    TWO_PAIRS,
    assert_problem,
    build_points_job,
    encode_npy,
    extract_result,
    generate_points,
    suspend_processes,
)
from tests.support.client import wait_until
from tests.support.service import EXEMPLAR, serve

FILE = encode_npy(generate_points(600, n_columns=1000))


def build_mounted_command(mount_point, *options):
    """The command `exemplar`, with a mount that only its processes see and that ends with them."""
    mount_point.mkdir(exist_ok=True)
    mount = " ".join(["mount", *map(str, options), str(mount_point)])
    user = [] if "loop" in options else ["--map-root-user"]
    prefix = ["unshare", "--mount", *user, "sh", "-c", f'{mount} && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.call([*prefix, "true"]):
        pytest.skip("needs the right to mount")
    return [*prefix, *EXEMPLAR]


def ext4_image(directory):
    """A copy of a mounted disk's image lacks whatever is still only in memory."""
    if not shutil.which("mkfs.ext4"):
        pytest.skip("needs mkfs.ext4")
    subprocess.run(["mkfs.ext4", "-q", directory / "disk.img", "64M"], check=True)
    return directory / "disk.img"


def fill_disk(path):
    with path.open("ab", buffering=0) as file, pytest.raises(OSError, check=_is_no_space):  # noqa: PT012
        while True:
            file.write(bytes(1024**2))


def _is_no_space(error):
    return error.errno == errno.ENOSPC


@pytest.mark.long
def test_full_disk_allows_reads_and_deletes_and_rejects_new_jobs(tmp_path):
    disk = tmp_path / "disk"
    with serve(
        command=build_mounted_command(disk, "-t tmpfs -o size=64m tmpfs"), data_dir=disk
    ) as service:
        client, inside = service.client, Path(f"/proc/{service.popen.pid}/root{disk}")
        datasets = [client.upload_dataset(FILE)["id"] for _ in range(3)]
        job = client.run_job(build_points_job(5000))
        table = client.get(f"/v1/jobs/{job['id']}/result.csv").raise_for_status().text
        (log,) = inside.glob("redis/appendonlydir/*.incr.aof")
        wait_until(lambda: log.stat().st_blocks * 512 > log.stat().st_size + 500_000)
        wait_until(lambda: len(list(inside.glob("payloads/*/" + "?" * 32))) == 5)
        fill_disk(inside / "ballast")

        for refused in (
            client.post("/v1/jobs", json=TWO_PAIRS),
            client.post("/v1/datasets", content=FILE),
            client.post("/v1/datasets", content=iter([FILE])),
            client.get("/readyz"),
        ):
            assert str(disk) in assert_problem(refused, 503, "disk_full")["detail"]
        assert client.get_job(job["id"]) == job
        assert client.get(f"/v1/jobs/{job['id']}/result.csv").text == table
        for dataset in datasets:
            assert client.delete(f"/v1/datasets/{dataset}").status_code == 204

        wait_until(lambda: client.post("/v1/datasets", content=FILE).status_code == 201)
        assert client.compute_result(TWO_PAIRS)["n_clusters"] == 2
        assert not service.get_events("process_died")


@pytest.mark.long
def test_acknowledged_data_survives_a_power_failure(tmp_path):
    image, after, disk = ext4_image(tmp_path), tmp_path / "after.img", tmp_path / "disk"
    with serve(
        command=build_mounted_command(disk, "-o", "loop", image), data_dir=disk / "data"
    ) as service:
        client = service.client
        # Neither the supervisor's periodic sync nor a worker's may be what saves the data.
        with suspend_processes([service.popen]):
            ended = client.run_job(build_points_job(5000))
            with suspend_processes(service.get_descendants("worker")):
                request = {"input": {"dataset": client.upload_dataset(FILE)["id"]}}
                queued = [client.submit_job(request), client.submit_job(TWO_PAIRS)]
                with suspend_processes(service.get_descendants()):
                    shutil.copyfile(image, after)
        expected = [extract_result(client.wait_for_job(job)) for job in queued]

    with serve(
        command=build_mounted_command(disk, "-o", "loop", after), data_dir=disk / "data"
    ) as service:
        assert service.client.get_job(ended["id"]) == ended
        assert [extract_result(service.client.wait_for_job(job)) for job in queued] == expected


@pytest.mark.long
def test_awaited_result_is_kept_or_recomputed_after_a_power_failure(tmp_path):
    image, after, disk = ext4_image(tmp_path), tmp_path / "after.img", tmp_path / "disk"
    with (
        serve(
            command=build_mounted_command(disk, "-o", "loop", image), data_dir=disk / "data"
        ) as service,
        suspend_processes([service.popen]),
    ):
        ended = service.client.run_job(build_points_job(500))
        with suspend_processes(service.get_descendants()):
            shutil.copyfile(image, after)

    with serve(
        command=build_mounted_command(disk, "-o", "loop", after), data_dir=disk / "data"
    ) as service:
        assert extract_result(
            service.client.wait_for_job(service.client.get_job(ended["id"]))
        ) == extract_result(ended)
