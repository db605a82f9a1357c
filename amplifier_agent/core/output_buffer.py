"""Keeping a child's output in bounded memory."""

KEPT_BYTES = 2 << 20  # Of a command's output.


class OutputBuffer:
    """The first and the last `limit // 2` bytes of a stream."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self.total = 0

    def add(self, data: bytes) -> None:
        self.total += len(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: -self._half]

    @property
    def omitted(self) -> int:
        return self.total - len(self._head) - len(self._tail)

    def data(self, limit: int | None = None) -> bytes:
        """What was kept, or the two ends of it within `limit`, with a note where the gap is."""
        kept = bytes(self._head + self._tail)
        half = self._half if limit is None else min(self._half, limit // 2)
        if self.total <= 2 * half:
            return kept
        note = f"\n[... {self.total - 2 * half:,} bytes left out ...]\n"
        return kept[:half] + note.encode() + kept[-half:]

    def text(self, limit: int | None = None) -> str:
        return self.data(limit).decode(errors="replace")
