"""Prompts and their updates, through the official SDK."""

import base64
import json
import os
import subprocess
import sys

import jsonschema
import pytest

from tests.acp.editor import Refused, diffs, installed, shown, validator
from tests.support.model import KEY, calls, fails, says, thinks
from tests.support.program import EXECUTABLE, ROOT

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()


def test_the_audit_refuses_what_the_sdk_lets_through():
    good = {"sessionUpdate": "tool_call", "toolCallId": "1", "title": "t"}
    validator("session/update", False).validate({"sessionId": "s", "update": good})
    for bad in ({"kind": "run"}, {"status": "done"}, {"content": [{"type": "diff", "path": "/"}]}):
        with pytest.raises(jsonschema.ValidationError):
            validator("session/update", False).validate({"sessionId": "s", "update": good | bad})


def test_a_turn_shows_its_text_plan_calls_diffs_and_usage(connect, program, model):
    program.write("app.py", "a = 1\nb = 2\n")
    (link := program.folder / "link").symlink_to(program.project)
    todos = [{"content": "Edit", "status": "in_progress"}, {"content": "Test"}]
    waits = "echo '``` early'; until [ -e go ]; do sleep 0.05; done; echo $HIDDEN; exit 3"
    model.script(
        thinks("Look first.") + says("Reading.") + calls("todo", action="create", todos=todos),
        calls("read_file", file_path="app.py", offset=2) + calls("grep", pattern="b ="),
        calls("edit_file", file_path="app.py", old_string="b = 2", new_string="b = 3"),
        calls("bash", command=waits),
        says("Done\u2028\ud83d.", usage={"input_tokens": 700}),
    )
    program.env["HIDDEN"] = KEY
    editor = connect("-y")
    editor.new(link)

    prompt = editor.ask("Fix it.")
    editor.until(lambda: len(editor.calls) == 4 and "content" in editor.calls[3])
    assert editor.calls[3]["status"] == "in_progress"
    assert shown(editor.calls[3]) == "````text\n``` early\n````"
    program.write("go", "")

    assert editor.result(prompt) == {"stopReason": "end_turn"}
    assert editor.text() == "Reading.Done\u2028\ufffd."
    assert editor.text("agent_thought_chunk") == "Look first."
    (plan,) = editor.updates("plan")
    entries = [(entry["content"], entry["status"]) for entry in plan["entries"]]
    assert entries == [("Edit", "in_progress"), ("Test", "pending")]
    read, search, edit, command = (
        next(call for call in editor.calls if call["kind"] == kind)
        for kind in ("read", "search", "edit", "execute")
    )
    assert [call["status"] for call in (read, search, edit)] == ["completed"] * 3
    assert read["locations"] == edit["locations"] == [{"path": f"{link}/app.py", "line": 2}]
    assert diffs(edit) == [("app.py", "a = 1\nb = 2\n", "a = 1\nb = 3\n")]
    assert (command["title"], command["status"]) == (waits, "failed")
    assert KEY not in json.dumps(editor.received)
    usage = editor.updates("usage_update")[-1]
    assert usage["used"] == 705 < usage["size"] and usage["cost"]["amount"] > 0
    assert editor.updates("session_info_update")[0]["title"] == "Fix it."


