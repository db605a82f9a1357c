import json
import re
import time
from decimal import Decimal

import pytest

from tests.support.model import Raw, calls, events, fails, says, thinks
from tests.support.server import chat_body, finish

TOOL = {"type": "function", "function": {"name": "ask"}}


def test_a_stream_has_its_chunks_in_order(serve, model):
    model.script(thinks("hm") + says("ok") + calls("ask", what="why"))

    response = serve("--model-id", "mine").chat(model="mine", stream=True, tools=[TOOL])

    chunks = response.chunks
    role, *deltas, call, last = (chunk["choices"][0]["delta"] for chunk in chunks)
    assert response.headers["content-type"] == "text/event-stream"
    assert (role, last) == ({"role": "assistant"}, {})
    assert deltas == [*({"reasoning_content": c} for c in "hm"), *({"content": c} for c in "ok")]
    assert call["tool_calls"][0]["function"] == {"name": "ask", "arguments": '{"what":"why"}'}
    assert [c["choices"][0]["finish_reason"] for c in chunks] == [None] * 6 + ["tool_calls"]
    assert chunks[-1]["activeMode"] is None
    assert chunks[-1]["usage"]["total_tokens"] == 15
    assert response.events[-1] == "data: [DONE]"
    ((identity, label),) = {(chunk["id"], chunk["model"]) for chunk in chunks}
    assert re.fullmatch("chatcmpl-[0-9a-f]{24}", identity)
    assert label == "mine"


def test_the_stream_field_decides_and_else_the_accept_header(server, model):
    model.always(says("Hi."))
    accept = {"Accept": "text/event-stream"}

    assert server.chat(unknown_field=1).content == "Hi."
    assert server.chat(stream=None, headers=accept).streamed_content == "Hi."
    assert server.chat(stream=False, headers=accept).content == "Hi."


def test_usage_sums_every_call_and_sub_agent_text_is_not_sent(server, program, model):
    prices = {"claude-sonnet-5-5": {"input": 1000, "output": 1000}}
    program.write(program.agent_home / "prices.json", json.dumps({"prices": prices}))
    cached = {"cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
    model.script(calls("delegate", instruction="Look."), says("Mine."), says("Done.", usage=cached))

    response = server.chat(model="claude-sonnet-5-5")

    usage = response.json["usage"]
    assert response.content == "Done."
    assert Decimal(usage.pop("cost_usd")) == Decimal("0.165")
    assert usage == {
        "prompt_tokens": 150,
        "completion_tokens": 15,
        "total_tokens": 165,
        "prompt_tokens_details": {"cached_tokens": 100},
    }


def test_an_unknown_cost_is_left_out(serve, model):
    model.models = ["priceless"]
    model.script(says("Hi."))

    assert "cost_usd" not in serve().chat(model="priceless").json["usage"]


def test_odd_characters_arrive(server, model):
    model.script(says("a\u2028b\n\ndata: [DONE]\n\n\ud83d"))

    response = server.chat("\udc00", stream=True)

    assert response.streamed_content == "a\u2028b\n\ndata: [DONE]\n\n\ud83d"
    assert response.events.count("data: [DONE]") == 1


@pytest.mark.parametrize("stream", [False, True])
def test_a_failure_is_a_502_before_any_output_and_text_after_it(server, model, stream):
    model.script(fails(401, "bad key"), says("So far.") + calls("todo", action="list"), fails(400))

    early, late = server.chat(stream=stream), server.chat(stream=stream)

    assert early.refusal == (502, "upstream_error")
    assert early.json["error"]["type"] == "server_error"
    assert "bad key" in early.json["error"]["message"]
    text = late.streamed_content if stream else late.content
    assert re.fullmatch(r"So far\.\n\n\[amplifier-agent error: .*scripted failure.*\]", text)


def test_a_provider_that_fails_for_longer_than_a_keepalive_still_gives_a_502(server, model):
    model.script(fails(429, headers={"retry-after": "5"}), fails(400))

    assert server.chat(stream=True).refusal == (502, "upstream_error")


def test_silence_is_filled_with_keepalives(server, model):
    heard = []

    def slowly(request):
        while not heard and not model.closing.wait(0.01):
            pass
        return says("At last.")

    model.script(slowly)
    began = time.monotonic()
    connection = server.begin_chat(stream=True)
    response = connection.getresponse()
    role, _, comment = (response.readline() for _ in range(3))
    heard.append(time.monotonic() - began)

    assert b'"role":"assistant"' in role
    assert comment == b": keepalive\n"
    assert heard[0] >= 3
    assert response.read().endswith(b"data: [DONE]\n\n")
    connection.close()


def test_text_is_relayed_before_the_model_has_finished(server, model):
    pieces = list(events(says("abcd"), {"input_tokens": 1, "output_tokens": 1}))

    def unfinished():
        yield from pieces[:3]
        model.closing.wait()

    model.script(Raw(unfinished()))
    connection = server.begin_chat(stream=True)

    assert any(b'"content":"ab"' in line for line in connection.getresponse())
    connection.close()


def test_one_connection_carries_many_requests(server, model):
    model.always(says("Hi."))
    bodies = [json.dumps(chat_body(stream=stream)).encode() for stream in (True, False, True)]
    endings = ["Connection: keep-alive", "X-Other: 1", "Connection: close"]
    pipelined = b"".join(
        server.head(f"Content-Length: {len(body)}", ending) + body
        for body, ending in zip(bodies, endings, strict=True)
    )

    with server.connect(pipelined) as sock:
        assert sock.makefile("rb").read().count(b"HTTP/1.1 200 OK") == 3


def test_an_http_1_0_proxy_gets_a_stream_without_chunks(server, model):
    model.script(says("Hi."))
    body = json.dumps(chat_body(stream=True)).encode()

    head = server.head(f"Content-Length: {len(body)}", version="HTTP/1.0")
    response = finish(server.connect(head + body))

    assert "transfer-encoding" not in response.headers
    assert response.streamed_content == "Hi."
