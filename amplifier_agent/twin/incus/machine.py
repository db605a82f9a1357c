"""A twin that is an Incus container."""

import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import locked
from amplifier_agent.core.pipes import Job
from amplifier_agent.twin import daemons
from amplifier_agent.twin.incus import client, tags
from amplifier_agent.twin.incus.commands import IncusExec, IncusJob
from amplifier_agent.twin.machine import HOME, Machine, MachineSpec
from amplifier_agent.twin.records import EVERY_PORT, Env, TwinRecord, name_taken

_LAUNCH_SECONDS, _ROUTE_SECONDS = 120, 60
# An offline twin has no network device. Proxy devices at this address lead to the host.
_OFFLINE_HOST_ADDRESS = "127.0.2.2"


class IncusMachine(Machine):
    def __init__(self, record: TwinRecord, env: Env, cached: dict[str, Any] | None = None) -> None:
        """`cached` is a fresh description of the instance from Incus, which saves one call."""
        super().__init__(record, env)
        self._cached = cached
        self._unix_proxies: dict[int, str] = {}
        self._lock = threading.Lock()

    def create(self, spec: MachineSpec) -> tuple[str, str]:
        if client.instance(self.env, self.record.id):
            raise name_taken(self.record.id)
        if spec.limits.disk:  # Some of Incus's storage drivers would ignore it silently.
            remedy = "Set a size on the root device of Incus's default profile instead."
            raise AgentError("twin_invalid", "An Incus twin cannot have a disk limit.", remedy)
        limits = {f"limits.{name}": str(n) for name, n in spec.limits._asdict().items() if n}
        config = {
            "security.nesting": "true",
            **limits,
            **spec.config,
            **tags.initial_tags(self.record),
        }
        argv = ["incus", "launch", client.image_name(spec.image), self.record.id]
        private = {}  # These go through stdin, since anyone can read an argv.
        for key, value in config.items():
            if any(secret in value for secret in self.record.secrets):
                private[key] = value
            else:
                argv += ["--config", f"{key}={value}"]
        devices = {} if self.record.external else self._without_network()
        self._launch(argv, {"config": private, "devices": devices})
        if not self.record.external:
            # Without a network device, bringing the loopback up is left to the image's init.
            self.run(["sh", "-c", "ip link set lo up || busybox ip link set lo up"], timeout=30)
            return "127.0.0.1", _OFFLINE_HOST_ADDRESS
        gateway = self._await_gateway()
        return self._own_address(), gateway

    def _without_network(self) -> dict[str, Any]:
        profiles = json.loads(client.call(self.env, "profile", "list", "--format=json"))
        devices = next(profile["devices"] for profile in profiles if profile["name"] == "default")
        return {name: {"type": "none"} for name in devices if devices[name]["type"] == "nic"}

    def _launch(self, argv: list[str], settings: dict[str, Any]) -> None:
        # The daemon continues without its client, so the client is left to finish even if we are
        # killed. It holds a lock meanwhile, for which `remove` waits.
        with open(self.record.path("incus.log"), "ab") as log:
            fcntl.flock(log, fcntl.LOCK_EX)
            streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
            child = subprocess.Popen(argv, env=self.env, start_new_session=True, **streams)
        try:
            child.communicate(json.dumps(settings).encode(), _LAUNCH_SECONDS)
        except subprocess.TimeoutExpired:
            message = f"`incus launch` timed out after {_LAUNCH_SECONDS} s."
            remedy = "Fetch the image first, with `incus image copy IMAGE local:`."
            raise AgentError("twin_timeout", message, remedy) from None
        finally:
            child.send_signal(signal.SIGINT)  # Cancels a download that is still running.
        if child.returncode:
            reason = daemons.log_tail(self.record, "incus").rpartition("Error: ")[2]
            raise AgentError("twin_failed", f"`incus launch {argv[2]}` failed: {reason}")

    def host_address(self) -> str:
        return self.record.host_address or self._await_gateway()

    def _await_gateway(self) -> str:
        deadline = time.monotonic() + _ROUTE_SECONDS
        while time.monotonic() < deadline:
            for line in self.script("read the twin's routes", "cat /proc/net/route").splitlines():
                _, destination, gateway, *_ = line.split()
                if destination == "00000000" != gateway:
                    return socket.inet_ntoa(struct.pack("=I", int(gateway, 16)))
            time.sleep(0.05)
        raise AgentError(
            "twin_timeout",
            f"The twin got no default route in {_ROUTE_SECONDS} s.",
            "Check that Incus's default profile has a network, and that no firewall blocks DHCP.",
        )

    def _own_address(self) -> str:
        devices = ((self._instance() or {}).get("state") or {}).get("network") or {}
        addresses = (entry for device in devices.values() for entry in device["addresses"])
        usable = (
            a["address"] for a in addresses if (a["family"], a["scope"]) == ("inet", "global")
        )
        return next(usable, "")

    def _instance(self) -> dict[str, Any] | None:
        found, self._cached = self._cached or client.instance(self.env, self.record.id), None
        return found if found and tags.belongs_to(found, self.record) else None

    def state(self) -> str:
        found = self._instance()
        return str(found["status"]).lower() if found else "missing"

    def wait_until_stopped(self) -> None:
        """A stopped container can be started again, so only its deletion counts."""
        while True:
            time.sleep(60)
            with suppress(AgentError):
                if not self._instance():
                    return

    def start(self, argv: Sequence[str], env: Env, cwd: str) -> Job:
        return IncusJob(self.record.id, self.env, argv, env, cwd)

    def attach(self, argv: Sequence[str], env: Env, timeout: float | None) -> int | None:
        command = IncusExec(self.record.id, self.env, argv, env, HOME)
        try:
            return command.client.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if command.client.poll() is None:
                command.end()

    def publish(self) -> None:
        for key, value in tags.final_tags(self.record).items():
            # Checks may hold secrets, so values go through stdin.
            client.call(self.env, "config", "set", self.record.id, f"{key}=-", stdin=value)

    def open_network(self) -> None:
        for port in self.record.ports:
            outer, inner = (
                f"tcp:{port['bind']}:{port['host']}",
                f"tcp:127.0.0.1:{port['container']}",
            )
            self._add_proxy(f"proxy-{port['host']}", "host", outer, inner)

    def open_host_ports(self, host_ports: Sequence[int]) -> None:
        ports = [port for port in host_ports if port != EVERY_PORT]
        if not self.record.external:
            for port in ports:
                inner = f"tcp:{_OFFLINE_HOST_ADDRESS}:{port}"
                self._add_proxy(f"host-{port}", "instance", inner, f"tcp:127.0.0.1:{port}")
        elif ports:
            daemons.start_helper(self.record, "twin.incus.relay", self.env, ports)

    def listen(self, port: int) -> socket.socket:
        name = _abstract_name()
        listener = _RootOnlyListener(socket.AF_UNIX)
        listener.bind(f"\0{name}")
        listener.listen(128)
        self._add_proxy(f"service-{port}", "instance", f"tcp:127.0.0.1:{port}", f"unix:@{name}")
        return listener

    def connect(self, port: int) -> socket.socket:
        with self._lock:
            if port not in self._unix_proxies:
                name = _abstract_name()
                self._add_proxy(f"door-{port}", "host", f"unix:@{name}", f"tcp:127.0.0.1:{port}")
                self._unix_proxies[port] = name
        with socket.socket(socket.AF_UNIX) as attempt:
            attempt.connect(f"\0{self._unix_proxies[port]}")
            return attempt.dup()

    def _add_proxy(self, name: str, side: str, listen: str, connect: str) -> None:
        settings = [f"listen={listen}", f"connect={connect}"]
        settings += [] if side == "host" else [f"bind={side}"]
        client.call(self.env, "config", "device", "add", self.record.id, name, "proxy", *settings)

    def remove(self) -> None:
        if self.record.folder and os.path.isdir(self.record.folder):
            if not os.path.exists(log := self.record.path("incus.log")):
                return  # The launch never asked Incus for anything.
            with suppress(TimeoutError), locked(log, _LAUNCH_SECONDS):
                pass
        self._cached = None
        if self._instance():
            client.call(self.env, "delete", self.record.id, "--force")


class _RootOnlyListener(socket.socket):
    """Accepts root only: an abstract socket has no permissions, and the proxy adds tokens."""

    def accept(self) -> tuple[socket.socket, Any]:
        while True:
            connection, address = super().accept()
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            if struct.unpack("iII", peer)[1] == 0:
                return connection, address
            connection.close()


def _abstract_name() -> str:
    return f"dtu-{os.urandom(12).hex()}"


def tagged_twins(
    env: Env, report: Callable[[str], object], twin_id: str | None = None
) -> list[IncusMachine]:
    """All twins that Incus knows, or the one with this id. Empty if Incus is not installed."""
    if not client.is_installed(env):
        return []
    try:
        found = client.instances(env, f"{tags.MANAGED_BY}={tags.MANAGER}")
    except AgentError as error:
        report(f"Warning: Incus twins are not listed. {error.message}")
        return []
    return [
        IncusMachine(tags.to_record(instance), env, instance)
        for instance in found
        if twin_id in (None, instance["name"])
        and instance["config"].get(tags.MANAGED_BY) == tags.MANAGER
    ]
