"""The shared helpers that run git and other programs."""

import os
import subprocess
import threading

import pytest

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.commands import CommandError, run_command
from amplifier_agent.core.errors import Cancelled
from amplifier_agent.core.git import run_git


@pytest.fixture
def env(tmp_path):
    (tmp_path / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
    return {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}


def plain_git(folder, env, *arguments, check=True):
    subprocess.run(["git", *arguments], cwd=folder, env=env, check=check, capture_output=True)


def repository(folder, env):
    folder.mkdir()
    (folder / ".gitattributes").write_text("* filter=own diff=own\n")
    (folder / "file").write_text("old\n")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "First"]):
        plain_git(folder, env, *arguments)
    (folder / "file").write_text("new\n")
    return folder


@pytest.mark.parametrize(
    ("key", "command", "in_submodule"),
    [
        ("core.fsmonitor", "status", False),
        ("filter.own.clean", "diff", False),
        ("filter.own.process", "diff", False),
        ("diff.external", "diff", False),
        ("diff.own.textconv", "diff", False),
        ("core.fsmonitor", "status", True),
        ("filter.own.clean", "status", True),
    ],
)
def test_git_runs_no_program_that_the_repository_names(tmp_path, env, key, command, in_submodule):
    project = configured = repository(tmp_path / "project", env)
    if in_submodule:
        configured = repository(project / "inner", env)
        plain_git(project, env, "add", "inner")
    marker = tmp_path / "ran"
    plain_git(configured, env, "config", key, f"touch {marker}; true")

    assert "file" in run_git([command], cwd=project, env=env).stdout.text()

    assert not marker.exists()
    plain_git(project, env, command, check=False)
    assert marker.exists()


def test_git_runs_no_hook_but_keeps_the_users_own_filter(tmp_path, env):
    project = repository(tmp_path / "project", env)
    hook = project / ".git/hooks/pre-commit"
    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    plain_git(project, env, "config", "--global", "filter.own.clean", "tr a-z A-Z")
    plain_git(project, env, "config", "filter.own.clean", "echo replaced")

    run_git(["commit", "-m", "Second", "file"], cwd=project, env=env)

    assert run_git(["show", "HEAD:file"], cwd=project, env=env).stdout.text() == "NEW\n"


def test_git_does_not_use_a_bare_repository_that_it_finds(tmp_path, env):
    folder = repository(tmp_path / "project", env) / "planted"
    plain_git(tmp_path, env, "init", "--bare", folder)
    plain_git(folder, env, "config", "core.bare", "false")
    plain_git(folder, env, "config", "core.worktree", ".")
    plain_git(folder, env, "config", "core.fsmonitor", f"touch {tmp_path}/ran; true")

    run_git(["status"], cwd=folder, env=env, check=False)

    assert not (tmp_path / "ran").exists()
    plain_git(folder, env, "status")
    assert (tmp_path / "ran").exists()


def test_git_ignores_the_variables_of_an_enclosing_hook(tmp_path, env):
    project, other = repository(tmp_path / "project", env), repository(tmp_path / "other", env)
    env["GIT_DIR"] = str(other / ".git")

    found = run_git(["rev-parse", "--absolute-git-dir"], cwd=project, env=env)

    assert found.stdout.text().strip() == str(project / ".git")


@pytest.mark.parametrize(
    ("argv", "kind", "reason"),
    [
        (["no-such-program"], "not_started", "no-such-program is not installed."),
        (["sh", "-c", "echo broken >&2; exit 3"], "failed", "broken"),
        (["sh", "-c", "exit 3"], "failed", "exit status 3"),
        (["sleep", "60"], "timeout", "timed out after 0.2 seconds."),
    ],
)
def test_a_failed_command_says_why(env, argv, kind, reason):
    with pytest.raises(CommandError) as caught:
        run_command(argv, env=env, timeout=0.2 if kind == "timeout" else 60, failure="No luck")

    assert (caught.value.kind, caught.value.message) == (kind, f"No luck: {reason}")


def test_input_larger_than_a_pipe_comes_back_whole(env):
    data = os.urandom(3 << 20)

    assert run_command(["cat"], env=env, timeout=60, stdin=data).stdout.data() == data


def test_cancelling_from_another_thread_stops_a_command(env):
    cancel = CancelToken()
    threading.Timer(0.1, cancel.cancel).start()

    with pytest.raises(Cancelled):
        run_command(["sleep", "60"], env=env, timeout=30, cancel=cancel)
