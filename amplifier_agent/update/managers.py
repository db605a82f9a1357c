"""Having uv, pipx or pip reinstall the package."""

import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import tempfile
from pathlib import Path

from amplifier_agent import __version__
from amplifier_agent.core.commands import error_summary
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.program import self_command
from amplifier_agent.update import git
from amplifier_agent.update.installation import NAME, Installation, probe_version, update_lock
from amplifier_agent.update.source import Source, without_credentials


def reinstall(installation: Installation, source: Source, ref: str) -> str:
    """Install `ref` as this copy was installed, and return the version that it reports."""
    repository = source.require_repository()
    env = git.environment(repository) | _locations(installation.method)
    # uv and pipx may recreate the environment, so its parent folder is locked.
    folder = installation.path if installation.method == "pip" else os.path.dirname(sys.prefix)
    with update_lock(folder) as lock:
        version = _probe_ref(repository, ref)
        for argv in _commands(installation, _requirement(repository, ref), version):
            _run_detached(argv, env, lock)
        installed = probe_version(self_command(), "The reinstalled program")
    if installed != version:
        raise AgentError("runtime", f"{ref} is version {version}, but {installed} is installed.")
    return installed


def manual_command(source: Source, ref: str) -> str:
    requirement = _requirement(source.require_repository(), ref)
    uv = ["uv", "pip", "install", "--python", sys.executable]
    pip = [sys.executable, "-m", "pip", "install"]
    return shlex.join([*(uv if shutil.which("uv") else pip), "--upgrade", requirement])


def _requirement(repository: str, ref: str) -> str:
    url = without_credentials(repository)
    if os.path.isabs(url):
        url = Path(url).as_uri()
    elif "://" not in url:
        url = re.sub(r"^([^/:]+):/?", r"ssh://\1/", url)  # git@host:owner/name
    return f"git+{url}@{ref}"


def _probe_ref(repository: str, ref: str) -> str:
    """These tools cannot roll back, so check first that the new code starts."""
    with tempfile.TemporaryDirectory() as folder:
        git.check_out(repository, ref, folder)
        if not os.path.isfile(f"{folder}/amplifier_agent/__main__.py"):
            raise AgentError(
                "runtime", f"{without_credentials(repository)} holds another program at {ref}."
            )
        return probe_version(
            [sys.executable, "-E", "-m", "amplifier_agent"], f"The code of {ref}", folder
        )


def _commands(installation: Installation, requirement: str, version: str) -> list[list[str]]:
    if installation.method == "uv-tool":
        python = os.path.realpath(sys.executable)
        return [["uv", "tool", "install", "--reinstall-package", NAME, "-p", python, requirement]]
    if installation.method == "pipx":
        return [["pipx", "install", "--force", requirement]]
    pip = [sys.executable, "-m", "pip", "install", "--no-input", requirement]
    if installation.path == os.path.realpath(site.getusersitepackages()):
        pip.append("--user")
    # pip skips a version that is installed, and forcing it would replace the dependencies too.
    return [pip, [*pip, "--force-reinstall", "--no-deps"]] if version == __version__ else [pip]


def _locations(method: str) -> dict[str, str]:
    """Point the tool at this copy: it may have been installed under other settings than today's."""
    environments = os.path.dirname(sys.prefix)
    if method == "uv-tool":
        settings, links = {"UV_TOOL_DIR": environments}, "UV_TOOL_BIN_DIR"
    elif method == "pipx":
        settings, links = {"PIPX_HOME": os.path.dirname(environments)}, "PIPX_BIN_DIR"
    else:
        return {}
    called = os.path.abspath(sys.argv[0])
    if os.path.islink(called) and os.readlink(called) == f"{sys.prefix}/bin/{NAME}":
        settings[links] = os.path.dirname(called)
    return settings


def _run_detached(argv: list[str], env: dict[str, str], lock: int) -> None:
    """An interrupted installer leaves no command, so it keeps running, and the lock, if we die."""
    if not shutil.which(argv[0]):
        problem = f"{argv[0]} installed this copy, but is not on PATH."
        raise AgentError("runtime", problem, f"Put it there, or run: {shlex.join(argv)}")
    with tempfile.TemporaryFile() as log:
        tool = subprocess.Popen(
            argv,
            env=env,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock],
            start_new_session=True,
        )
        if tool.wait():
            log.seek(0)
            output = error_summary(log.read().decode(errors="replace"))
            raise AgentError("runtime", f"`{shlex.join(argv)}` failed: {output}")
