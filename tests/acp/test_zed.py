"""What Zed 0.226 was seen to need, beyond the protocol."""

from pathlib import Path

from tests.acp.editor import FILES, diffs, shown
from tests.support.model import calls, says


def test_a_file_keeps_one_bom_and_its_diff_shows_only_the_edit(connect, program, model):
    file = program.project / "a.txt"
    file.write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    program.write("lf.txt", "a\n")
    model.script(
        calls("edit_file", file_path="a.txt", old_string="two", new_string="2"),
        calls("edit_file", file_path="a.txt", old_string="one", new_string="1"),
        calls("write_file", file_path="lf.txt", content="a\r\n"),
        says("Done."),
    )
    editor = connect("-y", raw=True, **FILES)

    def save_as_zed_does(path, text):
        if Path(path) == file:
            text = "\ufeff" + text.replace("\r\n", "\n").replace("\n", "\r\n")
        Path(path).write_bytes(text.encode())

    editor.save = save_as_zed_does
    editor.prompt("Edit.", session=editor.new())

    assert file.read_bytes() == b"\xef\xbb\xbf1\r\n2\r\n"
    assert (program.project / "lf.txt").read_bytes() == b"a\r\n"
    first, _, converted = editor.calls
    assert diffs(first) == [("a.txt", "\ufeffone\ntwo\n", "\ufeffone\n2\n")] and not shown(first)
    assert "lf.txt (its line endings change)" in shown(converted)


def test_titles_are_not_read_as_markdown(connect, model):
    patterns = ["snake_case", "[x](y)", "`a`*"]
    model.script(
        *(calls("grep", pattern=pattern) for pattern in patterns),
        calls("write_file", file_path="__init__.py", content=""),
        calls("bash", command="printf '\\033[31m*red*'"),
        says("Done."),
    )
    editor = connect(raw=True)
    editor.choices = ["allow_once"] * 2

    editor.prompt("Go.", session=editor.new())

    assert [call["title"] for call in editor.calls] == [
        "grep snake_case",
        "grep `[x](y)`",
        "grep `` `a`* ``",
        "write_file `__init__.py`",
        "printf '\\033[31m*red*'",
    ]
    assert editor.questions[0]["toolCall"]["title"].endswith("__init__.py`")
    assert shown(editor.calls[-1]) == "```text\n*red*\n```"


def terminals(editor):
    """The text and the exit status of each."""
    found = {}
    for update in editor.updates("tool_call", "tool_call_update"):
        for kind, fields in update.get("_meta", {}).items():
            if kind == "terminal_info":
                assert update["sessionUpdate"] == "tool_call"
                found[fields["terminal_id"]] = ["", None]
            terminal = found[fields["terminal_id"]]
            terminal[0] += fields.get("data", "")
            terminal[1] = fields.get("exit_code")
    return [tuple(terminal) for terminal in found.values()]


def test_commands_and_checks_show_their_output_in_terminals(connect, program, model):
    waits = "printf 'early\\033[2J\\n'; until [ -e go ]; do sleep 0.05; done; echo late; exit 3"
    model.script(calls("bash", command=waits), says("Done."), calls("bash", command="sleep 600"))
    editor = connect("--no-baseline", "--check", "echo fine", _meta={"terminal_output": True})
    editor.new()
    editor.choices = ["allow_once"]

    prompt = editor.ask("Go.")
    editor.until(lambda: terminals(editor) == [("early\\x1b[2J\n", None)])
    assert waits in shown(editor.questions[0]["toolCall"])
    assert editor.calls[0]["content"][0]["type"] == "terminal"
    program.write("go", "")
    editor.result(prompt)

    command, check = terminals(editor)
    assert command == ("early\\x1b[2J\nlate\n\n[Exit status 3]", 3)
    assert (check[0].strip(), check[1]) == ("fine", 0)

    editor.choices = [None]
    prompt = editor.ask("Wait.")
    editor.until(lambda: len(editor.questions) == 2)
    editor.cancel()
    editor.result(prompt)
    editor.received.clear()
    editor.call("session/load", sessionId=editor.session, **editor.place())
    assert [status for _, status in terminals(editor)] == [3, 0, 1]
    assert "late" in terminals(editor)[0][0]


def test_a_busy_editor_gets_the_commands_again(connect, model):
    model.always(says("ok"))
    editor = connect(raw=True)
    editor.new()

    editor.until(lambda: len(editor.updates("available_commands_update")) == 2)
    editor.prompt("One.")
    editor.prompt("Two.")

    assert len(editor.updates("available_commands_update")) == 3
