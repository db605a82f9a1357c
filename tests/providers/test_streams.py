"""Streams as servers really send them: odd, broken or cut short."""

import itertools
import json
from pathlib import Path

import pytest

from tests.providers.dialects import ERROR_EVENTS, INPUT, OUTPUT, STREAMS, chunk, sse
from tests.support.caps import capped
from tests.support.model import Raw, calls, fails, says

RECORDINGS = Path(__file__).parents[1] / "fixtures/streams"
API_OF_RECORDING = {
    "llamacpp-chat": "chat",
    "llamacpp-messages": "messages",
    "llamacpp-responses": "responses",
    "ollama-chat": "ollama",
    "ollama-v1chat": "chat",
    "ollama-v1messages": "messages",
    "ollama-v1responses": "responses",
}
SHORT = "The capital of France is Paris."
LONG = "The capital of France is Paris, known for its iconic landmarks and cultural attractions."
# The text, then the tokens in and out of the reply with the call and of that with the text.
RECORDED = {"llamacpp": (SHORT, (570, 33), (33, 8)), "ollama": (LONG, (544, 34), (33, 17))}


def recording(name):
    (path,) = RECORDINGS.glob(f"{name}.*")
    return path.read_bytes()


@pytest.mark.parametrize("name", API_OF_RECORDING)
def test_a_recorded_call_and_reply(host, name):
    steps = Raw(recording(f"{name}-toolcall")), Raw(recording(f"{name}-text"))

    result = host.turn(API_OF_RECORDING[name], *steps, says(""))

    text, *counts = RECORDED[name.partition("-")[0]]
    assert result.reply == "".join(result.result_deltas) == text
    assert host.requests[1].history[1][2:] == ("read_file", {"path": "secret.txt"})
    spent = [event["params"] for event in result.events if event["method"] == "usage"]
    assert [(call["inputTokens"], call["outputTokens"]) for call in spent[:2]] == counts


@pytest.mark.parametrize("name", list(API_OF_RECORDING)[:4])
def test_a_recorded_overflow_leads_to_compaction(host, program, name):
    program.write("long.txt", "words and words\n" * 1500)
    read, overflow = calls("read_file", file_path="long.txt"), recording(f"{name}-overflow")

    result = host.turn(API_OF_RECORDING[name], read, Raw(overflow, 400), says("Ok."), says("Ok."))

    assert result.reply == "Ok."
    assert len(host.requests[-1].raw) < len(host.requests[1].raw)


def fragment(name=None, arguments=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


A, B = '{"command": "echo a"}', '{"command": "echo b"}'
FRAGMENTS = {
    "no index": [
        fragment("bash", A[:5], id="1"),
        fragment(None, A[5:]),
        fragment("bash", B[:5], id="2"),
        fragment(None, B[5:]),
    ],
    "one index": [fragment("bash", A, id="1", index=0), fragment("bash", B, id="2", index=0)],
    "one index, no ids": [fragment("bash", A, id="", index=0), fragment("bash", B, id="", index=0)],
    "null ids": [fragment("bash", A, id=None, index=0), fragment("bash", B, id=None, index=1)],
    "one id": [fragment("bash", A, id="1", index=0), fragment("bash", B, id="1", index=1)],
    "objects": [fragment("bash", json.loads(A)), fragment("bash", json.loads(B))],
    "encoded twice": [fragment("bash", json.dumps(A), id="1"), fragment("bash", B, id="2")],
    "interleaved": [
        fragment("bash", A[:5], id="1", index=0),
        fragment("bash", B[:5], id="2", index=1),
        fragment("", A[5:], id="", index=0),
        fragment("", B[5:], id="", index=1),
    ],
    "name repeated": [
        fragment("bash", A[:5], id="1", index=0),
        fragment("bash", A[5:], id="1", index=0),
        fragment("bash", B, id="2", index=1),
    ],
}


@pytest.mark.parametrize("kind", FRAGMENTS)
def test_odd_fragments_make_the_calls_that_were_meant(host, kind):
    events = [{"choices": []}, *(chunk(tool_calls=[piece]) for piece in FRAGMENTS[kind])]
    usage = {"choices": [], "usage": {"prompt_tokens": 11, "completion_tokens": 3}}

    result = host.turn("chat", sse(*events, chunk("stop"), usage, b"[DONE]"), says("Done."))

    assert host.requests[1].results == ["a", "b"]
    assert (result.spent["tokensIn"], result.spent["tokensOut"]) == (11 + INPUT, 3 + OUTPUT)


def test_an_error_inside_a_stream_is_retried_and_doubles_nothing(host, api):
    half = STREAMS[api](says("Hello there."))[: {"messages": 3, "responses": 3}.get(api, 1)]

    result = host.turn(
        api, half + ERROR_EVENTS[api]("overloaded_error", "Busy"), says("Hello there.")
    )

    assert result.reply == "".join(result.result_deltas) == "Hello there."
    assert result.result_deltas[0] == "Hello " and "Busy" in result.warnings[0]


@pytest.mark.parametrize("api", ["messages", "responses", "chat", "gemini"])
def test_a_permanent_error_inside_a_stream_is_final(host, api):
    result = host.turn(api, ERROR_EVENTS[api]("authentication_error", "Who are you?"))

    assert (result.code, len(host.requests)) == ("provider_auth_failed", 1)
    assert "Who are you?" in result.error["message"]


@pytest.mark.parametrize(("api", "ending"), [("messages", "silent"), ("chat", "closed")])
def test_a_stream_without_an_end_is_retried_and_none_of_its_tools_run(host, program, api, ending):
    """The properties cut every API's stream at every byte."""

    def unfinished():
        whole = STREAMS[api](calls("bash", command="touch ran"))
        yield from whole[: {"messages": -2, "chat": -3}[api]]
        if ending == "silent":
            host.closing.wait()

    result = host.turn(api, Raw(unfinished()), *[says("Done.")] * 3, timeout=1)

    assert result.reply == "Done." and not (program.project / "ran").exists()
    assert ("sent nothing for 1 s" if ending == "silent" else "ended before") in result.warnings[0]


def test_a_silent_model_is_given_up_with_the_setting_to_raise(host):
    result = host.turn(
        "chat", lambda _: host.closing.wait() and fails(500), timeout=0.2, max_retries=0
    )

    assert result.code == "provider_unreachable"
    assert "provider.config.timeout" in result.error["remediation"]


def test_a_stream_that_stays_open_after_the_reply_does_not_hold_up_the_turn(host, api):
    def lingering(reply):
        yield from STREAMS[api](reply)
        host.closing.wait()

    result = host.turn(api, Raw(lingering(says("Done."))))

    assert (result.reply, result.warnings) == ("Done.", [])


def cut_off_call(api):
    cut = '{"file_path":"a.txt","content":"abc'
    if api == "chat":
        return sse(chunk(tool_calls=[fragment("write_file", cut, id="1")]), chunk("length"))
    if api == "responses":
        item = {"type": "function_call", "call_id": "1", "name": "write_file", "arguments": ""}
        return sse(
            {"type": "response.output_item.added", "output_index": 0, "item": item},
            {"type": "response.function_call_arguments.delta", "output_index": 0, "delta": cut},
            {"type": "response.incomplete", "response": {}},
        )
    block = {"type": "tool_use", "id": "1", "name": "write_file", "input": {}}
    return sse(
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": {"partial_json": cut}},
        {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}},
    )


