"""Reading a file for a search, in blocks of whole lines and in bounded memory."""

import os
from collections.abc import Iterator
from itertools import islice

Block = tuple[int, str]  # The number of its first line, and its text with LF endings.

MAX_LINE_BYTES = 16 << 20  # A longer line is searched in pieces.
BLOCK_BYTES = 1 << 18
_FIRST_BYTES = 8192
_BOM = b"\xef\xbb\xbf"


def all_blocks(path: str, size: int, skip_binary: bool = True) -> Iterator[Block]:
    """A binary file is one that has a NUL anywhere, since rg would not report that either."""
    fd = _open(path)
    try:
        data = os.read(fd, _FIRST_BYTES)
        if skip_binary and b"\0" in data:
            return
        data = data.removeprefix(_BOM) + os.read(fd, size)
        more = os.read(fd, size)
        if skip_binary and (b"\0" in data or (more and _has_nul(fd))):
            return
        first = 1
        while data:
            end = data.rfind(b"\n") + 1
            if not more or (not end and len(data) > MAX_LINE_BYTES):
                end = len(data)
            if end:
                yield first, _decoded(data[:end])
                first += data.count(b"\n", 0, end) if more else 0
            data, more = data[end:] + more, more and os.read(fd, size)
    finally:
        os.close(fd)


def blocks_around(path: str, numbers: list[int], before: int, after: int) -> Iterator[Block]:
    """Only the lines with these numbers, which are in order, and their context."""
    with open(_open(path), "rb", buffering=1 << 16) as file:
        if os.fstat(file.fileno()).st_size > MAX_LINE_BYTES:  # So may a line be.
            yield from all_blocks(path, BLOCK_BYTES)
            return
        if _has_nul(file.fileno()):
            return
        unread = 1
        for number in numbers:
            first, end = max(number - before, unread), number + after + 1
            data = b"".join(islice(file, first - unread, end - unread))
            if data := data.removeprefix(_BOM) if first == 1 else data:
                yield first, _decoded(data)
            unread = end


def _open(path: str) -> int:
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)


def _has_nul(fd: int) -> bool:
    offset = 0
    while (data := os.pread(fd, 1 << 16, offset)) and b"\0" not in data:
        offset += len(data)
    return bool(data)


def _decoded(data: bytes) -> str:
    text = data.decode(errors="surrogateescape")
    return text.replace("\r\n", "\n") if "\r" in text else text
