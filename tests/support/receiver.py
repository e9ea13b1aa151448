"""A webhook receiver on a loopback port, which records every request."""

import base64
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from standardwebhooks import Webhook

from tests.support.client import wait_until

SECRET = "whsec_" + base64.b64encode(b"known only to these tests").decode()


class ReceivedRequest(NamedTuple):
    path: str
    headers: dict
    body: bytes

    def verify_payload(self, secret=SECRET):
        return Webhook(secret).verify(self.body, self.headers)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver = self.server
        body = self.rfile.read(int(self.headers["content-length"]))
        # A killed sender may leave its request incomplete.
        if len(body) == int(self.headers["content-length"]):
            receiver.received.append(ReceivedRequest(self.path, dict(self.headers), body))
        with suppress(OSError):
            receiver.answer(self)

    def reply(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def keep_sending(self, piece, pause):
        """Write `piece` every `pause` seconds until the client disconnects."""
        while True:
            self.wfile.write(piece)
            time.sleep(pause)

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """`answer` is called with each request's handler to send the response."""

    request_queue_size = 256

    def __init__(self, answer=lambda request: request.reply(204), tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.received = answer, []
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def get_requests_for(self, subject):
        """Return the recorded requests for `subject`, a job or a batch."""
        id_prefix = b'"data":{"id":"%b"' % subject["id"].encode()
        return [request for request in self.received if id_prefix in request.body]

    def wait_for_requests(self, subject, count=1):
        return wait_until(
            lambda: len(requests := self.get_requests_for(subject)) >= count and requests, 60
        )
