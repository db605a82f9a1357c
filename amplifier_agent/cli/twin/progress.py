"""Telling the user, on stderr, what a long step is doing."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from amplifier_agent.core.text import printable

_SILENT_SECONDS = 10


def say(text: str) -> None:
    with suppress(OSError):  # A closed stderr must not stop a clean-up.
        sys.stderr.write(printable(text) + "\n")
        sys.stderr.flush()


@contextmanager
def showing_progress() -> Iterator[Callable[[str], None]]:
    """Yields a function that reports the next step. Long steps show their elapsed time."""
    began, done = time.monotonic(), threading.Event()

    def report(text: str) -> None:
        nonlocal began
        began = time.monotonic()
        say(text)

    def remind() -> None:
        while not done.wait(_SILENT_SECONDS):
            if (age := time.monotonic() - began) >= _SILENT_SECONDS / 2:
                say(f"  still working ({age:.0f} s)")

    threading.Thread(target=remind, daemon=True).start()
    try:
        yield report
    finally:
        done.set()
