"""The registry of live workers and of the memory pools that each uses.

Containers on one host cannot see each other, so they use it to divide the host's memory.
"""

import threading
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from redis import RedisError

from exemplar_jobs.redis_store.connection import (
    AsyncConnection,
    Connection,
    generate_id,
    read_lua,
    to_milliseconds,
)

REGISTRY_KEY = "exemplar:presence"
RENEW_SECONDS = 1.0
TTL_SECONDS = 5.0

# Each member is a worker's id and its pools, scored by its expiry time.
_RENEW_SCRIPT = f"""{read_lua("call")}
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])
call('PEXPIRE', KEYS[1], ARGV[2])
return call('ZRANGE', KEYS[1], 0, -1)
"""


class WorkerRegistration:
    """One worker's registry entry, which a thread renews until it is unregistered."""

    def __init__(self, url: str, pools: Iterable[str]) -> None:
        self._redis = Connection(url).redis
        self._member = " ".join([generate_id(), *pools])
        self._stopped = threading.Event()
        self.workers_by_pool: Counter[str] = Counter()
        self._renew_registration()
        threading.Thread(target=self._renew_until_stopped, name="presence", daemon=True).start()

    def unregister(self) -> None:
        self._stopped.set()
        with suppress(RedisError):
            self._redis.zrem(REGISTRY_KEY, self._member)

    def _renew_until_stopped(self) -> None:
        while not self._stopped.wait(RENEW_SECONDS):
            self._renew_registration()

    def _renew_registration(self) -> None:
        with suppress(RedisError):
            entry = self._member, to_milliseconds(TTL_SECONDS)
            members = self._redis.eval(_RENEW_SCRIPT, 1, REGISTRY_KEY, *entry)
            pools = (pool for member in members for pool in member.decode().split()[1:])
            self.workers_by_pool = Counter(pools)


async def is_any_worker_alive(connection: AsyncConnection) -> bool:
    return bool(await connection.redis.exists(REGISTRY_KEY))
