"""The steps of a launch that run on the host: git clones and wheel builds."""

import base64
import glob
import os
import shutil
from collections.abc import Sequence

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.processes import ProcessManager
from amplifier_agent.twin.profiles.model import Checkout, Package
from amplifier_agent.twin.proxy.index import project_name, project_of
from amplifier_agent.twin.records import Env
from amplifier_agent.twin.twins import Report

_SECONDS = 900


def run_on_host(action: str, argv: Sequence[str], env: Env, cwd: str | None = None) -> None:
    if not shutil.which(argv[0], path=env.get("PATH")):
        raise AgentError("twin_unavailable", f"Could not {action}: {argv[0]} is not installed.")
    with ProcessManager() as children:
        result = children.run(argv, env=env, cwd=cwd, timeout=_SECONDS, merge_stderr=True)
    if result.timed_out:
        raise AgentError("twin_timeout", f"Could not {action}: timed out after {_SECONDS} s.")
    if result.status:
        message = f"Could not {action} (exit code {result.status}):\n{result.stdout.text().strip()}"
        raise AgentError("twin_failed", message)


def basic_auth(username: str, token: str) -> str:
    return "Basic " + base64.b64encode(os.fsencode(f"{username}:{token}")).decode()


def clone(checkout: Checkout, target: str, env: Env) -> None:
    env = {**env, "GIT_TERMINAL_PROMPT": "0"}
    if checkout.token:  # Not in the URL, where `ps`, errors and .git/config would show it.
        number = int(env.get("GIT_CONFIG_COUNT") or 0)
        login = basic_auth(checkout.username, checkout.token)
        env["GIT_CONFIG_COUNT"] = str(number + 1)
        env[f"GIT_CONFIG_KEY_{number}"] = f"http.{checkout.repo}.extraHeader"
        env[f"GIT_CONFIG_VALUE_{number}"] = f"Authorization: {login}"
    run_on_host(f"clone {checkout.repo}", ["git", "clone", "-q", "--", checkout.repo, target], env)
    if ref := checkout.ref:
        run_on_host(f"check out {ref}", ["git", "checkout", "-q", ref, "--"], env, target)


def collect_wheels(
    packages: Sequence[Package], scratch: str, env: Env, report: Report
) -> list[str]:
    """The path of each package's wheel. Clones go under `scratch`."""
    wheels = []
    for number, package in enumerate(packages):
        pattern = package.pattern
        if package.checkout:
            report(f"Building {package.name}")
            clone(package.checkout, folder := f"{scratch}/wheel-{number}", env)
            run_on_host(f"build {package.name}", ["bash", "-c", package.build], env, folder)
            pattern = os.path.join(glob.escape(folder), pattern)
        wanted = project_name(package.name)
        found = [
            path for path in glob.glob(pattern) if project_of(os.path.basename(path)) == wanted
        ]
        if not found:
            message = f"No wheel of {package.name} matches {package.pattern}."
            raise AgentError("twin_invalid", message, "A wheel's name starts with its package's.")
        wheels.append(max(found, key=os.path.getmtime))
    return wheels