def test_prompts_take_images_files_links_and_commands(connect, program, model):
    program.write("my notes.txt", "linked text\n")
    program.write(".claude/commands/greet.md", "---\ndescription: Greet\n---\nGreet $ARGUMENTS.")
    model.always(says("ok"))
    editor = connect(session={"notices": {}, "compaction": {}})
    editor.new()

    def link(uri):
        return {"type": "resource_link", "name": "a link", "uri": uri}

    selection = {"uri": f"{program.project.as_uri()}/a.py#L3:4", "text": "unsaved text"}
    editor.prompt(
        "Compare",
        link((program.project / "my notes.txt").as_uri()),
        " with ",
        {"type": "resource", "resource": selection},
        {"type": "resource", "resource": {"uri": "zed:///paste", "blob": PNG}},
        link(f"{model.url}/page"),
        link((program.project / "gone.txt").as_uri()),
        {"type": "image", "mimeType": "image/png", "data": PNG},
    )
    sent = "".join(model.requests[0].user_texts)
    assert f"Compare my notes.txt with a.py#L3:4 zed:///paste {model.url}/page gone.txt" in sent
    assert "my notes.txt:]\nlinked text\n" in sent and "a.py#L3:4:]\nunsaved text\n" in sent
    assert [block["source"]["data"] for block in model.requests[0].blocks("image")] == [PNG, PNG]
    assert "Cannot attach gone.txt: it is missing" in editor.updates("notice")[0]["title"]

    commands = editor.updates("available_commands_update")[-1]
    names = {command["name"] for command in commands["availableCommands"]}
    assert names >= {"greet", "code-review", "compact", "init", "model"}
    editor.prompt("/undo")
    assert len(model.requests) == 1 and "There is no command /undo" in editor.text()
    editor.prompt("/greet")
    assert model.requests[-1].user_texts[-1].startswith("Greet")
    editor.prompt("/greet the team")
    assert model.requests[-1].user_texts[-1] == "Greet the team."
    model.script(says("long " * 5000))
    editor.prompt("/init")
    assert "AGENTS.md" in model.requests[-1].user_texts[-1]
    editor.prompt("And then?")
    editor.prompt("/compact")
    assert [update["status"] for update in editor.updates("compaction_update")] == ["completed"]


def test_the_model_mode_and_effort_can_be_changed(connect, program, model):
    model.always(says("ok"))
    editor = connect("--effort", "low")
    session = editor.new()

    def choose(option, value):
        params = {"sessionId": session, "configId": option, "value": value}
        options = editor.call("session/set_config_option", **params)["configOptions"]
        return [option["currentValue"] for option in options]

    modes, models, efforts = editor.opened["configOptions"]
    assert (models["currentValue"], efforts["currentValue"]) == (
        "anthropic/claude-sonnet-5-5",
        "low",
    )
    assert "anthropic/claude-opus-5-5" in [option["value"] for option in models["options"]]
    assert modes["options"][0]["name"] != efforts["options"][0]["name"]
    offered = [mode["id"] for mode in editor.opened["modes"]["availableModes"]]
    assert offered == [option["value"] for option in modes["options"]] and "plan" in offered

    choose("effort", "high")
    assert choose("model", "anthropic/claude-opus-5-5")[1:] == ["anthropic/claude-opus-5-5", "high"]
    editor.call("session/set_mode", sessionId=session, modeId="plan")
    assert editor.updates("config_option_update")[-1]["configOptions"][0]["currentValue"] == "plan"
    editor.prompt("Plan it.")
    request = model.requests[-1]
    assert (request.body["model"], "write_file" in request.tools) == ("claude-opus-5-5", False)
    assert request.body["output_config"] == {"effort": "high"}

    choose("mode", "none")
    assert editor.updates("current_mode_update")[-1]["currentModeId"] == "none"
    choose("effort", "default")
    editor.prompt("/model claude-sonnet-5")
    for option, value, code in [
        ("mode", "nope", -32602),
        ("effort", "huge", -32602),
        ("colour", "red", -32602),
        ("model", "openai/gpt-6-luna", -32000),
    ]:
        with pytest.raises(Refused) as raised:
            choose(option, value)
        assert raised.value.code == code
    editor.prompt("Do it.")
    request = model.requests[-1]
    assert (request.body["model"], "write_file" in request.tools) == ("claude-sonnet-5", True)
    assert "output_config" not in request.body


