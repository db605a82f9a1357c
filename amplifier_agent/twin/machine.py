"""The interface that every backend implements."""

import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.output_buffer import KEPT_BYTES, OutputBuffer
from amplifier_agent.core.pipes import InputSource, Job, communicate
from amplifier_agent.twin.limits import NO_LIMITS, Limits
from amplifier_agent.twin.namespaces.layout import Mount, parse_id_map
from amplifier_agent.twin.records import Env, TwinRecord, save

HOME = "/root"


class MachineSpec(NamedTuple):
    image: str
    config: Mapping[str, str]  # Incus only.
    mounts: Sequence[Mount] = ()  # Namespaces only.
    limits: Limits = NO_LIMITS


class ExecResult(NamedTuple):
    status: int | None  # None after a timeout.
    stdout: OutputBuffer
    stderr: OutputBuffer


class Machine(ABC):
    """One twin, which need not exist yet. `env` is the caller's environment."""

    def __init__(self, record: TwinRecord, env: Env) -> None:
        self.record = record
        self.env = env

    @abstractmethod
    def create(self, spec: MachineSpec) -> tuple[str, str]:
        """Create and start the twin. Returns its address, and the host's as seen from inside."""

    @abstractmethod
    def state(self) -> str:
        """One of "running", "stopped" and "missing", or another of Incus's states."""

    @abstractmethod
    def wait_until_stopped(self) -> None:
        """Block until the twin has stopped permanently."""

    @abstractmethod
    def start(self, argv: Sequence[str], env: Env, cwd: str) -> Job:
        """Start a program as the twin's root, with `env` added to its default variables."""

    @abstractmethod
    def attach(self, argv: Sequence[str], env: Env, timeout: float | None) -> int | None:
        """Run a program on a terminal connected to our stdin and stdout; None on timeout."""

    @abstractmethod
    def publish(self) -> None:
        """Store the launched twin's metadata in the backend, for other users and tools."""

    @abstractmethod
    def open_network(self) -> None:
        """Forward the record's ports, and open the outbound routes that it allows."""

    @abstractmethod
    def open_host_ports(self, host_ports: Sequence[int]) -> None:
        """Let the twin reach these ports of the host's loopback, which are new in the record."""

    @abstractmethod
    def listen(self, port: int) -> socket.socket:
        """A listener that the twin reaches at this port of its own loopback."""

    @abstractmethod
    def connect(self, port: int) -> socket.socket:
        """A connection to this port of the twin's loopback."""

    @abstractmethod
    def remove(self) -> None:
        """Delete what `create` made, or any part of it. The twin's host processes have ended."""

    def update_record(self, **fields: object) -> None:
        self.record = self.record._replace(**fields)  # type: ignore[arg-type]
        if self.record.folder:
            save(self.record)

    def allow_host_ports(self, ports: set[int]) -> None:
        known = set(self.record.host_ports)
        if ports - known:
            self.update_record(host_ports=sorted(known | ports))
            self.open_host_ports(sorted(ports - known))

    def explain(self, status: int | None, output: bytes) -> list[str]:
        """Call after a command. Says which limits were reached since the last call."""
        return []

    def network_failures(self) -> list[str]:
        """The connections that an allow-list refused, or that failed, since the last call."""
        return []

    def stop(self) -> None:  # noqa: B027
        """Called by `destroy` before it kills the twin's host processes."""

    def host_address(self) -> str:
        """As seen from inside."""
        return self.record.host_address

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Env | None = None,
        cwd: str = HOME,
        stdin: InputSource = b"",
        timeout: float | None = None,
        cancel: CancelToken | None = None,
        limit: int = KEPT_BYTES,
    ) -> ExecResult:
        """Run a program to completion. A timeout or a cancel kills its whole process tree."""
        stdout, stderr = OutputBuffer(limit), OutputBuffer(limit)
        job = self.start(argv, env or {}, cwd)
        return ExecResult(
            communicate(job, stdin, stdout.add, stderr.add, timeout, cancel), stdout, stderr
        )

    def shell(self, command: str, timeout: float, cancel: CancelToken | None = None) -> ExecResult:
        """Run a profile's command in a login shell. It goes by stdin, as it may hold secrets."""
        # Login files may change PATH or consume stdin; a command that is not read must fail.
        argv = ["bash", "-lc", 'read -rd "" && eval "$REPLY"']
        return self.run(argv, stdin=os.fsencode(command) + b"\0", timeout=timeout, cancel=cancel)

    def script(
        self, action: str, script: str, *args: str, stdin: InputSource = b"", timeout: float = 120
    ) -> str:
        """The output of an internal shell script. `args` become "$1", "$2" and so on."""
        result = self.run(["sh", "-ec", script, "sh", *args], cwd="/", stdin=stdin, timeout=timeout)
        raise_for_status(action, result.status, result.stderr, timeout)
        return result.stdout.text()

    def ids(self, kind: str) -> list[range]:
        """The "uid" or "gid" values that exist inside. Empty without user namespaces."""
        script, path = '[ ! -e "$1" ] || cat -- "$1"', f"/proc/self/{kind}_map"
        return parse_id_map(self.script(f"read the twin's {kind} map", script, path))


def raise_for_status(action: str, status: int | None, stderr: OutputBuffer, timeout: float) -> None:
    if status is None:
        raise AgentError("twin_timeout", f"Could not {action}: timed out after {timeout:g} s.")
    if status:
        reason = stderr.text(2000).strip() or f"exit code {status}"
        raise AgentError("twin_failed", f"Could not {action}: {reason}")


def not_running(twin_id: str) -> AgentError:
    message = f"Environment is not running: {twin_id}"
    return AgentError("twin_not_running", message, "Destroy it and launch it again.")
