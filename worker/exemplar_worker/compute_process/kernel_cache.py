"""Loading the kernels from a cache that may be incomplete, or corrupted by a power loss."""

import logging
from contextlib import suppress
from pathlib import Path
from pickle import UnpicklingError

from exemplar_core.runtime import kernel_cache
from exemplar_core.warmup import compile_slowest_kernel, warm_up
from exemplar_jobs.runtime.logs import log


class _CacheMissError(BaseException):
    """Ends the warm-up at the first missing kernel, past any handler of ordinary errors."""


def _raise_cache_miss() -> None:
    raise _CacheMissError


def load_kernels() -> bool:
    """Whether the cache held every kernel. Compiles nothing, and deletes damaged files.

    The caller holds the cache's lock.
    """
    _delete_files(kernel_cache.list_corrupt_files())
    kernel_cache.before_compiling.append(_raise_cache_miss)
    try:
        return _run_warm_up()
    except _CacheMissError:
        return False
    finally:
        kernel_cache.before_compiling.remove(_raise_cache_miss)


def compile_kernels() -> None:
    """The slowest kernel comes first, as a job's child meanwhile compiles those before it."""
    with suppress(EOFError, UnpicklingError):
        compile_slowest_kernel()
    if not _run_warm_up():
        warm_up()


def _run_warm_up() -> bool:
    """False if a file was unreadable. Numba does not say which, so all of them are deleted."""
    try:
        warm_up()
    except EOFError, UnpicklingError:
        _delete_files(kernel_cache.list_cache_files())
        return False
    return True


def _delete_files(files: list[Path]) -> None:
    for path in files:
        path.unlink(missing_ok=True)
    if files:
        log("kernel_cache_mended", logging.WARNING, n_files=len(files))
