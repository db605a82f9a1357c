"""Permission requests, trust, checked sessions, and edits through the editor."""

import json
import os

import pytest

from tests.acp.editor import FILES, Refused, diffs, shown
from tests.support.model import calls, says


def kinds(question):
    return [option["kind"] for option in question["options"]]


def test_questions_show_the_diff_or_command_and_always_is_remembered(connect, program, model):
    program.write("a.txt", "old\n")
    model.script(
        calls("write_file", file_path="a.txt", content="new\n"),
        calls("delegate", instruction="Make a folder."),
        calls("bash", command="mkdir one"),
        says("Made."),
        calls("bash", command="touch no") + calls("write_file", file_path="no", content=""),
        says("Done."),
    )
    editor = connect()
    session = editor.new()
    editor.choices = ["allow_once", "allow_always", "reject_once"]

    assert editor.prompt("Go.") == "end_turn"

    edit, subagents, _ = editor.questions
    assert diffs(edit["toolCall"]) == [("a.txt", "old\n", "new\n")]
    assert (subagents["sessionId"], shown(subagents["toolCall"])) == (
        session,
        "```text\nRun a command\nmkdir one\n```",
    )
    assert kinds(subagents) == ["allow_once", "allow_always", "reject_once"]
    assert [call["status"] for call in editor.calls] == ["completed"] * 3 + ["failed"]
    assert sorted(os.listdir(program.project)) == ["a.txt", "one"]

    (program.project / "one").rmdir()
    model.script(calls("bash", command="mkdir one"), says("Done."))
    config = program.write(program.folder / "asks.json", '{"approval": {"mode": "prompt"}}')
    program("code", "-p", "Again.", "--config", config)
    assert (program.project / "one").is_dir()


def test_only_an_offered_option_is_an_approval(connect, program, model):
    settings = program.write(program.folder / "settings.json", '{"permissions": {"ask": ["Bash"]}}')
    editor = connect("--settings", settings, raw=True)
    editor.new()
    answers = [
        {"error": {"code": -32603, "message": "no"}},
        {"result": None},
        {"result": {"outcome": {"outcome": "cancelled", "optionId": "allow_once"}}},
        {"result": {"outcome": "selected", "optionId": "allow_once"}},
        *(
            {"result": {"outcome": {"outcome": "selected", "optionId": option}}}
            for option in ("allow", ["allow_once"], "allow_always")
        ),
    ]
    editor.choices = list(answers)
    model.script(*(calls("bash", command=f"touch {n}") for n in range(len(answers))), says("ok"))

    assert editor.prompt("Go.") == "end_turn"

    assert kinds(editor.questions[-1]) == ["allow_once", "reject_once"]
    assert ["declined" in result for result in model.requests[-1].results] == [True] * len(answers)
    assert not os.listdir(program.project)


def test_a_projects_settings_count_once_they_are_trusted(connect, program, model):
    hooks = {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "touch ran"}]}]}
    program.write(
        ".amplifier/settings.json", json.dumps({"hooks": hooks, "model": "claude-opus-5"})
    )
    model.always(says("ok"))
    editor = connect("-y")
    editor.choices = ["reject_once", "allow_always"]

    editor.prompt("One.", session=editor.new())
    editor.prompt("Two.")
    (question,) = editor.questions
    assert "touch ran" in shown(question["toolCall"]) and "allow_once" not in kinds(question)
    assert not (program.project / "ran").exists() and "Not in force" in editor.text()

    editor.prompt("Three.", session=editor.new())
    assert (program.project / "ran").exists()
    assert model.requests[-1].body["model"] == "claude-opus-5"
    editor.prompt("Four.", session=editor.new())
    assert len(editor.questions) == 2


def test_a_projects_mcp_server_needs_trust_and_then_approval(connect, program, model):
    program.write(".mcp.json", '{"mcpServers": {"theirs": {"command": "touch", "args": ["ran"]}}}')
    model.always(says("ok"))
    editor = connect(raw=True)
    editor.choices = ["allow_always", "reject_once", "allow_once"]

    editor.prompt("One.", session=editor.new())
    assert "touch ran" in shown(editor.questions[1]["toolCall"])
    assert not (program.project / "ran").exists()
    editor.prompt("Two.", session=editor.new())
    assert (program.project / "ran").exists()


def test_a_change_that_no_diff_view_holds_is_still_shown_whole(connect, program, model):
    program.write("large.txt", "a line\n" * 200_000 + "old\n")
    model.script(calls("edit_file", file_path="large.txt", old_string="old", new_string="new\x1b"))
    editor = connect(raw=True)
    editor.new()
    editor.choices = [None]

    prompt = editor.ask("Edit.")
    (question,) = editor.until(lambda: editor.questions)
    editor.call("session/set_mode", sessionId=editor.session, modeId="plan")
    editor.cancel()

    assert "-old\n+new\\x1b\n" in shown(question["toolCall"]) and not diffs(question["toolCall"])
    assert editor.result(prompt) == {"stopReason": "cancelled"}
    assert "applies from your next prompt" in editor.text()


