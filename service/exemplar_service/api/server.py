"""`exemplar api`: the application under uvicorn."""

import resource
import signal
import socket
import sys
import threading
from contextlib import suppress

import uvicorn

from exemplar_jobs.redis_store.acknowledgement import Durability
from exemplar_jobs.redis_store.diagnosis import check_redis
from exemplar_jobs.redis_store.reaper import start_reaper
from exemplar_jobs.runtime.logs import configure_logs, log
from exemplar_jobs.runtime.memory import compute_local_redis_quota
from exemplar_jobs.runtime.processes import freeze_gc, raise_malloc_thresholds
from exemplar_jobs.runtime.settings import Settings
from exemplar_service.api.app import create_app
from exemplar_service.api.backend import Backend
from exemplar_service.api.upgrades import NoUpgradeProtocol
from exemplar_service.listener import create_listener, get_local_url
from exemplar_service.webhooks.sender import start_sender

DRAIN_SECONDS = 3
# Longer than clients and proxies keep an idle connection, so that it never closes under a request.
KEEP_ALIVE_SECONDS = 95
# How long a thread that parses a body may keep the event loop waiting.
GIL_SWITCH_SECONDS = 0.0005


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, backend: Backend) -> None:
        super().__init__(config)
        self._backend = backend

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._backend.completions.release_waiters()
        await super().shutdown(sockets)


def _raise_open_file_limit() -> None:
    """Raise the soft limit, usually 1,024, because each waiting request uses a descriptor."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def run_api(settings: Settings, listener_fd: int | None) -> None:
    """Serve until a signal. `listener_fd` is the socket of `serve`, which survives API restarts."""
    listener = (
        create_listener(settings) if listener_fd is None else socket.socket(fileno=listener_fd)
    )
    configure_logs("api", settings.log_level)
    check_redis(settings)
    if settings.redis_is_local:
        settings = settings.model_copy(
            update={"max_redis_bytes": compute_local_redis_quota(settings)}
        )
    backend = Backend(
        settings.get_redis_url(),
        settings.compute_limits(),
        settings.storage_url,
        settings.webhook_prefixes,
        Durability.from_settings(settings),
    )
    config = uvicorn.Config(
        create_app(settings, backend),
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        http=NoUpgradeProtocol,
        ws="none",
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    stop = threading.Event()
    start_reaper(settings, stop, settings.n_keys)
    start_sender(settings, stop)
    # uvicorn raises the signal again once it has drained; a stop on request is no failure.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: sys.exit(0))
    _raise_open_file_limit()
    sys.setswitchinterval(GIL_SWITCH_SECONDS)
    raise_malloc_thresholds()
    freeze_gc()
    log("api_started", url=get_local_url(listener))
    try:
        _Server(config, backend).run([listener])
    finally:
        stop.set()
        log("api_stopped")
