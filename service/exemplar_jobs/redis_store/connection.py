"""Blocking and asynchronous connections that call the store's Lua script."""

import secrets
import time
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import msgspec
import redis
import redis.asyncio
import redis.retry
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from exemplar_jobs.redis_store.acknowledgement import READ_CONFIG_COMMAND, Durability, PendingWrite
from exemplar_jobs.redis_store.quotas import LIMIT_BY_REJECTION, make_quota_error
from exemplar_jobs.schemas import Limits, ProblemError


def read_lua(*parts: str) -> str:
    return "\n".join(files(__package__).joinpath(f"lua/{part}.lua").read_text() for part in parts)


SCRIPT_SOURCE = read_lua(
    *("call", "payloads", "quotas", "records", "datasets", "rq", "fair_scheduling", "webhooks"),
    *("jobs", "requests", "claims", "owners", "replication", "reaper", "garbage_collection"),
    *("ownership", "main"),
)

COMPLETION_CHANNEL = "exemplar:ended"

# Redis is down, restarting, loading its data or failing over.
CONNECTION_ERRORS = (redis.ConnectionError, redis.TimeoutError)
RECONNECT_SECONDS = 0.1
CLIENT_OPTIONS: dict[str, Any] = {"protocol": 2, "socket_connect_timeout": 2, "socket_timeout": 5}
# A connection is held for one command, so a few serve any number of requests.
MAX_CONNECTIONS = 64
POOL_TIMEOUT_SECONDS = 5


class PayloadGoneError(Exception):
    """A payload was removed while it was being read or written."""


class DemotedError(redis.ConnectionError):
    """The server has become a replica. A new connection to its address may reach the primary."""


_DEMOTION_ERRORS = (redis.ReadOnlyError, redis.exceptions.MasterDownError)


def _disconnect_on_demotion(pool: redis.ConnectionPool) -> None:
    """Make `pool` close any connection whose server has become a replica."""

    class PrimaryConnection(pool.connection_class):  # type: ignore[misc, name-defined]
        def read_response(self, *arguments: Any, **options: Any) -> Any:
            try:
                return super().read_response(*arguments, **options)
            except _DEMOTION_ERRORS as error:
                self.disconnect()
                raise DemotedError from error

    pool.connection_class = PrimaryConnection


def _disconnect_on_demotion_async(pool: redis.asyncio.ConnectionPool) -> None:
    class PrimaryConnection(pool.connection_class):  # type: ignore[misc, name-defined]
        async def read_response(self, *arguments: Any, **options: Any) -> Any:
            try:
                return await super().read_response(*arguments, **options)
            except _DEMOTION_ERRORS as error:
                await self.disconnect(nowait=True)
                raise DemotedError from error

    pool.connection_class = PrimaryConnection


def generate_id() -> str:
    return secrets.token_hex(16)


def to_milliseconds(seconds: float) -> int:
    return max(1, round(seconds * 1000))


def _encode_arguments(operation: str, arguments: dict[str, Any]) -> list[Any]:
    """Return the script's ARGV: `operation`, `arguments` as JSON, and binary attachments.

    JSON cannot contain bytes, so each byte string is replaced by its index in ARGV.
    """
    argv: list[Any] = [operation, None]

    def encode_value(value: Any) -> Any:
        if isinstance(value, bytes):
            argv.append(value)
            return len(argv)
        if isinstance(value, msgspec.Struct):
            value = msgspec.structs.asdict(value)
        if isinstance(value, dict):
            # JSON's null is truthy in Lua, so None values are omitted.
            return {name: encode_value(item) for name, item in value.items() if item is not None}
        return list(map(encode_value, value)) if isinstance(value, list) else value

    argv[1] = msgspec.json.encode(encode_value(arguments))
    return argv


def _queue_operation(pipeline: Any, sha: str, operation: str, /, **arguments: Any) -> None:
    """Add `operation` to `pipeline` by `sha`. A script object would cost a SCRIPT EXISTS call."""
    pipeline.evalsha(sha, 0, *_encode_arguments(operation, arguments))


def _queue_durable_operation(
    pipeline: Any, sha: str, durability: Durability, operation: str, arguments: dict[str, Any]
) -> None:
    _queue_operation(pipeline, sha, operation, **arguments)
    _queue_operation(pipeline, sha, "write_barrier")
    if durability.waits_for_disk:
        pipeline.execute_command(*READ_CONFIG_COMMAND)


