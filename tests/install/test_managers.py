"""Installs by uv, pipx and pip, outside the checkout."""

import fcntl
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.install.project import (
    CURRENT,
    NAME,
    NEW,
    assert_does_a_turn,
    offline_index,
    update,
    version,
)
from tests.support.program import wait_for

pytestmark = pytest.mark.xdist_group("install")


@pytest.fixture
def call(program):
    program.env |= offline_index()

    def call(*argv, **env):
        variables = {name: str(value) for name, value in (program.env | env).items()}
        subprocess.run(argv, env=variables, cwd=program.folder, check=True)

    return call


@pytest.fixture
def python(program, call):
    """That of a new virtual environment."""
    folder = program.folder / "venv"
    call(sys.executable, "-m", "venv", folder)
    program.executable = folder / "bin" / NAME
    return folder / "bin/python"


def clone(program, project):
    project.git("clone", "--branch", f"v{CURRENT}", project.url, program.folder / "clone")
    return program.folder / "clone"


def assert_runs_and_updates(agent, method):
    program = agent.program
    assert_does_a_turn(agent)
    assert "does not start" in update(program, "--tag", "crashing")["error"]
    assert "failed" in update(program, "--tag", "uninstallable")["error"]
    assert version(program) == CURRENT
    report = update(program)
    assert (report["install_method"], report["action"]) == (method, "updated"), report
    assert version(program) == NEW
    assert_does_a_turn(agent)


def test_uv_tool(agent, program, project, call):
    places = {"UV_TOOL_DIR": program.folder / "tools", "UV_TOOL_BIN_DIR": program.folder / "bin"}
    call("uv", "tool", "install", f"git+{project.url}@v{CURRENT}", **places)
    program.executable = program.folder / "bin" / NAME
    assert_runs_and_updates(agent, "uv-tool")
    assert "--tag" in update(program, "--rollback")["error"]
    elsewhere = {"PATH": "/usr/bin:/bin"}
    assert "not on PATH" in update(program, "--force", env=elsewhere)["error"]


def test_pipx(agent, program, project, call):
    call("pipx", "install", f"git+{project.url}@v{CURRENT}")
    program.executable = program.home / ".local/bin" / NAME
    assert_runs_and_updates(agent, "pipx")


def test_pip_install_of_a_checkout(agent, program, project, call, python):
    call(python, "-m", "pip", "install", "--quiet", clone(program, project))
    for name in ("json", "httpx"):
        program.write(f"{name}.py", "raise SystemExit('shadowed')")
    assert_runs_and_updates(agent, "pip")


def is_locked(folder):
    fd = os.open(folder, os.O_RDONLY)
    try:
        with suppress(BlockingIOError):
            return fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    finally:
        os.close(fd)


def test_a_wheel_gets_advice_that_works_and_survives_a_killed_update(
    agent, program, project, releases, call, python
):
    call(python, "-m", "pip", "wheel", "--quiet", "--no-deps", clone(program, project))
    call(python, "-m", "pip", "install", "--quiet", *program.folder.glob("*.whl"))
    assert_does_a_turn(agent)
    assert "AMPLIFIER_AGENT_REPO" in update(program)["error"]
    newer = program.write(program.agent_home / "credentials.json", '{"version": 99}')
    for words in (["update", "--check"], ["update"], ["auth", "set", "anthropic", "sk-new"]):
        result = program(*words)
        said = result.stdout + result.stderr
        assert "Install a newer" in said and "amplifier-agent update" not in said
    newer.unlink()
    del program.env["AMPLIFIER_AGENT_RELEASES"]
    log = program.folder / "pip.log"
    child = program.start("update", env={"AMPLIFIER_AGENT_REPO": project.url, "PIP_LOG": log})
    wait_for(log.exists)
    child.kill()
    (packages,) = Path(python).parent.parent.glob("lib/*/site-packages")
    wait_for(lambda: not is_locked(packages), 600)
    assert version(program) == NEW


def test_editable_and_other_installs_are_left_to_their_owner(program, project, call):
    source, folder = clone(program, project), program.folder / "venv"
    install = ("uv", "pip", "install", "--quiet", "--python", folder / "bin/python")
    call("uv", "venv", "--quiet", folder)
    program.executable = folder / "bin" / NAME

    call(*install, "--editable", source)
    report = update(program)
    assert (report["install_method"], report["action"]) == ("editable", "skipped_editable")
    assert f"cd {source} && git pull" in report["error"]

    call(*install, "--reinstall-package", NAME, source)
    assert update(program)["action"] == "skipped_other" and version(program) == CURRENT
    call("sh", "-c", program("update").stdout.splitlines()[-1])
    assert version(program) == NEW
