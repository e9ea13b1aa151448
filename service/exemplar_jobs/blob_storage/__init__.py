"""Storage backends for large payloads: a directory or an S3 bucket.

A backend only transfers bytes. `redis_store.payloads` verifies them and counts references.
"""

from functools import cache

from exemplar_jobs.blob_storage.directory import Directory
from exemplar_jobs.blob_storage.interface import Storage
from exemplar_jobs.runtime.disks import parse_directory_url


@cache
def open_storage(url: str, store_id: str) -> Storage:
    """Return the storage at `url`, namespaced by `store_id` so that stores share no blobs."""
    if (path := parse_directory_url(url)) is not None:
        return Directory(path / store_id)
    # Imported lazily, because the S3 client is slow to load.
    from exemplar_jobs.blob_storage.bucket import Bucket

    return Bucket(f"{url.rstrip('/')}/{store_id}")
