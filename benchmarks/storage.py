"""An 8 GB upload, and Redis's memory and a restart with 20 GB stored. It needs that much disk."""

import io
import tempfile
import time

import numpy as np
from numpy.lib import format as npy_format

from benchmarks.harness import (
    encode_npy,
    format_duration,
    print_heading,
    print_row,
    run_inline_job,
    time_call,
)
from tests.support.client import wait_until
from tests.support.service import serve

BLOCK = np.random.default_rng(0).random((1000, 1000), np.float32)


def _generate_npy_chunks(n_blocks):
    shape = (n_blocks * len(BLOCK), BLOCK.shape[1])
    header = {"descr": BLOCK.dtype.str, "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(header_file := io.BytesIO(), header)
    yield header_file.getvalue()
    yield from [part.tobytes() for part in np.split(BLOCK, 20)] * n_blocks


def _format_peak_memory(service, role):
    with open(f"/proc/{service.get_descendants(role)[0].pid}/status") as status:
        (line,) = (line for line in status if line.startswith("VmHWM"))
    return f"{int(line.split()[1]) * 1024 / 1e6:.0f} MB"


def _time_restart(data_dir):
    started = time.perf_counter()
    with serve(data_dir=data_dir, warm=False) as service:
        wait_until(service.client.is_ready)
        return time.perf_counter() - started


def run_suite(_):
    print_heading("What", "Measured")
    with (
        tempfile.TemporaryDirectory() as full_directory,
        tempfile.TemporaryDirectory() as empty_directory,
    ):
        with serve(data_dir=full_directory) as service:
            client = service.client
            print_row("The API's memory, idle", _format_peak_memory(service, "api"))
            print_row(
                "An 8 GB upload",
                format_duration(
                    time_call(lambda: client.upload_dataset(_generate_npy_chunks(2000)))[0]
                ),
            )
            print_row("The API's peak memory", _format_peak_memory(service, "api"))
            for _ in range(110):
                client.upload_dataset(_generate_npy_chunks(25))
            for _ in range(250):
                run_inline_job(client, {"dataset": client.upload_dataset(encode_npy(BLOCK))["id"]})
            print_row("Stored", f"{client.get_metrics()['exemplar_stored_bytes',] / 1e9:.1f} GB")
            print_row("Redis's peak memory", _format_peak_memory(service, "redis"))
        restarts = np.median(
            [(_time_restart(full_directory), _time_restart(empty_directory)) for _ in range(5)],
            axis=0,
        )
        print_row(
            "A restart until ready, and an empty one", ", ".join(map(format_duration, restarts))
        )
