"""Removes unreferenced data from the blob storage and from Redis's AOF and snapshot.

Each task is leased to one process, and is reassigned if the lease expires.
"""

import logging
import re
import threading
import time
from collections import defaultdict
from contextlib import suppress
from itertools import islice

from redis import RedisError, ResponseError

from exemplar_jobs.blob_storage.interface import Storage
from exemplar_jobs.redis_store.acknowledgement import Durability
from exemplar_jobs.redis_store.aof import AppendOnlyFile
from exemplar_jobs.redis_store.blobs import Blobs
from exemplar_jobs.redis_store.connection import Connection, to_milliseconds
from exemplar_jobs.redis_store.ownership import OWNER_LEASE, Role, StorageOwnership
from exemplar_jobs.runtime.logs import log
from exemplar_jobs.runtime.settings import Settings
from exemplar_jobs.schemas import ProblemError

POLL_SECONDS = 0.5
REWRITE_POLL_SECONDS = 0.1
BUSY_FIELDS = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")
IDS_PER_CALL = 500
RECOVERY_RETRY_SECONDS = 5
BLOB_ID = re.compile("[0-9a-f]{32}")


class GarbageCollector:
    """Removes deleted data within `erase_seconds`, by running at half that interval."""

    def __init__(self, settings: Settings) -> None:
        self._connection = Connection(settings.get_redis_url())
        self._blobs = Blobs(self._connection, settings.storage_url)
        self._aof = AppendOnlyFile(settings.redis_log_dir) if settings.redis_log_dir else None
        self._interval_seconds = settings.erase_seconds / 2
        self._durability = Durability.from_settings(settings)
        self._ownership = StorageOwnership(settings, self._connection)
        self._next_recovery_at = 0.0

    def run_until_stopped(self, stop: threading.Event) -> None:
        while not stop.wait(POLL_SECONDS):
            # The reaper logs Redis outages, and the API reports disk errors.
            with suppress(RedisError, OSError):
                self.run_due_tasks()

    def run_due_tasks(self) -> None:
        self._recover_aof()
        url = self._blobs.storage_url
        store_id, freed, is_renewal_due, is_scan_due, deletion_count = self._connection.try_once(
            "lease_gc_tasks",
            interval_ms=to_milliseconds(self._interval_seconds),
            renewal_ms=self._ownership.renewal_ms,
            url=url,
        )
        if url and is_renewal_due:
            # The API reports storage errors.
            with suppress(ProblemError):
                self._ownership.renew_lease(self._blobs.resolve_storage(url, store_id))
        if deletion_count and self._rewrite_aof():
            self._connection.try_once("record_aof_rewrite", deletion_count=deletion_count)
        try:
            while freed:
                freed = self._delete_blobs(freed, store_id)
            if is_scan_due:
                self._free_orphans(store_id)
        except ProblemError as error:
            log("erasure_delayed", logging.WARNING, reason=str(error))

    def _recover_aof(self) -> None:
        """Rewrite the AOF after a failed sync, which is the only way to make it durable again."""
        if self._aof and time.monotonic() >= self._next_recovery_at and self._aof.has_failed_sync():
            self._next_recovery_at = time.monotonic() + RECOVERY_RETRY_SECONDS
            self._rewrite_aof()

    def _delete_blobs(self, freed: list[bytes], store_id: bytes) -> list[bytes]:
        """Delete the `freed` entries and return the next ones. A failing storage is skipped."""
        # A power failure or fail-over must not restore a record whose blob was deleted.
        freed = self._connection.run_durably(self._durability, "filter_freed", entries=freed)
        if self._aof:
            self._aof.sync()
        entries_by_url = defaultdict(list)
        for entry in freed:
            entries_by_url[entry.decode().partition(" ")[2]].append(entry)
        deleted = []
        for url, entries in entries_by_url.items():
            try:
                storage = self._blobs.resolve_storage(url, store_id)
                for entry in self._filter_deletable(storage, entries):
                    storage.delete(entry.decode().partition(" ")[0])
                    deleted.append(entry)
            except ProblemError as error:
                log("erasure_delayed", logging.WARNING, reason=str(error))
        next_entries: list[bytes] = self._connection.try_once("remove_freed", entries=deleted)
        return next_entries

    def _filter_deletable(self, storage: Storage, entries: list[bytes]) -> list[bytes]:
        """Return the `entries` that no other Redis can reference, and postpone the rest."""
        role = self._ownership.get_role(storage)
        if role is Role.OWNER:
            return entries
        is_guest = role is Role.GUEST
        delay_ms = (
            to_milliseconds(self._interval_seconds) if is_guest else self._ownership.renewal_ms
        )
        own_entries: list[bytes] = self._connection.try_once(
            "filter_guest_blobs", entries=entries, delay_ms=delay_ms
        )
        return own_entries

    def _free_orphans(self, store_id: bytes) -> None:
        """Free the blobs that have no entry in Redis, as after a fail-over that lost writes.

        Recent blobs are skipped, because during a fail-over this connection may reach a stale
        server.
        """
        url = self._blobs.storage_url
        assert url is not None
        storage = self._blobs.resolve_storage(url, store_id)
        role = self._ownership.get_role(storage)
        if role is Role.GUEST:
            advice = (
                "This Redis is a copy, so it deletes none of the original's payloads. If the "
                f"original no longer exists, remove {storage.url}/{OWNER_LEASE}."
            )
            log("storage_owned_by_another_redis", logging.WARNING, advice=advice)
        if role is not Role.OWNER or self._ownership.has_guest(storage):
            return
        old_blob_ids = storage.list_blobs_older_than(time.time() - self._interval_seconds)
        ids = filter(BLOB_ID.fullmatch, old_blob_ids)
        while page := set(islice(ids, IDS_PER_CALL)):
            if orphan_count := self._connection.try_once("free_orphans", ids=list(page), url=url):
                log("orphans_found", logging.WARNING, n_blobs=orphan_count)

    def _rewrite_aof(self) -> bool:
        """Rewrite the AOF and the snapshot, if enabled. Return whether that succeeded."""
        redis = self._connection.redis
        try:
            if redis.info("persistence").get("aof_enabled"):
                redis.bgrewriteaof()
                self._wait_for_background_save("aof_last_bgrewrite_status")
            if self._has_snapshots():
                redis.bgsave()
                self._wait_for_background_save("rdb_last_bgsave_status")
        except ResponseError:
            reason = "Redis did not rewrite its log or its snapshot."
            log("erasure_delayed", logging.WARNING, reason=reason)
            return False
        return True

    def _has_snapshots(self) -> bool:
        """Return whether Redis saves snapshots, which can keep deleted data for an hour."""
        with suppress(ResponseError):
            return bool(self._connection.redis.config_get("save").get("save"))
        return False

    def _wait_for_background_save(self, status_field: str) -> None:
        while True:
            state = self._connection.redis.info("persistence")
            if not any(state[field] for field in BUSY_FIELDS):
                break
            time.sleep(REWRITE_POLL_SECONDS)
        if state[status_field] != "ok":
            raise ResponseError
