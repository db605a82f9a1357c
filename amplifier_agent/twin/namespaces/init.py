"""Process 1 of a twin: starts commands and makes sockets for its callers, and reaps orphans.

A caller connects and sends one request. A command's caller is told when it exits; hanging up
before that ends the command and all that it started.
"""

import fcntl
import os
import select
import signal
import socket
import termios
import warnings  # noqa: F401  `os.execvpe` imports it, and by then nothing can be imported.
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from amplifier_agent.core.process_tree import JOB_VARIABLE, kill_tree
from amplifier_agent.twin.namespaces import control, netlink

# `os.openpty` goes by names in /dev, which the twin could have replaced.
_UNLOCK_TERMINAL, _OPEN_PEER = 0x40045431, 0x5441


class Init:
    def __init__(self, listener: socket.socket) -> None:
        self._poller = select.poll()
        self._handlers: dict[int, Callable[[], object]] = {}
        self._callers: dict[int, socket.socket] = {}  # By the pid whose end they await.
        self._watch(listener.fileno(), lambda: self._accept(listener))
        signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Process 1 only gets signals that it handles.
        self._watch(signals, lambda: self._reap(signals))

    def serve(self) -> NoReturn:
        while True:
            events = [(fd, self._handlers[fd]) for fd, _ in self._poller.poll()]
            for fd, handler in events:
                if self._handlers.get(fd) is handler:
                    with suppress(OSError):  # One caller's trouble must not end the twin.
                        handler()

    def _watch(self, fd: int, handler: Callable[[], object]) -> None:
        self._handlers[fd] = handler
        self._poller.register(fd, select.POLLIN)

    def _forget(self, fd: int) -> None:
        del self._handlers[fd]
        self._poller.unregister(fd)

    def _accept(self, listener: socket.socket) -> None:
        line, _ = listener.accept()
        line.settimeout(10)
        self._watch(line.fileno(), lambda: self._answer(line))

    def _answer(self, line: socket.socket) -> None:
        self._forget(line.fileno())
        try:
            request, fds = control.receive(line)
            if request["do"] == "run":
                self._run(line, request, fds)
                return
            if request["do"] == "tie":
                self._watch(line.detach(), lambda: os._exit(0))
                return
            if request["do"] == "watch":  # The caller sees our end as the end of the line.
                self._discard(line.detach())
                return
            made = _provide(request)
            try:
                control.send(line, {}, made)
            finally:
                for fd in made:
                    os.close(fd)
        except OSError as error:
            with suppress(OSError):
                control.send(line, {"errno": error.errno or 0})
        line.close()

    def _run(self, line: socket.socket, request: dict[str, Any], fds: list[int]) -> None:
        """`fds` are the command's three streams, then the reading ends of its two output pipes."""
        streams, outputs = fds[:3], fds[3:]
        mark = os.urandom(8).hex()
        try:
            if not (pid := os.fork()):
                _become(request, streams, mark)
        finally:
            for fd in streams:
                os.close(fd)
        self._callers[pid] = line
        self._watch(line.fileno(), lambda: self._hang_up(line, pid, mark, outputs))

    def _hang_up(self, line: socket.socket, pid: int, mark: str, outputs: list[int]) -> None:
        self._forget(line.fileno())
        for fd in outputs:
            self._discard(fd)
        with line:
            # The child holds the line until it is done, so the caller can wait for that.
            if self._callers.get(pid) is line and self._callers.pop(pid) and not os.fork():
                try:
                    _close_all_but(line.fileno())
                    kill_tree(mark, [pid])
                finally:
                    os._exit(0)

    def _discard(self, fd: int) -> None:
        """Keep reading, or a server in the background would die of SIGPIPE at its next log line."""

        def read() -> None:
            if not os.read(fd, 1 << 16):
                self._forget(fd)
                os.close(fd)

        os.set_blocking(fd, False)
        self._watch(fd, read)

    def _reap(self, signals: int) -> None:
        os.read(signals, 4096)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if line := self._callers.pop(ended[0], None):
                code = os.waitstatus_to_exitcode(ended[1])
                with suppress(OSError):
                    control.send(line, {"status": code if code >= 0 else 128 - code})


def _provide(request: dict[str, Any]) -> list[int]:
    """Do what only a process inside can. Returns descriptors for the caller."""
    if request["do"] == "terminal":
        master = os.open("/dev/pts/ptmx", os.O_RDWR | os.O_NOCTTY)
        fcntl.ioctl(master, _UNLOCK_TERMINAL, bytes(4))
        return [master, fcntl.ioctl(master, _OPEN_PEER, os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC)]
    if request["do"] == "socket":
        return [socket.socket(request["family"], request["kind"]).detach()]
    if request["do"] == "route":
        netlink.divert_connections(request["port"], request["external"])
    return []


def _close_all_but(kept: int) -> None:
    signal.set_wakeup_fd(-1)
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd > 2 and fd != kept:
            with suppress(OSError):
                os.close(fd)


def _become(request: dict[str, Any], streams: list[int], mark: str) -> NoReturn:
    """Turn this child into the requested command. It fails as it would in a shell."""
    argv, status = request["argv"], 126
    subject = request["cwd"]
    try:
        os.setsid()
        for number, fd in enumerate(streams):
            os.dup2(fd, number)
        if os.isatty(0):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        os.chdir(subject)
        subject = argv[0]
        os.execvpe(argv[0], argv, {**request["env"], JOB_VARIABLE: mark})
    except (OSError, ValueError) as error:
        status = 127 if isinstance(error, FileNotFoundError) else 126
        os.write(2, os.fsencode(f"{subject}: {getattr(error, 'strerror', error)}\n"))
    finally:
        os._exit(status)
