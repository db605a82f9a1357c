"""A command that runs in a twin, and the loop that pumps its input and output."""

import os
import select
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

from amplifier_agent.core.cancel import CancelToken

Sink = Callable[[bytes], object]
Source = bytes | int  # The input itself, or a descriptor to read it from.

_CHUNK = 1 << 16
_POLL_MILLISECONDS = 50


class Job(ABC):
    """Our ends of a running command's pipes. `wake`, if set, turns readable when it exits."""

    stdin: int
    stdout: int
    stderr: int
    wake: int | None = None

    @abstractmethod
    def poll(self) -> int | None:
        """The exit status as a shell gives it, or None while the command runs."""

    @abstractmethod
    def end(self) -> None:
        """Kill the command and its descendants."""

    @abstractmethod
    def close(self) -> None:
        """Close everything except `stdin`. Background processes keep running."""


def communicate(
    job: Job,
    stdin: Source,
    stdout: Sink,
    stderr: Sink,
    timeout: float | None = None,
    cancel: CancelToken | None = None,
) -> int | None:
    """Run a job to completion and return its status; None if it timed out and was killed."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    feeder = _Feeder(stdin, job.stdin)
    sinks = {job.stdout: stdout, job.stderr: stderr}
    try:
        while (status := job.poll()) is None and time.monotonic() < deadline:
            if cancel:
                cancel.check()
            waits = {fd: select.POLLIN for fd in (*sinks, job.wake) if fd is not None}
            poll_ms = _POLL_MILLISECONDS if waits else 2
            for fd in ready(waits | feeder.waits(), poll_ms):
                if fd in sinks:
                    _deliver(fd, sinks)
                elif fd != job.wake:
                    feeder.step()
        # A pipe holds at most 1 MiB. Anything beyond comes from a process in the background.
        for _ in range(17):
            for fd in ready(dict.fromkeys(sinks, select.POLLIN), 0):
                _deliver(fd, sinks)
        return status
    finally:
        feeder.close()
        try:
            if job.poll() is None:
                job.end()
        finally:
            job.close()


def ready(waits: dict[int, int], milliseconds: int | None) -> list[int]:
    poller = select.poll()
    for fd, event in waits.items():
        poller.register(fd, event)
    return [fd for fd, _ in poller.poll(milliseconds)]


def _deliver(fd: int, sinks: dict[int, Sink]) -> None:
    if data := os.read(fd, _CHUNK):
        sinks[fd](data)
    else:
        del sinks[fd]


class _Feeder:
    """Passes input on without ever blocking, since the command may never read it."""

    def __init__(self, source: Source, pipe: int) -> None:
        self._pending = memoryview(source if isinstance(source, bytes) else b"")
        self._source = None if isinstance(source, bytes) else source
        self._pipe: int | None = pipe
        os.set_blocking(pipe, False)

    def waits(self) -> dict[int, int]:
        if self._pipe is not None and self._pending:
            return {self._pipe: select.POLLOUT}
        if self._pipe is not None and self._source is not None:
            return {self._source: select.POLLIN}
        self.close()
        return {}

    def step(self) -> None:
        try:
            with suppress(BlockingIOError):
                if self._pending and self._pipe is not None:
                    self._pending = self._pending[os.write(self._pipe, self._pending[:_CHUNK]) :]
                elif self._source is not None:
                    self._pending = memoryview(os.read(self._source, _CHUNK))
                    self._source = self._source if self._pending else None
        except OSError:  # The command closed its input, or ours cannot be read.
            self.close()

    def close(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None
