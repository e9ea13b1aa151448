"""The `exemplar` command's processes, started as a user starts them.

Keyword `settings` become `EXEMPLAR_*` variables: `max_rows=10` sets `EXEMPLAR_MAX_ROWS`.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from exemplar_jobs.runtime.processes import make_parent_death_hook
from tests.support.client import Client, wait_until

EXEMPLAR = [sys.executable, "-P", "-m", "exemplar_service"]
# Allows for a first start, which compiles the kernels.
START_TIMEOUT_SECONDS = 400
_ROLE_PATTERNS = {
    "api": "exemplar_service api",
    "worker": "exemplar_service worker",
    "child": "exemplar_worker.compute_process.boot",
    "small child": "exemplar_worker.compute_process.boot small",
    "large child": "exemplar_worker.compute_process.boot large",
    "spare child": "exemplar_worker.compute_process.boot spare",
    "parser": "exemplar_service.api.preparation",
    "redis": "-server",
}


def build_environment(**settings):
    """Return `os.environ` with no Exemplar settings except `settings` and the cache directory."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("EXEMPLAR_") or name == "EXEMPLAR_CACHE_DIR"
    }
    if str(settings.get("redis_url")).startswith("unix:"):
        # This process joins the private Redis of a `serve`, whose log it does not sync.
        settings = {"allow_non_durable_redis": True, **settings}
    return inherited | {f"EXEMPLAR_{name.upper()}": str(value) for name, value in settings.items()}


class Process:
    """A subprocess whose output goes to a file. Leaving the `with` block stops it."""

    def __init__(self, command, **settings):
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self.popen = subprocess.Popen(
            list(map(str, command)),
            env=build_environment(**settings),
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=make_parent_death_hook(signal.SIGTERM),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self._output.close()

    @property
    def output(self):
        descriptor = self._output.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def get_events(self, name):
        """Return the log entries of the event `name`."""
        lines = (line for line in self.output.splitlines() if f'"event":"{name}"' in line)
        return [json.loads(line) for line in lines if line.endswith("}")]

    def wait_for_event(self, name, count=1):
        def poll_events():
            assert self.popen.poll() is None, self.output
            events = self.get_events(name)
            return len(events) >= count and events

        return wait_until(poll_events, START_TIMEOUT_SECONDS)

    def get_descendants(self, role=None):
        """Return the live descendant processes: all, or those with a `role` in `_ROLE_PATTERNS`."""
        processes = []
        for process in psutil.Process(self.popen.pid).children(recursive=True):
            with suppress(psutil.Error):
                command = " ".join(process.cmdline())
                if command and (role is None or re.search(rf"{_ROLE_PATTERNS[role]}\b", command)):
                    processes.append(process)
        return processes

    def get_resident_bytes(self):
        """Return the resident bytes of this process and its descendants."""
        total = 0
        for process in [psutil.Process(self.popen.pid), *self.get_descendants()]:
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def stop(self, signal_number=signal.SIGTERM):
        """Signal the process's group, as a terminal does, and return the exit code."""
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, signal_number)
        try:
            return self.popen.wait(90)
        finally:
            self.popen.kill()


class Service(Process):
    """`exemplar serve` or `exemplar api`, with its `url` and a `client` that has its first key."""

    def __init__(self, command, **settings):
        super().__init__(command, **settings)
        self.url = self.wait_for_event("api_started")[0]["url"]
        self.client = Client(self.url, str(settings.get("api_keys", "")).split(",")[0])

    def __exit__(self, *exc_info):
        self.client.close()
        super().__exit__(*exc_info)

    @property
    def redis_url(self):
        """The Redis that `serve` gave its children."""
        return self.get_descendants("api")[0].environ()["EXEMPLAR_REDIS_URL"]


@contextmanager
def serve(*, command=EXEMPLAR, warm=True, **settings):
    """Run `exemplar serve` on a free port, in a temporary directory unless `data_dir` is given.

    With `warm`, yield once every consumer has loaded its kernels; otherwise once the API listens.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        settings = {"data_dir": Path(temporary_directory) / "data", "port": 0, **settings}
        with Service([*command, "serve"], **settings) as service:
            if warm:
                consumer_count = 3 if "," in settings.get("api_keys", "") else 2
                service.wait_for_event("child_warm", consumer_count * settings.get("workers", 1))
                wait_until(service.client.is_ready)
            yield service


def start_api(redis_url, **settings):
    return Service([*EXEMPLAR, "api", "--port", "0"], redis_url=redis_url, **settings)


def start_worker(redis_url, **settings):
    """Start `exemplar worker` without waiting for it to be ready: see `Process.wait_for_event`."""
    return Process([*EXEMPLAR, "worker"], redis_url=redis_url, **settings)
