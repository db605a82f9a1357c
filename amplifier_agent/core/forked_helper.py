"""Running a helper in a fork of this process, which saves the start of another Python.

Only the calling thread exists in a fork, and the locks that the others held stay locked. So this
is for helpers that take no locks, and that import all they need with their module.
"""

import fcntl
import gc
import os
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.output_buffer import KEPT_BYTES, OutputBuffer
from amplifier_agent.core.pipes import Job, ProcessResult, communicate
from amplifier_agent.core.program import archive_path

_OPEN_FILES = "/proc/self/fd"  # Only Linux has it. On macOS a fork of threads is unsafe anyway.


def can_fork() -> bool:
    """Not inside a program that imports us, whose threads and libraries we do not know."""
    return bool(archive_path()) and os.path.isdir(_OPEN_FILES)


class ForkedHelper(Job):
    """Does what the process of `helper_command(module)` would. It exits if its parent does."""

    def __init__(self, module: str, argv: list[str], env: Mapping[str, str], cwd: str) -> None:
        main = import_module(f"amplifier_agent.{module}").main
        self._status: int | None = None
        self._pipes: list[int] = []
        # Until the child has its own handlers, a signal to it would be reported to the parent.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.Signals)
        try:
            for _ in range(3):
                self._pipes += os.pipe()
            self.stdout, stdout, self.stderr, stderr, parent_alive, _ = self._pipes
            self._pid = os.fork()
            if not self._pid:
                _run_in_child(lambda: main(argv), env, cwd, (parent_alive, stdout, stderr))
        except OSError:
            self.close()
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self.stdin = None
        for fd in (parent_alive, stdout, stderr):
            self._pipes.remove(fd)
            os.close(fd)
        with suppress(AttributeError, OSError):
            self.wake = os.pidfd_open(self._pid)
            self._pipes.append(self.wake)

    def finish(self, timeout: float, cancel: CancelToken) -> ProcessResult:
        stdout, stderr = OutputBuffer(KEPT_BYTES), OutputBuffer(KEPT_BYTES)
        status = communicate(self, b"", stdout.add, stderr.add, timeout, cancel)
        return ProcessResult(status or 0, status is None, stdout, stderr)

    def poll(self, options: int = os.WNOHANG) -> int | None:
        if self._status is None:
            pid, status = os.waitpid(self._pid, options)
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        return self._status

    def end(self) -> None:
        from amplifier_agent.core.process_tree import kill_tree

        kill_tree("", [self._pid])
        self.poll(0)

    def close(self) -> None:
        while self._pipes:
            os.close(self._pipes.pop())


def _run_in_child(
    main: Callable[[], int], env: Mapping[str, str], cwd: str, standard_fds: tuple[int, int, int]
) -> NoReturn:
    status = 1
    try:
        gc.disable()  # Finalizing the parent's garbage could close our files, or delete its own.
        for number, fd in enumerate(standard_fds):
            os.dup2(fd, number)
        # The parent's files include the session's lock.
        os.closerange(3, max(map(int, os.listdir(_OPEN_FILES))) + 1)
        _exit_on_signals()
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(env)
        # Another thread may have held the lock of the parent's `sys.stdout` or `sys.stderr`.
        with (
            open(1, "w", encoding="utf-8") as sys.stdout,
            open(2, "w", encoding="utf-8", closefd=False) as sys.stderr,
        ):
            status = main()
    except Exception as error:
        status = 1
        os.write(2, repr(error).encode())
    finally:
        os._exit(status)


def _exit_on_signals() -> None:
    """The helper unwinds, and so ends its own children. SIGIO says that the parent has exited."""
    signal.set_wakeup_fd(-1)
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
    handled = {signal.SIGIO, signal.SIGTERM}
    for number in handled:
        signal.signal(number, lambda *_: sys.exit())
    # Other signals stay blocked: they have the parent's handlers, and the parent acts on them.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {*handled, signal.SIGALRM})
