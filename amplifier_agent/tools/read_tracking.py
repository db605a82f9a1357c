"""What a model has seen of each file, kept in `ToolContext.memory`."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from amplifier_agent.core.files import write_atomic
from amplifier_agent.core.jsonio import dumps, load_file
from amplifier_agent.core.messages import Message

VERSIONS_FILE, VERSIONS_FORMAT = "file-versions.json", 1
_VERSIONS, _LINES, _CONTEXT = "file versions", "lines in context", "context of the lines"

# A line's number and its bytes. None stands just after the last line, for the end of the file.
NumberedLine = tuple[int, bytes | None]


class ReadTracker:
    """For one file, by its resolved path."""

    def __init__(self, memory: dict[str, Any], path: str) -> None:
        self._path = path
        self._versions: dict[str, str] = memory.setdefault(_VERSIONS, {})
        self._all_lines: dict[str, dict[int, int]] = memory.setdefault(_LINES, {})

    def is_stale(self, data: bytes | None) -> bool:
        """Whether the file now has content that differs from what the model last read or wrote."""
        known = self._versions.get(self._path)
        return known is not None and data is not None and known != _checksum(data)

    def mark_current(self, data: bytes | None) -> None:
        if data is None:
            self._versions.pop(self._path, None)
        else:
            self._versions[self._path] = _checksum(data)

    def mark_missing(self) -> None:
        """The model was told that there is no such file, so any content there is new to it."""
        self._versions[self._path] = "missing"

    @property
    def is_tracked(self) -> bool:
        return self._path in self._versions

    def has_seen(self, lines: Iterable[NumberedLine]) -> bool:
        """Whether each of these is the same as when it was last shown, in the current context."""
        seen = self._all_lines.get(self._path, {})
        return all(seen.get(number) == hash(line) for number, line in lines)

    def mark_seen(self, lines: Iterable[NumberedLine]) -> None:
        seen = self._all_lines.setdefault(self._path, {})
        seen.update((number, hash(line)) for number, line in lines)


@contextmanager
def tracking_context(memory: dict[str, Any], messages: Sequence[Message]) -> Iterator[None]:
    """Wraps the calls of one reply. `messages` is the model's context, which gains their results.

    Lines count as seen only while the context just grows. Compaction, a replaced history, or an
    interrupt that loses a result makes them be shown again.
    """
    earlier = memory.pop(_CONTEXT, None)
    if earlier is None or messages[: len(earlier)] != earlier:
        memory.pop(_LINES, None)
    yield
    memory[_CONTEXT] = list(messages)


@contextmanager
def storing_versions(memory: dict[str, Any], folder: str, is_new: bool) -> Iterator[None]:
    """Wraps a turn of a stored session, whose next turn may run in another process."""
    path = f"{folder}/{VERSIONS_FILE}"
    stored: dict[str, str] = {}
    with suppress(OSError, ValueError, LookupError, TypeError):
        if (document := load_file(path))["format"] == VERSIONS_FORMAT:
            stored = dict(document["files"])
    versions = memory[_VERSIONS] = {} if is_new else memory.get(_VERSIONS, {}) | stored
    try:
        yield
    finally:
        if versions != stored:
            with suppress(OSError):
                write_atomic(path, dumps({"format": VERSIONS_FORMAT, "files": versions}).encode())


def _checksum(data: bytes) -> str:
    return f"{len(data)}:{zlib.crc32(data):08x}"
