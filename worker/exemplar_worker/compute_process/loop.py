"""The compute process's main loop: loads the kernels once, then runs jobs sequentially."""

import gc
import logging
import os
import sys
import time
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection

import msgspec
from filelock import FileLock
from redis import RedisError

from exemplar_core.runtime import kernel_cache, memory, threads
from exemplar_jobs.redis_store.connection import PayloadGoneError
from exemplar_jobs.redis_store.records import InternalKind, QueueName
from exemplar_jobs.runtime.logs import configure_logs, describe_error
from exemplar_jobs.runtime.memory import make_out_of_memory_error
from exemplar_jobs.runtime.processes import freeze_gc, release_free_memory
from exemplar_jobs.runtime.settings import Settings
from exemplar_jobs.schemas import JobKind, ProblemError
from exemplar_worker.compute_process.dispatch import Dispatcher
from exemplar_worker.compute_process.kernel_cache import load_kernels
from exemplar_worker.compute_process.messages import (
    Compiling,
    Failed,
    Message,
    Ready,
    Report,
    Run,
    Succeeded,
    Unfinished,
    receive_message,
    send_message,
)
from exemplar_worker.tasks import import_task

REPORT_SECONDS = 0.05
# A shorter job cannot have used much memory, so releasing it would be mostly overhead.
RELEASE_AFTER_SECONDS = 0.25
KEEP_DATASET_SECONDS = 20
NEXT_UPLOAD_SECONDS = 1


class _Stopped(BaseException):
    """Unwinds a job from its progress callback, past any handler of ordinary errors."""


class _Reporter:
    """The core's progress callback. It also polls for the worker's `Stop` message."""

    def __init__(self, channel: Connection, *, is_eager: bool) -> None:
        """Unless `is_eager`, skip reports for the first `REPORT_SECONDS`, in which most jobs
        end."""
        self._channel = channel
        self._is_eager = is_eager
        self._next_report_time = time.monotonic() + REPORT_SECONDS
        self._stage: str | None = None
        self._iteration: int | None = None

    def __call__(self, stage: str, iteration: int | None, n_clusters: int | None) -> None:
        # A new stage may be one long kernel, so it is reported at once.
        is_new_stage = self._is_eager and stage != self._stage
        self._stage, self._iteration = stage, iteration or self._iteration
        if is_new_stage or time.monotonic() >= self._next_report_time:
            self._is_eager, self._next_report_time = True, time.monotonic() + REPORT_SECONDS
            if self._channel.poll():
                raise _Stopped
            send_message(self._channel, Report(_encode_progress(stage, iteration, n_clusters)))

    def encode_final_progress(self) -> bytes:
        return _encode_progress("done", self._iteration, None)


def _encode_progress(stage: str, iteration: int | None, n_clusters: int | None) -> bytes:
    fields = {"stage": stage, "iteration": iteration, "n_clusters": n_clusters}
    return msgspec.json.encode(fields, enc_hook=int)


def _run_job(dispatcher: Dispatcher, request: Run, reporter: _Reporter) -> Message:
    try:
        return Succeeded(
            dispatcher.run(request.claim, reporter, request.memory_bytes),
            reporter.encode_final_progress(),
        )
    except _Stopped, PayloadGoneError, RedisError:
        return Unfinished()
    except ProblemError as error:
        return Failed.from_error(error)
    except MemoryError:
        return Failed.from_error(make_out_of_memory_error(request.memory_bytes, request.claim.kind))
    except Exception as error:
        detail = (
            "Internal error in Exemplar. The worker's log has the traceback under the job's id."
        )
        return Failed.from_error(ProblemError(500, "internal_error", detail), describe_error(error))


def _release_memory() -> None:
    gc.collect()
    # Arrow's allocator would keep all that reading a file took. Only such a task loads Arrow.
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    release_free_memory()


def _suppress_output() -> None:
    """Libraries' warnings and panics may quote users' data, which must not reach the logs."""
    warnings.simplefilter("ignore")
    logging.disable()
    sink = os.open(os.devnull, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(sink, stream.fileno())


def run_compute_process(channel: Connection) -> None:
    settings = Settings()
    configure_logs("child", settings.log_level)
    dispatcher = Dispatcher(settings.get_redis_url(), settings.storage_url)
    memory.keep_buffers_between_jobs()
    # One child at a time deletes damaged files.
    with FileLock(settings.cache_dir / "kernels.lock"):
        has_all_kernels = load_kernels()
    kernel_cache.before_compiling.append(lambda: send_message(channel, Compiling(is_active=True)))
    kernel_cache.after_compiling.append(lambda: send_message(channel, Compiling(is_active=False)))
    # No client's job should have to wait for an import.
    for kind in JobKind:
        import_task(kind)
    freeze_gc()
    _suppress_output()
    # The channel ends with the worker.
    with suppress(EOFError, ConnectionError):
        send_message(channel, Ready(threads.get_thread_count(), has_all_kernels))
        _process_jobs(channel, dispatcher)


def _process_jobs(channel: Connection, dispatcher: Dispatcher) -> None:
    needs_release = False
    while True:
        if dispatcher.has_cached_dataset and not channel.poll(KEEP_DATASET_SECONDS):
            dispatcher.clear_cache()
        if isinstance(request := receive_message(channel), Run):
            if needs_release and request.claim.queue is QueueName.LARGE:
                _release_memory()
            start_time, is_large = time.monotonic(), request.claim.queue is QueueName.LARGE
            send_message(
                channel, _run_job(dispatcher, request, _Reporter(channel, is_eager=is_large))
            )
            needs_release |= time.monotonic() - start_time > RELEASE_AFTER_SECONDS
            # Uploads often come in sequence, and page faults would make each 50% slower.
            is_upload = request.claim.kind == InternalKind.INSPECT
            if needs_release and not (is_upload and channel.poll(NEXT_UPLOAD_SECONDS)):
                _release_memory()
                needs_release = False
