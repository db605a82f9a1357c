"""The cancel token, and the signals that set it."""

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


class _Signals:
    """SIGINT, SIGTERM and SIGHUP, as this process handles them."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self.token: CancelToken | None = None
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGURG, lambda number, frame: None)
        threading.Thread(target=self._watch, args=(reader,), daemon=True).start()

    def handle(self, number: int, frame: object) -> None:
        self.received.append(number)
        if len(self.received) == 1 and not self.token:
            raise interruption(self.received)

    def _watch(self, reader: int) -> None:
        """Python runs a handler on the main thread, between instructions.

        That thread may be blocked, or hold the token's lock, so this one sets the token. Without a
        token it wakes the main thread, in case the signal came just before a blocking call.
        """
        main = threading.main_thread().ident or 0
        while numbers := os.read(reader, 64):
            if set(numbers) & {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}:
                if token := self.token:
                    token.cancel()
                time.sleep(0.05)
                signal.pthread_kill(main, signal.SIGURG)


_signals = cache(_Signals)


def raise_on_signals() -> list[int]:
    """Make SIGINT, SIGTERM and SIGHUP unwind the main thread, so that clean-up code runs.

    Later signals are dropped until this is called again: they must not interrupt the clean-up.
    The list that is returned gets the number of each signal as it arrives.
    """
    signals = _signals()
    signals.received = []
    signal.signal(signal.SIGINT, signals.handle)
    signal.signal(signal.SIGTERM, signals.handle)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Respect nohup.
        signal.signal(signal.SIGHUP, signals.handle)
    return signals.received


@contextmanager
def cancel_on_signals(token: CancelToken) -> Iterator[list[int]]:
    """Inside the block those signals set `token` and raise nothing. Yields their numbers.

    A `Cancelled` that leaves the block is raised as the signal that caused it.
    """
    received = raise_on_signals()
    _signals().token = token
    try:
        yield received
    except Cancelled:
        raise interruption(received) from None
    finally:
        _signals().token = None


def interruption(received: list[int]) -> KeyboardInterrupt:
    """The exception that ends the program with the exit status of the first signal."""
    if received and received[0] != signal.SIGINT:
        return Terminated(received[0])
    return KeyboardInterrupt()
