"""The calls to Docker that mock services need."""

import shutil
from collections.abc import Callable, Mapping

from amplifier_agent.core.errors import AgentError
from amplifier_agent.twin.host_commands import run_on_host
from amplifier_agent.twin.records import Env

_BUILD_SECONDS = 900
_MANAGED = "dtu.managed-by=amplifier-digital-twin"


def _call(env: Env, *args: str, timeout: float = 120) -> str:
    if not shutil.which("docker", path=env.get("PATH")):
        remedy = "Install it, or give the mock's manifest a `runtime.command`."
        raise AgentError("twin_unavailable", "Docker is not installed.", remedy)
    return run_on_host(f"`docker {args[0]}` failed", ["docker", *args], env, timeout).strip()


def build(image: str, dockerfile: str, folder: str, env: Env) -> None:
    _call(env, "build", "-t", image, "-f", dockerfile, folder, timeout=_BUILD_SECONDS)


def run(
    image: str, mock: str, port: int, settings: Mapping[str, str], twin_id: str, env: Env
) -> tuple[str, int]:
    """Start a mock. Returns its container's id, and the port of the host's loopback that it got."""
    args = ["run", "-d", "--name", f"dtu-mock-{mock}-{twin_id}", "-p", f"127.0.0.1::{port}"]
    for label in (_MANAGED, f"dtu.env-id={twin_id}", f"dtu.mock-name={mock}"):
        args += ["--label", label]
    # Values go in the client's environment, unless they would affect the client itself.
    via_env = {k: v for k, v in settings.items() if not k.startswith(("DOCKER_", "HOME", "PATH"))}
    for name, value in settings.items():
        args += ["-e", name if name in via_env else f"{name}={value}"]
    container = _call({**env, **via_env}, *args, "--", image, timeout=_BUILD_SECONDS)
    published = _call(env, "port", container, f"{port}/tcp").partition("\n")[0].rpartition(":")[2]
    if not published.isdigit():
        raise AgentError("twin_failed", f"Docker published no port for the mock {mock}.")
    return container[:12], int(published)


def remove_containers(twin_id: str, env: Env, report: Callable[[str], object]) -> None:
    """A twin can be destroyed where Docker is missing or down."""
    filters = ["--filter", f"label={_MANAGED}", "--filter", f"label=dtu.env-id={twin_id}"]
    try:
        if containers := _call(env, "ps", "-aq", *filters).split():
            _call(env, "rm", "-f", *containers)
    except AgentError as error:
        if error.code != "twin_unavailable":
            report(f"Warning: mock containers of {twin_id} may be left. {error.message}")
