"""One HTTP/1.1 connection over a socket. h11 does the parsing and the framing."""

import re
import socket
from collections.abc import Iterable, Iterator
from http import HTTPStatus

import h11

from amplifier_agent.twin.sockets import splice

MAX_HEAD_BYTES = 256 << 10
MAX_HEADERS = 1000
_CHUNK = 1 << 18
# Clients often leave Host out of a CONNECT, which h11 accepts only from HTTP/1.0.
_CONNECT = re.compile(rb"\A(CONNECT \S+ HTTP/1\.)1")

Headers = list[tuple[bytes, bytes]]


def without(headers: Iterable[tuple[bytes, bytes]], *lowercase_names: bytes) -> Headers:
    return [pair for pair in headers if pair[0].lower() not in lowercase_names]


def replacing(headers: Headers, name: bytes, value: str) -> Headers:
    return [*without(headers, name.lower()), (name, value.encode())]


class HttpConnection:
    """Reading raises `h11.RemoteProtocolError` for a malformed, truncated or oversized message."""

    def __init__(self, connection: socket.socket, role: type[h11.CLIENT | h11.SERVER]) -> None:
        self.socket = connection
        self.state = h11.Connection(role, max_incomplete_event_size=MAX_HEAD_BYTES)
        self._is_head_request = False

    def _next_event(self) -> object:
        while (event := self.state.next_event()) is h11.NEED_DATA:
            data = self.socket.recv(_CHUNK)
            if self.state.their_state is h11.IDLE:
                data = _CONNECT.sub(rb"\g<1>0", data)
            self.state.receive_data(data)
        return event

    def read_request(self) -> h11.Request:
        if not isinstance(request := self._next_event(), h11.Request):
            raise ConnectionResetError("the client closed the connection")
        self._is_head_request = request.method == b"HEAD"
        _validate(request.headers)
        return request

    def read_response(self) -> h11.Response | h11.InformationalResponse:
        """The final response, or a 101. Other interim responses are skipped."""
        while isinstance(response := self._next_event(), h11.Response | h11.InformationalResponse):
            _validate(response.headers)
            if response.status_code == HTTPStatus.SWITCHING_PROTOCOLS or response.status_code > 199:
                return response
        raise ConnectionResetError("the server closed the connection")

    def read_body(self) -> Iterator[h11.Data | h11.EndOfMessage]:
        """The pieces of the body as they arrive, then its end with any trailers."""
        while isinstance(event := self._next_event(), h11.Data):
            yield event
        assert isinstance(event, h11.EndOfMessage)
        yield event

    def send(self, event: h11.Event) -> None:
        try:
            self.socket.sendall(self.state.send(event) or b"")
        except h11.LocalProtocolError as error:  # Such as a body that is longer than declared.
            raise ConnectionResetError(error) from error

    def start_reply(self, status: int, content_type: str, length: int) -> None:
        """Start a reply of our own, after which the connection closes."""
        fields = {"Content-Type": content_type, "Content-Length": length, "Connection": "close"}
        headers = [(name, str(value)) for name, value in fields.items()]
        reason = HTTPStatus(status).phrase
        self.send(h11.Response(status_code=status, reason=reason, headers=headers))

    def send_body(self, data: bytes) -> None:
        if not self._is_head_request:
            self.send(h11.Data(data=data))

    def reply(self, status: int, text: str, content_type: str = "text/plain") -> None:
        body = text.encode(errors="replace")
        self.start_reply(status, f"{content_type}; charset=utf-8", len(body))
        self.send_body(body)

    def accept_tunnel(self) -> None:
        for _ in self.read_body():
            pass
        self.send(h11.Response(status_code=200, reason="Connection established", headers=[]))

    def splice(self, peer: socket.socket, unread: bytes = b"") -> None:
        """Copy raw bytes both ways from now on. `unread` has already been received from `peer`."""
        peer.sendall(self.state.trailing_data[0])
        self.socket.sendall(unread)
        splice(self.socket, peer)


def _validate(received: Iterable[tuple[bytes, bytes]]) -> None:
    headers = list(received)
    size = sum(len(name) + len(value) + 4 for name, value in headers)
    if size > MAX_HEAD_BYTES or len(headers) > MAX_HEADERS:
        problem = f"the head exceeds {MAX_HEAD_BYTES >> 10} KiB or {MAX_HEADERS} headers"
        raise h11.RemoteProtocolError(problem)
    # The next hop might resolve this differently, which would allow request smuggling.
    if {b"content-length", b"transfer-encoding"} <= {name for name, _ in headers}:
        raise h11.RemoteProtocolError("the body's length is ambiguous")