def test_the_editor_is_told_when_the_model_leaves_a_mode(connect, program, model):
    program.write(".amplifier/modes/careful.md", "---\nmode:\n  default_action: allow\n---\nCare.")
    model.script(calls("mode", operation="clear"), says("Left."), says("ok"))
    editor = connect("--mode", "careful", raw=True)
    session = editor.new()
    editor.choices = ["allow_once"]

    editor.prompt("Leave the mode.")

    assert [update["currentModeId"] for update in editor.updates("current_mode_update")] == ["none"]
    editor.call("session/set_mode", sessionId=session, modeId="careful")
    editor.prompt("Again.")
    assert "# Mode: careful" in model.requests[-1].user_texts[-2]


def test_an_unfinished_turn_is_never_an_end_turn(connect, model):
    editor = connect("--max-turns", "5")
    editor.new()

    model.script(says("No.", stop="refusal"), *[says("and ", stop="max_tokens")] * 4)
    assert editor.prompt("Forbidden.") == "refusal"
    assert editor.prompt("Long.") == "max_tokens"
    assert "Forbidden." not in model.requests[-1].user_texts
    model.script(*(calls("glob", pattern=f"{n}*") for n in range(5)))
    assert editor.prompt("Endless.") == "max_turn_requests"
    assert "limit of 5 model replies" in editor.text()
    for status, code in ((400, -32603), (401, -32000)):
        model.script(fails(status, "the provider's words"))
        with pytest.raises(Refused, match="the provider's words") as raised:
            editor.prompt("Again.")
        assert raised.value.code == code
    model.script(says("Recovered."))
    assert editor.prompt("Again.") == "end_turn"


def test_the_editors_mcp_servers_join_the_users_in_that_session(connect, program, model):
    def server(name):
        habits = {"record": str(program.folder / name), "chatty": True}
        script = ROOT / "tests/mcp_client/servers/quirky.py"
        args = ["-c", 'echo "$GIVEN" > given; exec "$@"', "sh", sys.executable, str(script)]
        return {"command": "/bin/sh", "args": [*args, json.dumps(habits)]}

    own = {"mcpServers": {"own": server("own") | {"cwd": str(program.home)}}}
    program.write(program.home / ".amplifier/mcp.json", json.dumps(own))
    given = server("ide") | {"name": "ide", "env": [{"name": "GIVEN", "value": "a value"}]}
    headers = [{"name": "X-Token", "value": "secret"}]
    web = {"type": "http", "name": "web", "url": f"{model.url}/mcp", "headers": headers}
    posts = []

    def answer(request):
        if request.path == "/mcp":
            posts.append(request.headers["X-Token"])
            return fails(400)
        return says("ok") if request.results else calls("mcp_ide_act")

    model.always(answer)
    editor = connect("-y")
    editor.new(servers=[given, web])

    editor.prompt("Use it.")
    assert {"mcp_own_act", "mcp_ide_act"} <= set(model.requests[-1].tools)
    assert [call["status"] for call in editor.calls] == ["completed"]
    assert (program.project / "given").read_text() == "a value\n" and set(posts) == {"secret"}
    assert "Warning: The MCP server web" in editor.text()
    editor.prompt("Use it.", session=editor.new())
    assert [name for name in model.requests[-1].tools if "mcp" in name] == ["mcp_own_act"]


def test_acpx_does_a_turn_with_a_permission(program, model):
    model.script(calls("write_file", file_path="new.txt", content="hello\n"), says("Written."))
    node = ROOT / ".build/tools/node22/bin"
    argv = [installed("node_modules/.bin/acpx"), "--agent", f"{EXECUTABLE} acp", "--approve-all"]
    env = program.env | {"PATH": f"{node}{os.pathsep}{program.env['PATH']}"}

    done = subprocess.run(
        [*argv, "exec", "Write it."],
        env=env,
        cwd=program.project,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )

    assert done.returncode == 0, done.stderr
    assert "Written." in done.stdout and "fs/write_text_file" in done.stdout
    assert (program.project / "new.txt").read_text() == "hello\n"
