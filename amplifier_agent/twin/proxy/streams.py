"""Reading HTTP messages off a socket, in bounded memory."""

import socket
from collections.abc import Iterator

from amplifier_agent.twin.proxy.messages import (
    MAX_HEAD_BYTES,
    BadMessage,
    Framing,
    own_head,
    parse_chunk_size,
)
from amplifier_agent.twin.sockets import set_nodelay, splice

_CHUNK = 1 << 18


class Stream:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.send = connection.sendall
        self._buffer = bytearray()
        set_nodelay(connection)

    def _line(self, limit: int) -> bytes:
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0 and len(self._buffer) <= limit:
            searched = len(self._buffer)
            if not (data := self.socket.recv(_CHUNK)):
                raise ConnectionResetError("the connection ended early")
            self._buffer += data
        if not 0 <= end < limit:
            raise BadMessage(f"the head is larger than {MAX_HEAD_BYTES >> 10} KiB")
        return self._take(end + 1)

    def _take(self, size: int) -> bytes:
        if not self._buffer:
            return self.socket.recv(min(size, _CHUNK))
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data

    def head(self) -> bytes:
        """The lines up to and with the next empty one."""
        head = bytearray()
        while True:
            head += (line := self._line(MAX_HEAD_BYTES - len(head)))
            if line in (b"\r\n", b"\n"):
                return bytes(head)

    def body(self, framing: Framing, framed: bool = True) -> Iterator[bytes]:
        """The body in pieces as they come: as it is on the wire, or else its content alone."""
        if framing == "until-close":
            yield from iter(lambda: self._take(_CHUNK), b"")
        elif framing != "chunked":
            yield from self._exactly(framing)
        else:
            while size := parse_chunk_size(self._line(MAX_HEAD_BYTES)):
                for piece in self._exactly(size):
                    yield b"%x\r\n%b\r\n" % (len(piece), piece) if framed else piece
                if self._line(MAX_HEAD_BYTES) != b"\r\n":
                    raise BadMessage("a chunk is longer than it said")
            trailers = self.head()
            if framed:
                yield b"0\r\n" + trailers

    def _exactly(self, size: int) -> Iterator[bytes]:
        while size:
            if not (data := self._take(size)):
                raise ConnectionResetError("the connection ended early")
            size -= len(data)
            yield data

    def reply(
        self, status: int, text: str, kind: str = "text/plain", bodiless: bool = False
    ) -> None:
        body = text.encode(errors="replace")
        self.send(
            own_head(status, f"{kind}; charset=utf-8", len(body)) + (b"" if bodiless else body)
        )

    def join(self, other: "Stream") -> None:
        """From here on, pass bytes both ways unread."""
        other.send(self._buffer)
        self.send(other._buffer)
        splice(self.socket, other.socket)
