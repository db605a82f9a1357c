"""Sessions: several at once, cancelled, stored, and shared with `code`. Signing in."""

import hashlib
import json
import subprocess
from itertools import groupby

import build
from amplifier_agent import __version__
from tests.acp.editor import diffs, shown
from tests.support.model import KEY, calls, says, thinks
from tests.support.program import EXECUTABLE, ROOT, is_running, wait_for


def test_a_session_moves_between_the_editor_and_the_terminal(connect, program, model):
    program.write("a.txt", "old\n")
    model.script(
        thinks("Hm.") + calls("edit_file", file_path="a.txt", old_string="old", new_string="new"),
        calls("bash", command="echo output; false"),
        says("First answer."),
        says("Second answer."),
        says("Third answer."),
        says("Fourth answer."),
    )
    editor = connect("-y")
    session = editor.new()
    editor.prompt("First.")
    assert program("code", "--resume", session, "-p", "Second.").returncode == 0
    editor.prompt("Third.")
    assert (
        model.requests[-1].user_texts[-1] == "Third."
        and b"Second answer." in model.requests[-1].raw
    )
    assert editor.call("session/close", sessionId=session) == {}
    assert editor.error("session/close", sessionId=session).code == -32002

    editor.received.clear()
    assert "modes" in editor.call("session/load", sessionId=session, **editor.place())
    assert editor.text("user_message_chunk") == "First.Second.Third."
    assert editor.text() == "First answer.Second answer.Third answer."
    assert editor.text("agent_thought_chunk") == "Hm."
    edit, command = editor.calls
    assert (edit["status"], diffs(edit)) == ("completed", [("a.txt", "old", "new")])
    assert command["status"] == "failed" and "output" in shown(command)

    program("code", "-p", "Begun in the terminal.")
    listed = editor.call("session/list", cwd=str(program.project))["sessions"]
    assert [entry["title"] for entry in listed] == ["Begun in the terminal.", "First."]
    assert editor.call("session/list", cwd=str(program.home))["sessions"] == []
    editor.received.clear()
    editor.call("session/resume", sessionId=listed[0]["sessionId"], cwd=str(program.project))
    model.script(says("Fifth answer."))
    editor.prompt("Go on.", session=listed[0]["sessionId"])
    assert editor.text() == "Fifth answer." and b"Fourth answer." in model.requests[-1].raw

    for number in range(100):
        folder = program.agent_home / f"state/workspaces/w/sessions/s{number}"
        program.write(folder / "transcript.jsonl", "")
        program.write(folder / "metadata.json", '{"cwd": "/elsewhere"}')
    first = editor.call("session/list")
    last = editor.call("session/list", cursor=first["nextCursor"])
    assert len({entry["sessionId"] for entry in first["sessions"] + last["sessions"]}) == 102
    assert "nextCursor" not in last


def test_a_reopened_session_keeps_its_mode_model_and_effort(connect, program, model):
    def choose(option, value):
        editor.call("session/set_config_option", sessionId=session, configId=option, value=value)

    def reopened():
        options = later.call("session/resume", sessionId=session, **later.place())["configOptions"]
        return [option["currentValue"] for option in options]

    model.always(says("ok"))
    editor, later = connect(raw=True), connect(raw=True)
    session = editor.new()
    choose("effort", "high")
    choose("model", "claude-opus-5-5")
    editor.prompt("One.")
    choose("mode", "plan")

    (stored,) = program.agent_home.rglob("editor-options.json")
    sample = ROOT / "tests/formats/samples/editor-options-1.json"
    assert json.loads(stored.read_bytes()) == json.loads(sample.read_bytes())
    assert reopened() == ["plan", "anthropic/claude-opus-5-5", "high"]
    stored.write_text(sample.read_text().replace("plan", "deleted"))
    assert reopened() == ["none", "anthropic/claude-opus-5-5", "high"]
    later.prompt("Two.", session=session)
    assert "mode was not restored" in later.text()
    stored.write_text("{")
    assert reopened() == ["none", "anthropic/claude-sonnet-5-5", "default"]


