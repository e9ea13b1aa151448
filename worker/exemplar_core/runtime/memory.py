"""Large allocations: aligned for vector loads, and limited by the job's memory budget."""

import ctypes
import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from exemplar_core.runtime import threads

_CACHE_LINE = 64
# Below this size, tracking and aligning an array costs more than a small job spends on it.
_MIN_TRACKED_BYTES = 2**14
# Helper threads may exceed the budget by this fraction for each scratch array.
_HELPER_SCRATCH_FRACTION = 1 / 16
# Page faults can cost more than the job itself, so freed buffers are cached. They do not count
# against the budget, so their total is limited to a fraction of it.
_MIN_CACHED_BYTES, _MAX_CACHED_BYTES, _CACHED_FRACTION = 2**17, 2**29, 1 / 8
_buffer_cache: list[NDArray[np.uint8]] = []
_is_cache_persistent = False


@dataclass
class _Account:
    """One job's memory limit and usage, in bytes. Several threads may each run a job."""

    limit: float = math.inf
    used: int = 0
    is_open: bool = False


_NO_JOB = _Account()
_account = ContextVar("account", default=_NO_JOB)


def keep_buffers_between_jobs() -> None:
    """Keep the buffer cache after each job. Only for a dedicated compute process."""
    global _is_cache_persistent
    _is_cache_persistent = True


@contextmanager
def limit_memory(limit: int | None) -> Iterator[None]:
    account = _Account(math.inf if limit is None else limit, is_open=True)
    token = _account.set(account)
    try:
        yield
    finally:
        account.is_open = False
        _account.reset(token)
        if not _is_cache_persistent:
            _buffer_cache.clear()


def get_available_bytes() -> float:
    account = _account.get()
    return account.limit - account.used


class OverBudgetError(MemoryError):
    """An allocation of `size` bytes exceeds the budget. `purpose` names it in the message."""

    def __init__(self, size: float, purpose: str) -> None:
        super().__init__(
            f"Clustering needs {size / 2**20:,.0f} MiB for {purpose}, and only "
            f"{get_available_bytes() / 2**20:,.0f} MiB of the memory budget is left."
        )
        self.purpose = purpose


def require_bytes(size: float, purpose: str) -> None:
    """Raise `OverBudgetError` unless `size` more bytes fit in the budget."""
    if size > get_available_bytes():
        raise OverBudgetError(size, purpose)


@contextmanager
def _borrow_cached_buffers() -> Iterator[list[NDArray[np.uint8]]]:
    """Remove the buffers from the cache while in use, as a thread or finalizer may interleave."""
    borrowed = []
    with suppress(IndexError):
        while _buffer_cache:
            borrowed.append(_buffer_cache.pop(0))
    yield borrowed
    _buffer_cache.extend(borrowed)


def _release_buffer(account: _Account, buffer: NDArray[np.uint8], size: int) -> None:
    account.used -= size
    max_bytes = min(_MAX_CACHED_BYTES, account.limit * _CACHED_FRACTION)
    if _MIN_CACHED_BYTES <= len(buffer) <= max_bytes and (account.is_open or _is_cache_persistent):
        with _borrow_cached_buffers() as cached:
            cached.append(buffer)
            while sum(map(len, cached)) > max_bytes:
                del cached[0]


def _acquire_buffer(size: int) -> NDArray[np.uint8]:
    if not _buffer_cache:
        return np.empty(size, np.uint8)
    with _borrow_cached_buffers() as cached:
        matches = [index for index, buffer in enumerate(cached) if size <= len(buffer) <= 4 * size]
        if matches:
            return cached.pop(min(matches, key=lambda index: len(cached[index])))
        if sum(map(len, cached)) + size > get_available_bytes():
            cached.clear()
    return np.empty(size, np.uint8)


def allocate(count: int, dtype: DTypeLike, purpose: str) -> NDArray[Any]:
    """Allocate an uninitialized 1-D array that counts against the budget while it lives."""
    return _allocate(count, dtype, purpose, 1)


def allocate_scratch(count: int, dtype: DTypeLike, n_threads: int | None = None) -> NDArray[Any]:
    """Allocate shape (n_threads, count). By default `n_threads` is as many as memory allows.

    Only one row counts against the budget, so a job that fits does so at any thread count.
    """
    extra_bytes = _account.get().limit * _HELPER_SCRATCH_FRACTION
    max_threads = 1 + extra_bytes / max(count * np.dtype(dtype).itemsize, 1)
    n_threads = n_threads or int(min(threads.get_thread_count(), max_threads))
    return _allocate(count, dtype, "scratch", n_threads).reshape(n_threads, count)


def _align_array(buffer: NDArray[np.uint8], count: int, dtype: DTypeLike) -> NDArray[Any]:
    # Views of this array refer to it, and not to the buffer, because of the memoryview between.
    view = buffer.data
    address = ctypes.addressof(ctypes.c_char.from_buffer(view))
    return np.frombuffer(view, dtype, count, -address % _CACHE_LINE)


def _allocate(count: int, dtype: DTypeLike, purpose: str, copies: int) -> NDArray[Any]:
    size = count * np.dtype(dtype).itemsize
    if size < _MIN_TRACKED_BYTES and copies == 1:
        return np.empty(count, dtype)
    if size < _MIN_TRACKED_BYTES:
        # Still aligned, to avoid false sharing between threads.
        return _align_array(np.empty(copies * size + _CACHE_LINE, np.uint8), copies * count, dtype)
    require_bytes(size, purpose)
    buffer = _acquire_buffer(copies * size + _CACHE_LINE)
    array = _align_array(buffer, copies * count, dtype)
    account = _account.get()
    account.used += size
    weakref.finalize(array, _release_buffer, account, buffer, size)
    return array
