"""Child processes that are bounded in time and output, and that never outlive their owner."""

import os
import select
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, Any

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import Cancelled
from amplifier_agent.core.files import StrPath
from amplifier_agent.core.output_buffer import KEPT_BYTES, OutputBuffer
from amplifier_agent.core.pipes import Job, ProcessResult, Sink, communicate, ready, tee
from amplifier_agent.core.process_tree import JOB_VARIABLE, kill_tree
from amplifier_agent.core.program import helper_command


class ProcessManager:
    """The processes of one owner, such as a session. `close` kills those that still run."""

    def __init__(self, detach: bool = False, supervise: bool = True) -> None:
        """With `detach`, children get their own session, out of reach of the terminal's Ctrl-C.

        Turning `supervise` off skips the watchdog and the final search for leftover processes.
        That suits a quick program that starts no daemon. A timeout still kills its whole tree.
        """
        self._supervise = supervise
        self._detach = detach
        self._id = os.urandom(8).hex()
        self._job_ids: dict[subprocess.Popen[bytes], str] = {}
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
            if self._supervise and not self._started:
                self._watchdog = _start_watchdog(self._id)
            self._started += 1
            job_id = f"{self._id}.{self._started}."
            # Ids accumulate, so that the children of a nested agent still belong to the outer one.
            job_ids = os.environ.get(JOB_VARIABLE, "") + job_id
            options.setdefault("start_new_session", self._detach)
            child = subprocess.Popen(argv, env={**env, JOB_VARIABLE: job_ids}, **options)
            self._job_ids[child] = job_id
            return child

    def end(self, child: "subprocess.Popen[bytes]") -> None:
        """Kill one child and everything that it started."""
        kill_tree(self._job_ids.get(child, self._id), [child.pid] if child.poll() is None else [])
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
        limit: int = KEPT_BYTES,
        merge_stderr: bool = False,
        stdin: IO[bytes] | int | bytes = subprocess.DEVNULL,
    ) -> ProcessResult:
        """Run a command until it exits. Its background processes run until `close`."""
        errors = subprocess.STDOUT if merge_stderr else subprocess.PIPE
        data = b""
        if isinstance(stdin, bytes):
            data, stdin = stdin, subprocess.PIPE
        if cancel:
            cancel.check()
        child = self.start(argv, env, cwd=cwd, stdin=stdin, stdout=subprocess.PIPE, stderr=errors)
        return self.finish(child, timeout, cancel, limit, data)

    def finish(
        self,
        child: "subprocess.Popen[bytes]",
        timeout: float | None,
        cancel: CancelToken | None,
        limit: int = KEPT_BYTES,
        stdin: bytes = b"",
        on_output: Sink | None = None,
    ) -> ProcessResult:
        """The second half of `run`, for a child from `start` whose output goes to pipes."""
        stdout, stderr = OutputBuffer(limit), OutputBuffer(limit)
        try:
            job = _ChildJob(self, child)
            status = communicate(
                job, stdin, tee(stdout.add, on_output), stderr.add, timeout, cancel
            )
        finally:
            self._job_ids.pop(child, None)
        return ProcessResult(child.wait(), status is None, stdout, stderr)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if not self._started:
            return
        running = [child for child in list(self._job_ids) if child.poll() is None]
        if self._supervise or running:
            kill_tree(self._id, [child.pid for child in running])
        for child in filter(None, [*running, self._watchdog]):
            child.kill()
            child.wait()
        if self._watchdog and self._watchdog.stdin:
            self._watchdog.stdin.close()


def _start_watchdog(job_id: str) -> "subprocess.Popen[bytes] | None":
    """A shell that kills the children if we get SIGKILL, even those that left our group."""
    argv = ["/bin/sh", "-c", 'read _; exec "$@"', "-", *helper_command("core.process_tree"), job_id]
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    env = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    try:
        return subprocess.Popen(
            argv, stdin=subprocess.PIPE, cwd="/", env=env, start_new_session=True, **quiet
        )
    except OSError:  # An image without a shell.
        return None


class _ChildJob(Job):
    def __init__(self, manager: ProcessManager, child: "subprocess.Popen[bytes]") -> None:
        self._manager, self._child = manager, child
        self.stdin = None
        if child.stdin and not child.stdin.closed:
            with child.stdin:
                self.stdin = os.dup(child.stdin.fileno())
        self.stdout = child.stdout.fileno() if child.stdout else None
        self.stderr = child.stderr.fileno() if child.stderr else None
        with suppress(AttributeError, OSError):  # Only Linux has it.
            self.wake = os.pidfd_open(child.pid)

    def poll(self) -> int | None:
        return self._child.poll()

    def end(self) -> None:
        self._manager.end(self._child)

    def close(self) -> None:
        if self.wake is not None:
            os.close(self.wake)
        for pipe in filter(None, (self._child.stdout, self._child.stderr)):
            if ready({pipe.fileno(): select.POLLHUP}, 0):
                pipe.close()
            else:
                threading.Thread(target=_discard_output, args=(pipe,), daemon=True).start()


def _discard_output(pipe: IO[bytes]) -> None:
    """Keep reading, or a background server would die of SIGPIPE at its next log line."""
    while os.read(pipe.fileno(), 1 << 16):
        pass
    pipe.close()