def test_cancel_ends_one_prompt_of_one_session(connect, program, model):
    def answer(request):
        if request.user_texts[-1] == "Next." or request.results:
            return says("Answered.")
        return calls("bash", command="echo $$ >p; mv p pid; until [ -e go ]; do sleep 0.05; done")

    model.always(answer)
    (other := program.folder / "other").mkdir()
    editor = connect()
    first, second, third = editor.new(), editor.new(other), editor.new(program.home)
    editor.choices = ["allow_once", "allow_once"]
    editor.cancel(first)  # It is idle.
    prompts = [editor.ask("Wait.", session=session) for session in (first, second)]
    editor.until(lambda: len(editor.questions) == 2)
    wait_for(lambda: (program.project / "pid").exists() and (other / "pid").exists())

    editor.cancel(first)
    assert editor.result(prompts[0]) == {"stopReason": "cancelled"}
    assert editor.updates("tool_call_update", session=first)[-1]["status"] == "failed"
    assert not is_running((program.project / "pid").read_text().strip())
    assert editor.prompt("Next.", session=first) == "end_turn"

    editor.choices = [None]
    unanswered = editor.ask("Wait.", session=third)
    editor.until(lambda: len(editor.questions) == 3)
    editor.call("session/close", sessionId=third)
    assert editor.result(unanswered) == {"stopReason": "cancelled"}

    (other / "go").touch()
    assert editor.result(prompts[1]) == {"stopReason": "end_turn"}
    assert editor.text(session=second) == "Answered."


def test_messages_that_are_sent_together_keep_their_order(connect, model):
    model.always(
        lambda request: model.hang(request) if "Hang." in request.user_texts[-1] else says("ok")
    )
    editor = connect(raw=True)
    editor.new()
    editor.until(lambda: editor.updates("available_commands_update"))
    assert "sessionId" in editor.received[-2]["result"]
    editor.until(lambda: len(editor.updates("available_commands_update")) == 2)
    editor.new()

    cancelled = editor.ask("Hang.")
    editor.cancel()
    withdrawn = editor.ask("Hang.")
    editor.send(method="$/cancel_request", params={"requestId": withdrawn})
    answered = [editor.ask("One."), editor.ask("Two.")]

    reasons = [editor.result(one)["stopReason"] for one in (cancelled, withdrawn, *answered)]
    assert reasons == ["cancelled", "cancelled", "end_turn", "end_turn"]
    assert model.requests[-1].user_texts[-2:] == ["One.", "Two."]
    assert editor.updates("available_commands_update", session=editor.session)
    editor.close()
    messages = list(map(json.loads, editor.lines))
    order = [m.get("id", "update") for m in messages]
    last = [key for key, _ in groupby(order[order.index(withdrawn) :])]
    assert order.index(cancelled) < order.index(withdrawn)
    assert last == [withdrawn, "update", answered[0], "update", answered[1]]


def test_signing_in(connect, program, model):
    del program.env["ANTHROPIC_API_KEY"]
    (plain,) = connect(raw=True).agent["authMethods"]
    assert "type" not in plain and "acp --login" in plain["description"]
    editor = connect("-y", auth={"terminal": True})
    (method,) = editor.agent["authMethods"]
    assert method["type"] == "terminal"
    assert editor.error("session/new", **editor.place()).code == -32000
    assert editor.error("authenticate", methodId=method["id"]).code == -32000

    assert program("acp", "-y", *method["args"], input="\n").returncode == 2
    assert program("acp", "-y", *method["args"], input=f"{KEY}\r\n").returncode == 0

    assert editor.call("authenticate", methodId=method["id"]) == {}
    model.script(says("ok"))
    assert editor.prompt("Hello.", session=editor.new()) == "end_turn"
    assert model.requests[0].headers["x-api-key"] == KEY

    older = connect("--provider", "vllm", raw=True, _meta={"terminal-auth": True})
    whole = older.agent["authMethods"][0]["_meta"]["terminal-auth"]
    argv = [whole["command"], *whole["args"]]
    subprocess.run(argv, env=program.env, input=model.url.encode(), check=True)
    older.new()
    offered = [option["value"] for option in older.opened["configOptions"][1]["options"]]
    assert f"vllm/{model.models[0]}" in offered


def test_the_build_writes_the_registrys_entry(connect):
    entry = json.loads(EXECUTABLE.with_name("agent.json").read_bytes())
    binary = entry["distribution"]["binary"]["linux-x86_64"]

    assert {"name": entry["id"], "version": entry["version"]} == connect(raw=True).agent[
        "agentInfo"
    ]
    assert binary["sha256"] == hashlib.sha256(EXECUTABLE.read_bytes()).hexdigest()
    assert (binary["cmd"], binary["args"]) == ("./amplifier-agent", ["acp"])
    published = build.registry_entry(EXECUTABLE, "git@github.com:owner/name.git")
    assert published["distribution"]["binary"]["darwin-aarch64"]["archive"] == (
        f"https://github.com/owner/name/releases/download/v{__version__}/amplifier-agent"
    )