def _queue_waits(pipeline: Any, sha: str, write: PendingWrite) -> bool:
    """Add the wait commands of `write` to `pipeline`. Return whether there are any."""
    if commands := write.list_wait_commands():
        _queue_operation(pipeline, sha, "write_barrier")
    for command in commands:
        pipeline.execute_command(*command)
    return bool(commands)


def pairs_to_dict(flat_pairs: list[bytes]) -> dict[str, bytes]:
    """Convert a Lua list of alternating names and values to a dict."""
    return {
        name.decode(): value for name, value in zip(flat_pairs[::2], flat_pairs[1::2], strict=True)
    }


def retry_until_connected[T](action: Callable[[], T]) -> T:
    """Return `action()`, retrying without limit on connection errors."""
    while True:
        try:
            return action()
        except CONNECTION_ERRORS:
            time.sleep(RECONNECT_SECONDS)


class Connection:
    """A blocking connection, for workers and background threads."""

    def __init__(self, url: str) -> None:
        retry = redis.retry.Retry(NoBackoff(), 1, (DemotedError,))
        self.redis = redis.Redis.from_url(url, retry=retry, **CLIENT_OPTIONS)
        _disconnect_on_demotion(self.redis.connection_pool)
        self._script = self.redis.register_script(SCRIPT_SOURCE)

    def try_once(self, operation: str, /, **arguments: Any) -> Any:
        return self._script(args=_encode_arguments(operation, arguments))

    def run(self, operation: str, /, **arguments: Any) -> Any:
        """Return the reply to `operation`, retrying until Redis is available."""
        return retry_until_connected(lambda: self.try_once(operation, **arguments))

    def run_durably(self, durability: Durability, operation: str, /, **arguments: Any) -> Any:
        """Run `operation` once. Raise NotDurableError unless all writes so far are durable."""
        sha, pipeline = self._script.sha, self.redis.pipeline(transaction=False)
        _queue_durable_operation(pipeline, sha, durability, operation, arguments)
        write = PendingWrite(durability, pipeline.execute(raise_on_error=False))
        if _queue_waits(pipeline, sha, write):
            write.check_wait_replies(pipeline.execute(raise_on_error=False))
        return write.result


class AsyncConnection:
    """The API's connection. It enforces `limits`, and raises during an outage."""

    def __init__(self, url: str, limits: Limits, durability: Durability | None = None) -> None:
        # One retry replaces a connection after a restart or fail-over. Operations are idempotent.
        retry = Retry(NoBackoff(), 1, (redis.ConnectionError,))
        pool = redis.asyncio.BlockingConnectionPool.from_url(
            url,
            max_connections=MAX_CONNECTIONS,
            timeout=POOL_TIMEOUT_SECONDS,
            retry=retry,
            **CLIENT_OPTIONS,
        )
        _disconnect_on_demotion_async(pool)
        self.redis = redis.asyncio.Redis.from_pool(pool)
        self.limits, self.durability = limits, durability or Durability()
        self._script = self.redis.register_script(SCRIPT_SOURCE)

    async def run(self, operation: str, /, **arguments: Any) -> Any:
        return await self._script(args=_encode_arguments(operation, arguments))

    async def run_durably(self, operation: str, /, **arguments: Any) -> Any:
        """Run `operation`. Raise NotDurableError unless all writes so far are durable."""
        if not any(self.durability):
            return await self.run(operation, **arguments)
        try:
            return await self._run_with_barrier(operation, arguments)
        except redis.exceptions.NoScriptError:
            await self.redis.script_load(SCRIPT_SOURCE)
            return await self._run_with_barrier(operation, arguments)

    async def _run_with_barrier(self, operation: str, arguments: dict[str, Any]) -> Any:
        sha, pipeline = self._script.sha, self.redis.pipeline(transaction=False)
        _queue_durable_operation(pipeline, sha, self.durability, operation, arguments)
        write = PendingWrite(self.durability, await pipeline.execute(raise_on_error=False))
        write.check_eviction_policy()
        if _queue_waits(pipeline, sha, write):
            write.check_wait_replies(await pipeline.execute(raise_on_error=False))
        return write.result

    def check_outcome(self, outcome: bytes) -> None:
        """Raise the error for `outcome` if it is a rejection reason."""
        match outcome:
            case b"gone":
                raise PayloadGoneError
            case b"conflict":
                detail = "This Idempotency-Key was already used with another request."
                raise ProblemError(409, "idempotency_conflict", detail)
            case _ if outcome in LIMIT_BY_REJECTION:
                raise make_quota_error(outcome, self.limits)
