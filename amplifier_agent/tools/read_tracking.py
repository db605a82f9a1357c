"""What a model has seen of each file, kept in `ToolContext.memory`."""

import zlib
from collections.abc import Iterable
from typing import Any

_VERSIONS, _LINES = "file_versions", "lines_in_context"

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

    def has_seen(self, lines: Iterable[NumberedLine]) -> bool:
        """Whether each of these is the same as when it was last shown."""
        seen = self._all_lines.get(self._path, {})
        return all(seen.get(number) == hash(line) for number, line in lines)

    def mark_seen(self, lines: Iterable[NumberedLine]) -> None:
        seen = self._all_lines.setdefault(self._path, {})
        seen.update((number, hash(line)) for number, line in lines)


def _checksum(data: bytes) -> str:
    return f"{len(data)}:{zlib.crc32(data):08x}"
