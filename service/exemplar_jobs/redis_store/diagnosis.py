"""Diagnoses why a Redis cannot serve as the store, at startup and for `/readyz`."""

import logging
from contextlib import suppress
from typing import NamedTuple

import redis

from exemplar_jobs.redis_store.acknowledgement import (
    MISSING_REPLICA_DETAIL,
    OPT_OUT_ADVICE,
    READ_CONFIG_COMMAND,
    REQUIRED_CONFIG,
    Durability,
    NotDurableError,
)
from exemplar_jobs.redis_store.connection import (
    COMPLETION_CHANNEL,
    AsyncConnection,
    Connection,
    DemotedError,
    pairs_to_dict,
    read_lua,
)
from exemplar_jobs.runtime.errors import SetupError
from exemplar_jobs.runtime.logs import log
from exemplar_jobs.runtime.settings import Settings

_SERVER_INFO_COMMAND = ("EVAL", read_lua("call", "rq", "server_info"), 0, COMPLETION_CHANNEL)
MIN_MAJOR_VERSION = 7


class RedisProblem(NamedTuple):
    """The problem `code` and `detail` that clients receive."""

    code: str
    detail: str

    @property
    def needs_operator(self) -> bool:
        return self.code == "store_misconfigured"


def _make_config_problem(detail: str) -> RedisProblem:
    return RedisProblem("store_misconfigured", detail)


_CLUSTER_MODE_PROBLEM = _make_config_problem(
    "Redis runs in cluster mode. Exemplar needs `cluster-enabled no`."
)


def classify_redis_error(error: redis.RedisError) -> RedisProblem:
    """Return the problem for `error`, omitting Redis's message, which may quote user data."""
    match error:
        case NotDurableError():
            return RedisProblem("store_unavailable", str(error))
        case DemotedError():
            detail = "Redis is a read-only replica. Its address must lead to the primary."
            return RedisProblem("store_unavailable", detail)
        case redis.AuthenticationError():
            return _make_config_problem("Redis refuses the user or password in EXEMPLAR_REDIS_URL.")
        case redis.exceptions.NoPermissionError():
            return _make_config_problem(
                "Redis denies its user a command, key or channel (see its ACL)."
            )
        case redis.BusyLoadingError():
            return RedisProblem(
                "store_unavailable", "Redis is loading its data. Try again shortly."
            )
        case redis.ResponseError() if "cluster mode" in str(error):
            return _CLUSTER_MODE_PROBLEM
        case redis.ResponseError() if "DB index" in str(error):
            return _make_config_problem(
                "Redis has no database of the number in EXEMPLAR_REDIS_URL, or is in cluster mode."
            )
        case redis.ResponseError():
            detail = "Redis rejected a command. See the logs of Exemplar and Redis."
            return RedisProblem("store_unavailable", detail)
    return RedisProblem("store_unavailable", "Redis is not answering. Try again shortly.")


def _check_server_info(server_info: dict[str, bytes]) -> RedisProblem | None:
    """Return the first problem in `server_info`, or None. Missing fields pass."""
    if int(server_info.get("redis_version", b"99").split(b".")[0]) < MIN_MAJOR_VERSION:
        return _make_config_problem(
            f"Redis is too old. Exemplar needs {MIN_MAJOR_VERSION} or later."
        )
    if server_info.get("cluster_enabled") == b"1":
        return _CLUSTER_MODE_PROBLEM
    if (policy := server_info.get("maxmemory_policy", b"noeviction").decode()) != "noeviction":
        return _make_config_problem(
            f"Redis may evict jobs under its maxmemory-policy, {policy}. Set it to noeviction."
        )
    if "denied" in server_info:
        return _make_config_problem(
            f"Redis denies its user the right to {server_info['denied'].decode()}. Its ACL needs "
            "`~exemplar:* ~rq:* &exemplar:* +@all`."
        )
    if server_info["write_error"] == b"NOREPLICAS":
        return RedisProblem(
            "store_unavailable", "Redis has fewer replicas than min-replicas-to-write."
        )
    if server_info["write_error"] == b"MISCONF":
        return RedisProblem(
            "disk_full", "Redis cannot write to its disk, which is full or has failed."
        )
    if 0 < int(server_info.get("maxmemory", 0)) < int(server_info.get("used_memory", 0)):
        return RedisProblem("store_full", "Redis has reached its own limit, maxmemory.")
    return None


def _check_persistence(
    server_info: dict[str, bytes], config: dict[str, str], durability: Durability
) -> RedisProblem | None:
    """Return a problem if `config` does not meet `durability`, or None.

    `config` is empty if CONFIG is disabled. WAITAOF then checks each write instead.
    """
    if not any(durability):
        return None
    actual = {"appendonly": "no" if server_info.get("aof_enabled") == b"0" else "yes"} | config
    allowed = {name: [value] for name, value in REQUIRED_CONFIG.items()}
    if not durability.waits_for_disk:
        # Exemplar syncs the log. Under `everysec`, Redis may reply before it has written to it.
        allowed["appendfsync"].append("no")
        allowed["no-appendfsync-on-rewrite"].append("yes")
    mismatches = [
        f"`{name} {values[0]}` (it has `{actual[name]}`)"
        for name, values in allowed.items()
        if actual.get(name, values[0]) not in values
    ]
    if not mismatches:
        return None
    return _make_config_problem(
        f"Redis can lose accepted jobs. It needs {' and '.join(mismatches)}. {OPT_OUT_ADVICE}"
    )


async def diagnose_redis(connection: AsyncConnection) -> RedisProblem | None:
    server, durability = connection.redis, connection.durability
    config: dict[str, str] = {}
    try:
        server_info = pairs_to_dict(await server.execute_command(*_SERVER_INFO_COMMAND))  # type: ignore[no-untyped-call]
        with suppress(redis.ResponseError):
            config = await server.execute_command(*READ_CONFIG_COMMAND)  # type: ignore[no-untyped-call]
        if problem := _check_server_info(server_info) or _check_persistence(
            server_info, config, durability
        ):
            return problem
    except redis.RedisError as error:
        return classify_redis_error(error)
    if durability.waits_for_replicas and await connection.run("is_replica_missing"):
        return RedisProblem("store_unavailable", MISSING_REPLICA_DETAIL)
    return None


def check_redis(settings: Settings) -> bool:
    """Raise SetupError if Redis is misconfigured. Return whether it was reachable."""
    server_info, config = {}, {}
    try:
        with Connection(settings.get_redis_url()).redis as server:
            server_info = pairs_to_dict(server.execute_command(*_SERVER_INFO_COMMAND))
            with suppress(redis.ResponseError):
                config = server.execute_command(*READ_CONFIG_COMMAND)
        durability = Durability.from_settings(settings)
        problems = [
            _check_server_info(server_info),
            _check_persistence(server_info, config, durability),
        ]
    except redis.RedisError as error:
        problems = [classify_redis_error(error)]
    for problem in problems:
        if problem and problem.needs_operator:
            raise SetupError(problem.detail)
    if server_info and "redis_version" not in server_info:
        log("redis_not_checked", logging.WARNING, advice="Allow its user the command INFO.")
    return bool(server_info)
