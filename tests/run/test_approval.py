import os

import pytest

from tests.support.model import calls, says
from tests.support.terminal import OnTerminal


def test_under_no_nothing_is_written_or_run(agent, program):
    kept = program.write("kept", "old")

    results = agent.results(
        calls("write_file", file_path="new", content="x")
        + calls("edit_file", file_path="kept", old_string="old", new_string="new")
        + calls("bash", command="touch ran")
        + calls("bash", command="touch ran", run_in_background=True)
        + calls("todo", action="list")
        + calls("read_file", file_path="kept"),
        approval="-n",
    )

    assert ["declined" in result for result in results] == [True] * 4 + [False] * 2
    assert (os.listdir(program.project), kept.read_text()) == (["kept"], "old")


@pytest.mark.parametrize("path", ["../project-2/secret", "link", "door/secret", "~/secret", "ABS"])
def test_under_no_nothing_outside_is_read(agent, program, model, path):
    secret = program.write(program.folder / "project-2/secret", "hunter2")
    program.write(program.home / "secret", "hunter2")
    (program.project / "link").symlink_to(secret)
    (program.project / "AGENTS.md").symlink_to(secret)
    (program.project / "door").symlink_to(secret.parent)
    path = path.replace("ABS", str(secret))

    results = agent.results(
        calls("read_file", file_path=path)
        + calls("read_file", path=path)
        + calls("edit_file", file_path=path, old_string="hunter", new_string=""),
        approval="-n",
    )

    assert all("declined" in result for result in results)
    assert b"hunter2" not in model.requests[-1].raw


def test_the_flag_overrides_the_config(agent, program):
    touch = calls("bash", command="touch ran")

    agent.results(touch, approval="-n", config={"approval": {"mode": "yes"}})
    agent.results(touch, approval=None, config={"approval": {"mode": "prompt"}})
    assert not (program.project / "ran").exists()
    agent.results(touch, approval=None, config={"approval": {"mode": "yes"}})
    assert (program.project / "ran").exists()


def test_a_guarded_command_needs_a_person_even_under_yes(agent, program):
    results = agent.results(
        calls("bash", command="touch a && rm -rf b") + calls("bash", command="touch c"),
        config={"approval": {"patterns": ["rm -rf"]}},
    )

    assert "declined" in results[0]
    assert os.listdir(program.project) == ["c"]


def test_a_terminal_is_shown_the_command_or_the_diff(program, model):
    file = program.write("a.txt", "one\ntwo\n")
    model.script(
        calls("bash", command="touch ran # \x1b[2K"),
        calls("edit_file", file_path="a.txt", old_string="two", new_string="2"),
        says("Finished."),
    )

    with OnTerminal(program, "run", "--quiet", "hi") as terminal:
        command = terminal.read_until("[y/N]")
        terminal.type("\n")
        diff = terminal.read_until("[y/N]")
        terminal.type("Y\n")
        terminal.read_until("Finished.")

    assert r"touch ran # \x1b[2K" in command
    assert "    -two\r\n    +2\r\n" in diff
    assert (os.listdir(program.project), file.read_text()) == (["a.txt"], "one\n2\n")


def test_ctrl_c_at_the_question_ends_the_turn(program, model):
    model.script(calls("bash", command="touch ran"))

    with OnTerminal(program, "run", "hi") as terminal:
        terminal.read_until("[y/N]")
        terminal.type("\x03")
        terminal.read_until("[info] Interrupted")

    assert terminal.child.returncode == 130
    assert not os.listdir(program.project)
