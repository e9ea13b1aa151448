"""Ignores the `Upgrade` header of requests.

Java's HTTP client offers HTTP/2 on every cleartext request. httptools treats everything after such
a request's headers as the new protocol, so uvicorn would lose the body.
"""

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class NoUpgradeProtocol(HttpToolsProtocol):
    """Parses such a request again, without its `Upgrade` header."""

    def data_received(self, data: bytes | memoryview) -> None:
        self._unset_keepalive_if_required()
        try:
            while data:
                data = self._feed_parser(data)
        except HttpParserError:
            self.send_400_response("Invalid HTTP request received.")

    def on_headers_complete(self) -> None:
        if not self._offers_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self._offers_upgrade():
            super().on_message_complete()

    def _offers_upgrade(self) -> bool:
        return self.parser.should_upgrade() and any(name == b"upgrade" for name, _ in self.headers)

    def _feed_parser(self, data: bytes | memoryview) -> bytes:
        """Feed `data` to the parser, and return the bytes that remain to be parsed."""
        try:
            self.parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            if self._offers_upgrade():
                head, head_end = self._build_head_without_upgrade(), int(upgrade.args[0])
                # The old parser accepts no data after a request with `Connection: close`.
                self.parser = HttpRequestParser(self)
                return head + data[head_end:]
        return b""

    def _build_head_without_upgrade(self) -> bytes:
        version = self.parser.get_http_version().encode()
        start = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)
        fields = [b"%b: %b" % field for field in self.headers if field[0] != b"upgrade"]
        return b"\r\n".join([start, *fields, b"", b""])
