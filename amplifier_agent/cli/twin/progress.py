"""Telling the user, on stderr, what a long step is doing."""

import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from amplifier_agent.core.text import printable

_SILENT_SECONDS = 10


def say(text: str, end: str = "\n") -> None:
    with suppress(OSError):  # A closed stderr must not stop a clean-up.
        sys.stderr.write(printable(text) + end)
        sys.stderr.flush()


@contextmanager
def showing_progress() -> Iterator[Callable[[str], None]]:
    """Yields a function that reports the next step. Long steps show their elapsed time."""
    began, done, in_bar = time.monotonic(), threading.Event(), False

    def report(text: str) -> None:
        nonlocal began
        began = time.monotonic()
        show(text)

    def show(text: str) -> None:
        """On a terminal, a progress bar is redrawn in place."""
        nonlocal in_bar
        is_bar = sys.stderr.isatty() and bool(re.match(r"\[[#.]+\]", text))
        if in_bar:
            say("", "\r\x1b[K" if is_bar else "\n")
        in_bar = is_bar and "100%" not in text
        say(text, "" if in_bar else "\n")

    def remind() -> None:
        while not done.wait(_SILENT_SECONDS):
            if (age := time.monotonic() - began) >= _SILENT_SECONDS / 2:
                show(f"  still working ({age:.0f} s)")

    threading.Thread(target=remind, daemon=True).start()
    try:
        yield report
    finally:
        done.set()
        if in_bar:
            say("")
