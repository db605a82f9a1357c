import shutil
import subprocess

import pytest

from tests.checks.desk import desk_of


def git(program, *arguments):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    subprocess.run(["git", *identity, *arguments], cwd=program.project, check=True, env=program.env)


def make_repository(program):
    for name in ("src/app.py", "README.md", ".gitignore"):
        program.write(name, "")
    git(program, "init", "-qb", "topic")
    git(program, "add", ".")
    git(program, "commit", "-qm", "Start")
    program.write("src/app.py", "changed")


@pytest.fixture
def git_calls(program):
    """The file that records each start of git."""
    record = program.folder / "git-calls"
    script = f'#!/bin/sh\necho "$*" >> {record}\nexec {shutil.which("git")} "$@"\n'
    program.write(program.folder / "bin/git", script).chmod(0o755)
    program.env["PATH"] = f"{program.folder}/bin:{program.env['PATH']}"
    return record


def test_the_first_message_describes_the_repository_once(agent, program, model):
    make_repository(program)

    for _ in range(2):
        agent.results(flags=("--session-id", "s", "--resume"))
        program.write("later", "")

    overview, *prompts = model.requests[1].user_texts
    assert overview.splitlines()[1:-1] == [
        "Git branch: topic",
        "Uncommitted: M src/app.py",
        "Files: src/, README.md, .gitignore",
    ]
    assert prompts == ["Do it.", "Do it."]
    assert agent.transcript("s")[0]["content"] == "Do it."


def test_a_large_project_with_odd_names_stays_within_600_bytes(agent, program, model):
    make_repository(program)
    git(program, "checkout", "-qb", "é" * 100)
    for name in ("a\nGit branch: other", "a\udcff", *(f"{'ü' * 9}{n}" for n in range(300))):
        program.write(name, "")

    agent.results()

    overview = model.requests[0].user_texts[0]
    assert 400 < len(overview.encode()) <= 600
    assert len(overview.splitlines()) == 5
    assert "not shown" in overview


def test_no_git_runs_outside_a_repository_or_under_n(agent, program, model, git_calls):
    agent.results()
    assert not git_calls.exists()
    make_repository(program)
    git_calls.unlink()

    agent.results(approval="-n")
    agent.results(flags=("--cwd", program.project / "src"), approval="-n")

    outside, at_root, below = (request.user_texts for request in model.requests)
    assert outside == below == ["Do it."]
    assert "Git branch: topic\nFiles: src/" in at_root[0]
    assert not git_calls.exists()


def test_the_repository_s_config_runs_nothing_and_names_no_other_folder(agent, program, model):
    make_repository(program)
    program.write(program.home / "private", "")
    program.write(".gitattributes", "* filter=own")
    for key in ("core.fsmonitor", "filter.own.clean"):
        git(program, "config", key, f"touch {program.folder}/ran")
    git(program, "config", "core.worktree", str(program.home))

    agent.results()

    assert "M src/app.py" in model.requests[0].user_texts[0]
    assert "private" not in model.requests[0].user_texts[0]
    assert not (program.folder / "ran").exists()


def test_a_sandbox_describes_its_own_copy():
    with desk_of("root") as desk:
        make_repository(desk.program)

        assert desk.code().returncode == 0
        assert "topic\nUncommitted: M src/app.py" in desk.model.requests[0].user_texts[0]
