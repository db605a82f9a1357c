"""The steps of a launch that run on the host: git clones and wheel builds."""

import base64
import glob
import os
from collections.abc import Sequence
from functools import partial

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.git import run_git
from amplifier_agent.twin.host_commands import as_twin_errors, run_on_host
from amplifier_agent.twin.profiles.model import Checkout, Package
from amplifier_agent.twin.proxy.index import project_name, project_of
from amplifier_agent.twin.records import Env
from amplifier_agent.twin.twins import Report

_SECONDS = 900


def basic_auth(username: str, token: str) -> str:
    return "Basic " + base64.b64encode(os.fsencode(f"{username}:{token}")).decode()


def clone(checkout: Checkout, target: str, env: Env) -> None:
    config = {}
    if checkout.token:  # Not in the URL, where `ps`, errors and .git/config would show it.
        login = basic_auth(checkout.username, checkout.token)
        config[f"http.{checkout.repo}.extraHeader"] = f"Authorization: {login}"
    git = partial(run_git, env=env, config=config, timeout=_SECONDS)
    with as_twin_errors():
        failure = f"Could not clone {checkout.repo}"
        git(["clone", "-q", "--", checkout.repo, target], cwd=".", failure=failure)
        if ref := checkout.ref:
            git(["checkout", "-q", ref, "--"], cwd=target, failure=f"Could not check out {ref}")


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
            failure, argv = f"Could not build {package.name}", ["bash", "-c", package.build]
            run_on_host(failure, argv, env, _SECONDS, cwd=folder, merge_stderr=True)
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
