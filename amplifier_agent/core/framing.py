"""Splitting a response body into lines and server-sent events.

This works on bytes. Decoding first would split characters between reads, and `str.splitlines`
would end a line at a U+2028 inside a JSON string.
"""

from collections.abc import Iterable, Iterator

MAX_RESPONSE_BYTES = 256 << 20
MAX_EVENT_BYTES = 32 << 20


class TooLarge(ValueError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"it is larger than the limit of {limit >> 20} MiB")


def lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Lines that end in LF, CRLF or CR, and a last one that may end in nothing."""
    pending = bytearray()
    after_cr = False
    total = 0
    for chunk in filter(None, chunks):
        total += len(chunk)
        if total > MAX_RESPONSE_BYTES:
            raise TooLarge(MAX_RESPONSE_BYTES)
        pieces = chunk[after_cr and chunk[:1] == b"\n" :].splitlines(keepends=True)
        after_cr = chunk.endswith(b"\r")
        for piece in pieces:
            pending += piece
            if len(pending) > MAX_EVENT_BYTES:
                raise TooLarge(MAX_EVENT_BYTES)
            if piece.endswith((b"\n", b"\r")):
                yield bytes(pending.rstrip(b"\r\n"))
                pending.clear()
    if pending:
        yield bytes(pending)


def sse_data(body: Iterable[bytes]) -> Iterator[bytes]:
    """The data of each server-sent event, from the lines of a body."""
    data = bytearray()
    for line in body:
        name, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
        if name == b"data":
            data += value.removeprefix(b" ") + b"\n"
            if len(data) > MAX_EVENT_BYTES:
                raise TooLarge(MAX_EVENT_BYTES)
        elif not line:
            if data.strip():
                yield bytes(data[:-1])
            data.clear()
    if data.strip():
        yield bytes(data[:-1])
