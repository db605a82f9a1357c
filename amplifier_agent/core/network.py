"""Cancellable keep-alive HTTP on `http.client`, for model requests.

Everything else uses `core.http.HttpClient`, which adds httpx's redirects and cookies but takes
three times as long to import. Both follow `core.network_policy`.
"""

import http.client
import io
import select
import socket
import ssl
import threading
import time
from binascii import b2a_base64
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar
from urllib.parse import SplitResult, quote, unquote

from amplifier_agent import __version__
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import Cancelled
from amplifier_agent.core.network_policy import (
    NetworkConfigError,
    TrustStore,
    parse_proxy,
    parse_url,
    port_of,
)
from amplifier_agent.core.network_policy import proxy_for as proxy_for
from amplifier_agent.core.network_policy import shown_url as shown_url

USER_AGENT = f"amplifier-agent/{__version__}"
CONNECT_SECONDS = 20

_MAX_IDLE_CONNECTIONS = 20
_MAX_IDLE_SECONDS = 180  # After this, a NAT or firewall may have dropped it without a word.
_DRAIN_SECONDS = 0.5
_READ_BYTES = 1 << 16
_IO_ERRORS = (OSError, http.client.HTTPException)

T = TypeVar("T")


class NetworkError(Exception):
    """A request got no complete response. The message quotes no header."""

    def __init__(self, message: str, retryable: bool = True) -> None:
        super().__init__(message)
        self.retryable = retryable


def shut_down(sock: socket.socket) -> None:
    """Wake a thread that is blocked on `sock`; closing it would not."""
    with suppress(OSError):
        socket.socket.shutdown(sock, socket.SHUT_RDWR)


def is_web_address(text: str) -> bool:
    """httpx also accepts a URL without a host, and a port that the resolver would wrap around."""
    import httpx

    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text)
        return url.scheme in ("http", "https") and bool(url.host) and 0 <= (url.port or 0) < 65_536
    return False


def run_detached(
    function: Callable[[], T], cancel: CancelToken, discard: Callable[[T], object] | None = None
) -> T:
    """Call `function` on another thread. If cancelled, raise at once and let it finish alone.

    `discard` then gets its result, on either thread and possibly twice.
    """
    # `put` takes no lock that a signal handler could find held.
    outcomes: SimpleQueue[tuple[T] | Exception | None] = SimpleQueue()

    def work() -> None:
        try:
            outcomes.put((result := function(),))
        except Exception as error:
            outcomes.put(error)
        else:
            if discard and cancel.cancelled:
                discard(result)

    with cancel.on_cancel(lambda: outcomes.put(None)):
        threading.Thread(target=work, daemon=True).start()
        outcome = outcomes.get()
    if outcome is None or cancel.cancelled:
        if discard and isinstance(outcome, tuple):
            discard(outcome[0])
        raise Cancelled
    if isinstance(outcome, Exception):
        raise outcome
    return outcome[0]


class _Route(NamedTuple):
    """Requests with the same route can share a connection."""

    tls: bool
    host: str
    port: int
    proxy: SplitResult | None


class _Connection(http.client.HTTPConnection):
    """HTTP over a stream that is already open. `socket` is the one that carries the stream."""

    auto_open = 0

    def __init__(self, stream: "socket.socket | _NestedTls") -> None:
        super().__init__("")
        self.sock: Any = stream
        self.socket = stream.outer if isinstance(stream, _NestedTls) else stream
        self.last_used = time.monotonic()

    @property
    def is_stale(self) -> bool:
        """An idle connection is readable only once the server has closed it."""
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        return bool(poller.poll(0)) or time.monotonic() - self.last_used > _MAX_IDLE_SECONDS

    def send_request(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None
    ) -> http.client.HTTPResponse:
        # A server may answer, with 413 for one, and close before it has read the whole body.
        with suppress(ConnectionError, ssl.SSLError):
            self.request(method, target, body, headers)
        response = self.getresponse()
        while response.status < 200:  # `http.client` skips only 100 Continue.
            response.headers = None  # type: ignore[assignment]
            response.begin()
        return response


