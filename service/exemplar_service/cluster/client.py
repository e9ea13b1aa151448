"""The command's HTTP client."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import httpx
import msgspec

from exemplar_service.cluster.errors import CommandError, ExitCode, format_problem

CHUNK_BYTES = 1024**2
POLL_SECONDS = 0.25
# Well below common proxy timeouts.
LONG_POLL_SECONDS = 20
# Long enough for a service to restart, which loses no job.
RETRY_TIMEOUT_SECONDS = 60
RETRYABLE_STATUSES = (429, 502, 503, 504)
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


class ServiceClient:
    def __init__(self, url: str, key: str | None) -> None:
        self._url = url if "://" in url else f"http://{url}"
        try:
            address = httpx.URL(self._url)
            is_local = address.host in LOOPBACK_HOSTS
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            # On loopback, gzip only costs time.
            headers["Accept-Encoding"] = "identity" if is_local else "gzip"
            self._http = httpx.Client(
                base_url=address,
                headers=headers,
                timeout=httpx.Timeout(600, connect=10),
                trust_env=not is_local,
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise CommandError(ExitCode.BAD_INPUT, f"--url or --api-key: {error}") from None

    def close(self) -> None:
        self._http.close()

    def get_limits(self) -> dict[str, Any]:
        """Fetch the limits. This also verifies the URL and API key before a long upload."""
        response = self._send_request("GET", "/v1/limits", retry_timeout=0)
        if "max_upload_bytes" not in response.text:
            raise self._make_unexpected_response_error(response)
        return dict(response.json())

    def upload_dataset(
        self, file: BinaryIO, options: dict[str, Any], report_progress: Callable[[int], None]
    ) -> dict[str, Any]:
        def read_chunks() -> Iterator[bytes]:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk
                report_progress(len(chunk))

        headers = {"Content-Type": "application/octet-stream"}
        query = options | {"wait": LONG_POLL_SECONDS}
        response = self._send_request(
            "POST",
            "/v1/datasets",
            retry_timeout=0,
            content=read_chunks(),
            params=query,
            headers=headers,
        )
        while response.status_code == 202:
            path = f"/v1/datasets/{response.json()['id']}"
            response = self._send_request("GET", path, params={"wait": LONG_POLL_SECONDS})
        return dict(response.json())

    def submit_job(self, request: dict[str, Any]) -> dict[str, Any]:
        headers = {"Idempotency-Key": str(uuid.uuid4())}
        return dict(self._send_request("POST", "/v1/jobs", json=request, headers=headers).json())

    def poll_job(self, job_id: str) -> dict[str, Any]:
        response = self._send_request("GET", f"/v1/jobs/{job_id}", params={"wait": POLL_SECONDS})
        return dict(msgspec.json.decode(response.content))

    def cancel_job(self, job_id: str) -> None:
        self._send_request("POST", f"/v1/jobs/{job_id}/cancel", retry_timeout=0, timeout=10)

    def delete_dataset(self, dataset_id: str) -> None:
        """Delete the dataset. Errors are ignored, since it expires anyway."""
        with suppress(CommandError):
            self._send_request("DELETE", f"/v1/datasets/{dataset_id}", retry_timeout=0, timeout=10)

    def fetch_output(self, job_id: str, name: str, **params: Any) -> bytes:
        path, query = f"/v1/jobs/{job_id}/{name}", {**params, "wait": LONG_POLL_SECONDS}
        while (response := self._send_request("GET", path, params=query)).status_code == 202:
            query["resume"] = response.json()["id"]
        return response.content

    def _send_request(
        self,
        method: str,
        path: str,
        retry_timeout: float = RETRY_TIMEOUT_SECONDS,
        **request_options: Any,
    ) -> httpx.Response:
        deadline = time.monotonic() + retry_timeout
        while True:
            try:
                response = self._http.request(method, path, **request_options)
                if response.is_success:
                    return response
                if response.status_code not in RETRYABLE_STATUSES or time.monotonic() >= deadline:
                    raise self._make_response_error(response)
            except httpx.TransportError as error:
                if time.monotonic() >= deadline:
                    message = f"No answer from {self._url} ({error}). Is `exemplar serve` running?"
                    raise CommandError(ExitCode.NO_SERVICE, message) from None
            time.sleep(1)

    def _make_response_error(self, response: httpx.Response) -> CommandError:
        if "problem+json" not in response.headers.get("Content-Type", ""):
            return self._make_unexpected_response_error(response)
        message = format_problem(response.json())
        if response.status_code == 401:
            message = "The service needs a valid key: set EXEMPLAR_API_KEY or --api-key."
        is_bad_input = response.status_code in (400, 413, 422)
        return CommandError(ExitCode.BAD_INPUT if is_bad_input else ExitCode.NO_SERVICE, message)

    def _make_unexpected_response_error(self, response: httpx.Response) -> CommandError:
        message = f"{self._url} does not answer as Exemplar does (HTTP {response.status_code})."
        if response.status_code == 413:
            message = f"A proxy at {self._url} refuses a body of this size (HTTP 413)."
        elif response.status_code in RETRYABLE_STATUSES:
            message = f"A proxy at {self._url} got no answer (HTTP {response.status_code})."
        return CommandError(ExitCode.NO_SERVICE, message)
