"""The official client, as an independent reader of what we serve."""

import json

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.support.model import calls, fails, says

WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "Today's weather.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
    },
}
QUESTION = [{"role": "user", "content": "What is it?"}]


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=server.url, api_key=server.key) as client:
        yield client


def whole(client, **options):
    completion = client.chat.completions.create(model="amplifier", **options)
    return ChatCompletion.model_validate(completion.to_dict())


def streamed(client, **options):
    with client.chat.completions.stream(model="amplifier", **options) as stream:
        for event in stream:
            if event.type == "chunk":
                ChatCompletionChunk.model_validate(event.chunk.to_dict())
        return stream.get_final_completion()


@pytest.mark.parametrize("complete", [whole, streamed])
def test_a_turn_with_a_built_in_tool(client, program, model, complete):
    program.write("note.txt", "plinth\n")
    model.script(says("Looking.") + calls("read_file", file_path="note.txt"), says("A plinth ✓"))

    completion = complete(client, messages=QUESTION)

    (choice,) = completion.choices
    assert (choice.message.content, choice.finish_reason) == ("Looking.\n\nA plinth ✓", "stop")
    assert not choice.message.tool_calls
    assert completion.usage.total_tokens == 30
    assert model.requests[1].results == ["1\tplinth"]


@pytest.mark.parametrize("complete", [whole, streamed])
def test_the_clients_own_tools_make_a_round_trip(client, model, complete):
    model.script(calls("weather", city="Oslo") + calls("weather", city="Rome"), says("Mixed."))

    (choice,) = complete(client, messages=QUESTION, tools=[WEATHER]).choices
    asked = choice.message.tool_calls
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": weather}
        for call, weather in zip(asked, ("snow", "sun"), strict=True)
    ]
    second = complete(client, messages=[*QUESTION, choice.message, *results], tools=[WEATHER])

    assert choice.finish_reason == "tool_calls"
    assert [json.loads(call.function.arguments)["city"] for call in asked] == ["Oslo", "Rome"]
    assert {"weather", "bash"} <= set(model.requests[0].tools)
    assert model.requests[1].results == ["snow", "sun"]
    assert model.requests[1].user_texts == ["What is it?"]
    assert second.choices[0].message.content == "Mixed."


def test_models_are_listed_and_retrieved(client):
    assert [entry.id for entry in client.models.list()] == ["claude-sonnet-5-5"]
    assert client.models.retrieve("claude-sonnet-5-5").owned_by == "amplifier-agent"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("other")


def test_errors_become_the_clients_exceptions(client):
    with pytest.raises(openai.BadRequestError) as refused:
        client.chat.completions.create(model="other", messages=QUESTION)
    assert refused.value.code == "unknown_model"
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()


def test_the_client_does_not_repeat_a_failed_turns_commands(client, program, model):
    model.script(calls("bash", command="echo ran >> runs"), fails(400, "no good"))
    model.always(calls("bash", command="echo ran >> runs"))

    with pytest.raises(openai.InternalServerError, match="no good"):
        whole(client, messages=QUESTION)

    assert (program.project / "runs").read_text() == "ran\n"
