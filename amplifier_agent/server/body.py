"""Reading a request within bounds of size and time."""

import io
import re
import socket
import time
from email.message import Message as Headers
from typing import Any

from amplifier_agent.server.errors import HttpError, invalid

MAX_BODY_BYTES = 32 << 20
READ_TIMEOUT_SECONDS = 10
MIN_BYTES_PER_SECOND = 8 << 10

_CHUNK_HEADER = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(;.*)?\r?\n")
_MAX_LINE = 1024


class DeadlineReader(io.RawIOBase):
    """Times out on a client that stalls, or that sends too slowly."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self.set_timeout(READ_TIMEOUT_SECONDS)

    def set_timeout(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._socket.settimeout(max(self._deadline - time.monotonic(), 0.001))
        try:
            count = self._socket.recv_into(buffer)
        except TimeoutError:
            raise HttpError(408, "request_timeout", "The request stalled. Send it again.") from None
        extended = self._deadline + count / MIN_BYTES_PER_SECOND
        self._deadline = min(extended, time.monotonic() + READ_TIMEOUT_SECONDS)
        return count


def content_length(headers: Headers) -> int | None:
    """None for a body that comes in chunks."""
    lengths = {value.strip() for value in headers.get_all("Content-Length", ())}
    if codings := headers.get_all("Transfer-Encoding"):
        if lengths or ",".join(codings).strip().lower() != "chunked":
            raise invalid(
                "Send the body either with a Content-Length or chunked, with no other encoding."
            )
        return None
    length = ",".join(lengths) if lengths else "0"
    if not re.fullmatch(r"[0-9]{1,30}", length):
        raise invalid("Content-Length must be one whole number.")
    return _within_limit(int(length))


def read_body(stream: io.BufferedIOBase, length: int | None) -> bytes:
    if length is not None:
        return _read_exactly(stream, length)
    body = bytearray()
    while size := _chunk_size(stream):
        _within_limit(len(body) + size)
        body += _read_exactly(stream, size)
        if stream.readline(2) not in (b"\r\n", b"\n"):
            raise invalid("A chunk of the body is not as long as it says.")
    size_read = len(body)
    while (trailer := stream.readline(_MAX_LINE)).strip():
        size_read = _within_limit(size_read + len(trailer))
    return bytes(body)


def _chunk_size(stream: io.BufferedIOBase) -> int:
    if not (head := _CHUNK_HEADER.fullmatch(stream.readline(_MAX_LINE))):
        raise invalid("A chunk of the body does not start with its length.")
    return int(head[1], 16)


def _read_exactly(stream: io.BufferedIOBase, length: int) -> bytes:
    if len(data := stream.read(length)) < length:
        raise invalid("The body ended before its announced length.")
    return data


def _within_limit(size: int) -> int:
    if size > MAX_BODY_BYTES:
        message = f"The body is over {MAX_BODY_BYTES >> 20} MiB. Send fewer images or messages."
        raise HttpError(413, "request_too_large", message)
    return size
