"""Mock services: servers on the host's loopback that answer for the domains that they list."""

import os
import re
import socket
import time
from contextlib import suppress
from typing import Any, NamedTuple

from amplifier_agent.core.errors import AgentError
from amplifier_agent.twin import daemons, docker
from amplifier_agent.twin.builds import clone
from amplifier_agent.twin.documents import YamlFile, YamlNode
from amplifier_agent.twin.profiles.model import Checkout, Mock
from amplifier_agent.twin.proxy.routes import is_host_name
from amplifier_agent.twin.records import Env, TwinRecord
from amplifier_agent.twin.sockets import listen_on_host
from amplifier_agent.twin.twins import Report

MANIFEST = "digital-twin-mock.yaml"
_START_SECONDS = 60


class MockManifest(NamedTuple):
    folder: str
    name: str
    version: str
    domains: list[str]
    port: int  # For a command, 0 asks for any that is free.
    command: str  # Empty for Docker.
    dockerfile: str
    image: str


def is_remote(mock: Mock) -> bool:
    return mock.source.startswith(("http://", "https://", "github.com"))


def fetch(mock: Mock, target: str, env: Env, report: Report) -> MockManifest:
    """A mock's manifest. A remote source is first cloned to `target`."""
    if is_remote(mock):
        report(f"Cloning {mock.source}")
        url = mock.source if "://" in mock.source else f"https://{mock.source}"
        clone(Checkout(url), target, env)
    folder = target if is_remote(mock) else os.path.abspath(os.path.expanduser(mock.source))
    if not os.path.isfile(path := os.path.join(folder, MANIFEST)):
        raise mock.node.error(f"has no {MANIFEST} ({mock.source if is_remote(mock) else folder})")
    return _read_manifest(YamlFile.read(path).root({}, report), folder)


def _read_manifest(root: YamlNode, folder: str) -> MockManifest:
    root.known_keys("name", "version", "description", "domains", "runtime")
    runtime = root["runtime"].known_keys("type", "build", "port", "image", "command")
    kind = runtime["type"].choice(
        ("docker", "command"), "command" if runtime["command"] else "docker"
    )
    for domain in root["domains"].entries():
        if not is_host_name(domain.text()):
            raise domain.error("must be a host name, with no scheme, port or wildcard")
    return MockManifest(
        folder=folder,
        name=_word(root["name"], None),
        version=_word(root["version"], "0.0.0"),
        domains=[domain.text().lower() for domain in root["domains"].entries()],
        port=runtime["port"].port(3000 if kind == "docker" else 0),
        command=runtime["command"].text() if kind == "command" else "",
        dockerfile=os.path.join(folder, runtime["build"].text("Dockerfile")),
        image=runtime["image"].text(""),
    )


def _word(node: YamlNode, default: str | None) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", text := node.text(default)):
        raise node.error("may contain only letters, digits, `_`, `.` and `-`")
    return text


def start(
    mock: MockManifest, settings: dict[str, str], record: TwinRecord, env: Env
) -> dict[str, Any]:
    """Returns its entry in the result of a launch."""
    if mock.command:
        container, port = None, _start_command(mock, settings, record, env)
    else:
        image = mock.image or f"dtu-mock-{mock.name.lower()}:{mock.version}"
        if not mock.image:
            docker.build(image, mock.dockerfile, mock.folder, env)
        container, port = docker.run(image, mock.name, mock.port, settings, record.id, env)
    return {
        "name": mock.name,
        "container_id": container,
        "host_port": port,
        "domains": mock.domains,
    }


def _start_command(
    mock: MockManifest, settings: dict[str, str], record: TwinRecord, env: Env
) -> int:
    with listen_on_host("127.0.0.1", mock.port) as trial:
        port: int = trial.getsockname()[1]
    log, env = f"mock-{mock.name}", {**daemons.helper_env(env), **settings, "PORT": str(port)}
    server = daemons.start(record, log, ["/bin/sh", "-c", mock.command], env, cwd=mock.folder)
    deadline = time.monotonic() + _START_SECONDS
    while not server.poll() and time.monotonic() < deadline:  # At 0 it may have forked.
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
            return port
        time.sleep(0.02)
    what = f"exited with code {server.returncode}" if server.poll() else "did not listen in time"
    message = f"The mock {mock.name} {what}.\n{daemons.log_tail(record, log)}".strip()
    raise AgentError("twin_failed", message, "Its command must serve HTTP at 127.0.0.1:$PORT.")
