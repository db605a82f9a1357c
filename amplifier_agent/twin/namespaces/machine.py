"""The client side of a namespace twin."""

import os
import pwd
import re
import select
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.pipes import Job, ready
from amplifier_agent.twin.allowed_hosts import AllowedHost
from amplifier_agent.twin.limits import Limits, cgroups
from amplifier_agent.twin.limits.cgroups import Cgroups
from amplifier_agent.twin.machine import HOME, Machine, MachineSpec, not_running
from amplifier_agent.twin.namespaces import control, netlink
from amplifier_agent.twin.namespaces.layout import HOST, Layout, changes_folder, hidden_homes
from amplifier_agent.twin.records import Env, TwinRecord

_BASE_ENV = {
    "HOME": HOME,
    "LANG": "C.UTF-8",
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "USER": "root",
}
_KILLED, _FILE_TOO_LARGE = 128 + signal.SIGKILL, 128 + signal.SIGXFSZ
_SIGNS = {
    "memory": rb"(?i)MemoryError|(out of|allocate) memory|bad_alloc|memory (exhausted|alloc)",
    "processes": rb"(?i)fork: .*temporarily unavailable|can(no|')t fork|start new thread",
    "disk": rb"(?i)File too large|File size limit exceeded",
}
# After an exit status of 0, as from a pipeline. Narrower, since the output may be source code.
_SIGNS_AFTER_SUCCESS = {
    "memory": rb"(?m)^MemoryError$|: (Cannot allocate memory|memory exhausted)$",
    "processes": rb"(?m): fork: (retry: )?Resource temporarily unavailable$",
    "disk": rb"(?m)\d File size limit exceeded|: File too large$",
}
_NETWORK_VARIABLES = ("_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR", "_CA_BUNDLE", "_CA_CERTS")
_CONNECT_SECONDS = 10
NETWORK_LOG = "network-failures.log"


def require_linux() -> None:
    if sys.platform != "linux":
        raise AgentError(
            "twin_unavailable",
            f"Namespace twins need Linux, and this system is {sys.platform}.",
            "Run this in a Linux virtual machine, or use an Incus image.",
        )


def default_variables(record: TwinRecord) -> dict[str, str]:
    """An image's take precedence. Its PATH is extended, so that our scripts find their tools."""
    variables = {**_BASE_ENV, **record.image.get("variables", {})}
    folders = f"{variables['PATH']}:{_BASE_ENV['PATH']}".split(":")
    return variables | {"PATH": ":".join(dict.fromkeys(filter(None, folders)))}


