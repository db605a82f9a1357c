"""Writing to a terminal, or to whatever stands in for one. All text is made harmless here."""

import os
import threading
from contextlib import suppress
from typing import TextIO

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.text import printable

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


class Screen:
    def __init__(self, stream: TextIO) -> None:
        self.is_terminal = stream.isatty() and os.environ.get("TERM") != "dumb"
        self.lock = threading.RLock()  # Hold it to keep other threads' output away.
        self.failure: OSError | None = None  # Why some output was lost.
        self._stream = stream
        self._coloured = self.is_terminal and not os.environ.get("NO_COLOR")
        self._column = 0
        self._held = ""  # A carriage return, until it is known whether a line feed follows.
        self._has_status = False

    @property
    def size(self) -> os.terminal_size:
        with suppress(OSError):
            if all(size := os.get_terminal_size(self._stream.fileno())):
                return size
        return os.terminal_size((80, 24))

    def write(self, text: str, style: str = "") -> None:
        with self.lock:
            text = self._held + text
            self._held = "\r" if text.endswith("\r") else ""
            if text := printable(text.removesuffix("\r")):
                _, newline, last = text.rpartition("\n")
                self._column = _wrapped(0 if newline else self._column, last, self.size.columns)
                self.send(self.styled(text, style))

    def line(self, text: str = "", style: str = "") -> None:
        """On a line of its own."""
        with self.lock:
            self.end_line()
            self.write(f"{text}\n", style)

    def row(self, text: str, style: str = "") -> None:
        """A line that is cut to the terminal's width."""
        self.line(fit(text, self.size.columns - 1), style)

    def end_line(self) -> None:
        with self.lock:
            if self._column or self._held:
                self.write("\n")

    def problem(self, error: AgentError, label: str = "error") -> None:
        self.line(f"[{label}] {error.message}", "red" if label == "error" else "yellow")
        if error.remediation:
            self.line(error.remediation)

    def status(self, text: str) -> None:
        """Show `text` after the cursor, until anything else is written."""
        with self.lock:
            room = self.size.columns - 1 - self._column
            if self.is_terminal and room > 3 and text:
                shown = fit(" " * bool(self._column) + text, room)
                # Terminals differ on emoji, and are resized, so our column may be wrong. With
                # wrapping off and the cursor saved, the status is erased whole all the same.
                self.send(f"\x1b7\x1b[?7l{self.styled(shown, 'dim')}\x1b[?7h\x1b8")
                self._has_status = True
            else:
                self.send("")

    def styled(self, text: str, style: str) -> str:
        if not (style and self._coloured):
            return text
        body = text.rstrip("\n")
        return f"\x1b[{_STYLES[style]}m{body}\x1b[0m{text[len(body) :]}"

    def send(self, codes: str) -> None:
        """Write as is. Never for another's text."""
        with self.lock:
            erase, self._has_status = "\x1b[K" * self._has_status, False
            try:
                self._stream.write(erase + codes)
                self._stream.flush()
            except OSError as error:  # A reader that has left must not end the work halfway.
                self.failure = error


def advance(column: int, text: str) -> int:
    """The column after `text`, which has no line break, if lines never wrapped."""
    if text.isascii() and "\t" not in text:
        return column + len(text)
    from unicodedata import category, east_asian_width

    for character in text:
        if character == "\t":
            column += 8 - column % 8
        elif category(character) not in ("Mn", "Me", "Cf"):
            column += 2 if east_asian_width(character) in "WF" else 1
    return column


def _wrapped(column: int, text: str, columns: int) -> int:
    """The column after `text` on a terminal, which moves a wide character to the next row whole."""
    if text.isascii() and "\t" not in text:
        return (column + len(text) - 1) % columns + 1 if text else column
    for character in text:
        if (column := advance(column, character)) > columns:
            column = columns if character == "\t" else advance(0, character)
    return column


def fit(text: str, columns: int) -> str:
    """The start of `text`, on one line of at most `columns`."""
    line = printable(text[: 2 * columns + 1]).replace("\n", " ").expandtabs(4)
    if len(text) <= 2 * columns and advance(0, line) <= columns:
        return line
    line = line[:columns]
    while line and advance(1, line) > columns:
        line = line[:-1]
    return f"{line}…"
