import base64
import json
import threading

import pytest

from tests.support.model import calls, says
from tests.support.program import wait_for
from tests.support.server import finish

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()
SESSION = {"X-Session-Id": "one"}


@pytest.fixture(autouse=True)
def answers(model):
    model.always(says("Done."))


def said(text, role="assistant", **more):
    return {"role": role, "content": text, **more}


def picture(url):
    parts = [{"type": "text", "text": "See."}, {"type": "image_url", "image_url": {"url": url}}]
    return said(parts, "user")


def call(identity, arguments):
    return {"id": identity, "type": "function", "function": {"name": "f", "arguments": arguments}}


def test_system_messages_come_as_the_users_instructions(server, model):
    developer = said([{"type": "text", "text": "Use French."}], "developer")

    server.chat(said("Be brief.", "system"), "One", said("Un"), developer, "Two")

    instructions, *rest = model.requests[0].user_texts
    assert instructions.endswith("Be brief.\n\nUse French.")
    assert rest == ["One", "Two"]
    assert "Be brief." not in model.requests[0].system


def test_a_broken_history_is_repaired(server, model):
    asked = said(None, tool_calls=[call("a", '{"cut'), call("b.1", {"x": 1}), call(None, None)])
    results = [said(None, "tool", tool_call_id="b.1"), said("stray", "tool", tool_call_id="z")]

    response = server.chat(said(None), said(None, "user"), asked, *results)

    request = model.requests[0]
    assert response.content == "Done."
    assert [block["input"] for block in request.blocks("tool_use")] == [{}, {"x": 1}, {}]
    assert ["interrupted" in result for result in request.results] == [True, False, True]


def test_a_turn_goes_on_from_a_last_assistant_message(server, model):
    assert server.chat("Count.", said("One, two")).content == "Done."
    assert model.requests[0].blocks("text", "assistant")[0]["text"] == "One, two"


def test_images_reach_the_model(server, model):
    server.chat(picture(f"data:image/png;base64,{PNG}"))

    (image,) = model.requests[0].blocks("image")
    assert image["source"] == {"type": "base64", "media_type": "image/png", "data": PNG}


def test_an_images_address_is_passed_on_and_not_fetched(server, model):
    before = model.connections

    server.chat(picture(f"{model.url}/cat.png"))

    assert f"{model.url}/cat.png" in model.requests[0].user_texts[0]
    assert model.connections == before + 1


def test_a_useless_image_is_refused_once_and_spoils_nothing_later(server, model):
    too_big = base64.b64encode(b"\x89PNG\r\n\x1a\n".ljust(3_750_001)).decode()
    for data in ("AAAA", "A", "é", too_big):
        bad = picture(f"data:image/png;base64,{data}")

        assert "content[1].image_url" in server.chat(bad).json["error"]["message"]
        assert server.chat(bad, "Never mind.").content == "Done."
        assert "An image was left out" in model.requests[-1].user_texts[0]


def test_a_clients_tool_replaces_a_built_in_one_and_others_still_run(server, program, model):
    tools = [{"type": "web_search"}, {"type": "function", "function": {"name": "bash"}}]
    model.script(calls("bash", command="touch a") + calls("write_file", file_path="b", content=""))

    message = server.chat(tools=tools).json["choices"][0]["message"]

    assert [asked["function"]["name"] for asked in message["tool_calls"]] == ["bash"]
    assert message["content"] is None
    assert model.requests[0].tools.count("bash") == 1
    assert [path.name for path in program.project.iterdir()] == ["b"]


def texts(transcript):
    contents = [json.loads(line)["content"] for line in transcript.read_text().splitlines()]
    return [c if isinstance(c, str) else c[0].get("text") for c in contents]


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


def test_the_clients_view_wins_and_the_stored_one_is_kept_aside(server, agent, model):
    server.chat("A", headers=SESSION)
    server.chat("Edited", said("Fine."), "B", headers=SESSION)

    assert model.requests[-1].user_texts == ["Edited", "B"]
    folder = agent.session("http-one")
    assert texts(folder / "transcript.jsonl") == ["Edited", "Fine.", "B", "Done."]
    assert texts(folder / "transcript.1.jsonl") == ["A", "Done."]


def test_a_namesake_in_another_workspace_is_left_alone(serve, agent):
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
