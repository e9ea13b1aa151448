"""A container's health check: succeeds if this host has a ready consumer registered in Redis."""

import socket
import sys

# Before RQ is imported, this resets its key prefix.
import exemplar_worker.consumers  # noqa: F401

# isort: split
from rq import Worker
from rq.serializers import JSONSerializer

from exemplar_jobs.redis_store.connection import Connection
from exemplar_jobs.runtime.settings import Settings

if __name__ == "__main__":
    consumers = Worker.all(Connection(Settings().get_redis_url()).redis, serializer=JSONSerializer)
    if not any(consumer.hostname == socket.gethostname() for consumer in consumers):
        sys.exit("No worker on this host is ready.")
