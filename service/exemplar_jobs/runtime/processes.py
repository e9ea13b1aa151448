"""Starts subprocesses that exit with their parent, and tunes process startup and allocation."""

import ctypes
import gc
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_DEFAULT_GC_THRESHOLDS = gc.get_threshold()
_libc = ctypes.CDLL(None)


def build_python_command(module: str, *arguments: str) -> list[str]:
    # -P keeps files in the user's working directory from shadowing modules.
    return [sys.executable, "-P", "-m", module, *arguments]


def make_parent_death_hook(
    death_signal: signal.Signals = signal.SIGKILL,
) -> Callable[[], object] | None:
    """Return a `preexec_fn` that makes Linux send `death_signal` when the parent thread exits."""
    return (
        partial(_libc.prctl, _PR_SET_PDEATHSIG, int(death_signal))
        if sys.platform == "linux"
        else None
    )


def start_process(
    command: Sequence[str],
    *,
    pass_fds: Sequence[int] = (),
    environment: Mapping[str, str] | None = None,
    death_signal: signal.Signals = signal.SIGKILL,
    umask: int = -1,
) -> subprocess.Popen[bytes]:
    """Start `command` in a new process group, so that Ctrl-C reaches only its parent."""
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        pass_fds=pass_fds,
        env=environment,
        process_group=0,
        umask=umask,
        preexec_fn=make_parent_death_hook(death_signal),
    )


def set_oom_score() -> None:
    """Make this process the first choice of the Linux OOM killer."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def configure_fast_imports() -> None:
    """Reduce garbage collection and OpenBLAS spinning, each about a tenth of startup time."""
    gc.set_threshold(100_000)
    # OpenBLAS's idle threads spin for 2 ** this many cycles, at its import and after each call.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")


def freeze_gc() -> None:
    """Restore the default GC thresholds, and exclude existing objects from collection."""
    gc.freeze()
    gc.set_threshold(*_DEFAULT_GC_THRESHOLDS)


def raise_malloc_thresholds() -> None:
    """Make glibc reuse buffers of a few megabytes. New pages would double an upload's cost."""
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_MMAP_THRESHOLD, 4 * 1024**2)
        _libc.mallopt(_M_TRIM_THRESHOLD, 16 * 1024**2)


def release_free_memory() -> None:
    """Return the freed parts of the heap to the system, which glibc would otherwise keep."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)
