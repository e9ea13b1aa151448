"""The Redis that `serve` runs for itself: on a Unix socket, in a locked and private directory."""

import fcntl
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from exemplar_jobs.redis_store.aof import AppendOnlyFile
from exemplar_jobs.runtime.disks import sync_path
from exemplar_jobs.runtime.errors import SetupError
from exemplar_service.serve.redis_binary import find_redis_server

MAX_SOCKET_PATH_BYTES = 100
# The Redis of a killed `serve` holds the lock for the moment that it takes to shut down.
LOCK_TIMEOUT_SECONDS = 2.0
SYNC_INTERVAL_SECONDS = 0.5

_OPTIONS = {
    "port": "0",
    "unixsocketperm": "700",
    "maxmemory-policy": "noeviction",
    "appendonly": "yes",
    # The API syncs the AOF before it responds; see `AppendOnlyFile`. With `everysec`, Redis may
    # reply before it has written.
    "appendfsync": "no",
    # The snapshot format varies between servers and versions, whereas a plain AOF is portable.
    "save": "",
    "aof-use-rdb-preamble": "no",
    # Redis would treat a corrupt length as truncation. `aof_repair` distinguishes the two.
    "aof-load-truncated": "no",
    # A start replays the log, which takes a few tenths of a second for this much.
    "auto-aof-rewrite-min-size": "32mb",
    "loglevel": "warning",
}


@dataclass(frozen=True)
class PrivateRedis:
    """`lock` is a descriptor that the server inherits, so that no two ever share the files."""

    command: list[str]
    url: str
    storage_url: str
    log_dir: Path
    log: Path
    lock: int


@contextmanager
def prepare_private_redis(data_dir: Path, cache_dir: Path) -> Iterator[PrivateRedis]:
    data_dir = data_dir.expanduser().resolve()
    redis_dir = data_dir / "redis"
    with ExitStack() as stack:
        try:
            _create_private_directory(redis_dir)
            lock = os.open(redis_dir / "serve.lock", os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise SetupError(
                f"Cannot use the data directory {data_dir}: {error.strerror}"
            ) from None
        stack.callback(os.close, lock)
        _acquire_lock(lock, data_dir)

        socket_path = redis_dir / "redis.sock"
        if len(bytes(socket_path)) > MAX_SOCKET_PATH_BYTES:
            socket_path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "redis.sock"
            # `exemplar keys` expects the socket at the default path.
            (redis_dir / "redis.sock").unlink(missing_ok=True)
            (redis_dir / "redis.sock").symlink_to(socket_path)
            stack.callback((redis_dir / "redis.sock").unlink, missing_ok=True)
        url, log = f"unix://{quote(str(socket_path))}", redis_dir / "redis.log"
        log.unlink(missing_ok=True)
        options = _OPTIONS | {
            "dir": str(redis_dir),
            "unixsocket": str(socket_path),
            "logfile": str(log),
        }
        command = [str(find_redis_server(cache_dir))]
        for name, value in options.items():
            command += [f"--{name}", value]

        stop = threading.Event()
        stack.callback(stop.set)
        log_dir = redis_dir / "appendonlydir"
        threading.Thread(
            target=_maintain_aof, args=(AppendOnlyFile(log_dir), stop), daemon=True
        ).start()
        yield PrivateRedis(command, url, (data_dir / "payloads").as_uri(), log_dir, log, lock)


def _create_private_directory(redis_dir: Path) -> None:
    log_dir = redis_dir / "appendonlydir"
    # Redis syncs its log's directory, but not the entries that lead to it.
    for path in reversed([path for path in (log_dir, *log_dir.parents) if not path.exists()]):
        path.mkdir(0o700 if path == log_dir else 0o777, exist_ok=True)
        sync_path(path.parent)
    redis_dir.chmod(0o700)
    # The data directory's mode is left unchanged if it contains other files.
    if list(redis_dir.parent.iterdir()) == [redis_dir]:
        with suppress(PermissionError):
            redis_dir.parent.chmod(0o700)


def _acquire_lock(lock: int, data_dir: Path) -> None:
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(0.05)
    raise SetupError(
        f"The data directory {data_dir} is in use by another `exemplar serve`. "
        "Stop that one, or choose another --data-dir."
    )


def _maintain_aof(aof: AppendOnlyFile, stop: threading.Event) -> None:
    """Periodically preallocate and sync `aof`, until `stop` is set."""
    while not stop.wait(SYNC_INTERVAL_SECONDS):
        with suppress(OSError):
            aof.preallocate()
        # `AppendOnlyFile` logs a failed sync, and makes the other processes' syncs fail too.
        with suppress(OSError):
            aof.sync()