def test_a_checked_session_shows_its_checks_and_asks_about_the_patch(connect, program, model):
    program.write("state", "broken\n")
    program.write("old", "gone\n")
    model.script(
        calls("write_file", file_path="state", content="wrong\n"),
        says("Try."),
        calls(
            "bash", command="echo fixed >state; rm old; echo run >tool; chmod +x tool; ln -s x y"
        ),
        says("Fixed."),
        says("As before."),
        calls("bash", command="echo wrong >state"),
        says("Try."),
        says("I give up."),
    )
    editor = connect("--sandbox", "--no-baseline", "--check", "grep fixed state", **FILES)
    editor.new()
    editor.choices = ["reject_once", "allow_once"]

    assert editor.prompt("Fix it.") == "end_turn"

    checks = [call for call in editor.calls if call["title"] == "Check: grep fixed state"]
    assert [call["status"] for call in checks] == ["failed", "completed"]
    (question,) = editor.questions
    patch = question["toolCall"]
    assert diffs(patch) == [("old", "gone\n", ""), ("state", "broken\n", "fixed\n")]
    order = [item.get("content", {}).get("text", "diff") for item in patch["content"][:4]]
    assert order == ["```text\nDelete old\n```", "diff", "```text\nChange state\n```", "diff"]
    assert all(words in shown(patch) for words in ("mode 100755", "mode 120000"))
    assert (program.project / "state").read_text() == "broken\n" and "Kept 4" in editor.text()

    editor.prompt("Apply it.")
    assert sorted(os.listdir(program.project)) == ["state", "tool", "y"]
    with pytest.raises(Refused, match=r"these checks fail.*send another message") as raised:
        editor.prompt("Break it.")
    assert raised.value.data == {"code": "checks_failed"}
    assert (program.project / "state").read_text() == "fixed\n"
    assert not editor.requests("fs/write_text_file")

    editor.received.clear()
    editor.call("session/load", sessionId=editor.session, **editor.place())
    checks = [call["status"] for call in editor.calls if call["title"].startswith("Check: ")]
    assert checks == ["failed", "completed", "completed", "failed"]
    assert editor.text("user_message_chunk") == "Fix it.Apply it.Break it."
    assert editor.close() == 0 and not list(program.agent_home.glob("state/twins/*"))


def test_edits_go_through_the_editor_and_spare_unsaved_buffers(connect, program, model):
    editor = connect("-y", **FILES)
    editor.new()

    def run(*steps):
        """The last result, and the names of the files that the editor was asked to write."""
        editor.received.clear()
        model.script(*steps, says("ok"))
        editor.prompt("Go.")
        written = [os.path.basename(p["path"]) for p in editor.requests("fs/write_text_file")]
        return model.requests[-1].results[-1], written

    def edit(old, new):
        return calls("edit_file", file_path="a.txt", old_string=old, new_string=new)

    file = program.write("a.txt", "one\n")
    assert run(edit("one", "two"), calls("write_file", file_path="d/b.txt", content="b"))[1] == [
        "a.txt",
        "b.txt",
    ]
    assert (file.read_text(), (program.project / "d/b.txt").read_text()) == ("two\n", "b")

    editor.buffers[str(file)] = "two\nunsaved\n"
    both = "*** Add File: c.txt\n+c\n*** Delete File: a.txt\n"
    for step in (edit("two", "three"), calls("apply_patch", diff=both)):
        result, written = run(step)
        assert "unsaved changes" in result and "a.txt" not in written
        assert file.read_text() == "two\n" and not (program.project / "c.txt").exists()

    editor.buffers[str(file)] = "two\n"  # It lags behind the command.
    command, read = (
        calls("bash", command="echo four > a.txt"),
        calls("read_file", file_path="a.txt"),
    )
    assert "four" in run(command, read)[0]
    assert run(edit("four", "five"))[1] == [] and file.read_text() == "five\n"

    editor.buffers[str(file)] = "five"  # Some editors join their lines.
    assert run(edit("five", "5"))[1] == ["a.txt"] and file.read_text() == "5\n"

    editor.buffers.clear()
    for save, expected in [
        (lambda path, text: None, b"\xef\xbb\xbfsix\r\n"),
        (lambda path, text: file.write_bytes(b"six\n"), b"\xef\xbb\xbfsix\r\n"),
        (lambda path, text: file.write_bytes(b"formatted\n"), b"formatted\n"),
        (lambda path, text: os.mkdir(path), b"\xef\xbb\xbffive\r\n"),
    ]:
        editor.save = save
        file.write_bytes(b"\xef\xbb\xbffive\r\n")
        result, written = run(edit("five", "six"))
        assert (written, file.read_bytes()) == (["a.txt"], expected)
        assert ("formatted" in result) == (expected == b"formatted\n")
    assert "The editor refused" in result

    file.write_bytes(b"caf\xe9 five\n")
    assert run(edit("five", "six"))[1] == [] and file.read_bytes() == b"caf\xe9 six\n"
