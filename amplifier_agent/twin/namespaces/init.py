"""Process 1 of a twin: starts commands and creates sockets for clients, and reaps orphans.

A client connects and sends one request. For a command, the reply is its exit status;
disconnecting before that kills the command and its descendants.
"""

import errno
import fcntl
import os
import select
import signal
import socket
import termios
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from amplifier_agent.core.process_tree import JOB_VARIABLE, descendants, kill_tree
from amplifier_agent.twin.namespaces import control, linux, netlink

# `os.openpty` uses paths in /dev, which the twin could have replaced.
_UNLOCK_TERMINAL, _OPEN_PEER = 0x40045431, 0x5441
_KILL_SECONDS = 10


class Init:
    def __init__(self, listener: socket.socket, confine: Callable[[bool], object]) -> None:
        """`confine` runs in each command's process, just before its program starts.

        Its argument says whether the command is to run as the user who launched the twin.
        """
        self._confine = confine
        self._poller = select.poll()
        self._handlers: dict[int, Callable[[], object]] = {}
        self._clients: dict[int, socket.socket] = {}  # By the pid that they wait for.
        self._watch(listener.fileno(), lambda: self._accept(listener))
        signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        self._watch(signals, lambda: self._reap(signals))

    def serve(self) -> NoReturn:
        while True:
            events = [(fd, self._handlers[fd]) for fd, _ in self._poller.poll()]
            for fd, handler in events:
                if self._handlers.get(fd) is handler:
                    with suppress(OSError):  # One client's error must not stop the twin.
                        handler()

    def _watch(self, fd: int, handler: Callable[[], object]) -> None:
        self._handlers[fd] = handler
        self._poller.register(fd, select.POLLIN)

    def _unwatch(self, fd: int) -> None:
        del self._handlers[fd]
        self._poller.unregister(fd)

    def _accept(self, listener: socket.socket) -> None:
        connection, _ = listener.accept()
        connection.settimeout(10)
        self._watch(connection.fileno(), lambda: self._handle_request(connection))

    def _handle_request(self, connection: socket.socket) -> None:
        self._unwatch(connection.fileno())
        try:
            request, fds = control.receive(connection)
            if request["do"] == "run":
                self._run(connection, request, fds)
                return
            if request["do"] == "tie":
                self._watch(connection.detach(), lambda: os._exit(0))
                return
            if request["do"] == "watch":  # The client sees EOF when we exit.
                self._drain(connection.detach())
                return
            if request["do"] == "kill-all":
                kill_descendants(self._report_exits)
            if request["do"] == "exit":
                os._exit(0)
            created = _create_resource(request)
            try:
                control.send(connection, {}, created)
            finally:
                for fd in created:
                    os.close(fd)
        except OSError as error:
            with suppress(OSError):
                control.send(connection, {"errno": error.errno or 0})
        connection.close()

    def _run(self, connection: socket.socket, request: dict[str, Any], fds: list[int]) -> None:
        """`fds` are the command's three streams, then the reading ends of its two output pipes."""
        streams, outputs = fds[:3], fds[3:]
        job_id = os.urandom(8).hex()
        try:
            if not (pid := os.fork()):
                _exec(request, streams, job_id, self._confine)
        finally:
            for fd in streams:
                os.close(fd)
        self._clients[pid] = connection
        self._watch(
            connection.fileno(), lambda: self._on_disconnect(connection, pid, job_id, outputs)
        )

    def _on_disconnect(
        self, connection: socket.socket, pid: int, job_id: str, outputs: list[int]
    ) -> None:
        self._unwatch(connection.fileno())
        for fd in outputs:
            self._drain(fd)
        with connection:
            # The child keeps the connection open until it is done, so the client can wait.
            if self._clients.get(pid) is connection and self._clients.pop(pid) and not os.fork():
                try:
                    _close_all_but(connection.fileno())
                    kill_tree(job_id, [pid])
                finally:
                    os._exit(0)

    def _drain(self, fd: int) -> None:
        """Keep reading, or a server in the background would die of SIGPIPE at its next log line."""

        def read() -> None:
            if not os.read(fd, 1 << 16):
                self._unwatch(fd)
                os.close(fd)

        os.set_blocking(fd, False)
        self._watch(fd, read)

    def _reap(self, signals: int) -> None:
        os.read(signals, 4096)
        self._report_exits()

    def _report_exits(self) -> None:
        """Raises `ChildProcessError` if no child is left."""
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if connection := self._clients.pop(ended[0], None):
                code = os.waitstatus_to_exitcode(ended[1])
                with suppress(OSError):
                    control.send(connection, {"status": code if code >= 0 else 128 - code})


def kill_descendants(reap: Callable[[], object]) -> None:
    """`reap` raises `ChildProcessError` once no child is left. Orphans become our children."""
    deadline = time.monotonic() + _KILL_SECONDS
    with suppress(ChildProcessError):
        while time.monotonic() < deadline:
            for pid in descendants(os.getpid()):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            reap()
            time.sleep(0.002)
        raise OSError(errno.EBUSY, "processes survived SIGKILL")


def _create_resource(request: dict[str, Any]) -> list[int]:
    """Handle a request that needs a process inside. Returns descriptors for the client."""
    if os.getpid() != 1:  # Under Landlock, where these would act on the host.
        return []
    if request["do"] == "terminal":
        master = os.open("/dev/pts/ptmx", os.O_RDWR | os.O_NOCTTY)
        fcntl.ioctl(master, _UNLOCK_TERMINAL, bytes(4))
        return [master, fcntl.ioctl(master, _OPEN_PEER, os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC)]
    if request["do"] == "socket":
        return [socket.socket(request["family"], request["kind"]).detach()]
    if request["do"] == "route":
        netlink.redirect_connections(request["port"], request["external"])
    if request["do"] == "signal":
        with suppress(ProcessLookupError):
            os.kill(-1, request["number"])  # Every other process of the twin.
    if request["do"] == "open":
        return [os.open(request["path"], os.O_RDONLY | os.O_DIRECTORY)]
    if request["do"] == "remount":
        kept = linux.READ_ONLY | linux.NO_SETUID | linux.NO_DEVICES | linux.NO_EXEC
        flags = os.statvfs(request["path"]).f_flag & kept
        linux.mount("none", request["path"], None, linux.REMOUNT | flags)
    return []


def _close_all_but(kept: int) -> None:
    signal.set_wakeup_fd(-1)
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd > 2 and fd != kept:
            with suppress(OSError):
                os.close(fd)


def _exec(
    request: dict[str, Any], streams: list[int], job_id: str, confine: Callable[[bool], object]
) -> NoReturn:
    """Exec the requested command in this child. It fails as it would in a shell."""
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
        confine(request.get("asUser", False))
        env = {**request["env"], JOB_VARIABLE: job_id}
        if argv[0] == "bash":  # Images such as Alpine's have only sh.
            with suppress(FileNotFoundError):
                os.execvpe("bash", argv, env)
            argv[0] = "sh"
        os.execvpe(argv[0], argv, env)
    except (OSError, ValueError) as error:
        status = 127 if isinstance(error, FileNotFoundError) else 126
        os.write(2, os.fsencode(f"{subject}: {getattr(error, 'strerror', error)}\n"))
    finally:
        os._exit(status)
