"""What outlives a turn, and what ends with the session."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import partial

import pytest

import amplifier_agent
from amplifier_agent import AgentError, TurnError
from amplifier_agent.app import SessionSpec, open_session
from amplifier_agent.checks.options import CheckOptions
from amplifier_agent.core.config import parse_config
from amplifier_agent.core.messages import user_message
from amplifier_agent.engine.hooks import Hook
from amplifier_agent.store.session import SessionChoice
from amplifier_agent.tools.base import ToolError
from tests.checks.desk import shell
from tests.mcp_client.conftest import Mcp
from tests.support.model import calls, says
from tests.support.program import ROOT, is_running, wait_for

SERVER = calls("bash", command="echo $$ >pid; exec sleep 600", run_in_background=True)
TODO = calls("todo", action="create", todos=[{"content": "Ship it."}])


@pytest.fixture
def session(program, model):
    model.always(says("Done."))
    return partial(amplifier_agent.Session, cwd=program.project, env=program.env, approve=True)


def background_pid(program):
    path = program.project / "pid"
    return int(wait_for(lambda: path.exists() and path.read_text().strip()))


def cancelled_turn(session, model):
    count = len(model.requests)
    model.script(model.hang)
    with ThreadPoolExecutor(1) as pool:
        turn = pool.submit(session.send, "Take your time.")
        wait_for(lambda: len(model.requests) > count)
        session.cancel()
        assert turn.exception().code == "cancelled"


def test_servers_commands_and_the_list_survive_turns_and_end_with_the_session(
    session, agent, program, model
):
    mcp = Mcp(agent)
    mcp.declare(s=mcp.quirky("echo"))
    model.script(SERVER, TODO, says("Started."))
    with session() as chat:
        chat.send("Start.")
        pid, servers = background_pid(program), mcp.running()
        cancelled_turn(chat, model)
        model.script(calls("todo", action="list") + calls("mcp_s_echo"))

        chat.send("Again.")

        assert "Ship it." in model.requests[-1].results[-2]
        assert "tools/call" in mcp.recorded("method")
        assert is_running(pid) and mcp.running() == servers != []
    assert not is_running(pid) and not mcp.running()


def test_a_sandbox_survives_turns(session, program, model):
    model.script(
        shell("echo kept >/tmp/note; touch a; sleep 600 >/dev/null 2>&1 & echo $! >/tmp/pid")
    )
    with session(sandbox=True) as chat:
        first = chat.send("Start.")
        cancelled_turn(chat, model)
        program.write("a", "the user's\n")
        model.script(shell("kill -0 $(cat /tmp/pid) && cat /tmp/note a; touch b"))

        second = chat.send("Again.")

    assert model.requests[-1].results[-1] == "kept\nthe user's"
    assert (first.changed_files, second.changed_files) == (("a",), ("b",))


def test_a_killed_program_leaves_no_child(program, model):
    model.script(SERVER, says("Started."))
    script = (
        "import amplifier_agent as a; s = a.Session(approve=True); s.send('Go.'); print(); input()"
    )
    options = {"cwd": program.project, "env": program.env | {"PYTHONPATH": str(ROOT)}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", script], **options, **pipes) as owner:
        owner.stdout.readline()
        pid = background_pid(program)

        os.kill(owner.pid, signal.SIGKILL)

    wait_for(lambda: not is_running(pid))


def test_steered_text_reaches_the_next_call_even_during_the_last_reply(session, model):
    with session() as chat:
        model.script(
            lambda request: chat.steer("Use v2.") or shell("true"),
            lambda request: chat.steer("And test it.") or says("Finished."),
        )

        result = chat.send("Go.")

    assert [request.user_texts[-1] for request in model.requests] == [
        "Go.",
        "Use v2.",
        "And test it.",
    ]
    assert result.reply == "Done."


def test_text_steered_as_a_turn_ends_or_after_it_is_kept(session, model):
    def steer_at_the_end(event):
        if event.type == "result/final" and len(model.requests) == 1:
            chat.steer("As it ended.")

    with session(on_event=steer_at_the_end) as chat:
        chat.send("One.")
        chat.send("Two.")
        chat.steer("Before closing.")
    with session(session_id=chat.session_id) as again:
        again.send("Three.")

    texts = ["One.", "As it ended.", "Two.", "Before closing.", "Three."]
    assert model.requests[-1].user_texts == texts
    with pytest.raises(AgentError, match="closed"):
        chat.steer("Too late.")


def test_no_steered_text_is_lost_or_repeated_in_a_race(session, agent):
    texts = [f"Note {number}." for number in range(200)]
    with session(max_turns=2) as chat:
        steering = threading.Thread(target=lambda: [chat.steer(text) for text in texts])
        steering.start()
        for _ in range(5):
            chat.send("Go.")
        steering.join()

    stored = [message["content"] for message in agent.transcript(chat.session_id)]
    assert [text for text in stored if text in texts] == texts


def test_turns_have_their_own_ids_and_share_the_cost_limit(session, agent, model):
    events = []
    with session(on_event=events.append, max_cost=Decimal("0.0001")) as chat:
        chat.send("One."), chat.send("Two.")
        with pytest.raises(AgentError, match="cost limit") as refusal:
            chat.send("Three.")

    assert not isinstance(refusal.value, TurnError)
    assert [e.data["turnId"] for e in events if e.type == "result/final"] == ["turn-1", "turn-2"]
    log = agent.log(chat.session_id)
    assert len({entry["turn"] for entry in log}) == 2
    assert [entry["seq"] for entry in log] == sorted({entry["seq"] for entry in log})


def test_another_process_may_use_the_session_between_turns(session, agent, model):
    with session() as chat:
        chat.send("One.")
        agent.run("--session-id", chat.session_id, "--resume", prompt="Two.")

        chat.send("Three.")

    assert model.requests[-1].user_texts == ["One.", "Two.", "Three."]


def test_a_second_send_at_once_is_refused_and_close_cancels_the_first(session, model):
    model.script(model.hang)
    with ThreadPoolExecutor(1) as pool, session() as chat:
        first = pool.submit(chat.send, "One.")
        wait_for(lambda: model.requests)
        with pytest.raises(AgentError, match="in use"):
            chat.send("Two.")

    assert first.exception().code == "cancelled"


def test_a_spec_survives_json(program):
    config = parse_config({"approval": {"patterns": ["rm"]}, "providers": {"openai": {}}})
    checks = CheckOptions(checks=("make",), sandbox=True)
    store = SessionChoice("w", "s", "resume")
    spec = SessionSpec("/p", config, "yes", store, max_cost=Decimal("0.5"), checks=checks)

    assert SessionSpec.from_json(json.loads(json.dumps(spec.to_json()))) == spec


def test_hooks_refuse_amend_and_send_back(program, model):
    class Reviewer(Hook):
        def before_tool(self, call, context):
            if call.name == "write_file":
                raise ToolError("Not that one.")

        def after_tool(self, call, result, context):
            return result._replace(text=result.text.upper())

        def before_stop(self, stop):
            return None if stop.reply == "Sure." else "Are you sure?"

    write = calls("write_file", file_path="a", content="")
    model.script(write + shell("echo hi"), says("Done."), says("Sure."))
    spec = SessionSpec(str(program.project), parse_config({}), "yes")

    with open_session(spec, program.env, hooks=[Reviewer()]) as session:
        result = session.send(user_message("Go.")).wait()

    assert (result.reply, model.requests[-1].results) == ("Sure.", ["Not that one.", "HI"])
    assert not (program.project / "a").exists()


def test_a_checks_output_is_redacted_with_all_of_the_sessions_secrets(program, model):
    model.always(says("Done."))
    checks = CheckOptions(checks=("echo a-secret-of-the-host; false",))
    spec = SessionSpec(str(program.project), parse_config({}), "yes", checks=checks)

    with open_session(spec, program.env, secrets=["a-secret-of-the-host"]) as session:
        result = session.run(user_message("Go."))

    assert result.checks[0].output == "[key hidden]\n[Exit status 1]"
