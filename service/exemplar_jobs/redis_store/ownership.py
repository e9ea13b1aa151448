"""The lease that determines which Redis may delete from a blob storage.

A restored copy of Redis references the same blobs as the original, which may still need any blob
that the copy frees. The owner therefore renews a lease in the storage. Any other Redis is a guest:
it reads and writes, but deletes only the blobs that it wrote. Each renewal is recorded in Redis
first, so a backup is detected by its older renewal time.
"""

import hashlib
import os
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

import msgspec

from exemplar_jobs.blob_storage.interface import Storage, StorageUnavailableError
from exemplar_jobs.redis_store.acknowledgement import Durability
from exemplar_jobs.redis_store.aof import AppendOnlyFile
from exemplar_jobs.redis_store.connection import Connection, to_milliseconds
from exemplar_jobs.runtime.disks import parse_directory_url
from exemplar_jobs.runtime.settings import Settings

OWNER_LEASE, GUEST_LEASE = "owner.json", "guest.json"
# Leases are overwritten in place, so each is padded to one disk sector.
LEASE_BYTES = 512
RENEWALS_PER_ERASE_PERIOD = 60
MIN_RENEWAL_SECONDS = 1.0
MISSED_RENEWAL_LIMIT = 3


class Lease(msgspec.Struct):
    """Timestamps are Unix milliseconds by Redis's clock."""

    run_id: str
    address_digest: str
    url_digest: str
    inode: int | None
    renewed_at: int
    expires_at: int
    """From then on, a restarted or promoted Redis may take over."""
    retained_until: int
    """By then every record of the holder has expired, and any Redis may take over."""


class RedisState(NamedTuple):
    run_id: str
    renewed_at: int
    now: int
    last_expiry: int


class Role(Enum):
    OWNER = auto()
    SUCCESSOR = auto()
    """The presumed owner after a restart or fail-over, waiting for the lease to expire."""
    GUEST = auto()


class StorageOwnership:
    def __init__(self, settings: Settings, connection: Connection) -> None:
        self._connection, self._durability = connection, Durability.from_settings(settings)
        self._aof = AppendOnlyFile(settings.redis_log_dir) if settings.redis_log_dir else None
        renewal_seconds = settings.erase_seconds / RENEWALS_PER_ERASE_PERIOD
        self.renewal_ms = to_milliseconds(max(MIN_RENEWAL_SECONDS, renewal_seconds))
        ttl_seconds = max(settings.default_ttl_seconds, settings.dataset_ttl_seconds)
        self._retention_ms = to_milliseconds(ttl_seconds)
        self._redis_url = settings.get_redis_url()

    def get_role(self, storage: Storage) -> Role:
        # In this order, a renewal between the two reads cannot make Redis appear stale.
        lease = _read_lease(storage, OWNER_LEASE)
        state = self._read_state(storage)
        if lease is None or _is_storage_copied(storage, lease):
            return Role.OWNER
        is_current = state.renewed_at >= lease.renewed_at
        if is_current and state.run_id and state.run_id == lease.run_id:
            return Role.OWNER
        if is_current and self._compute_address_digest(storage) == lease.address_digest:
            is_same_process = state.run_id == lease.run_id
            return Role.OWNER if is_same_process or state.now > lease.expires_at else Role.SUCCESSOR
        return Role.OWNER if state.now > lease.retained_until else Role.GUEST

    def has_guest(self, storage: Storage) -> bool:
        """Return whether another Redis may reference blobs in `storage`."""
        lease = _read_lease(storage, GUEST_LEASE)
        state = self._read_state(storage)
        if lease is None or _is_storage_copied(storage, lease):
            return False
        return state.now <= lease.retained_until

    def renew_lease(self, storage: Storage) -> Role:
        """Renew the lease in `storage` for this Redis's role, and return that role."""
        role, state = self.get_role(storage), self._read_state(storage)
        if role is Role.OWNER:
            # If a crash undid this write, the owner would be classified as a backup.
            renewed_at, was_guest = self._connection.run_durably(
                self._durability, "renew_lease", url=storage.url
            )
            if self._aof:
                self._aof.sync()
            self._write_lease(storage, OWNER_LEASE, state._replace(renewed_at=renewed_at))
            if was_guest:
                storage.delete(GUEST_LEASE)
        elif role is Role.GUEST:
            self._connection.try_once("mark_guest", run_id=state.run_id)
            self._write_lease(storage, GUEST_LEASE, state)
        return role

    def _write_lease(self, storage: Storage, name: str, state: RedisState) -> None:
        expires_at = state.now + MISSED_RENEWAL_LIMIT * self.renewal_ms
        lease = Lease(
            run_id=state.run_id,
            address_digest=self._compute_address_digest(storage),
            url_digest=_compute_digest(storage.url),
            inode=storage.get_inode(),
            renewed_at=state.renewed_at,
            expires_at=expires_at,
            retained_until=max(state.last_expiry, expires_at + self._retention_ms),
        )
        storage.write(name, 0, [msgspec.json.encode(lease).ljust(LEASE_BYTES)])
        storage.sync(name)

    def _compute_address_digest(self, storage: Storage) -> str:
        """Return a digest of Redis's address without its credentials, which may change."""
        parts = urlsplit(self._redis_url)
        if parts.scheme == "unix" and self._aof:
            # The socket of `serve` may be temporary, and its data directory may be moved whole.
            start = (parse_directory_url(storage.url) or Path("/")).resolve()
            return _compute_digest(os.path.relpath(self._aof.directory.resolve(), start))
        database = parse_qs(parts.query).get("db")
        return _compute_digest(f"{parts.hostname} {parts.port} {parts.path} {database}")

    def _read_state(self, storage: Storage) -> RedisState:
        run_id, *times = self._connection.try_once("read_lease_state", url=storage.url)
        return RedisState(run_id.decode(), *times)


def _read_lease(storage: Storage, name: str) -> Lease | None:
    if not (content := bytes(storage.read(name, 0)).strip(b"\0")):
        return None
    try:
        return msgspec.json.decode(content, type=Lease)
    except msgspec.DecodeError:
        raise StorageUnavailableError(
            f"The lease {storage.url}/{name} is damaged. Stop any copies of Redis, and remove it."
        ) from None


def _is_storage_copied(storage: Storage, lease: Lease) -> bool:
    """Return whether `lease` was copied to `storage`. A second mount has the same inode."""
    is_same_directory = lease.inode is not None and lease.inode == storage.get_inode()
    return lease.url_digest != _compute_digest(storage.url) and not is_same_directory


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:32]
