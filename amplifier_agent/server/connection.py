"""One client's connection: HTTP on `http.server`, with JSON errors and event streams."""

import io
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from amplifier_agent import __version__
from amplifier_agent.core.clock import Stopwatch
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import Json, dumps, loads
from amplifier_agent.core.text import one_line
from amplifier_agent.server.body import (
    READ_TIMEOUT_SECONDS,
    DeadlineReader,
    content_length,
    read_body,
)
from amplifier_agent.server.errors import HttpError
from amplifier_agent.server.log import log

IDLE_SECONDS = 75  # Longer than clients keep a connection, so that they are the ones to close it.
SEND_SECONDS = 30
_LINGER_SECONDS = 2


class Connection(BaseHTTPRequestHandler):
    """A subclass supplies `respond`, which responds or raises an `HttpError`."""

    protocol_version = "HTTP/1.1"
    default_request_version = "HTTP/1.0"  # With 0.9, an error would have no status line.
    disable_nagle_algorithm = True
    connection: socket.socket
    rfile: io.BufferedReader

    def respond(self) -> None:
        raise NotImplementedError

    def read_json(self) -> Any:
        length = content_length(self.headers)
        if self._expects_continue:
            self._send(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = read_body(self.rfile, length)
        self._unread_input = False
        try:
            return loads(body)
        except ValueError as error:
            raise HttpError(400, "invalid_json", f"The body is not valid JSON: {error}.") from None

    def send_json(
        self, body: Json, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        data = dumps(body).encode()
        framing = {"Content-Type": "application/json", "Content-Length": str(len(data))}
        self._send_head(status, {**framing, **(headers or {})})
        if self.command != "HEAD":
            self._send(data)

    def send_http_error(self, http_error: HttpError) -> None:
        log.debug(http_error)
        if http_error.status == 401:  # Unauthenticated clients may not hold a connection.
            self.close_connection = True
        self.send_json(http_error.body, http_error.status, http_error.headers)

    def start_events(self) -> None:
        headers = {
            "Content-Type": "text/event-stream",
            "Cache-Control": "no-cache",
            "X-Accel-Buffering": "no",  # Otherwise nginx buffers the events.
        }
        if self._supports_chunked:
            headers["Transfer-Encoding"] = "chunked"
        else:
            self.close_connection = True
        self._send_head(200, headers)

    def send_event(self, line: str, last: bool = False) -> None:
        data = f"{line}\n\n".encode()
        if self._supports_chunked:
            data = b"%x\r\n%s\r\n%s" % (len(data), data, b"0\r\n\r\n" if last else b"")
        self._send(data)

    def require_client(self) -> None:
        """Raises `ConnectionError` if the client has disconnected."""
        self.connection.setblocking(False)
        with suppress(BlockingIOError):
            if not self.connection.recv(1, socket.MSG_PEEK):
                raise ConnectionAbortedError

    # What follows is called by `http.server`.

    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self._reader = DeadlineReader(self.connection)
        self.rfile = io.BufferedReader(self._reader)

    def handle_one_request(self) -> None:
        self.close_connection = True
        self._unread_input = self._expects_continue = False
        if not self._request_arrives():
            return
        self.command, self.path, self.request_version = "", "", self.default_request_version
        self._unread_input, self._status, self._watch = True, 0, Stopwatch()
        try:
            self._serve_request()
        except OSError:
            self.close_connection = True
            self._log("the client hung up")
        else:
            self._log(str(self._status))
        self._reader.set_timeout(IDLE_SECONDS)

    def handle_expect_100(self) -> bool:
        self._expects_continue = True  # Sent only when the body is read.
        return True

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        raise HttpError(code, "invalid_http", one_line(message or HTTPStatus(code).phrase, 200))

    def finish(self) -> None:
        """Closing on unread input resets the connection, and the client might miss our answer."""
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)
            self.connection.settimeout(_LINGER_SECONDS)
            deadline = time.monotonic() + _LINGER_SECONDS
            while self._unread_input and time.monotonic() < deadline:
                self._unread_input = bool(self.connection.recv(1 << 16))
        super().finish()

    def version_string(self) -> str:
        return f"amplifier-agent/{__version__}"

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """We log a request at its end."""

    def _dispatch(self) -> None:
        length = self.headers.get("Content-Length", "0")
        self._unread_input = length != "0" or "Transfer-Encoding" in self.headers
        self.respond()

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _dispatch

    def _request_arrives(self) -> bool:
        with suppress(HttpError, OSError):
            if self.rfile.peek(1):
                self._reader.set_timeout(READ_TIMEOUT_SECONDS)
                return True
        return False

    def _serve_request(self) -> None:
        try:
            super().handle_one_request()
        except HttpError as http_error:
            self.send_http_error(http_error)
        except Exception as error:
            if self._status or isinstance(error, ConnectionError):
                raise
            message = AgentError.wrap(error).message
            log.error(message)
            self.send_http_error(HttpError(500, "internal", message))

    @property
    def _supports_chunked(self) -> bool:
        return self.request_version >= "HTTP/1.1"

    def _send_head(self, status: int, headers: Mapping[str, str]) -> None:
        self._status = status
        self.send_response(status)
        if self._unread_input or self.close_connection:
            self.send_header("Connection", "close")
        for name, value in headers.items():
            self.send_header(name, value)
        self.connection.settimeout(SEND_SECONDS)
        self.end_headers()

    def _send(self, data: bytes) -> None:
        self.connection.settimeout(SEND_SECONDS)
        try:
            self.connection.sendall(data)
        except TimeoutError:
            raise ConnectionAbortedError from None

    def _log(self, result: str) -> None:
        request = one_line(f"{self.command or ''} {self.path.partition('?')[0]}", 200)
        log.info(f"{self.client_address[0]} {request}: {result} ({self._watch.milliseconds} ms)")
