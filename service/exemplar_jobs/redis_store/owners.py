"""Owner ids, which are digests of API keys, and the operator's operations on them."""

import hashlib

from exemplar_jobs.redis_store.connection import Connection
from exemplar_jobs.redis_store.records import OwnerUsage

# The only owner when no API keys are set.
ANONYMOUS = "anonymous"


def compute_owner_id(key: bytes) -> str:
    return hashlib.sha256(b"exemplar owner:" + key).hexdigest()[:32]


class OperatorStore(Connection):
    """Store operations for the command line, which fail immediately during an outage."""

    def list_owners(self) -> list[OwnerUsage]:
        """Return the usage of each owner that has stored data, largest first."""
        owners = [
            OwnerUsage(owner.decode(), *counts) for owner, *counts in self.try_once("list_owners")
        ]
        return sorted(owners, key=lambda usage: -usage.byte_count)

    def purge(self, owner: str) -> bool:
        """Stop the jobs of `owner` and remove all its data. Return whether it had any."""
        had_data = False
        while self.try_once("purge_owner", owner=owner):
            had_data = True
        return had_data
