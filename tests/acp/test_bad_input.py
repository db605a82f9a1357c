"""Editors that send nonsense, stop reading or vanish."""

import json
import os
import signal
import sys
import threading

import pytest

from amplifier_agent.acp import connection
from amplifier_agent.core.cancel import CancelToken
from tests.acp.editor import Refused
from tests.support.model import calls, says
from tests.support.program import is_running, wait_for


def test_each_mistake_gets_its_error_and_the_session_goes_on(connect, program, model):
    editor = connect(raw=True)
    session = editor.new()
    for line, code in [
        (b'{"jsonrpc": "2.0", ', -32700),
        (b"\xff\xfe\xfd", -32700),
        (b"[" * 100_000, -32700),
        (b'"' + b"x" * (33 << 20) + b'"', -32700),
        (b"[]", -32600),
        (b'{"method": "initialize"}', -32600),
    ]:
        editor.received.clear()
        editor.write(b"\r\n" + line + b"\n")
        with pytest.raises(Refused) as raised:
            editor.result(None)
        assert raised.value.code == code

    def prompt(*blocks):
        return "session/prompt", {"sessionId": session, "prompt": list(blocks)}

    place = editor.place()
    for (method, params), code, words in [
        (("session/fork", {}), -32601, "no method"),
        (("initialize", {"protocolVersion": "1"}), -32602, "protocolVersion"),
        (("authenticate", {"methodId": "other"}), -32602, "methodId"),
        (("session/new", {}), -32602, "cwd is required"),
        (("session/new", {"cwd": "project"}), -32602, "absolute"),
        (("session/new", {"cwd": f"{program.project}/none"}), -32602, "exists"),
        (("session/new", place | {"mcpServers": [{"name": "a", "env": {}}]}), -32602, "[0].env"),
        (("session/load", place | {"sessionId": "unknown"}), -32002, "not found"),
        (("session/resume", place | {"sessionId": "../.."}), -32002, "not found"),
        (("session/list", {"cursor": "next"}), -32602, "cursor"),
        (("session/set_mode", {"sessionId": [], "modeId": "plan"}), -32602, "sessionId"),
        (("session/prompt", {"sessionId": "unknown", "prompt": []}), -32002, "not found"),
        (("session/prompt", {"sessionId": session, "prompt": "hi"}), -32602, "a list"),
        (prompt({"type": "text", "text": " "}), -32602, "empty"),
        (prompt({"type": "text", "text": 1}), -32602, "prompt[0].text"),
        (prompt({"type": "audio", "data": "AAAA"}), -32602, "prompt[0].type"),
        (prompt({"type": "image", "data": "é"}), -32602, "cannot be attached"),
        (prompt({"type": "image", "data": "AAAA"}), -32602, "not a PNG"),
        (prompt({"type": "resource", "resource": {"uri": "a", "blob": "AAAA"}}), -32602, "binary"),
    ]:
        error = editor.error(method, **params)
        assert (error.code, words in error.message) == (code, True), error.message

    editor.send(method="_unknown/notification", params={})
    editor.send(method="session/cancel", params={"sessionId": "unknown"})
    editor.send(id=999, result={})
    editor.send(id="text", method="initialize", params={"protocolVersion": 2, "_meta": {}})
    assert editor.result("text")["protocolVersion"] == 1
    model.script(says("ok"))
    odd_link = {"type": "resource_link", "name": "a", "uri": "file:///a%00%ff.png"}
    assert editor.prompt("Still there? \udc00", odd_link) == "end_turn"
    assert len(model.requests) == 1 and editor.close() == 0


def test_nothing_but_protocol_reaches_stdout(connect, program, model):
    """The audit of each line is the check. Children must not read our input either."""
    noise = "echo noise; echo noise >&2; cat >/dev/null"
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": noise}]}]}
    settings = program.write(program.folder / "settings.json", json.dumps({"hooks": hooks}))
    model.script(calls("bash", command=noise), says("ok"))
    editor = connect("-y", "--settings", settings, "--check", noise, raw=True)
    editor.new(servers=[{"name": "noisy", "command": "/bin/echo", "args": ["noise"], "env": []}])

    assert editor.prompt("Go.") == "end_turn"

    assert [call["status"] for call in editor.calls] == ["completed", "completed"]
    if sys.platform == "linux":
        streams = [os.readlink(f"/proc/{editor.child.pid}/fd/{fd}") for fd in range(3)]
        assert streams[:2] == ["/dev/null", streams[2]]


@pytest.mark.parametrize("how", ["input ends", "output closes", "reads nothing", "TERM", "KILL"])
def test_an_editor_that_goes_leaves_no_child_and_a_whole_session(connect, program, model, how):
    floods = says("flood " * 200_000) if how == "reads nothing" else says("Starting.")
    model.script(
        calls("bash", command="echo $$ > job; exec sleep 600", run_in_background=True),
        floods + calls("bash", command="echo $$ > pid; while echo tick; do sleep 0.05; done"),
        says("Continued."),
    )
    editor = connect("-y", raw=True)
    session = editor.new()
    if how == "reads nothing":
        editor.reading.clear()
    editor.ask("Go.")
    files = [program.project / name for name in ("job", "pid")]
    wait_for(lambda: all(file.exists() and file.read_text() for file in files))

    if how in ("TERM", "KILL"):
        editor.child.send_signal(getattr(signal, f"SIG{how}"))
    else:
        (editor.child.stdout if how == "output closes" else editor.child.stdin).close()

    assert editor.child.wait(120) == {"TERM": 143, "KILL": -9}.get(how, 0)
    wait_for(lambda: not any(is_running(file.read_text().strip()) for file in files))
    editor.close(is_cut_off=how in ("reads nothing", "KILL"))
    later = connect(raw=True)
    later.call("session/load", sessionId=session, **later.place())
    assert [call["status"] for call in later.calls] == ["completed", "failed"]
    if how != "reads nothing":
        assert later.prompt("Go on.", session=session) == "end_turn"
        assert later.text() == "Starting.Continued."


def test_an_editor_that_never_reads_pauses_the_work_and_is_given_up(monkeypatch):
    monkeypatch.setattr(connection, "STALL_SECONDS", 0)
    monkeypatch.setattr(connection, "_LAST_OUTPUT_SECONDS", 0)
    (source, kept_open), (unread, sink) = os.pipe(), os.pipe()
    editor, sent = connection.EditorConnection(source, sink, {}), []

    def work():
        for number in range(20):
            editor.notify("large", {"text": "x" * (1 << 20)})
            sent.append((number, stop.cancelled))

    stop, worker = CancelToken(), threading.Thread(target=work)
    worker.start()
    editor.serve(stop, worker.join)

    assert len(sent) == 20 and sum(not was_stopped for _, was_stopped in sent) <= 8
    os.close(kept_open)
    os.close(unread)
