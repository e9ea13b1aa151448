"""Checks that an external Redis has made a write durable, on its disk and its replicas."""

from typing import Any, NamedTuple

import redis

from exemplar_jobs.runtime.settings import Settings

# Under `appendfsync everysec`, a sync may be two seconds late. The socket's timeout is five.
TIMEOUT_MS = 3000
REQUIRED_CONFIG = {"appendonly": "yes", "appendfsync": "always", "no-appendfsync-on-rewrite": "no"}
# A script may not run CONFIG.
READ_CONFIG_COMMAND = ("CONFIG GET", *REQUIRED_CONFIG)

OPT_OUT_ADVICE = "To allow the loss of accepted jobs, set EXEMPLAR_ALLOW_NON_DURABLE_REDIS=true."
MISSING_REPLICA_DETAIL = (
    "A replica of Redis is disconnected or does not acknowledge writes, so a fail-over could lose "
    "them. If the last replica was removed on purpose, run `HDEL exemplar:state replicated_id`."
)
UNSYNCED_DETAIL = (
    "Redis did not sync the write to its disk. It needs `appendonly yes`, `appendfsync always` and "
    f"`no-appendfsync-on-rewrite no`. {OPT_OUT_ADVICE}"
)


class Durability(NamedTuple):
    """Which acknowledgements a write requires before it is reported."""

    waits_for_disk: bool = False
    waits_for_replicas: bool = False

    @classmethod
    def from_settings(cls, settings: Settings) -> Durability:
        """Return the requirements of `settings`. With `redis_log_dir`, the caller syncs the AOF."""
        is_required = not settings.allow_non_durable_redis
        return cls(is_required and settings.redis_log_dir is None, is_required)


class NotDurableError(redis.RedisError):
    """A write may have been applied but is not durable. The message is safe for clients."""


class PendingWrite:
    """An operation's result, and the acknowledgements that it still requires.

    `replies` are those to the operation, to `write_barrier` and, if `waits_for_disk`, to
    READ_CONFIG_COMMAND. They share a connection, so they all describe the same server.
    """

    def __init__(self, durability: Durability, replies: list[Any]) -> None:
        self.result, barrier, *configs = replies
        _raise_errors(self.result, barrier)
        self._replication_id, replica_count, self._eviction_policy = barrier
        self._replica_count = replica_count if durability.waits_for_replicas else 0
        self._is_config_hidden = False
        for config in configs:
            if isinstance(config, redis.ResponseError) or "appendfsync" not in config:
                self._is_config_hidden = True
            elif not config.items() <= REQUIRED_CONFIG.items():
                raise NotDurableError(UNSYNCED_DETAIL)

    def check_eviction_policy(self) -> None:
        """Raise NotDurableError unless the policy, which can change at run time, is noeviction."""
        if self._eviction_policy not in (None, b"noeviction"):
            raise NotDurableError("Redis may evict jobs. Set its maxmemory-policy to noeviction.")

    def list_wait_commands(self) -> list[tuple[str | int, ...]]:
        """Return the commands to run. WAITAOF is avoided: Redis 7.2.4 replies up to 100 ms late."""
        commands: list[tuple[str | int, ...]] = []
        if self._is_config_hidden:
            commands.append(("WAITAOF", 1, 0, TIMEOUT_MS))
        if self._replica_count:
            commands.append(("WAIT", self._replica_count, TIMEOUT_MS))
        return commands

    def check_wait_replies(self, replies: list[Any]) -> None:
        """Raise unless `replies`, to a second `write_barrier` and the waits, confirm the write."""
        barrier, *wait_replies = replies
        _raise_errors(barrier)
        if barrier[0] != self._replication_id:
            raise NotDurableError("Redis restarted or failed over before it confirmed the write.")
        if self._is_config_hidden and not _is_synced(wait_replies[0]):
            raise NotDurableError(UNSYNCED_DETAIL)
        if self._replica_count:
            _raise_errors(wait_replies[-1])
            if wait_replies[-1] < self._replica_count:
                raise NotDurableError(MISSING_REPLICA_DETAIL)


def _raise_errors(*replies: Any) -> None:
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply


def _is_synced(reply: Any) -> bool:
    """`reply` is that to WAITAOF, which Redis 7.0 lacks and a managed service may deny."""
    if isinstance(reply, redis.ResponseError):
        return "appendonly is disabled" not in str(reply)
    return bool(reply[0] == 1)