@pytest.mark.parametrize("api", ["messages", "responses", "chat"])
def test_arguments_cut_off_by_the_token_limit_are_not_run(host, program, api):
    host.turn(api, cut_off_call(api), says("Sorry."))

    assert not (program.project / "a.txt").exists()
    assert host.requests[1].history[1][2:] == ("write_file", {})
    assert "cut off" in host.requests[1].results[0]


@pytest.mark.parametrize("api", ["messages", "ollama"])  # Events, and JSON lines.
def test_line_separators_and_split_characters_arrive_intact(host, program, api):
    text = "a\u2028b\x85c 日本 🙂"
    body = b"".join(STREAMS[api](says(text)))
    flags = ["--session-id=s", "--resume"]

    result = host.turn(api, [body[n : n + 1] for n in range(len(body))], flags=flags)
    host.turn(api, says("Yes."), flags=flags)

    assert result.reply == text
    assert ("assistant", text) in host.requests[1].history


@pytest.mark.parametrize("api", ["messages", "chat"])
def test_half_a_surrogate_and_a_name_that_is_not_utf8_can_be_sent_again(host, program, api):
    program.write("caf\udce9.txt", "x")

    result = host.turn(api, says("Odd \ud83d.") + calls("glob", pattern="*.txt"), says("\ud83d"))

    assert result.reply == "\ufffd"
    assert ("assistant", "Odd \ufffd.") in host.requests[1].history
    assert host.requests[1].results[0].startswith("caf")
    json.dumps(host.requests[1].body, ensure_ascii=False).encode()  # Fails on a lone surrogate.


@pytest.mark.parametrize("api", ["messages", "gemini"])  # Gemini signs empty text.
def test_nothing_empty_is_sent(host, api):
    flags = ["--session-id=s", "--resume"]
    host.turn(api, says(" ") + calls("bash", command="true"), says(""), flags=flags)

    assert host.turn(api, says("Yes."), flags=flags).reply == "Yes."
    assert [entry[0] for entry in host.requests[-1].history] == ["user", "call", "result", "user"]


@pytest.mark.parametrize("body", [b"<html>Welcome</html>", b"data: [1]\n\n", b"data: {\n\n", b""])
def test_something_that_is_no_reply_is_an_error(host, body):
    result = host.turn("responses", Raw(body), max_retries=0)

    assert result.error["classification"] == "transport" and result.error["remediation"]


@pytest.mark.parametrize(
    ("piece", "mebibytes"),
    [(b"x" * (1 << 20), 32), (b":" + b"x" * ((1 << 20) - 2) + b"\n", 256)],
    ids=["event", "response"],
)
def test_a_response_past_a_limit_is_dropped(host, piece, mebibytes):
    body = itertools.chain(itertools.repeat(piece, mebibytes), [b"x"])

    result = host.turn("chat", Raw(body), options={"preexec_fn": capped()})

    assert f"limit of {mebibytes} MiB" in result.error["message"]
    assert len(host.requests) == 1