class NamespaceMachine(Machine):
    _layout = Layout(HOST)
    _network_log_read = 0
    _lifeline: socket.socket | None = None

    def create(self, spec: MachineSpec) -> tuple[str, str]:
        hidden = hidden_homes(self.env) if spec.image == HOST else []
        layout = Layout(spec.image, [*hidden, *spec.mounts], limits=spec.limits)
        self.boot(layout._replace(is_container_image=bool(self.record.image)))
        return netlink.TWIN_ADDRESS, netlink.HOST_ADDRESS

    def boot(self, layout: Layout) -> None:
        from amplifier_agent.twin.daemons import start_helper

        self._layout = layout
        groups = self._create_cgroups(layout.limits, rlimit_counts_processes=os.geteuid() != 0)
        config = [*layout[:5], groups, *layout[5:]]  # Releases only ever append to this.
        start_helper(self.record, "twin.namespaces.supervisor", self.env, config)
        self.explain(0, b"")  # Sets the baseline of the disk limit.

    def _create_cgroups(self, limits: Limits, rlimit_counts_processes: bool) -> Cgroups:
        if planned := cgroups.plan(limits):
            self.update_record(cgroups=sorted(set(planned.values())))
        groups = cgroups.create(planned, limits)
        if limits.processes and "processes" not in groups and not rlimit_counts_processes:
            raise AgentError(
                "twin_unavailable",
                "The process limit cannot be enforced: no cgroup can be created here.",
                "Start under `systemd-run --scope -p Delegate=yes`, or in a container use "
                "`docker run --pids-limit` instead.",
            )
        return groups

    def explain(self, status: int | None, output: bytes) -> list[str]:
        # An rlimit makes a call fail, and leaves no trace but the program's own message.
        signs = _SIGNS if status else _SIGNS_AFTER_SUCCESS
        suspected = [name for name, sign in signs.items() if re.search(sign, output[-4000:])]
        with suppress(OSError):  # A twin without limits has no monitor.
            request = {"suspected": suspected + (["disk"] if status == _FILE_TOO_LARGE else [])}
            return list(control.request(self.record.folder, request, control.MONITOR)["notes"])
        return []

    def allow_hosts(self, allowed: Sequence[AllowedHost]) -> None:
        """Give a twin without a network access to these hosts."""
        from amplifier_agent.twin.daemons import start_helper

        env = {k: v for k, v in self.env.items() if k.upper().endswith(_NETWORK_VARIABLES)}
        config = {"allowed": allowed, "env": env}
        start_helper(self.record, "twin.namespaces.filtering_gateway", self.env, config)

    def network_failures(self) -> list[str]:
        with suppress(FileNotFoundError), open(self.record.path(NETWORK_LOG), "rb") as log:
            log.seek(self._network_log_read)
            lines = log.read()
            self._network_log_read += len(lines)
            return list(dict.fromkeys(lines.decode(errors="replace").splitlines()))
        return []

    def tie_to_this_process(self) -> None:
        """Stop the twin when this process exits or is killed. Its files stay until `destroy`."""
        self._lifeline = self._request({"do": "tie"})

    def changes(self, path: str) -> str:
        """The host folder that holds what the twin changed under a copy-on-write mount."""
        return changes_folder(self.record.folder, self._layout, path)

    def pause(self) -> None:
        """Stop all the twin's commands until `resume`."""
        self.call({"do": "signal", "number": signal.SIGSTOP})

    def resume(self) -> None:
        self.call({"do": "signal", "number": signal.SIGCONT})

    def open_folder(self, path: str) -> int:
        """A descriptor of a folder as the twin sees it."""
        return self.call({"do": "open", "path": path})[0]

    def drop_cached_names(self, mount_point: str) -> None:
        """Make an overlay show files that were added or replaced on the host since it was used."""
        self.call({"do": "remount", "path": mount_point})

    def wait_until_stopped(self) -> None:
        with suppress(AgentError, OSError), self._request({"do": "watch"}) as connection:
            connection.recv(1)

    def state(self) -> str:
        try:
            self.call({"do": "nothing"})
        except AgentError:
            return "stopped"
        return "running"

    def start(self, argv: Sequence[str], env: Env, cwd: str) -> Job:
        return self._start(argv, env, cwd, as_user=False)

    def start_as_user(self, argv: Sequence[str], env: Env, cwd: str) -> Job:
        """In a sandbox: with our own ids, and with no capabilities unless we are root."""
        try:
            name = pwd.getpwuid(os.geteuid()).pw_name
        except KeyError:
            name = str(os.geteuid())
        return self._start(argv, {"USER": name, **env}, cwd, as_user=True)

    def _start(self, argv: Sequence[str], env: Env, cwd: str, as_user: bool) -> Job:
        (child_in, stdin), (stdout, child_out), (stderr, child_err) = (
            os.pipe(),
            os.pipe(),
            os.pipe(),
        )
        try:
            for fd in (child_in, child_out, child_err):
                os.fchmod(fd, 0o666)  # So that the twin's other users can open /dev/stdout.
            fds = [child_in, child_out, child_err, stdout, stderr]
            connection = self._run(argv, env, cwd, fds, as_user)
        except BaseException:
            _close(stdin, stdout, stderr)
            raise
        finally:
            _close(child_in, child_out, child_err)
        return _Job(connection, stdin, stdout, stderr)

    def attach(self, argv: Sequence[str], env: Env, timeout: float | None) -> int | None:
        from amplifier_agent.twin.namespaces import terminal

        master, peer = self.call({"do": "terminal"})
        try:
            terminal.copy_size(master)
            env = {"TERM": self.env.get("TERM", "xterm"), **env}
            with self._run(argv, env, HOME, [peer] * 3) as connection:
                terminal.relay(master, connection.fileno(), timeout)
                if (status := _status(connection)) is None:
                    _end(connection)
                return status
        finally:
            _close(master, peer)

    def publish(self) -> None:
        """This backend stores nothing besides the record."""

    def open_network(self) -> None:
        if self.record.external or self.record.ports:
            self._start_gateway()

    def open_host_ports(self, host_ports: Sequence[int]) -> None:
        """The gateway rereads the record for each connection, so it only has to be running."""
        self._start_gateway()

    def _start_gateway(self) -> None:
        from amplifier_agent.twin.daemons import start_helper

        if not os.path.exists(self.record.path("gateway.log")):
            start_helper(self.record, "twin.namespaces.gateway", self.env, None)

    def listen(self, port: int, address: str = "127.0.0.1") -> socket.socket:
        listener = self.socket_inside()
        listener.bind((address, port))
        listener.listen(128)
        return listener

    def connect(self, port: int) -> socket.socket:
        for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
            with suppress(OSError, AgentError), self.socket_inside(family) as attempt:
                attempt.settimeout(_CONNECT_SECONDS)
                attempt.connect((address, port))
                attempt.settimeout(None)
                return attempt.dup()
        raise ConnectionRefusedError(f"nothing listens on port {port} in the twin")

    def remove(self) -> None:
        """Its mounts ended with its processes, and its files are in its folder."""
        if self._lifeline:
            self._lifeline.close()
        cgroups.remove(self.record.cgroups)

    def socket_inside(
        self, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM
    ) -> socket.socket:
        """A socket belongs to the network in which it was made, whoever holds it."""
        return socket.socket(fileno=self.call({"do": "socket", "family": family, "kind": kind})[0])

    def call(self, request: dict[str, Any]) -> list[int]:
        with self._request(request) as connection:
            try:
                reply, fds = control.receive(connection)
            except ConnectionError:
                raise not_running(self.record.id) from None
        if "errno" in reply:
            raise OSError(reply["errno"], os.strerror(reply["errno"]))
        return fds

    def _run(
        self, argv: Sequence[str], env: Env, cwd: str, fds: list[int], as_user: bool = False
    ) -> socket.socket:
        env = {**default_variables(self.record), **env}
        request = {"do": "run", "argv": list(argv), "env": env, "cwd": cwd}
        return self._request({**request, "asUser": as_user}, fds)

    def _request(self, request: dict[str, Any], fds: Sequence[int] = ()) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            control.at_socket(self.record.folder, connection.connect)
            control.send(connection, request, fds)
        except (FileNotFoundError, ConnectionError):
            connection.close()
            raise not_running(self.record.id) from None
        return connection


class _Job(Job):
    def __init__(self, connection: socket.socket, stdin: int, stdout: int, stderr: int) -> None:
        self.stdin, self.stdout, self.stderr, self.wake = stdin, stdout, stderr, connection.fileno()
        self._connection, self._outputs = connection, (stdout, stderr)
        self._status: int | None = None

    def poll(self) -> int | None:
        if self._status is None:
            self._status = _status(self._connection)
        return self._status

    def end(self) -> None:
        _end(self._connection)

    def close(self) -> None:
        self._connection.close()
        _close(*self._outputs)


def _status(connection: socket.socket) -> int | None:
    if not ready({connection.fileno(): select.POLLIN}, 0):
        return None
    try:
        reply, _ = control.receive(connection)
    except ConnectionError:  # The twin has ended, and the command with it.
        return _KILLED
    if "errno" in reply:
        raise OSError(reply["errno"], os.strerror(reply["errno"]))
    return int(reply["status"])


def _end(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_WR)
        connection.settimeout(10)
        connection.recv(1)


def _close(*fds: int) -> None:
    for fd in fds:
        os.close(fd)
