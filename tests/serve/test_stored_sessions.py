import json
import threading

import pytest

from amplifier_agent.core.events import Compacted
from tests.support.model import calls, fails, says
from tests.support.program import wait_for
from tests.support.server import finish, said

SESSION = {"X-Session-Id": "one"}


@pytest.fixture(autouse=True)
def answers(model):
    model.always(says("Done."))


def texts(transcript):
    contents = [json.loads(line)["content"] for line in transcript.read_text().splitlines()]
    return [c if isinstance(c, str) else c[0].get("text", "(call)") for c in contents]


def test_a_session_header_stores_the_conversation_and_run_resumes_it(serve, agent, model):
    server = serve("--workspace", "shop")
    headers = {"X-Client-Session-Id": "one", "X-Session-Id": "ignored"}

    server.chat("No header.")
    server.chat("A", headers=headers)
    server.chat("A", said("Done."), "B", headers=SESSION)

    (folder,) = agent.program.agent_home.glob("state/workspaces/shop/sessions/*")
    assert folder.name == "http-one"
    assert [texts(path) for path in folder.glob("transcript*")] == [["A", "Done.", "B", "Done."]]
    assert "warning" not in server.log
    agent.run("--session-id", "http-one", "--resume", prompt="C")
    assert model.requests[-1].user_texts == ["A", "B", "C"]


def test_the_clients_history_takes_precedence_and_the_stored_one_is_kept(server, agent, model):
    server.chat("A", headers=SESSION)
    server.chat("Edited", said("Fine."), "B", headers=SESSION)

    assert model.requests[-1].user_texts == ["Edited", "B"]
    folder = agent.session("http-one")
    assert texts(folder / "transcript.jsonl") == ["Edited", "Fine.", "B", "Done."]
    assert texts(folder / "superseded.jsonl") == ["A", "Done."]


def test_the_same_id_in_another_workspace_is_left_alone(serve, agent):
    agent.run("--session-id", "http-one", "--workspace", "other", prompt="Theirs")

    serve("--workspace", "shop").chat("Ours", headers=SESSION)

    stored = sorted(agent.program.agent_home.glob("state/workspaces/*/sessions/*/transcript*"))
    assert [texts(path)[0] for path in stored] == ["Theirs", "Ours"]


def test_a_session_header_cannot_name_a_path(server, program, model):
    for value in ("../../x", "/tmp/x", "a\\b", "x" * 201, "a\tb", b"\xff"):
        response = server.chat(headers={"X-Session-Id": value})
        assert response.refusal == (400, "invalid_session"), value

    assert not model.requests
    assert not (program.agent_home / "state" / "workspaces").exists()
    assert server.chat(headers={"X-Session-Id": "Ärger".encode()}).status == 200


def test_turns_that_overlap_in_a_session_both_run_and_are_both_stored(server, agent, model):
    release = threading.Event()
    model.script(lambda request: release.wait(60) and says("A title"))
    first = server.begin_chat("Name it.", headers=SESSION)
    wait_for(lambda: model.requests)

    second = server.chat("Work.", headers=SESSION)
    release.set()

    assert (finish(first).content, second.content) == ("A title", "Done.")
    assert texts(agent.session("http-one") / "transcript.jsonl") == ["Name it.", "A title"]
    assert texts(agent.session("http-one~2") / "transcript.jsonl") == ["Work.", "Done."]


def test_a_session_that_another_process_holds_is_a_409(server, agent, model):
    model.script(model.hang)
    agent.start("--session-id", "http-one")
    wait_for(lambda: model.requests)

    assert server.chat(headers=SESSION, stream=True).refusal == (409, "session_busy")


def stored(folder):
    return "".join(path.read_text() for path in folder.glob("*.jsonl"))


def reads_and_says(model, program, number):
    program.write("note", f"result-{number};")
    model.script(says("Looking.") + calls("read_file", file_path="note"), says(f"reply-{number};"))


@pytest.mark.parametrize("habit", ["plain", "clock", "titles", "window", "regenerate"])
def test_a_long_session_keeps_every_message_and_grows_linearly(server, agent, model, habit):
    history = []
    for number in range(8):
        system = said(f"It is {number if habit == 'clock' else 0} o'clock.", "system")
        history = [*history[-4 if habit == "window" else 0 :], f"prompt-{number};"]
        if habit == "regenerate":
            server.chat(system, *history, headers=SESSION)
        reads_and_says(model, agent.program, number)
        history.append(said(server.chat(system, *history, headers=SESSION).content))
        assert len(model.requests[-1].results) == 1
        if habit == "titles":
            server.chat("Name it.", headers=SESSION)

    text = stored(agent.session("http-one"))
    for number in range(8):
        assert text.count(f"result-{number};") == text.count(f"reply-{number};") == 1
        assert text.count(f"prompt-{number};") == 1 + (habit == "regenerate")
    if habit in ("plain", "clock", "regenerate"):
        agent.run("--session-id", "http-one", "--resume")
        assert len(model.requests[-1].results) == 8


def test_a_truncated_reply_or_a_client_tool_call_stays_as_stored(server, agent, model):
    tools = [{"type": "function", "function": {"name": "ask"}}]
    both = calls("write_file", file_path="b", content="") + calls("ask", what="x")
    model.script(says("One ", stop="max_tokens"), says("two.") + both)
    asked = server.chat("A", tools=tools, headers=SESSION).json["choices"][0]["message"]
    answer = said("Yes.", "tool", tool_call_id=asked["tool_calls"][0]["id"])

    server.chat("A", asked, answer, tools=tools, headers=SESSION)
    server.chat("A", asked, answer, said("Done."), "B", tools=tools, headers=SESSION)

    folder = agent.session("http-one")
    assert [path.name for path in folder.glob("*.jsonl")] == ["transcript.jsonl"]
    assert texts(folder / "transcript.jsonl")[-4:] == ["Yes.", "Done.", "B", "Done."]
    assert len(agent.transcript("http-one")) == 9


def test_a_failure_stays_with_its_turn_when_earlier_ones_are_dropped(server, agent, model):
    server.chat("A", headers=SESSION)
    model.script(fails(400, "first failure"))
    server.chat("A", said("Done."), "B", headers=SESSION)

    server.chat("B", "C", headers=SESSION)
    steps = json.loads(agent.program("sessions", "export", "http-one").stdout)["steps"]
    assert [step["source"] for step in steps] == ["user", "system", "user", "agent"]
    assert "first failure" in steps[1]["message"]

    server.chat("D", headers=SESSION)
    assert "first failure" not in agent.program("sessions", "export", "http-one").stdout
    assert json.dumps(agent.log("http-one")).count("first failure") == 1


def test_a_stored_summary_is_not_applied_to_a_history_without_our_calls(server, agent, model):
    reads_and_says(model, agent.program, 0)
    reply = said(server.chat("A", headers=SESSION).content)
    cut = {"start": 2, "kept": [], "summary": "S", "shortened": 0, "squeezed": 0, "squeezed_to": 0}
    agent.log_event("http-one", Compacted(9, 1, "S", cut | {"format": 1}))

    server.chat("A", reply, "B", headers=SESSION)

    assert model.requests[-1].user_texts == ["A", "B"]


def test_a_damaged_transcript_is_kept_whole(server, agent):
    server.chat("A", headers=SESSION)
    transcript = agent.session("http-one") / "transcript.jsonl"
    transcript.write_text(before := f"{{damaged\n{transcript.read_text()}")

    server.chat("Edited", headers=SESSION)

    assert transcript.with_name("transcript.1.jsonl").read_text() == before
    assert texts(transcript) == ["Edited", "Done."]
