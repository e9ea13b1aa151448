"""The listening socket, which is private unless the operator says otherwise."""

import ipaddress
import socket

from exemplar_jobs.runtime.errors import SetupError
from exemplar_jobs.runtime.settings import Settings

BACKLOG = 2048


def create_listener(settings: Settings) -> socket.socket:
    bind_address = f"{settings.host}, port {settings.port}"
    try:
        candidates = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        # IPv4 first, as clients that are given a name with both kinds of address try both.
        family, _, _, _, address = min(candidates, key=lambda entry: entry[0])
        is_private = _is_loopback(str(address[0])) or _is_published_on_loopback(settings)
        # root_path declares a proxy, which may forward requests without any identifying header.
        is_exposed = not is_private or settings.root_path
        if is_exposed and not (settings.api_keys or settings.allow_unauthenticated):
            proxy = f"the proxy for EXEMPLAR_ROOT_PATH={settings.root_path}"
            exposed = proxy if is_private else settings.published_as or bind_address
            raise SetupError(
                f"Anyone who can reach {exposed} could read and delete every job. "
                "Set EXEMPLAR_API_KEYS, or EXEMPLAR_ALLOW_UNAUTHENTICATED=true to accept that."
            )
        return socket.create_server(address, family=family, backlog=BACKLOG)
    except OSError as error:
        raise SetupError(f"Cannot listen on {bind_address}: {error.strerror}") from None


def _is_published_on_loopback(settings: Settings) -> bool:
    """Return whether Docker's ADDRESS:PORT:PORT in `published_as` has a loopback address."""
    return _is_loopback((settings.published_as or "").rsplit(":", 2)[0].strip("[]"))


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def get_local_url(listener: socket.socket) -> str:
    """Return the URL at which a local client reaches `listener`."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
