"""Calling the `incus` command."""

import json
import shutil
import sys
from typing import Any

from amplifier_agent.core.errors import AgentError
from amplifier_agent.twin.host_commands import run_on_host
from amplifier_agent.twin.records import Env

_NO_DAEMON = "Or use `image: host`, or a container image with `--backend namespaces`."
_ALTERNATIVE = _NO_DAEMON if sys.platform == "linux" else ""


def is_installed(env: Env) -> bool:
    return bool(shutil.which("incus", path=env.get("PATH")))


def call(env: Env, *args: str, stdin: str = "", timeout: float = 120) -> str:
    if not is_installed(env):
        remedy = f"Install Incus and run `incus admin init`. {_ALTERNATIVE}".strip()
        raise AgentError("twin_unavailable", "Incus is not installed.", remedy)
    failure, argv = f"`incus {' '.join(args[:2])}` failed", ["incus", *args]
    return run_on_host(failure, argv, env, timeout, stdin=stdin.encode(), supervise=False)


def instances(env: Env, *filters: str) -> list[dict[str, Any]]:
    """This is also the test of the daemon, since `incus version` succeeds without one."""
    try:
        return list(json.loads(call(env, "list", *filters, "--format=json", timeout=30)))
    except AgentError as error:
        if error.code == "twin_unavailable":
            raise
        remedy = (
            f"Start the daemon, and be root or in the group incus-admin. {_ALTERNATIVE}".strip()
        )
        message = f"The Incus daemon cannot be reached. {error.message}"
        raise AgentError("twin_unavailable", message, remedy) from error


def instance(env: Env, name: str) -> dict[str, Any] | None:
    return next((found for found in instances(env, name) if found["name"] == name), None)


def image_name(image: str) -> str:
    """`debian:12` is short for `images:debian/12`."""
    if ":" not in image or image.startswith(("images:", "local:")):
        return image
    return "images:" + image.replace(":", "/", 1)
