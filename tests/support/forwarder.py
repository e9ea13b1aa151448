"""A TCP proxy whose target can change, which simulates the failover of a managed Redis."""

import socket
import socketserver
import threading
from contextlib import suppress


class Forwarder(socketserver.ThreadingTCPServer):
    """New connections go to `target_port`. Open connections keep their target."""

    daemon_threads = True

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), None)
        self.target_port, self.port = target_port, self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, _):
        with socket.create_connection(("127.0.0.1", self.target_port)) as target:
            response_thread = threading.Thread(
                target=_relay_bytes, args=(target, request), daemon=True
            )
            response_thread.start()
            _relay_bytes(request, target)
            response_thread.join()


def _relay_bytes(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
