"""Files of JSON lines that are only ever appended to."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from amplifier_agent.core.jsonio import Json, dumps

_sync = getattr(os, "fdatasync", os.fsync)  # As safe for an append, and quicker. macOS lacks it.


def read_jsonl(path: str) -> Iterator[Any]:
    """Each line's value, or None for a line that a kill or an editor has damaged."""
    with open(path, "rb") as file:
        for line in file:
            if line.strip():
                try:
                    yield json.loads(line)
                except (ValueError, RecursionError):
                    yield None


def as_jsonl(records: Iterable[Json]) -> bytes:
    return "".join(f"{dumps(record)}\n" for record in records).encode()


class JsonlFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self._fd = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        self._size = os.fstat(self._fd).st_size

    def repair_tail(self) -> bytes:
        """End the last line. If it is only part of a record, cut it off and return it."""
        if not self._size or os.pread(self._fd, 1, self._size - 1) == b"\n":
            return b""
        with open(self.path, "rb") as file:
            for tail in file:  # noqa: B007
                pass
        try:
            json.loads(tail)
        except (ValueError, RecursionError):
            self._size -= len(tail)
            os.ftruncate(self._fd, self._size)
            return tail
        self._write(b"\n")
        return b""

    def append(self, record: Json, durable: bool = True) -> None:
        """A record that is not `durable` survives a kill, but perhaps not a power cut."""
        self._write(dumps(record).encode() + b"\n")
        if durable:
            self.sync()

    def extend(self, records: Iterable[Json]) -> None:
        """Append them with one write, and sync."""
        self._write(as_jsonl(records))
        self.sync()

    def sync(self) -> None:
        _sync(self._fd)

    def stat(self) -> os.stat_result:
        return os.fstat(self._fd)

    def _write(self, data: bytes) -> None:
        written = 0
        try:
            while written < len(data):
                written += os.write(self._fd, data[written:])
        except BaseException as error:
            with suppress(OSError):  # A full disk takes part of a line.
                os.ftruncate(self._fd, self._size)
            if isinstance(error, OSError):
                error.filename = self.path
            raise
        self._size += written

    def close(self) -> None:
        os.close(self._fd)
