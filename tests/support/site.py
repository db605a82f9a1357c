"""A web server on loopback, whose answers a test gives as a function."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Visit(NamedTuple):
    method: str
    path: str
    headers: object
    body: bytes


class Site:
    """`answer` takes a `Visit` and returns a `tests.support.model.Raw`."""

    def __init__(self, answer, tls=None):
        self.answer = answer
        self.visits = []
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.site = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def trickle(self, piece):
        """A body that never ends."""
        while not self.closing.wait(0.02):
            yield piece


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.site.visits.append(visit := Visit(self.command, self.path, self.headers, body))
        raw = self.server.site.answer(visit)
        with suppress(ConnectionError):
            self.send_response(raw.status)
            for name, value in (raw.headers or {}).items():
                self.send_header(name, value)
            self.end_headers()
            for piece in [raw.body] if isinstance(raw.body, bytes) else raw.body:
                self.wfile.write(piece)

    do_POST = do_DELETE = do_GET
