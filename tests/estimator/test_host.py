"""The estimator has no side effects on its host process."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import highspy
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from exemplar import AffinityPropagation
from exemplar_core.runtime import threads
from tests.core.samples import generate_blobs

POINTS = generate_blobs(0, 3000, 2, 10)

FRESH_PROCESS = """
import gc, os, sys, threading, warnings
import numba, numpy as np, sklearn.cluster, threadpoolctl

def get_state():
    return (
        numba.config.CACHE_DIR, dict(os.environ), threading.enumerate(), np.geterr(),
        np.random.get_state()[1].tolist(), gc.get_threshold(), threadpoolctl.threadpool_info(),
        list(warnings.filters), float(np.float32(1e-38) / 4),
    )

np.seterr(all="raise", under="ignore")
before = get_state()
from exemplar import AffinityPropagation
points = np.random.default_rng(0).random((3000, 2))
model = AffinityPropagation().fit(points)
model.score(points), model.scores_
assert get_state() == before
assert not {"fastapi", "redis", "rq", "starlette"} & sys.modules.keys()
"""
ONE_KERNEL = """
import numpy as np
from exemplar.hosting import isolate_runtime
from exemplar_core.similarity.points import PointSpace
with isolate_runtime():
    space = PointSpace(np.eye(2), "euclidean")
    space.find_first_identical(), space.compute_pair_similarities(np.arange(2), np.arange(2))
"""


def run_python(code, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def fit_labels(points):
    return AffinityPropagation().fit_predict(points).tolist()


def test_importing_and_fitting_change_no_setting_and_leave_no_thread():
    process = run_python(FRESH_PROCESS, NUMBA_NUM_THREADS="2")
    assert process.returncode == 0, process.stderr


def test_without_scikit_learn_the_import_names_the_extra():
    process = run_python("import sys; sys.modules['sklearn'] = None; import exemplar")
    assert process.stderr.splitlines()[-1].startswith("ImportError: ")
    assert "exemplar[sklearn]" in process.stderr


def test_a_fit_ends_its_compiler_process():
    script = """
import psutil
from exemplar import hosting
from exemplar_core.runtime import kernel_cache, threads
with hosting.isolate_runtime():
    threads.set_thread_count(2)
    for callback in kernel_cache.before_compiling * 2:
        callback()
    print(len(psutil.Process().children()))
print(len(psutil.Process().children()))
"""
    assert run_python(script).stdout.split() == ["1", "0"]


@pytest.mark.long
def test_compile_notice_is_printed_once_and_only_on_a_cache_miss(tmp_path):
    def count_compile_notices(directory):
        process = run_python(
            ONE_KERNEL, EXEMPLAR_CACHE_DIR=str(directory), NUMBA_CACHE_LOCATOR_CLASSES=""
        )
        assert process.returncode == 0, process.stderr
        return process.stderr.count("is compiling")

    assert [count_compile_notices(tmp_path), count_compile_notices(tmp_path)] == [1, 0]
    os.truncate(next(tmp_path.rglob("*.nbi")), 0)
    assert count_compile_notices(tmp_path) == 1
    assert count_compile_notices("/dev/null/unwritable") == 1


def test_a_fit_keeps_no_buffers():
    fit_labels(POINTS)
    tracemalloc.start()
    fit_labels(POINTS)
    retained_bytes, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert retained_bytes < 2**18 < peak_bytes / 10


def test_concurrent_fits_match_sequential_fits():
    inputs = [generate_blobs(seed, 1500 + 100 * seed, 3, 8) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fit_labels, inputs)) == list(map(fit_labels, inputs))


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")  # pytest's own threads
def test_fit_works_in_a_child_forked_after_a_fit():
    expected = fit_labels(POINTS)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(fit_labels, [POINTS]) == expected


def test_overlapping_fits_restore_the_blas_thread_count():
    def get_blas_thread_counts():
        return {
            library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
        }

    with threadpool_limits(2, "blas"):
        before, first, second = (
            get_blas_thread_counts(),
            threads.limit_blas_threads(),
            threads.limit_blas_threads(),
        )
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert get_blas_thread_counts() == {1}
        second.__exit__(None, None, None)
        assert get_blas_thread_counts() == before


def test_host_can_use_highs_with_a_different_thread_count():
    def can_host_solve():
        solver = highspy.Highs()
        solver.setOptionValue("output_flag", False)
        solver.setOptionValue("threads", 2)
        solver.addConstr(solver.addVariable(0, 1) >= 0.5)
        return solver.run() == highspy.HighsStatus.kOk

    def fit_scores():
        model = AffinityPropagation(n_clusters=3, max_load=11, certify=True)
        return model.fit(POINTS[:10], demands=np.arange(10) % 5 + 1).scores_

    expected = fit_scores()
    assert can_host_solve()
    assert fit_scores() == expected
    assert can_host_solve()


INTERRUPTED = """
import faulthandler, random, signal, numpy as np
from exemplar_core.runtime import threads

faulthandler.dump_traceback_later(120, exit=True)
signal.signal(signal.SIGALRM, signal.default_int_handler)
random.seed(0)
for _ in range(1000):
    try:
        with threads.temporary_pool():
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3), 1)
            while True:
                threads.map_parallel(np.ones, range(4))
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
"""


@pytest.mark.long
def test_interrupt_at_any_time_does_not_hang_the_thread_pool():
    process = run_python(INTERRUPTED, NUMBA_NUM_THREADS="2")
    assert process.returncode == 0, process.stderr


def test_pool_thread_exception_propagates_to_the_caller():
    worker_started = threading.Event()

    def kernel(_, thread):
        if thread:
            worker_started.set()
            raise MemoryError
        worker_started.wait(60)

    with threads.temporary_pool(), pytest.raises(MemoryError):
        threads.run_parallel(kernel, work=np.inf, n_threads=2)


def test_ctrl_c_stops_a_fit_and_its_threads():
    expected, before = fit_labels(POINTS), threading.enumerate()
    long_running = AffinityPropagation(textbook=True, max_iter=10**9, convergence_iter=10**9)
    timer = threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT])
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        long_running.fit(POINTS)
    signal.signal(signal.SIGINT, previous_handler)
    timer.join()
    assert threading.enumerate() == before
    assert fit_labels(POINTS) == expected
