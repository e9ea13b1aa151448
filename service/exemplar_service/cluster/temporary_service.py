"""A private service that lasts as long as the command."""

import os
import re
import secrets
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from exemplar_jobs.runtime.processes import build_python_command, make_parent_death_hook
from exemplar_service.cluster.errors import CommandError, ExitCode

READY_PATTERN = re.compile(r"is ready at (http://\S+)")
WAITING_PATTERN = re.compile(r"(.*?)(?:\. .*)? (\(\d+ s\))\.$")
STOP_TIMEOUT_SECONDS = 30


@contextmanager
def start_temporary_service(report: Callable[[str], None]) -> Iterator[tuple[str, str]]:
    """Start a service. Yield its URL and an API key, which excludes other local users."""
    key = secrets.token_urlsafe(32)
    storage_variables = ("EXEMPLAR_REDIS_URL", "EXEMPLAR_STORAGE_URL")
    environment = {
        name: value for name, value in os.environ.items() if name not in storage_variables
    }
    environment |= {
        "EXEMPLAR_API_KEYS": key,
        "EXEMPLAR_LOG_LEVEL": "error",
        "EXEMPLAR_SHUTDOWN_GRACE_SECONDS": "0",
    }
    with tempfile.TemporaryDirectory(prefix="exemplar-") as directory:
        options = ["--host", "127.0.0.1", "--port", "0", "--workers", "1"]
        data_directory = str(Path(directory) / "data")
        with subprocess.Popen(
            build_python_command(
                "exemplar_service", "serve", *options, "--data-dir", data_directory
            ),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            encoding="utf-8",
            errors="replace",
            process_group=0,
            preexec_fn=make_parent_death_hook(signal.SIGTERM),
        ) as process:
            try:
                yield _wait_for_url(process, report), key
            finally:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.communicate(timeout=STOP_TIMEOUT_SECONDS)
                process.kill()


def _wait_for_url(process: subprocess.Popen[str], report: Callable[[str], None]) -> str:
    lines = []
    for line in process.stdout or ():
        if ready := READY_PATTERN.search(line):
            return ready[1]
        lines.append(line.strip())
        if waiting := WAITING_PATTERN.match(line):
            report(f"{waiting[1]} {waiting[2]}")
    output = "\n".join(lines[-20:])
    raise CommandError(ExitCode.NO_SERVICE, f"The temporary service did not start:\n{output}")
