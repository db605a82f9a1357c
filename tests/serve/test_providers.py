"""What a client sees does not depend on the provider behind the server."""

from contextlib import closing

import pytest

from amplifier_agent.core.config import PROVIDER_NAMES
from tests.providers.dialects import INPUT, OUTPUT, SIGNATURE
from tests.providers.hosts import APIS, Host, copilot_model, document
from tests.support.model import calls, fails, says, thinks
from tests.support.server import Server, said

MODEL = "claude-opus-4.5"
TOOLS = [{"type": "function", "function": {"name": "ask"}}]


@pytest.fixture
def host(program):
    with Host(program) as host:
        listed = {"name": MODEL, "slug": MODEL, "supported_in_api": True}
        models = document({"data": [copilot_model(MODEL, "/v1/messages")], "models": [listed]})
        host.routes |= {"/models": models, "/api/tags": models}
        host.log_in()
        yield host
    host.check_requests()


def serving(host, provider):
    config = {"providers": {provider: {"config": {"default_model": MODEL}}}}
    return closing(Server(host.program, config=config, env=host.variables(provider)))


@pytest.mark.parametrize("provider", PROVIDER_NAMES)
def test_a_stream_with_a_built_in_tool_and_then_the_clients(host, program, provider):
    program.write("a.txt", "apple")
    host.steps += [says("Reading.") + calls("read_file", file_path="a.txt")]
    host.steps += [thinks("Ask them.") + calls("ask", about="apple"), says("Done.")]

    with serving(host, provider) as server:
        (listed,) = server.get("/v1/models").json["data"]
        first = server.chat("A", model=listed["id"], tools=TOOLS, stream=True)
        *deltas, _ = [chunk["choices"][0]["delta"] for chunk in first.chunks]
        (call,) = deltas[-1]["tool_calls"]
        asked = said(first.streamed_content, tool_calls=[call])
        second = server.chat(
            "A", asked, said("Ripe.", "tool", tool_call_id=call["id"]), tools=TOOLS
        )

    assert (first.streamed_content, second.content) == ("Reading.", "Done.")
    assert "".join(delta.get("reasoning_content", "") for delta in deltas) == "Ask them."
    assert first.chunks[-1]["usage"]["total_tokens"] == 2 * (INPUT + OUTPUT)
    assert [request.results for request in host.requests] == [[], ["1\tapple"], ["Ripe."]]
    assert ("Ask them." if provider == "ollama" else SIGNATURE) in host.requests[2].raw


@pytest.mark.parametrize("provider", APIS.values())
def test_reasoning_returns_only_to_its_own_conversation_and_a_failure_is_a_502(host, provider):
    host.steps += [thinks("Private.") + calls("ask"), says("Done."), says("Done."), fails(401)]

    with serving(host, provider) as server:
        asked = server.chat("A", tools=TOOLS).json["choices"][0]["message"]
        answer = said("Yes.", "tool", tool_call_id=asked["tool_calls"][0]["id"])
        server.chat("A", asked, answer, tools=TOOLS)
        server.chat("Another", asked, answer, tools=TOOLS)
        assert server.chat(stream=True).refusal == (502, "upstream_error")

    has_it = [SIGNATURE in request.raw or "Private." in request.raw for request in host.requests]
    assert has_it == [False, True, False, False]
