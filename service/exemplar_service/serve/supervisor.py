"""Starts the service's processes, restarts any that exits, and stops them in order."""

import json
import logging
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection, HTTPException

from exemplar_jobs.runtime.errors import SetupError
from exemplar_jobs.runtime.logs import configure_logs, log
from exemplar_jobs.runtime.processes import build_python_command, freeze_gc, start_process
from exemplar_jobs.runtime.settings import ENV_PREFIX, Settings
from exemplar_service.listener import create_listener, get_local_url
from exemplar_service.serve.aof_repair import repair_aof
from exemplar_service.serve.private_redis import prepare_private_redis

POLL_SECONDS = 0.1
# Startup fails if a process exits with an error this many times before the service is ready.
MAX_FAILED_STARTS = 3
RESTART_DELAY_SECONDS = 1.0
# Time for a process to stop, in addition to the grace period of running jobs.
STOP_TIMEOUT_SECONDS = 5
REDIS_STOP_TIMEOUT_SECONDS = 60
READINESS_POLL_SECONDS = 0.05
FIRST_REPORT_SECONDS = 5
REPORT_INTERVAL_SECONDS = 30


@dataclass
class SupervisedProcess:
    name: str
    start: Callable[[], subprocess.Popen[bytes]]
    advice: str = "The lines above say why."
    # Called before each start, with whether the previous run exited with an error.
    prepare: Callable[[bool], None] = lambda _: None
    process: subprocess.Popen[bytes] | None = None
    start_at: float = 0
    failure_count: int = 0
    has_failed: bool = False

    def ensure_running(self) -> None:
        if self.process and (exit_code := self.process.poll()) is not None:
            log("process_died", logging.WARNING, process=self.name, exit_code=exit_code)
            self.process, self.has_failed = None, exit_code > 0
            if self.has_failed:
                self.failure_count += 1
                self.start_at = time.monotonic() + RESTART_DELAY_SECONDS
        if self.process is None and time.monotonic() >= self.start_at:
            self.prepare(self.has_failed)
            self.process = self.start()


def _stop_processes(supervised_processes: list[SupervisedProcess], timeout_seconds: float) -> None:
    processes = [supervised.process for supervised in supervised_processes if supervised.process]
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + timeout_seconds
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process.wait(deadline - time.monotonic())
        process.kill()
        process.wait()


def _check_readiness(url: str) -> str | None:
    """Return None if the service at `url` is ready, and otherwise the reason."""
    try:
        with closing(HTTPConnection(url.removeprefix("http://"), timeout=10)) as connection:
            connection.request("GET", "/readyz")
            response = connection.getresponse()
            return None if response.status == 200 else str(json.load(response)["detail"])
    except OSError, HTTPException:
        return "Waiting for the API to start."


def _report_startup(url: str, ready: threading.Event) -> None:
    """Print startup progress, and set `ready` once the service at `url` is ready."""
    started = time.monotonic()
    report_at = started + FIRST_REPORT_SECONDS
    while (reason := _check_readiness(url)) is not None:
        if (now := time.monotonic()) >= report_at:
            report_at = now + REPORT_INTERVAL_SECONDS
            print(f"{reason.removesuffix('.')} ({now - started:.0f} s).", flush=True)
        time.sleep(READINESS_POLL_SECONDS)
    ready.set()
    print(f"Exemplar is ready at {url} (try {url}/docs). Ctrl-C stops it.", flush=True)


def supervise_processes(settings: Settings) -> None:
    configure_logs("serve", settings.log_level)
    freeze_gc()
    cache_dir = settings.ensure_cache_dir()
    with ExitStack() as stack:
        listener = stack.enter_context(create_listener(settings))
        redis_processes: list[SupervisedProcess] = []
        shared_settings = {"HOST": settings.host, "WORKERS": str(settings.workers)}
        if settings.redis_url is None:
            redis = stack.enter_context(prepare_private_redis(settings.data_dir, cache_dir))
            shared_settings["REDIS_URL"] = redis.url
            shared_settings["STORAGE_URL"] = settings.storage_url or redis.storage_url
            shared_settings["REDIS_LOG_DIR"] = str(redis.log_dir)
            shared_settings["REDIS_IS_LOCAL"] = "true"
            # This Redis has no port for a replica and its AOF is synced here, so acknowledging each
            # write would only add latency.
            shared_settings["ALLOW_NON_DURABLE_REDIS"] = "true"
            start_redis = partial(
                start_process,
                redis.command,
                pass_fds=[redis.lock],
                # Redis refuses to start under a locale that is not installed.
                environment={**os.environ, "LC_ALL": "C"},
                death_signal=signal.SIGTERM,
                umask=0o077,
            )
            repair = partial(repair_aof, redis.log.with_name("appendonlydir"))
            redis_processes.append(
                SupervisedProcess("redis", start_redis, f"See {redis.log}.", repair)
            )
        else:
            # Imported here, as the client for Redis would slow every other start.
            from exemplar_jobs.redis_store.diagnosis import check_redis

            check_redis(settings)

        environment = {
            **os.environ,
            **{ENV_PREFIX + name: value for name, value in shared_settings.items()},
        }
        start = partial(start_process, environment=environment)
        command = partial(build_python_command, "exemplar_service")
        supervised_processes = [
            SupervisedProcess("worker", partial(start, command("worker")))
            for _ in range(settings.workers)
        ]
        fd = listener.fileno()
        supervised_processes.append(
            SupervisedProcess("api", partial(start, command("api", "--fd", str(fd)), pass_fds=[fd]))
        )

        # Redis stops last, so that workers can requeue their jobs.
        stack.callback(_stop_processes, redis_processes, REDIS_STOP_TIMEOUT_SECONDS)
        stack.callback(
            _stop_processes,
            supervised_processes,
            settings.shutdown_grace_seconds + STOP_TIMEOUT_SECONDS,
        )
        _run_until_signal(redis_processes + supervised_processes, get_local_url(listener))
        print("Stopping. Unfinished jobs resume at the next start.", flush=True)


def _run_until_signal(supervised_processes: list[SupervisedProcess], url: str) -> None:
    """Keep `supervised_processes` running until SIGINT, SIGTERM or SIGHUP."""
    signals: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup a hang-up is meant to be ignored.
        if signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, lambda received, _: signals.append(received))
    ready = threading.Event()
    threading.Thread(target=_report_startup, args=(url, ready), daemon=True).start()
    while not signals:
        for supervised in supervised_processes:
            supervised.ensure_running()
            if supervised.failure_count >= MAX_FAILED_STARTS and not ready.is_set():
                raise SetupError(f"The {supervised.name} process cannot start. {supervised.advice}")
        time.sleep(POLL_SECONDS)
