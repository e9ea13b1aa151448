"""A dedicated Redis, for tests that run the API and workers as separate commands."""

import shutil
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

import redis

from exemplar_jobs.runtime.settings import Settings
from exemplar_service.serve.redis_binary import find_redis_server
from tests.support.client import wait_until
from tests.support.service import Process


class RedisServer:
    """Runs on a loopback port with persistence, so that it can be killed and restarted."""

    def __init__(self, saved=None, options="", executable=None):
        """Start empty, or from a copy of the directory `saved`."""
        self._options = options
        self._executable = executable or find_redis_server(Settings().cache_dir)
        self._directory = tempfile.TemporaryDirectory()
        self.directory = Path(self._directory.name)
        if saved:
            shutil.copytree(saved, self._directory.name, dirs_exist_ok=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.client.close()
        self._directory.cleanup()

    def start(self):
        options = f"--bind 127.0.0.1 --port {self.port} --appendonly yes --appendfsync always"
        options += f" {self._options}"
        self._process = Process([self._executable, *options.split(), "--dir", self.directory])
        wait_until(self._is_responding)

    @property
    def process(self):
        return self._process.popen

    def kill(self):
        with self._process:
            self._process.popen.kill()
            self._process.popen.wait()

    def _is_responding(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()
