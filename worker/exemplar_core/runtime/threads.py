"""Parallel execution of one kernel call.

Every thread runs the same kernel with a `work_counters` array and its thread index, and they divide
the work through atomic counters. Unlike `prange` this needs no OpenMP, compiles quickly, and a
preempted thread delays only its current item. No result may depend on which thread takes which
item.

A single loop iterates over `parallel_range`. In a kernel with many rounds, thread 0 calls
`publish_work`, `claim_item` and `wait_for_items`, while the others call `claim_item` until
`wait_for_work` returns False.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from threading import Lock
from typing import Any

import numba
import numpy as np
from numba import extending, types
from numba.core.imputils import RefType, iternext_impl
from threadpoolctl import threadpool_limits

from exemplar_core.interface.arrays import Ints
from exemplar_core.runtime.jit import jit_inline_llvm
from exemplar_core.runtime.simd import intrinsic
from exemplar_core.runtime.thread_pool import Pool, PoolTask

# One cache line each.
_NEXT, _FIRST, _END, _FINISHED, _STOPPED = range(0, 40, 8)
# Vector operations, roughly, below which waking a thread costs more than it saves.
_MIN_PARALLEL_WORK = 200_000

_MAX_HELPERS = max(numba.config.NUMBA_NUM_THREADS - 1, 1)


_DEFAULT_POOL = Pool(_MAX_HELPERS)
_pool = ContextVar("pool", default=_DEFAULT_POOL)
_yield_processor = types.ExternalFunction("sched_yield", types.int32())
_thread_count: int = numba.config.NUMBA_NUM_THREADS
_blas_lock, _blas_limit, _n_blas_users = Lock(), ExitStack(), 0


def get_thread_count() -> int:
    """Return the maximum number of threads per kernel call."""
    return _thread_count


def set_thread_count(n_threads: int) -> None:
    global _thread_count
    _thread_count = n_threads


@contextmanager
def temporary_pool() -> Iterator[None]:
    """Use a pool whose threads are joined on exit, so that the host program can fork safely."""
    token = _pool.set(pool := Pool(_MAX_HELPERS))
    try:
        yield
    finally:
        _pool.reset(token)
        pool.close()


def run_parallel[Result](
    kernel: Callable[..., Result], *arguments: Any, work: float, n_threads: int | None = None
) -> Result:
    """Call `kernel(work_counters, thread, *arguments)` on `n_threads` threads (default: all), and
    return thread 0's result. `work` estimates the number of vector operations."""
    work_counters = np.zeros(_STOPPED + 1, np.int64)
    if work <= _MIN_PARALLEL_WORK:
        return kernel(work_counters, 0, *arguments)
    helpers = range(1, n_threads or _thread_count)
    tasks = [PoolTask(partial(kernel, work_counters, thread, *arguments)) for thread in helpers]
    try:
        # Inside the `try`, or Ctrl-C could leave a helper blocked forever.
        _pool.get().submit(tasks)
        result = kernel(work_counters, 0, *arguments)
    finally:
        work_counters[_STOPPED] = 1
        for task in tasks:
            task.cancel_or_wait()
    for task in tasks:
        if task.error:
            raise task.error
    return result


def map_parallel(function: Callable[[int], None], items: range) -> None:
    """Call `function` on `items` in parallel. Useful for NumPy calls that release the GIL."""
    if len(items) == 1:
        return function(items[0])
    pending, context = iter(items), copy_context()

    def process_items(work_counters: Ints, _: int) -> None:
        # The context holds the job's memory budget, and NumPy's handling of errors.
        thread_context = context.copy()
        for item in pending:
            thread_context.run(function, item)
            if work_counters[_STOPPED]:
                return

    return run_parallel(process_items, work=np.inf)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, as its rounding depends on the thread count. The setting is
    process-wide, so the last job to exit restores it."""
    global _n_blas_users
    with _blas_lock:
        if not _n_blas_users:
            _blas_limit.enter_context(threadpool_limits(1, "blas"))
        _n_blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _n_blas_users -= 1
            if not _n_blas_users:
                _blas_limit.close()


def _get_element_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(array.data, [values[1]])


@intrinsic
def fetch_add(_: Any, array: Any, index: Any, amount: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _get_element_pointer(context, builder, signature, values)
        return builder.atomic_rmw("add", pointer, values[2], "seq_cst")

    return types.int64(array, types.int64, types.int64), lower


@intrinsic
def _load_atomic(_: Any, array: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(
            _get_element_pointer(context, builder, signature, values), "seq_cst", 8
        )

    return types.int64(array, types.int64), lower


@intrinsic
def _compare_and_swap(_: Any, array: Any, index: Any, old: Any, new: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _get_element_pointer(context, builder, signature, values)
        return builder.extract_value(builder.cmpxchg(pointer, values[2], values[3], "seq_cst"), 1)

    return types.boolean(array, types.int64, types.int64, types.int64), lower


class _SharedRange(types.SimpleIteratorType):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("SharedRange", types.int64)


class _SharedRangeModel(extending.models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, range_type: _SharedRange) -> None:
        members = [
            ("next", types.CPointer(types.int64)),
            ("stop", types.int64),
            ("step", types.int64),
        ]
        super().__init__(manager, range_type, members)


def _lower_iternext(context: Any, builder: Any, signature: Any, values: Any, result: Any) -> None:
    shared = context.make_helper(builder, signature.args[0], values[0])
    number = builder.atomic_rmw("add", shared.next, shared.step, "seq_cst")
    result.set_valid(builder.icmp_signed("<", number, shared.stop))
    result.yield_(number)


extending.register_model(_SharedRange)(_SharedRangeModel)
extending.lower_builtin("iternext", _SharedRange)(iternext_impl(RefType.UNTRACKED)(_lower_iternext))


@intrinsic
def parallel_range(_: Any, work_counters: Any, stop: Any, step: Any) -> Any:
    """Iterate range(0, stop, step), each value on exactly one thread. Use once per kernel call."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shared = context.make_helper(builder, signature.return_type)
        shared.next = context.make_array(work_counters)(context, builder, values[0]).data
        shared.stop, shared.step = values[1:]
        return shared._getvalue()

    return _SharedRange()(work_counters, types.int64, types.int64), lower


@jit_inline_llvm
def publish_work(work_counters: Ints, count: int) -> None:
    """Publish a round of work items 0 to `count` - 1."""
    work_counters[_FIRST] = work_counters[_END]
    fetch_add(work_counters, _END, count)


@jit_inline_llvm
def claim_item(work_counters: Ints) -> int:
    """Return an item index of this round, or -1 if none is left. Call `finish_item` after each."""
    while True:
        item_index = _load_atomic(work_counters, _NEXT)
        if item_index >= _load_atomic(work_counters, _END):
            return -1
        if _compare_and_swap(work_counters, _NEXT, item_index, item_index + 1):
            return int(item_index - work_counters[_FIRST])


@jit_inline_llvm
def finish_item(work_counters: Ints) -> None:
    fetch_add(work_counters, _FINISHED, 1)


@jit_inline_llvm
def wait_for_items(work_counters: Ints) -> None:
    while _load_atomic(work_counters, _FINISHED) < work_counters[_END]:
        _yield_processor()


@jit_inline_llvm
def wait_for_work(work_counters: Ints) -> bool:
    """Wait for an item to claim. False once thread 0 has returned."""
    while _load_atomic(work_counters, _NEXT) >= _load_atomic(work_counters, _END):
        if _load_atomic(work_counters, _STOPPED):
            return False
        _yield_processor()
    return True
