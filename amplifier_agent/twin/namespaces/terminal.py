"""Relaying between our terminal and one inside a twin, which never gets access to ours."""

import fcntl
import os
import select
import signal
import struct
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from amplifier_agent.core.pipes import ready

_END_OF_INPUT = b"\x04"


def copy_size(master: int) -> None:
    size = struct.pack("4H", 24, 80, 0, 0)
    with suppress(OSError):
        size = fcntl.ioctl(0, termios.TIOCGWINSZ, size)
    fcntl.ioctl(master, termios.TIOCSWINSZ, size)


@contextmanager
def _raw(master: int) -> Iterator[None]:
    saved = termios.tcgetattr(0) if os.isatty(0) else None
    before = signal.signal(signal.SIGWINCH, lambda *_: copy_size(master))
    try:
        if saved:
            tty.setraw(0, termios.TCSANOW)
        yield
    finally:
        signal.signal(signal.SIGWINCH, before)
        if saved:
            with suppress(termios.error):  # The terminal has been closed.
                termios.tcsetattr(0, termios.TCSADRAIN, saved)


def relay(master: int, done: int, timeout: float | None) -> None:
    """Relay input and output until `done` is readable or the timeout passes."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    os.set_blocking(master, False)
    keys, input_open = b"", True
    with _raw(master):
        while time.monotonic() < deadline:
            waits = {done: select.POLLIN, master: select.POLLIN | (select.POLLOUT if keys else 0)}
            if input_open and not keys:
                waits[0] = select.POLLIN
            events = set(ready(waits, 200))
            _show(master)
            if done in events:
                return
            if 0 in events:
                keys = os.read(0, 4096)
                input_open = bool(keys)
            elif not input_open and not events:
                keys = _END_OF_INPUT  # Repeated, as a program that is starting up discards it.
            with suppress(BlockingIOError):
                keys = keys[os.write(master, keys) :]


def _show(master: int) -> None:
    for _ in range(64):  # A bound, so that endless output cannot keep Ctrl-C from being read.
        try:
            data = os.read(master, 1 << 16)
        except BlockingIOError:
            return
        while data:
            data = data[os.write(1, data) :]
