import pytest

from tests.support.redis_server import RedisServer


@pytest.fixture(scope="module")
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def bare_redis(redis_server):
    """An empty Redis without workers, in which jobs stay queued."""
    redis_server.client.flushall()
    return redis_server
