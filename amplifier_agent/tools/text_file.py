"""A file's text as a model sees it, and how edits of that text map back to the file's bytes."""

import re
from array import array
from bisect import bisect_left
from collections.abc import Iterable
from itertools import chain, repeat
from typing import NamedTuple

from amplifier_agent.core.text import well_formed
from amplifier_agent.tools.base import ToolError
from amplifier_agent.tools.invalid_utf8 import ESCAPED_BYTE, INVALID_BYTE, unescape_invalid_utf8

BOM = "\ufeff"
_MAX_ALIGNED_LINES = 2000  # difflib's time can grow with the square of this.


class Splice(NamedTuple):
    """`new` in the place of `TextFile.text[start:end]`."""

    start: int
    end: int
    new: str


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:8192]


def require_text(path: str, data: bytes) -> bytes:
    if is_binary(data):
        raise ToolError(f"{path} is binary or UTF-16. Change it with bash.")
    return data


def normalize_text(text: str) -> str:
    """A model's text in the form of `TextFile.text`."""
    return well_formed(text).removeprefix(BOM).replace("\r\n", "\n")


class TextFile:
    """`text` has no BOM, and LF for each line ending."""

    def __init__(self, data: bytes) -> None:
        whole = data.decode(errors="surrogateescape")
        self._bom = BOM if whole.startswith(BOM) else ""
        self._raw = whole.removeprefix(BOM)
        self.text = self._raw.replace("\r\n", "\n")
        self._has_invalid_bytes = not whole.isascii() and bool(re.search(INVALID_BYTE, whole))
        # Where `text` has an LF that stands for CRLF.
        pairs = enumerate(re.finditer("\r\n", self._raw))
        self._crlf = array("I", (pair.start() - earlier for earlier, pair in pairs))
        self._last_break = self.text.rfind("\n")
        self._line = (0, -1)  # A span of `text` that runs up to the next LF.

    def unescaped(self, text: str) -> str:
        r"""`text` with a byte for each `\xe9`, if that is how this file was shown."""
        if not self._has_invalid_bytes:
            return text
        escapes = {found[0] for found in re.finditer(ESCAPED_BYTE, text)}
        for escape in escapes:
            # Source code has escapes of its own, such as "\xff" in C.
            if escape not in self.text or unescape_invalid_utf8(escape) in self.text:
                text = text.replace(escape, unescape_invalid_utf8(escape))
        return text

    def reject_mixed_encoding(self, new: str) -> None:
        beyond_ascii = "[^\0-\x7f\udc80-\udcff]"
        added = self._has_invalid_bytes and re.search(beyond_ascii, new)
        if added and not re.search(beyond_ascii, self.text):
            raise ToolError(
                f"The file is not UTF-8, and {added[0]} would mix two encodings in it. Write each "
                r"byte beyond ASCII as read_file shows it, such as \xe9 for é in Latin-1."
            )

    def ending_at(self, position: int) -> str:
        """The ending of the line at `position`, or of the last line that has one."""
        position = min(position, self._last_break)
        if not self._crlf:
            return "\n"
        if not self._line[0] <= position <= self._line[1]:
            self._line = (position, self.text.index("\n", position))
        return "\r\n" if self._raw[self._raw_offset(self._line[1])] == "\r" else "\n"

    def spliced(self, splices: Iterable[Splice]) -> bytes:
        """The file after these changes, which are in order. Every other byte stays."""
        pieces, done = [self._bom], 0
        for splice in splices:
            start, end = self._raw_offset(splice.start), self._raw_offset(splice.end)
            pieces += self._raw[done:start], self._with_endings(splice, self._raw[start:end])
            done = end
        return "".join([*pieces, self._raw[done:]]).encode(errors="surrogateescape")

    def _raw_offset(self, position: int) -> int:
        return position + bisect_left(self._crlf, position)

    def _with_endings(self, splice: Splice, raw: str) -> str:
        if "\n" not in splice.new:
            return splice.new
        if raw.count("\r\n") in (0, raw.count("\n")):
            return splice.new.replace("\n", self.ending_at(splice.start))
        old, new = self.text[splice.start : splice.end].split("\n"), splice.new.split("\n")
        endings = _inherited_endings(old[:-1], re.findall("\r?\n", raw), new[:-1])
        return "".join(map(str.__add__, new, [*endings, ""]))


def _inherited_endings(old: list[str], endings: list[str], new: list[str]) -> list[str]:
    """An ending for each new line: that of the old line which it is, or which it replaces."""
    from difflib import SequenceMatcher

    shared = min(len(old), len(new))
    head = next((n for n in range(shared) if old[n] != new[n]), shared)
    tail = next((n for n in range(shared - head) if old[~n] != new[~n]), shared - head)
    was, now = old[head : len(old) - tail], new[head : len(new) - tail]
    blocks = [(0, len(was), len(now))]
    if max(len(was), len(now)) <= _MAX_ALIGNED_LINES:
        opcodes = SequenceMatcher(None, was, now).get_opcodes()
        blocks = [(start, end, stop - first) for _, start, end, first, stop in opcodes]
    inherited = endings[:head]
    for start, end, count in blocks:
        own = chain(endings[head + start : head + end], repeat(endings[max(head + end - 1, 0)]))
        inherited += (next(own) for _ in range(count))
    return inherited + endings[len(old) - tail :]
