"""`/rewind`."""

import os
import subprocess

import pytest

from tests.code.person import DOWN, ESC, at_prompt
from tests.support.model import calls, says


def bash(command):
    return calls("bash", command=command)


def write(name, content):
    return calls("write_file", file_path=name, content=content)


def state(folder):
    """Every path with its mode and content."""
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in folder.rglob("*")
    }


@pytest.fixture
def git(program):
    def git(*words):
        identity = ["-c", "user.name=t", "-c", "user.email=t@t"]
        options = {"cwd": program.project, "env": program.env, "capture_output": True}
        subprocess.run(["git", *identity, *words], check=True, **options)

    for name, content in {".gitignore": ".env\n", ".env": "KEY", "a": "one\n", "d/b": "b"}.items():
        program.write(name, content)
    program.write(".gitattributes", "* text=auto\n")
    git("init")
    git("add", ".")
    git("commit", "-m", "First")
    return git


def test_files_and_conversation_go_back_and_forward_again(program, model, git):
    program.write("a", "stashed\n")
    git("stash")
    program.write("a", "staged\n")
    git("add", "a")
    program.write("a", "unstaged\r\n")
    program.write('odd "name\n\udcff', b"\0\xff").chmod(0o750)
    damage = "echo x >a; rm -r d odd* .gitignore; ln -s . d; mkdir -p n/m; echo n >n/m/new"
    model.script(write("kept", "x"), says("Done."))
    model.script(bash(damage), write("n/tool", "x"), bash("chmod +x kept"), says("Done."))
    model.always(says("Done."))

    with at_prompt(program, "-y") as person:
        person.says("One.")
        before = state(program.project)
        person.says("Two.")
        after = state(program.project)
        assert "→ Two.\n    One." in person.is_asked("/rewind")
        assert "  n/m/new\n" in person.is_asked("")
        assert "Restored the conversation and 8 files" in person.says("")
        assert state(program.project) == before  # With everything in .git.
        person.says("/rewind undo")
        assert state(program.project) == after
        person.says("/rewind undo")
        person.says("Three.")

    assert state(program.project) == before
    assert model.requests[-1].user_texts == ["One.", "Three."]
    with at_prompt(program, "--continue") as person:
        person.says("Four.")
    assert model.requests[-1].user_texts == ["One.", "Three.", "Four."]


def test_the_users_own_edits_stay_unless_they_agree(program, model, git):
    model.script(bash("echo agent | tee between later mine-too"), says("Done."))
    model.script(bash("echo again >>between"), says("Done."), says("Done."))

    with at_prompt(program) as person:
        person.is_asked("One.")
        person.says("y")
        person.is_asked("Two.")
        for name in ("between", "later", "mine-too", "a"):
            program.write(name, "user\n")
        person.says("y")
        person.is_asked("/rewind")
        person.is_asked("one")
        assert "between also has changes" in person.is_asked(DOWN * 2)
        person.is_asked("n")
        person.is_asked("")
        assert "Left later alone" in person.says("y")
        assert not (program.project / "mine-too").exists()
        person.says("Three.")
        person.says("/rewind undo")

    contents = [(program.project / n).read_text() for n in ("between", "later", "mine-too", "a")]
    assert contents == ["user\nagain\n", "user\n", "user\n", "user\n"]
    assert model.requests[-1].user_texts[-4:-1] == ["One.", "Two.", "Three."]
    assert "restored earlier versions of" in model.requests[-1].user_texts[-1]


def test_outside_git_it_says_that_commands_are_not_covered(program, model):
    model.script(write("by-tool", "x"), bash("touch by-command"), says("Done."))

    with at_prompt(program, "-y") as person:
        assert "no message to go back to" in person.says("/rewind")
        person.says("One.")
        person.is_asked("/rewind")
        assert "not all recorded" in person.is_asked("")
        person.type(ESC)
        person.ready()
        assert (program.project / "by-tool").exists()
        person.is_asked("/rewind")
        person.is_asked("")
        person.says("")

    assert os.listdir(program.project) == ["by-command"]


def test_a_resumed_conversation_goes_back_without_its_files(program, model):
    model.script(write("a", "x"))
    model.always(says("Done."))
    program("code", "-p", "One.")

    with at_prompt(program, "--continue") as person:
        person.is_asked("/rewind")
        assert "do not go back" in person.says("")
        person.says("Two.")

    assert model.requests[-1].user_texts == ["Two."]
    assert (program.project / "a").exists()
