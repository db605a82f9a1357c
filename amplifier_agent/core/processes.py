"""Child processes that are bounded in time and output, and that never outlive their owner."""

import os
import select
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, Any, NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import Cancelled
from amplifier_agent.core.files import StrPath
from amplifier_agent.core.output_buffer import OutputBuffer
from amplifier_agent.core.process_tree import JOB_VARIABLE, kill_tree
from amplifier_agent.core.program import helper_command

_POLL_MILLISECONDS = 50


class ProcessResult(NamedTuple):
    status: int  # Negative where a signal ended it.
    timed_out: bool
    stdout: OutputBuffer
    stderr: OutputBuffer


class ProcessManager:
    """The processes of one owner, such as a turn. Leaving the `with` ends all that still run."""

    def __init__(self, detach: bool = False) -> None:
        """With `detach`, children get their own session, out of reach of the terminal's Ctrl-C."""
        self._detach = detach
        self._mark = os.urandom(8).hex()
        self._marks: dict[subprocess.Popen[bytes], str] = {}
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._started = 0
        self._closed = False

    def __enter__(self) -> "ProcessManager":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def start(
        self, argv: Sequence[str], env: Mapping[str, str], **options: Any
    ) -> "subprocess.Popen[bytes]":
        """Start a child in our process group. `options` are those of `subprocess.Popen`."""
        with self._lock:
            if self._closed:
                raise Cancelled
            if not self._started:
                self._watchdog = _start_watchdog(self._mark)
            self._started += 1
            mark = f"{self._mark}.{self._started}."
            # Marks add up, so that the children of a nested agent still belong to the outer one.
            marks = os.environ.get(JOB_VARIABLE, "") + mark
            options.setdefault("start_new_session", self._detach)
            child = subprocess.Popen(argv, env={**env, JOB_VARIABLE: marks}, **options)
            self._marks[child] = mark
            return child

    def end(self, child: "subprocess.Popen[bytes]") -> None:
        """End one child and everything that it started."""
        kill_tree(self._marks.get(child, self._mark), [child.pid] if child.poll() is None else [])
        child.kill()
        child.wait()

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: StrPath | None = None,
        timeout: float | None = None,
        cancel: CancelToken | None = None,
        limit: int = 2 << 20,
        merge_stderr: bool = False,
        stdin: IO[bytes] | int = subprocess.DEVNULL,
    ) -> ProcessResult:
        """Run a command until it exits. What it left in the background runs on until `close`."""
        errors = subprocess.STDOUT if merge_stderr else subprocess.PIPE
        child = self.start(argv, env, cwd=cwd, stdin=stdin, stdout=subprocess.PIPE, stderr=errors)
        return self.finish(child, timeout, cancel, limit)

    def finish(
        self,
        child: "subprocess.Popen[bytes]",
        timeout: float | None,
        cancel: CancelToken | None,
        limit: int = 2 << 20,
    ) -> ProcessResult:
        """The second half of `run`, for a child from `start` whose output goes to pipes."""
        stdout, stderr = OutputBuffer(limit), OutputBuffer(limit)
        pipes = _Pipes({p: c for p, c in ((child.stdout, stdout), (child.stderr, stderr)) if p})
        try:
            exited = _await_exit(child, pipes, timeout, cancel)
        finally:
            if child.poll() is None:
                self.end(child)
            pipes.finish()
            self._marks.pop(child, None)
        return ProcessResult(child.wait(), not exited, stdout, stderr)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if not self._started:
            return
        running = [child for child in list(self._marks) if child.poll() is None]
        kill_tree(self._mark, [child.pid for child in running])
        for child in filter(None, [*running, self._watchdog]):
            child.kill()
            child.wait()
        if self._watchdog and self._watchdog.stdin:
            self._watchdog.stdin.close()


def _start_watchdog(mark: str) -> "subprocess.Popen[bytes] | None":
    """A shell that ends the children if we are killed outright, even those that left our group."""
    argv = ["/bin/sh", "-c", 'read _; exec "$@"', "-", *helper_command("core.process_tree"), mark]
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    env = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    try:
        return subprocess.Popen(
            argv, stdin=subprocess.PIPE, cwd="/", env=env, start_new_session=True, **quiet
        )
    except OSError:  # An image without a shell.
        return None


class _Pipes:
    """A child's output pipes, each feeding a capture."""

    def __init__(self, captures: dict[IO[bytes], OutputBuffer]) -> None:
        self.open = {pipe.fileno(): (pipe, capture) for pipe, capture in captures.items()}
        self.poller = select.poll()
        for fd in self.open:
            self.poller.register(fd, select.POLLIN)

    def read(self, milliseconds: int | None, keep: bool = True) -> bool:
        ready = [fd for fd, _ in self.poller.poll(milliseconds) if fd in self.open]
        for fd in ready:
            if not (data := os.read(fd, 1 << 16)):
                self.poller.unregister(fd)
                self.open.pop(fd)[0].close()
            elif keep:
                self.open[fd][1].add(data)
        return bool(ready)

    def finish(self) -> None:
        # A pipe holds at most 1 MiB. Anything beyond comes from a process in the background.
        for _ in range(17):
            if not self.open or not self.read(0):
                break
        if self.open:
            threading.Thread(target=self._discard, daemon=True).start()

    def _discard(self) -> None:
        """Keep reading, or a server in the background would die of SIGPIPE at its next log line."""
        while self.open:
            self.read(None, keep=False)


def _await_exit(
    child: "subprocess.Popen[bytes]",
    pipes: _Pipes,
    timeout: float | None,
    cancel: CancelToken | None,
) -> bool:
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    exit_fd = None
    with suppress(AttributeError, OSError):  # Linux can wake us at the exit; elsewhere we look.
        exit_fd = os.pidfd_open(child.pid)
        pipes.poller.register(exit_fd, select.POLLIN)
    try:
        while child.poll() is None:
            if cancel:
                cancel.check()
            if time.monotonic() >= deadline:
                return False
            pipes.read(_POLL_MILLISECONDS if pipes.open or exit_fd else 2)
        return True
    finally:
        if exit_fd is not None:
            pipes.poller.unregister(exit_fd)
            os.close(exit_fd)
