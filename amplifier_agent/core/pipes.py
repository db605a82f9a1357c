"""The loop that feeds a running command its input and reads its output."""

import os
import select
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.output_buffer import OutputBuffer

Sink = Callable[[bytes], object]
InputSource = bytes | int  # The input itself, or a descriptor to read it from.

_CHUNK = 1 << 16
_PIPE_CAPACITY = 1 << 20


class ProcessResult(NamedTuple):
    status: int  # Negative where a signal ended it.
    timed_out: bool
    stdout: OutputBuffer
    stderr: OutputBuffer


class Job(ABC):
    """Our ends of a running command's pipes. `wake`, if set, becomes readable when it exits."""

    stdin: int | None
    stdout: int | None
    stderr: int | None
    wake: int | None = None

    @abstractmethod
    def poll(self) -> int | None:
        """The exit status, or None while the command runs."""

    @abstractmethod
    def end(self) -> None:
        """Kill the command and everything that it started."""

    @abstractmethod
    def close(self) -> None:
        """Release everything but `stdin`. Background processes keep running."""


def communicate(
    job: Job,
    stdin: InputSource,
    stdout: Sink,
    stderr: Sink,
    timeout: float | None = None,
    cancel: CancelToken | None = None,
) -> int | None:
    """Run a job until it exits and return its status, or None if it timed out and was killed.

    If `cancel` is set, the job is killed and `Cancelled` is raised.
    """
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    writer = _InputWriter(stdin, job.stdin)
    streams = ((job.stdout, stdout), (job.stderr, stderr))
    sinks = {fd: sink for fd, sink in streams if fd is not None}
    try:
        with _cancel_descriptor(cancel) as cancelled:
            while (status := job.poll()) is None and time.monotonic() < deadline:
                if cancel:
                    cancel.check()
                waits = {
                    fd: select.POLLIN for fd in (*sinks, job.wake, cancelled) if fd is not None
                }
                # Without `wake`, only polling notices the exit. Closed pipes suggest it is near.
                interval = 50 if sinks or job.wake else 2
                for fd in ready(waits | writer.waits(), interval):
                    if fd in sinks:
                        _read_into(sinks, fd)
                    elif fd not in waits:
                        writer.step()
        if status is None:
            job.end()
        # Output beyond what a pipe can hold comes from a background process.
        for _ in range(_PIPE_CAPACITY // _CHUNK + 1):
            for fd in ready(dict.fromkeys(sinks, select.POLLIN), 0):
                _read_into(sinks, fd)
        return status
    finally:
        writer.close()
        try:
            if job.poll() is None:
                job.end()
        finally:
            job.close()


def tee(first: Sink, second: Sink | None) -> Sink:
    return (lambda data: (first(data), second(data))) if second else first


def ready(waits: dict[int, int], milliseconds: int | None) -> list[int]:
    """The descriptors that are ready, of a mapping from descriptor to `select.POLL*` event."""
    poller = select.poll()
    for fd, event in waits.items():
        poller.register(fd, event)
    return [fd for fd, _ in poller.poll(milliseconds)]


@contextmanager
def _cancel_descriptor(cancel: CancelToken | None) -> Iterator[int | None]:
    """A descriptor that becomes readable when the token is cancelled."""
    if cancel is None:
        yield None
        return
    read_end, write_end = os.pipe()
    # Closing a file object twice is harmless, so a late callback cannot hit a reused descriptor.
    with open(read_end, "rb", 0), open(write_end, "wb", 0) as file, cancel.on_cancel(file.close):
        yield read_end


def _read_into(sinks: dict[int, Sink], fd: int) -> None:
    if data := os.read(fd, _CHUNK):
        sinks[fd](data)
    else:
        del sinks[fd]


class _InputWriter:
    """Writes input without blocking, since the command may never read it."""

    def __init__(self, source: InputSource, pipe: int | None) -> None:
        self._pending = memoryview(source if isinstance(source, bytes) else b"")
        self._source = None if isinstance(source, bytes) else source
        self._pipe = pipe
        if pipe is not None:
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
