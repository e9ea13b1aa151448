"""The solver in process: threads, memory bandwidth, and a CPU without AVX-512."""

import json
import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks.harness import format_duration, measure_median_time, print_heading, print_row
from benchmarks.inputs import load_named_input
from exemplar_core.jobs.formulation import Formulation
from exemplar_core.similarity.points import PointSpace
from exemplar_core.solver.messages.propagation import Propagation, StopRule
from exemplar_core.warmup import warm_up
from tests.core.samples import generate_blobs, run_fit

DATASET_NAMES = "s2", "optdigits", "letter"
# A visit reads a strip's s, r and a, and writes r and a.
BYTES_PER_VISIT = 5 * 64


def _measure_fit_times(**variables):
    command, variables = [sys.executable, "-m", "benchmarks.machine"], os.environ | variables
    return json.loads(
        subprocess.run(command, env=variables, check=True, capture_output=True).stdout
    )


def _measure_bandwidth():
    """Return the bytes read and written per second by two threads negating 1 GB in place."""
    halves = np.ones((2, 2**27), np.float32)
    with ThreadPoolExecutor(2) as pool:
        seconds, _ = measure_median_time(
            lambda: list(pool.map(lambda half: np.negative(half, out=half), halves))
        )
    return 2 * halves.nbytes / seconds


def _measure_solver_traffic():
    n = 60_000
    space = PointSpace(generate_blobs(0, n, 2, 100, 40), "sqeuclidean")
    instance = Formulation(space, np.ones(n), np.zeros(n, int), merges=False)
    propagation, never_stop = Propagation(instance.problem), StopRule(10**9, 10**9)
    propagation.set_costs(instance.compute_costs(instance.compute_quantile(0.5)))
    propagation.advance(150, 0.9, never_stop)
    seconds, _ = measure_median_time(partial(propagation.advance, 20, 0.9, never_stop))
    return (
        propagation.active_entry_count * 192,
        20 * propagation.active_entry_count * BYTES_PER_VISIT / seconds,
    )


def run_suite(_):
    setups = {"2 threads": {"NUMBA_NUM_THREADS": "2"}, "1 thread": {"NUMBA_NUM_THREADS": "1"}}
    if platform.machine() == "x86_64":
        setups["2 threads, AVX2 only"] = setups["2 threads"] | {
            "NUMBA_CPU_NAME": "haswell",
            "NUMBA_CPU_FEATURES": "",
        }
    times = [_measure_fit_times(**variables) for variables in setups.values()]
    print_heading("Textbook mode, in process", *setups)
    for name, (first, *others) in zip(DATASET_NAMES, zip(*times, strict=True), strict=True):
        print_row(
            load_named_input(name)[0],
            format_duration(first),
            *(f"{format_duration(other)} ({other / first:.1f}x)" for other in others),
        )
    (size, traffic), bandwidth = _measure_solver_traffic(), _measure_bandwidth()
    print(
        f"\nWith {size / 1e6:.0f} MB of live messages (60,000 x 2), the solver moves "
        f"{traffic / 1e9:.0f} GB/s: {traffic / bandwidth:.0%} of the {bandwidth / 1e9:.0f} GB/s "
        "of NumPy negating 1 GB in place on two threads."
    )


if __name__ == "__main__":
    warm_up()
    print(
        json.dumps(
            [
                measure_median_time(partial(run_fit, load_named_input(name)[1], textbook=True))[0]
                for name in DATASET_NAMES
            ]
        )
    )
