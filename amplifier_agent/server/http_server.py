"""The listening socket, and a thread for each connection."""

import errno
import resource
import socket
import socketserver
import sys
import threading
from contextlib import suppress
from typing import Any

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import dumps
from amplifier_agent.server.access import is_loopback_address
from amplifier_agent.server.errors import HttpError
from amplifier_agent.server.log import log
from amplifier_agent.server.settings import DEFAULT_KEY, KEY_VARIABLE, ServerSettings

MAX_CONNECTIONS = 1024
_OPEN_FILES = 8192  # For that many connections, and the pipes and files of their turns.


class HttpServer(socketserver.ThreadingTCPServer):
    """Not `HTTPServer`, which would ask DNS for this machine's name."""

    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, settings: ServerSettings) -> None:
        """Binds the port. Connections are accepted after `server_activate`."""
        self._slots = threading.BoundedSemaphore(MAX_CONNECTIONS)
        _allow_open_files()
        try:
            self.address_family, address = _resolve(settings)
            super().__init__(address, socketserver.BaseRequestHandler, bind_and_activate=False)
            self.server_bind()
        except (OSError, UnicodeError) as error:
            in_use = getattr(error, "errno", None) == errno.EADDRINUSE
            reason = getattr(error, "strerror", None) or error
            raise AgentError(
                "runtime",
                f"Cannot listen on {settings.host} port {settings.port}: {reason}.",
                "Choose another --port, or see `amplifier-agent serve status`."
                if in_use
                else "Check --bind and --port.",
            ) from error

    @property
    def port(self) -> int:
        return int(self.socket.getsockname()[1])

    def verify_request(self, request: Any, client_address: Any) -> bool:
        if self._slots.acquire(blocking=False):
            return True
        with suppress(OSError):
            request.send(_too_many_connections(), socket.MSG_DONTWAIT)
        return False

    def process_request(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request(request, client_address)
        except RuntimeError:  # The system has no thread left for us.
            self._slots.release()
            raise

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._slots.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.error(f"A connection from {client_address[0]} failed: {sys.exc_info()[1]!r}")


def _resolve(settings: ServerSettings) -> tuple[socket.AddressFamily, Any]:
    found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
    family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    if settings.api_key == DEFAULT_KEY and not is_loopback_address(str(address[0])):
        raise AgentError(
            "argv_api_key_unsafe",
            f"The default key is public, so anyone who reaches {settings.host} could run commands.",
            f"Set {KEY_VARIABLE} to a secret of your own.",
        )
    return family, address


def _allow_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _too_many_connections() -> bytes:
    message = f"{MAX_CONNECTIONS} connections are open, which is the limit. Try again shortly."
    body = dumps(HttpError(503, "too_many_connections", message).body)
    head = "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\n"
    framing = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
    return f"{head}{framing}\r\n{body}".encode()
