"""Runs a job's task: reads its payloads, and returns the handles of its staged outputs."""

from exemplar_core import Progress
from exemplar_jobs.blob_storage.directory import is_mapped
from exemplar_jobs.formats import Bytes
from exemplar_jobs.redis_store.connection import Connection
from exemplar_jobs.redis_store.payloads import WorkerPayloads
from exemplar_jobs.redis_store.records import Claim, Handle
from exemplar_worker.tasks import Context, import_task

MAX_CACHED_BYTES = 256 * 1024**2


class Dispatcher:
    def __init__(self, url: str, storage_url: str | None) -> None:
        self._payloads = WorkerPayloads(Connection(url), storage_url)
        # Consecutive jobs often share a dataset, so it is cached. A mapped file is not: it is cheap
        # to map again, and must be verified again.
        self._cache: dict[Handle, Bytes] = {}

    @property
    def has_cached_dataset(self) -> bool:
        return bool(self._cache)

    def clear_cache(self) -> None:
        self._cache = {}

    def run(self, claim: Claim, progress: Progress, memory_bytes: int) -> dict[str, Handle]:
        progress("loading", None, None)
        context = Context(claim.header, self._read_payloads(claim.payloads), progress, memory_bytes)
        outputs = import_task(claim.kind)(context)
        return {name: self._payloads.stage(parts) for name, parts in outputs.items()}

    def _read_payloads(self, payloads: dict[str, Handle]) -> dict[str, Bytes]:
        dataset = payloads.get("dataset")
        if dataset not in self._cache:
            self.clear_cache()
        inputs = {
            name: self._cache.get(handle) or self._payloads.read(handle)
            for name, handle in payloads.items()
        }
        if (
            dataset
            and not is_mapped(inputs["dataset"])
            and len(inputs["dataset"]) <= MAX_CACHED_BYTES
        ):
            self._cache = {dataset: inputs["dataset"]}
        return inputs
