"""Runs the core in the caller's process, without changing that process's state."""

import math
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np

from exemplar.messages import translate_errors
from exemplar_core.runtime import kernel_cache, threads
from exemplar_jobs.runtime.cgroups import read_cpu_quota
from exemplar_jobs.runtime.memory import WORKER_MEMORY_FRACTION, get_usable_memory

_COMPILER_SCRIPT = "from exemplar_core import warmup; warmup.compile_slowest_kernel()"
_compilers: list[subprocess.Popen[bytes]] = []


@cache
def get_memory_budget() -> int:
    """Return a fit's memory budget. Above it a fit raises MemoryError, to avoid an OOM kill."""
    return int(get_usable_memory() * WORKER_MEMORY_FRACTION)


@cache
def _announce_compiling() -> None:
    print(
        "Exemplar is compiling its kernels, which takes about half a minute. They are kept for "
        f"later runs in {kernel_cache.DIRECTORY}.",
        file=sys.stderr,
        flush=True,
    )


@cache
def _start_compiler() -> None:
    """Compile the slowest kernel on a second core. If that fails, this process compiles it."""
    # In a frozen or embedding program, `sys.executable` is not a Python interpreter.
    if threads.get_thread_count() > 1 and Path(sys.executable or "").name.startswith("python"):
        command, null = [sys.executable, "-P", "-c", _COMPILER_SCRIPT], subprocess.DEVNULL
        with suppress(OSError):
            _compilers.append(subprocess.Popen(command, stdin=null, stdout=null, stderr=null))


def _stop_compilers() -> None:
    with suppress(IndexError):
        while compiler := _compilers.pop():
            compiler.kill()
            compiler.wait()


@cache
def _initialize_runtime() -> None:
    kernel_cache.before_compiling.extend([_announce_compiling, _start_compiler])
    with suppress(OSError):
        for path in kernel_cache.list_corrupt_files():
            path.unlink()
    threads.set_thread_count(math.ceil(min(threads.get_thread_count(), read_cpu_quota())))


@contextmanager
def isolate_runtime() -> Iterator[None]:
    _initialize_runtime()
    # The core uses infinities and NaNs on purpose, so ignore the host's NumPy error settings.
    with translate_errors(), np.errstate(all="ignore"), threads.temporary_pool():
        try:
            yield
        finally:
            _stop_compilers()
