"""Blobs in an S3 bucket, one object per chunk.

Multipart uploads are avoided, because an interrupted one leaves parts that listings do not show.
"""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from exemplar_jobs.blob_storage.interface import StorageUnavailableError
from exemplar_jobs.formats import Bytes

# Transient errors are retried here. In a longer outage the API returns 503 and workers retry.
MAX_RETRIES = 3
RETRY_TIMEOUT = timedelta(seconds=5)
PROBE_PATH = "probe/0"
# Writes and readiness checks within this time share one probe of the permissions.
PROBE_VALID_SECONDS = 10
# S3 error codes and their causes. The first pattern that matches the client's message is used.
CAUSE_BY_PATTERN = {
    "NoSuchBucket": "does not exist",
    "PermanentRedirect|redirect without LOCATION|AuthorizationHeaderMalformed"
    "|IllegalLocationConstraint|InvalidRegion": "is in another region than AWS_REGION names",
    "ExpiredToken|TokenRefreshRequired": "refuses the credentials, as their token has expired",
    "InvalidToken": "refuses the credentials' session token (AWS_SESSION_TOKEN)",
    "InvalidAccessKeyId|SignatureDoesNotMatch": "refuses the credentials",
    "RequestTimeTooSkewed": "refuses requests, as this machine's clock differs from its own",
}


class Bucket:
    """Its credentials, region and endpoint come from the usual `AWS_` variables."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._probe_valid_until = 0.0
        names = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
        allows_http = any(os.environ.get(name, "").startswith("http://") for name in names)
        with self._translate_errors("open"):
            self._objects = S3Store.from_url(
                url,
                client_options={"allow_http": allows_http},
                retry_config={"max_retries": MAX_RETRIES, "retry_timeout": RETRY_TIMEOUT},
            )

    def get_inode(self) -> None:
        return None

    def check_access(self) -> None:
        self._probe_permissions()
        self.read("absent", 0)

    def write(self, blob_id: str, index: int, pieces: Sequence[Bytes]) -> None:
        """Store one chunk, after checking that it could also be deleted."""
        self._probe_permissions()
        with self._translate_errors("put"):
            self._objects.put(f"{blob_id}/{index}", b"".join(pieces), use_multipart=False)

    def sync(self, blob_id: str) -> None:
        """Do nothing: S3 makes an object durable before it responds."""

    def read(self, blob_id: str, index: int) -> Bytes:
        with self._translate_errors("get"):
            try:
                return memoryview(self._objects.get(f"{blob_id}/{index}").bytes())
            except FileNotFoundError as error:
                # Any other 404 is of a missing bucket, or from a proxy in front of it.
                if "NoSuchKey" not in str(error):
                    raise
                return b""

    def delete(self, blob_id: str) -> None:
        with self._translate_errors("list"):
            paths = [entry["path"] for page in self._objects.list(blob_id) for entry in page]
        with self._translate_errors("delete"):
            self._objects.delete(paths)

    def list_blobs_older_than(self, timestamp: float) -> Iterator[str]:
        with self._translate_errors("list"):
            for page in self._objects.list():
                for entry in page:
                    if entry["last_modified"].timestamp() < timestamp:
                        yield entry["path"].partition("/")[0]

    def _probe_permissions(self) -> None:
        """Put, list and delete an empty object."""
        if time.monotonic() < self._probe_valid_until:
            return
        with self._translate_errors("put"):
            version = self._objects.put(PROBE_PATH, b"", use_multipart=False)["version"]
        self.delete(PROBE_PATH.partition("/")[0])
        # While versioning is suspended, new objects have the version "null".
        if version not in (None, "", "null"):
            raise self._build_error(
                "has versioning enabled, so deleted data would stay in it. Suspend its versioning"
            )
        self._probe_valid_until = time.monotonic() + PROBE_VALID_SECONDS

    @contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            raise self._build_error(_describe_cause(error, action)) from error

    def _build_error(self, cause: str) -> StorageUnavailableError:
        return StorageUnavailableError(
            f"The payloads' bucket {self.url.rpartition('/')[0]} {cause}."
        )


def _describe_cause(error: Exception, action: str) -> str:
    """Return the cause of `error`, omitting its message, which has addresses and signatures."""
    message = str(error)
    for pattern, cause in CAUSE_BY_PATTERN.items():
        if re.search(pattern, message):
            return cause
    if isinstance(error, UnauthenticatedError):
        return "refuses the credentials"
    if isinstance(error, PermissionDeniedError) or "AccessDenied" in message:
        return f"denies these credentials the permission to {action} objects"
    if code := re.search(r"<Code>(\w{1,64})</Code>", message):
        return f"answers a request to {action} objects with the error {code[1]}"
    return "cannot be reached"
