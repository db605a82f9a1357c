"""The one interface behind which both backends stand."""

import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.output_buffer import OutputBuffer
from amplifier_agent.twin.jobs import Job, Source, communicate
from amplifier_agent.twin.namespaces.layout import Mount
from amplifier_agent.twin.records import NAMESPACES, Env, Record

HOME = "/root"


class Blueprint(NamedTuple):
    image: str
    config: Mapping[str, str]  # For Incus alone.
    mounts: Sequence[Mount] = ()  # For namespaces alone.


class Outcome(NamedTuple):
    status: int | None  # None where time ran out.
    stdout: OutputBuffer
    stderr: OutputBuffer


class Machine(ABC):
    """One twin, which need not exist yet. `env` is the environment of the user who asks."""

    def __init__(self, record: Record, env: Env) -> None:
        self.record = record
        self.env = env

    @abstractmethod
    def create(self, blueprint: Blueprint) -> tuple[str, str]:
        """Make and start the twin. Returns its address, and the host's as seen from inside."""

    @abstractmethod
    def state(self) -> str:
        """One of "running", "stopped" and "missing", or another of Incus's states."""

    @abstractmethod
    def await_end(self) -> None:
        """Block until the twin is gone for good."""

    @abstractmethod
    def start(self, argv: Sequence[str], env: Env, cwd: str) -> Job:
        """Start a program as the twin's root, with `env` over the twin's own few variables."""

    @abstractmethod
    def attach(self, argv: Sequence[str], env: Env, timeout: float | None) -> int | None:
        """Run a program on a terminal joined to our stdin and stdout; None if time ran out."""

    @abstractmethod
    def publish(self) -> None:
        """Store with the backend what other users and tools need to know of the finished twin."""

    @abstractmethod
    def open_network(self) -> None:
        """Forward the record's ports, and open the ways out that it allows."""

    @abstractmethod
    def admit(self, host_ports: Sequence[int]) -> None:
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

    def host_address(self) -> str:
        """As seen from inside."""
        return self.record.host_address

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Env | None = None,
        cwd: str = HOME,
        stdin: Source = b"",
        timeout: float | None = None,
        cancel: CancelToken | None = None,
        limit: int = 2 << 20,
    ) -> Outcome:
        """Run a program to its end. A timeout or a cancel ends all that it started."""
        stdout, stderr = OutputBuffer(limit), OutputBuffer(limit)
        job = self.start(argv, env or {}, cwd)
        return Outcome(
            communicate(job, stdin, stdout.add, stderr.add, timeout, cancel), stdout, stderr
        )

    def shell(self, command: str, timeout: float, cancel: CancelToken | None = None) -> Outcome:
        """Run a profile's command in a login shell. It may hold secrets, so it is in no argv."""
        # Login files may change PATH or eat the input. A command that is lost must not pass.
        argv = ["bash", "-lc", 'read -rd "" && eval "$REPLY"']
        return self.run(argv, stdin=os.fsencode(command) + b"\0", timeout=timeout, cancel=cancel)

    def script(
        self, doing: str, script: str, *words: str, stdin: Source = b"", timeout: float = 120
    ) -> str:
        """The output of a shell script of our own, in which `words` are "$1" and so on."""
        outcome = self.run(
            ["sh", "-ec", script, "sh", *words], cwd="/", stdin=stdin, timeout=timeout
        )
        check(doing, outcome.status, outcome.stderr, timeout)
        return outcome.stdout.text()


def check(doing: str, status: int | None, stderr: OutputBuffer, timeout: float) -> None:
    if status is None:
        raise AgentError("twin_timeout", f"Could not {doing}: timed out after {timeout:g} s.")
    if status:
        reason = stderr.text(2000).strip() or f"exit code {status}"
        raise AgentError("twin_failed", f"Could not {doing}: {reason}")


def not_running(twin_id: str) -> AgentError:
    message = f"Environment is not running: {twin_id}"
    return AgentError("twin_not_running", message, "Destroy it and launch it again.")


def machine_for(record: Record, env: Env) -> Machine:
    if record.backend == NAMESPACES:
        from amplifier_agent.twin.namespaces.machine import NamespaceMachine

        return NamespaceMachine(record, env)
    from amplifier_agent.twin.incus.machine import IncusMachine

    return IncusMachine(record, env)