class Response:
    def __init__(self, raw: http.client.HTTPResponse, sock: socket.socket) -> None:
        self.status = raw.status
        self.headers = {name.lower(): value for name, value in raw.getheaders()}
        self._raw = raw
        self._socket = sock
        self._timeout = sock.gettimeout()
        self._is_complete = False

    @property
    def is_reusable(self) -> bool:
        return self._is_complete and not self._raw.will_close

    def chunks(self) -> Iterator[bytes]:
        """The body, as it arrives. Raises `NetworkError`."""
        try:
            while chunk := self._raw.read1(_READ_BYTES):
                yield chunk
        except _IO_ERRORS as error:
            raise _transfer_error(error, self._timeout) from None
        if self._raw.length:
            raise NetworkError("the connection closed before the end of the response")
        self._is_complete = True

    def drain(self) -> None:
        """Discard the rest of the body so that the connection can be reused, but wait little."""
        if self._is_complete or self._raw.will_close:
            return
        deadline = time.monotonic() + _DRAIN_SECONDS
        self._socket.settimeout(_DRAIN_SECONDS)
        with suppress(NetworkError):
            for _ in self.chunks():
                if time.monotonic() > deadline:
                    return


class Network:
    """A pool of connections that any number of threads and turns can share."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._trust = TrustStore(env)
        self._idle: list[tuple[_Route, _Connection]] = []
        self._is_closed = False
        self._lock = threading.Lock()

    def __enter__(self) -> "Network":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            while self._idle:
                self._idle.pop()[1].close()

    @contextmanager
    def request(
        self,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        idle_seconds: float,
        cancel: CancelToken,
    ) -> Iterator[Response]:
        """POST `body`, or GET if it is None. Header names are in lower case.

        Raises `NetworkError`, `NetworkConfigError` or `Cancelled`. Cancelling ends any wait at
        once, and closes only this request's connection.
        """
        route, target, headers = self._prepare(url, headers)
        method = "GET" if body is None else "POST"
        idle = self._take_idle(route)
        while True:
            connection = idle or self._connect(route, cancel)
            response = None
            try:
                with cancel.on_cancel(partial(shut_down, connection.socket)):
                    connection.socket.settimeout(idle_seconds)
                    try:
                        raw = connection.send_request(method, target, headers, body)
                    except _IO_ERRORS as error:
                        if idle and isinstance(error, ConnectionError | ssl.SSLError):
                            idle = None  # The server closed it just as we took it.
                            continue
                        raise _transfer_error(error, idle_seconds) from None
                    with raw:
                        yield (response := Response(raw, connection.socket))
                return
            except Exception:
                cancel.check()
                raise
            finally:
                # Checked after the callback is removed, so it cannot hit the next request.
                if response and response.is_reusable and not cancel.cancelled:
                    self._put_idle(route, connection)
                else:
                    connection.close()

    def _prepare(self, url: str, given: Mapping[str, str]) -> tuple[_Route, str, dict[str, str]]:
        parts, proxy = parse_url(url), proxy_for(url, self._env)
        host = _ascii_host(parts)
        route = _Route(
            parts.scheme == "https", host, port_of(parts), parse_proxy(proxy) if proxy else None
        )
        authority = _authority(host, parts.port)
        path = f"{parts.path or '/'}?{parts.query}".removesuffix("?")
        target = quote(path, safe="%/?:@!$&'()*+,;=[]")
        headers = {"host": authority, "user-agent": USER_AGENT, **given}
        headers |= _basic_auth("authorization", parts)
        if route.proxy and not route.tls:
            target = f"http://{authority}{target}"
            headers |= _basic_auth("proxy-authorization", route.proxy)
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            # `http.client` would quote the value, which may be a key.
            raise NetworkError("a request header holds a character that HTTP does not allow", False)
        return route, target, headers

    def _take_idle(self, route: _Route) -> _Connection | None:
        with self._lock:
            for entry in [entry for entry in reversed(self._idle) if entry[0] == route]:
                self._idle.remove(entry)
                if not entry[1].is_stale:
                    return entry[1]
                entry[1].close()
        return None

    def _put_idle(self, route: _Route, connection: _Connection) -> None:
        connection.last_used = time.monotonic()
        with self._lock:
            self._idle.append((route, connection))
            if self._is_closed or len(self._idle) > _MAX_IDLE_CONNECTIONS:
                self._idle.pop(0)[1].close()

    def _connect(self, route: _Route, cancel: CancelToken) -> _Connection:
        """On another thread, since nothing can interrupt a DNS lookup."""
        had_bundles = self._trust.has_bundles
        try:
            return run_detached(partial(self._open, route), cancel, discard=_Connection.close)
        except ssl.SSLCertVerificationError as error:
            if had_bundles:
                message = f"cannot verify the server's certificate ({error.verify_message})"
                raise NetworkError(message, retryable=False) from None
        except _IO_ERRORS as error:
            raise NetworkError(f"cannot connect ({_reason(error)})") from None
        self._trust.load_bundles()
        return self._connect(route, cancel)

    def _open(self, route: _Route) -> _Connection:
        proxy = route.proxy
        host, port = (_ascii_host(proxy), port_of(proxy)) if proxy else (route.host, route.port)
        uses_tls = route.tls or (proxy is not None and proxy.scheme == "https")
        context = self._trust.context() if uses_tls else None
        sock = socket.create_connection((host, port), CONNECT_SECONDS)
        try:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            if context and proxy and proxy.scheme == "https":
                sock = context.wrap_socket(sock, server_hostname=host)
            if not (context and route.tls):
                return _Connection(sock)
            if proxy:
                _open_tunnel(sock, _authority(route.host, route.port), proxy)
            if isinstance(sock, ssl.SSLSocket):
                return _Connection(_NestedTls(sock, context, route.host))
            return _Connection(context.wrap_socket(sock, server_hostname=route.host))
        except BaseException:
            sock.close()
            raise


def _open_tunnel(sock: socket.socket, authority: str, proxy: SplitResult) -> None:
    headers = {"host": authority, **_basic_auth("proxy-authorization", proxy)}
    lines = [f"CONNECT {authority} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items())]
    sock.sendall("\r\n".join([*lines, "", ""]).encode())
    with http.client.HTTPResponse(sock, method="CONNECT") as response:
        response.begin()
    if response.status >= 300:
        message = f"the proxy answered {response.status} {response.reason}"
        raise NetworkError(message, retryable=response.status not in (403, 407))


class _NestedTls:
    """TLS to a server inside TLS to a proxy, which `ssl.SSLSocket` cannot do."""

    def __init__(self, outer: ssl.SSLSocket, context: ssl.SSLContext, host: str) -> None:
        self.outer = outer
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self._run(self._tls.do_handshake)

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._run(partial(self._tls.write, rest[:_READ_BYTES])) :]

    def recv_into(self, buffer: memoryview) -> int:
        try:
            data = self._run(partial(self._tls.read, len(buffer)))
        except ssl.SSLEOFError:  # Many servers close without TLS's own goodbye.
            return 0
        buffer[: len(data)] = data
        return len(data)

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(_NestedTlsReader(self))

    def close(self) -> None:
        self.outer.close()

    def _run(self, operation: Callable[[], T]) -> T:
        while True:
            try:
                result = operation()
            except ssl.SSLWantReadError:
                self.outer.sendall(self._outgoing.read())
                if data := self.outer.recv(_READ_BYTES):
                    self._incoming.write(data)
                else:
                    self._incoming.write_eof()
            else:
                self.outer.sendall(self._outgoing.read())
                return result


class _NestedTlsReader(io.RawIOBase):
    """Like the file of a real socket, it keeps the socket open until the response has been read."""

    def __init__(self, stream: _NestedTls) -> None:
        self._stream = stream
        self._keep_open = stream.outer.makefile("rb", buffering=0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._stream.recv_into(buffer)

    def close(self) -> None:
        self._keep_open.close()
        super().close()


def _ascii_host(url: SplitResult) -> str:
    try:
        host = (url.hostname or "").encode("idna").decode()
    except UnicodeError:
        host = ""
    if not host or " " in host or not host.isprintable():
        raise NetworkConfigError(f"{url.hostname!r} is not a host name")
    return host


def _authority(host: str, port: int | None) -> str:
    name = f"[{host}]" if ":" in host else host
    return f"{name}:{port}" if port else name


def _basic_auth(header: str, url: SplitResult) -> dict[str, str]:
    if not (url.username or url.password):
        return {}
    login = unquote(f"{url.username}:{url.password or ''}").encode(errors="replace")
    return {header: f"Basic {b2a_base64(login, newline=False).decode()}"}


def _transfer_error(error: Exception, idle_seconds: float | None) -> NetworkError:
    if isinstance(error, TimeoutError):
        return NetworkError(f"the server sent nothing for {idle_seconds:g} s")
    return NetworkError(f"the connection failed ({_reason(error)})")


def _reason(error: Exception) -> str:
    return str(error).strip()[:200] or type(error).__name__
