"""The reaper, which requeues jobs whose leases have expired and removes expired records.

Every API and worker runs it. Each pass is atomic and takes no lock, so a crash needs no cleanup.
"""

import logging
import threading
import time

from redis import RedisError

from exemplar_jobs.redis_store.connection import Connection
from exemplar_jobs.redis_store.garbage_collection import GarbageCollector
from exemplar_jobs.runtime.logs import describe_error, log
from exemplar_jobs.runtime.settings import Settings

REAP_INTERVAL_SECONDS = 1.0
# Leases are not renewed during a Redis outage or a system suspend. Both appear as a gap between
# passes, after which workers get a grace period to renew.
MAX_GAP_SECONDS = 2.5
GRACE_SECONDS = 2.0


def start_reaper(settings: Settings, stop: threading.Event, n_keys: int | None = None) -> None:
    """Start the reaper and garbage collector threads, which run until `stop` is set.

    An API passes `n_keys`, its number of API keys, for workers to read.
    """
    url = settings.get_redis_url()
    collector = GarbageCollector(settings)
    threading.Thread(
        target=collector.run_until_stopped, args=(stop,), name="gc", daemon=True
    ).start()
    threading.Thread(
        target=_reap_until_stopped, args=(url, stop, n_keys), name="reaper", daemon=True
    ).start()


def _reap_until_stopped(url: str, stop: threading.Event, n_keys: int | None) -> None:
    connection = Connection(url)
    reaped_at, grace_ends_at, is_failing = 0.0, 0.0, False
    while not stop.is_set():
        # Wall-clock time, because the monotonic clock stops during a suspend.
        has_more, now = False, time.time()
        if abs(now - reaped_at) > MAX_GAP_SECONDS:
            grace_ends_at = now + GRACE_SECONDS
        try:
            has_more, abandoned_ids = connection.try_once(
                "reap_expired", expire_leases=now >= grace_ends_at, n_keys=n_keys
            )
        except RedisError as error:
            if not is_failing:
                log("store_unavailable", logging.WARNING, **describe_error(error))
            reaped_at, is_failing = 0.0, True
        else:
            if is_failing:
                log("store_available")
            reaped_at, is_failing = now, False
            for job_id in abandoned_ids:
                log("job_abandoned", logging.WARNING, job_id=job_id.decode())
        if not has_more:
            stop.wait(REAP_INTERVAL_SECONDS)
