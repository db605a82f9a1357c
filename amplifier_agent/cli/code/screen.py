"""Writing lines to a terminal, a pipe or a file. Control characters in the text are escaped."""

import os
import threading
from contextlib import suppress
from typing import TextIO

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.text import printable

PROMPT = "You> "
_STYLES = {"bold": 1, "dim": 2, "italic": 3, "underline": 4, "strike": 9}
_STYLES |= {"red": 31, "green": 32, "yellow": 33, "cyan": 36}


def paint(text: str, style: str) -> str:
    """`style` is any number of style names."""
    codes = ";".join(str(_STYLES[name]) for name in style.split())
    return f"\x1b[{codes}m{text}\x1b[0m" if codes else text


class Screen:
    def __init__(self, stream: TextIO) -> None:
        self.is_terminal = stream.isatty() and os.environ.get("TERM") != "dumb"
        self.has_colour = self.is_terminal and not os.environ.get("NO_COLOR")
        self.failure: OSError | None = None  # Why some output was lost.
        self.prefix = ""  # For each line.
        self._lock = threading.RLock()
        self._stream = stream
        self._is_mid_line = False
        self._held = ""  # A carriage return, until it is known whether a line feed follows.
        self._deferred = ""

    @property
    def size(self) -> os.terminal_size:
        with suppress(OSError):
            if all(size := os.get_terminal_size(self._stream.fileno())):
                return size
        return os.terminal_size((80, 24))

    def write(self, text: str, style: str = "") -> None:
        with self._lock:
            text = self._held + text
            self._held = "\r" if text.endswith("\r") else ""
            if text := printable(text.removesuffix("\r")):
                start = "" if self._is_mid_line else self.prefix
                text = start + text[:-1].replace("\n", f"\n{self.prefix}") + text[-1]
                self._is_mid_line = not text.endswith("\n")
                body = text.rstrip("\n")
                self.send(paint(body, style if self.has_colour else "") + text[len(body) :])

    def line(self, text: str = "", style: str = "") -> None:
        """On a line of its own."""
        with self._lock:
            self.end_line()
            self.write(f"{text}\n", style)

    def end_line(self) -> None:
        with self._lock:
            if self._is_mid_line or self._held:
                self.write("\n")

    def problem(self, error: AgentError, label: str = "error") -> None:
        self.line(f"[{label}] {error.message}", "red" if label == "error" else "yellow")
        if error.remediation:
            self.line(error.remediation)

    def show_placeholder(self, prompt: str, style: str) -> None:
        """A prompt where the real one will be. Output is held back until `end_placeholder`."""
        self.send("\n\n\n\x1b[?7l" + paint(prompt, style if self.has_colour else ""))
        self._deferred = "\r\x1b[K\x1b[3A\x1b[?7h"

    def end_placeholder(self) -> str:
        """The codes that erase it, and the output that was held back."""
        deferred, self._deferred = self._deferred, ""
        return deferred

    def send(self, codes: str) -> None:
        """Write without escaping. Never for untrusted text."""
        with self._lock:
            if self._deferred:
                self._deferred += codes
                return
            try:
                self._stream.write(codes)
                self._stream.flush()
            except OSError as error:  # A reader that has left must not end the work halfway.
                self.failure = error
