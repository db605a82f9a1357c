import base64

import pytest

from tests.support.model import calls, says
from tests.support.server import said

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()


@pytest.fixture(autouse=True)
def answers(model):
    model.always(says("Done."))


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


def test_a_turn_continues_from_a_last_assistant_message(server, model):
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


def test_an_invalid_image_is_refused_once_and_skipped_later(server, model):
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
