"""gzip for request and response bodies, in bounded steps outside the event loop."""

import asyncio
import re
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

from isal import isal_zlib
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from exemplar_jobs.schemas import ProblemError
from exemplar_jobs.schemas.problems import quote

GZIP_ENCODINGS = ("gzip", "x-gzip")
# Most clients accept gzip by default, so speed matters most. ISA-L at this level matches the ratio
# of zlib's fastest level in under a third of the time.
COMPRESSION_LEVEL = 1
# A smaller response fits in a few packets uncompressed.
MIN_COMPRESSED_BODY_BYTES = 4 * 1024
# Up to here, compressing costs the event loop little more than handing it to a thread would.
ON_LOOP_BYTES = 64 * 1024
# Maximum uncompressed bytes per step. A client decompresses one step while the next is compressed.
STEP_BYTES = 512 * 1024
# A gzip stream may have several members. Each costs a step, so their number is limited by size.
BASE_MEMBER_LIMIT, BYTES_PER_MEMBER = 1000, 1024

_GZIP_FORMAT = 16 + isal_zlib.MAX_WBITS
_TEXT_TYPE = re.compile(r"text/|application/([\w.]+\+)?(json|javascript)")
_ZERO_QUALITY = re.compile(r"q=0(\.0*)?")
# A dedicated pool, so that compression never delays parsing.
_threads = ThreadPoolExecutor(2, "gzip")


def is_gzipped(headers: Headers) -> bool:
    """Return whether `headers` declare a gzip body. Raise a 415 for any other encoding."""
    header_value = ", ".join(headers.getlist("content-encoding"))
    codings = [name for name in re.findall(r"[^\s,]+", header_value.lower()) if name != "identity"]
    if len(codings) > 1 or (codings and codings[0] not in GZIP_ENCODINGS):
        detail = (
            f"The Content-Encoding is {quote(header_value)}. Send the body plain, or gzipped once."
        )
        raise ProblemError(415, "unsupported_encoding", detail)
    return bool(codings)


class Inflater:
    """Decompresses one body lazily, at most STEP_BYTES at a time."""

    def __init__(self) -> None:
        self._member = isal_zlib.decompressobj(_GZIP_FORMAT)
        self._member_count = 1
        self.size = 0

    async def feed(self, compressed: bytes) -> AsyncIterator[bytes]:
        is_drained = False
        while compressed or not is_drained:
            if self._member.eof:
                self._start_member()
            try:
                decompressed = await asyncio.wrap_future(
                    _threads.submit(self._member.decompress, compressed, STEP_BYTES)
                )
            except isal_zlib.error:  # type: ignore[misc]
                raise _make_gzip_error("is damaged or is not gzip") from None
            has_ended = self._member.eof
            compressed = self._member.unused_data if has_ended else self._member.unconsumed_tail
            is_drained = has_ended or len(decompressed) < STEP_BYTES
            self.size += len(decompressed)
            if decompressed:
                yield decompressed

    def finish(self) -> None:
        if not self._member.eof:
            raise _make_gzip_error("is cut short")

    def _start_member(self) -> None:
        self._member = isal_zlib.decompressobj(_GZIP_FORMAT)
        self._member_count += 1
        if self._member_count > BASE_MEMBER_LIMIT + self.size // BYTES_PER_MEMBER:
            raise _make_gzip_error("is a long run of tiny gzip files; compress it as one")


def _make_gzip_error(reason: str) -> ProblemError:
    return ProblemError(
        400, "invalid_gzip", f"The Content-Encoding is gzip, but the body {reason}."
    )


def accepts_gzip(headers: Headers) -> bool:
    is_accepted = {}
    for entry in ",".join(headers.getlist("accept-encoding")).lower().split(","):
        name, _, quality = entry.partition(";")
        is_accepted[name.strip()] = not _ZERO_QUALITY.fullmatch(quality.strip())
    return next(
        (is_accepted[name] for name in (*GZIP_ENCODINGS, "*") if name in is_accepted), False
    )


class GzipMiddleware:
    """Compresses responses. Starlette's middleware requires zlib and ignores `gzip;q=0`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, _GzipResponder(scope, send).send)


class _GzipResponder:
    """Delays a text response's headers until its first body part determines the encoding."""

    def __init__(self, scope: Scope, send: Send) -> None:
        self._scope, self._send = scope, send
        self._start: Message | None = None
        self._compressor: isal_zlib.Compress | None = None

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start" and _is_compressible(message):
            self._start = message
            return
        if start := self._start:
            self._start = None
            self._choose_encoding(MutableHeaders(scope=start), len(message.get("body", b"")))
            await self._send(start)
        if self._compressor:
            await self._send_compressed(self._compressor, message)
        else:
            await self._send(message)

    def _choose_encoding(self, headers: MutableHeaders, first_bytes: int) -> None:
        if int(headers.get("content-length", first_bytes)) < MIN_COMPRESSED_BODY_BYTES:
            return
        headers.add_vary_header("Accept-Encoding")
        if accepts_gzip(Headers(scope=self._scope)):
            headers["Content-Encoding"] = "gzip"
            del headers["Content-Length"]
            self._compressor = isal_zlib.compressobj(COMPRESSION_LEVEL, wbits=_GZIP_FORMAT)

    async def _send_compressed(self, compressor: isal_zlib.Compress, message: Message) -> None:
        body, compressed = memoryview(message.get("body", b"")), b""
        for offset in range(0, len(body), STEP_BYTES):
            if compressed:
                await self._send({**message, "body": compressed, "more_body": True})
            step = body[offset : offset + STEP_BYTES]
            if len(body) <= ON_LOOP_BYTES:
                compressed = compressor.compress(step)
            else:
                compressed = await asyncio.wrap_future(_threads.submit(compressor.compress, step))
        if not message.get("more_body"):
            compressed += compressor.flush()
        await self._send({**message, "body": compressed})


def _is_compressible(start: Message) -> bool:
    """Return whether the response is text and not a range, whose offsets are uncompressed."""
    headers = Headers(raw=start.get("headers", []))
    return start["status"] != 206 and bool(_TEXT_TYPE.match(headers.get("content-type", "")))
