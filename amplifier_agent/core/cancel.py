"""One token that stops everything a turn has started."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from amplifier_agent.core.errors import Cancelled, Terminated


class CancelToken:
    def __init__(self) -> None:
        self._event = threading.Event()
        self._callbacks: list[Callable[[], object]] = []

    @property
    def cancelled(self) -> bool:
        return self._event.is_set()

    def cancel(self) -> None:
        """Safe from any thread, and more than once."""
        self._event.set()
        for callback in list(self._callbacks):
            callback()

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled

    def sleep(self, seconds: float) -> None:
        self._event.wait(seconds)
        self.check()

    @contextmanager
    def on_cancel(self, callback: Callable[[], object]) -> Iterator[None]:
        """Have `callback` wake a blocking call if the token is cancelled inside the block."""
        self._callbacks.append(callback)
        try:
            self.check()
            yield
        finally:
            self._callbacks.remove(callback)


def raise_on_signals() -> list[int]:
    """Make SIGINT, SIGTERM and SIGHUP unwind the main thread, so that clean-up code runs.

    Later signals are dropped until this is called again: they must not cut the clean-up short.
    The list that is returned gets the number of each signal as it comes.
    """
    received: list[int] = []

    def handle(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise KeyboardInterrupt if number == signal.SIGINT else Terminated(number)

    _deliver_promptly()
    signal.signal(signal.SIGINT, handle)
    signal.signal(signal.SIGTERM, handle)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Respect nohup.
        signal.signal(signal.SIGHUP, handle)
    return received


@cache
def _deliver_promptly() -> None:
    """Wake the main thread after a signal, so that its handler is sure to run.

    Python runs handlers between instructions. A signal that comes just before a blocking call, or
    goes to another thread, would otherwise wait for that call to end.
    """
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.signal(signal.SIGURG, lambda number, frame: None)
    main = threading.get_ident()

    def nudge() -> None:
        while numbers := os.read(reader, 64):
            if set(numbers) - {signal.SIGURG}:
                time.sleep(0.05)
                signal.pthread_kill(main, signal.SIGURG)

    threading.Thread(target=nudge, daemon=True).start()
