"""One webhook attempt: a signed POST, of whose response only the headers are read."""

import asyncio
import ssl
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from importlib.metadata import version

import httpx
from standardwebhooks import Webhook

from exemplar_jobs.redis_store.webhook_store import Delivery, get_message_id
from exemplar_jobs.runtime.errors import SetupError
from exemplar_jobs.runtime.settings import Settings
from exemplar_jobs.schemas import WebhookEvent
from exemplar_service.webhooks.retries import Failure
from exemplar_service.webhooks.signing import select_signing_secrets

OVERLOAD_STATUS_CODES = (429, 502, 503, 504)


class WebhookClient:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._timeout_seconds = settings.webhook_timeout_seconds
        self._user_agent = f"Exemplar/{version('exemplar')}"
        try:
            ssl_context = httpx.create_ssl_context()
        except OSError as error:
            reason = f"Cannot read the certificates for webhooks: {error.strerror}."
            raise SetupError(f"{reason} Check SSL_CERT_FILE.") from None
        # Unlike a client, a transport ignores redirects, proxies, cookies and .netrc.
        self._transport = httpx.AsyncHTTPTransport(
            verify=ssl_context, limits=httpx.Limits(max_connections=None)
        )

    async def post(self, delivery: Delivery, url: httpx.URL) -> Failure | None:
        try:
            # A total timeout, because a per-read timeout would allow an endless slow response.
            async with asyncio.timeout(self._timeout_seconds):
                response = await self._transport.handle_async_request(
                    self._build_signed_request(delivery, url)
                )
                await response.aclose()
        except TimeoutError:
            return Failure(f"The receiver did not answer within {self._timeout_seconds:g} s.")
        except (httpx.TransportError, OSError) as error:
            return Failure(_describe_transport_error(error))
        if response.is_success:
            return None
        note = ", and redirects are not followed" if response.is_redirect else ""
        is_gone = response.status_code == httpx.codes.GONE
        return Failure(
            f"The receiver answered {response.status_code}{note}.",
            is_final=is_gone,
            disables_url=is_gone,
            is_overload=response.status_code in OVERLOAD_STATUS_CODES,
            retry_after_seconds=_parse_retry_after(response.headers.get("retry-after", "")),
        )

    def _build_signed_request(self, delivery: Delivery, url: httpx.URL) -> httpx.Request:
        body = WebhookEvent.model_validate_json(delivery.event).model_dump_json(exclude_none=True)
        webhook_id, now = get_message_id(delivery.id), datetime.now(UTC).replace(microsecond=0)
        signers = map(Webhook, select_signing_secrets(self._settings, delivery))
        headers = {
            "content-type": "application/json",
            "user-agent": self._user_agent,
            "connection": "close",
            "webhook-id": webhook_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(signer.sign(webhook_id, now, body) for signer in signers),
        }
        return httpx.Request("POST", url, headers=headers, content=body)


def _describe_transport_error(error: BaseException) -> str:
    """Return a fixed description of `error`, whose message may quote the receiver."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    if cause:
        return "The receiver's certificate was not accepted."
    if isinstance(error, httpx.ConnectError):
        return "No connection to the receiver could be made."
    return "The receiver gave no valid HTTP answer."


def _parse_retry_after(retry_after: str) -> float:
    """Return the delay in seconds for `retry_after`, a number or a date, or 0 if it is invalid."""
    if retry_after.isascii() and retry_after.isdigit():
        return float(retry_after)
    with suppress(ValueError, TypeError, OverflowError):
        retry_at = parsedate_to_datetime(retry_after)
        # An HTTP date is in UTC, but its asctime format has no time zone.
        retry_at = retry_at.replace(tzinfo=retry_at.tzinfo or UTC)
        return (retry_at - datetime.now(UTC)).total_seconds()
    return 0
