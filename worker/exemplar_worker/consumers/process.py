"""The worker process: consumers for small and large jobs, and spares when API keys compete."""

import signal
import threading
import time
from contextlib import suppress

from redis import RedisError

from exemplar_jobs.redis_store.diagnosis import check_redis
from exemplar_jobs.redis_store.reaper import start_reaper
from exemplar_jobs.redis_store.worker_store import WorkerStore
from exemplar_jobs.runtime.errors import SetupError
from exemplar_jobs.runtime.logs import configure_logs, log
from exemplar_jobs.runtime.processes import freeze_gc
from exemplar_jobs.runtime.settings import Settings
from exemplar_worker.consumers.attempt import Shutdown
from exemplar_worker.consumers.memory_budget import MemoryBudget
from exemplar_worker.consumers.owner_concurrency import OwnerConcurrencyLimiter
from exemplar_worker.consumers.process_handle import ComputeProcess
from exemplar_worker.consumers.queue_consumer import QueueConsumer

# On few cores, one child that loads alone makes the service ready sooner than two side by side.
HEAD_START_SECONDS = 0.35
HEARTBEAT_SECONDS = 1.0
# Each spare is a permanent process, and all share the cores.
MAX_SPARES = 4
# After the grace period, a consumer needs this long to requeue its job, if Redis is reachable.
REQUEUE_SECONDS = 1.5


def _is_spare_needed(n_spares: int, limiter: OwnerConcurrencyLimiter, store: WorkerStore) -> bool:
    """A child takes seconds to start, so one is started before a key has to wait for it."""
    if n_spares == 0 or n_spares < min(limiter.count_blocking_jobs(), MAX_SPARES):
        with suppress(RedisError):
            return store.count_keys() > n_spares + 1
    return False


def run_consumers(settings: Settings, small_child: ComputeProcess) -> None:
    """Run until a signal. `small_child` is the small-queue consumer's process, still starting."""
    configure_logs("worker", settings.log_level)
    settings.ensure_cache_dir()
    is_checked = check_redis(settings)
    shutdown, stop, memory_budget = Shutdown(), threading.Event(), MemoryBudget(settings)

    def request_shutdown(*_: object) -> None:
        # A second signal ends the grace period.
        grace_seconds = 0 if shutdown.is_requested else settings.shutdown_grace_seconds
        shutdown.deadline = time.monotonic() + grace_seconds

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, request_shutdown)

    consumers: list[QueueConsumer] = []
    threads: list[threading.Thread] = []
    limiter, store = OwnerConcurrencyLimiter(small_child), WorkerStore(settings.get_redis_url())

    def start_consumer(child: ComputeProcess) -> None:
        consumers.append(QueueConsumer(settings, shutdown, child, memory_budget, limiter))
        threads.append(threading.Thread(target=consumers[-1].run, daemon=True))
        threads[-1].start()

    start_consumer(small_child)
    time.sleep(HEAD_START_SECONDS)
    start_consumer(ComputeProcess("large"))
    start_reaper(settings, stop)
    freeze_gc()
    log("worker_started")

    has_failed, n_spares = False, 0
    while running := [thread for thread in threads if thread.is_alive()]:
        if shutdown.deadline is None and len(running) < len(threads):
            has_failed = True
            request_shutdown()
        if shutdown.deadline is None:
            is_checked = is_checked or check_redis(settings)
            if _is_spare_needed(n_spares, limiter, store):
                start_consumer(ComputeProcess("spare"))
                n_spares += 1
            for consumer in consumers:
                consumer.register()
        elif time.monotonic() > shutdown.deadline + REQUEUE_SECONDS:
            break
        running[0].join(HEARTBEAT_SECONDS)
    stop.set()
    memory_budget.registration.unregister()
    if has_failed or not shutdown.is_requested:
        raise SetupError("The worker cannot run its compute process; see the log above.")
    log("worker_stopped")
