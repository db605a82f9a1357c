"""Seeded random streams and histories."""

import json
import random

import pytest

from amplifier_agent.core.config import ProviderChoice
from amplifier_agent.core.messages import Image, Message, Text, Thinking, ToolCall
from amplifier_agent.providers import client
from amplifier_agent.providers.adapter import Prompt, load_adapter
from amplifier_agent.providers.client import documents
from amplifier_agent.providers.endpoint import resolve_endpoint
from amplifier_agent.providers.errors import ProviderError, parsing
from amplifier_agent.providers.history import INTERRUPTED, HistoryCache, Recipient, repair
from tests.providers import dialects, sdk_types
from tests.providers.hosts import APIS, check_history
from tests.support.model import calls, says, thinks

ORIGIN = "here/model"
HERE = Recipient(ORIGIN)


@pytest.fixture
def adapter(api, tmp_path):
    """An adapter with no network."""
    choice = ProviderChoice(APIS[api], {"api_key": "key", "base_url": "http://unused.invalid"})
    return load_adapter(resolve_endpoint(choice, {"HOME": str(tmp_path)}), None, {})


def words(rng):
    return "w" + "".join(rng.choices('ab \n\r"\\{}:é日🙂\u2028\x85', k=rng.randrange(12)))


def random_reply(rng):
    reply = thinks(words(rng)) + says(words(rng))
    for _ in range(rng.randrange(4)):
        reply += calls(rng.choice(["bash", "grep"]), text=words(rng), more=[{"n": 1}])
    return reply


def read(adapter, pieces):
    deltas = []
    reader = adapter.reader(deltas.append)
    client._read(documents(pieces, ""), reader)
    return reader, deltas


def summary(reader):
    message = Message("assistant", tuple(reader.parts()))
    return message.thinking, message.text, [(c.name, c.arguments) for c in message.calls]


def test_a_stream_reads_the_same_however_it_is_split_and_its_lines_end(api, adapter):
    rng = random.Random(1)
    for _ in range(200):
        reply = random_reply(rng)
        body = b"".join(dialects.STREAMS[api](reply)).replace(b"\n", rng.choice([b"\n", b"\r\n"]))
        cuts = sorted(rng.sample(range(len(body)), rng.choice([0, 3, len(body) // 2])))
        pieces = [body[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]

        reader, deltas = read(adapter, pieces)

        thought, said, *called = reply.blocks
        calls_meant = [(block["name"], block["input"]) for block in called]
        assert summary(reader) == (thought["thinking"], said["text"], calls_meant)
        assert "".join(delta.text for delta in deltas) == thought["thinking"] + said["text"]
        assert reader.stop == "done" or (called and reader.stop == "calls")
        assert reader.usage[:2] == (dialects.INPUT, dialects.OUTPUT)


def test_a_stream_that_ends_at_any_byte_gives_the_whole_reply_or_none(api, adapter):
    body = b"".join(dialects.STREAMS[api](random_reply(random.Random(5)) + calls("todo")))
    whole = summary(read(adapter, [body])[0])
    finished = 0
    for end in range(len(body) + 1):
        try:
            reader, _ = read(adapter, [body[:end]])
        except ProviderError as failure:
            assert failure.retryable
            continue
        finished += bool(reader.stop)
        assert not reader.stop or summary(reader) == whole
    assert 0 < finished < len(body) // 4


def garbled(value, rng):
    if rng.random() < 0.03:
        return rng.choice([None, 1, -1, 1e300, True, "", "x", [], [1], {}, {"x": 1}])
    if isinstance(value, dict):
        return {k: garbled(v, rng) for k, v in value.items() if rng.random() > 0.02}
    return [garbled(item, rng) for item in value] if isinstance(value, list) else value


def test_a_garbled_stream_is_a_failure_or_a_reply_that_can_be_sent_back(api, adapter):
    rng = random.Random(2)
    for _ in range(1000):
        stream = documents(dialects.STREAMS[api](random_reply(rng)), "")
        events = [garbled(json.loads(event), rng) for event in stream if event != b"[DONE]"]
        try:
            reader, _ = read(adapter, dialects.sse(*events))
            with parsing("a reply"):
                reply = Message("assistant", tuple(reader.parts()), origin=ORIGIN)
        except ProviderError:
            continue
        assert isinstance(reply.text + reply.thinking, str)
        assert client.encode_body(
            adapter.build_request(Prompt("Be.", (), repair([reply], HERE))).body
        )


def random_message(rng):
    def text():
        return Text(rng.choice(["", " ", words(rng)]))

    def call_id():
        return rng.choice(["", "a", "b", "functions.bash:0", "x" * 70])

    role = rng.choice(["user", "assistant", "assistant", "tool", "tool"])
    if role != "assistant":
        parts = (text(), *[Image("image/png", "AAAA")] * (rng.random() < 0.1))
        return Message(role, parts, *([call_id(), "bash"] if role == "tool" else []))
    asked = [ToolCall(call_id(), "bash", {}) for _ in range(rng.randrange(3))]
    thinking = [Thinking("Foreign.", {"signature": "s"})] * rng.randrange(2)
    return Message(role, (*thinking, text(), *asked), origin="elsewhere/model")


def test_any_history_is_repaired_into_one_that_each_vendor_takes(api, adapter):
    rng = random.Random(3)
    for number in range(300):
        messages = [random_message(rng) for _ in range(rng.randrange(14))]

        body = adapter.build_request(Prompt("Be.", (), repair(messages, HERE))).body

        history = dialects.history(api, body)
        check_history(history)
        assert sum(entry[0] == "call" for entry in history) == sum(len(m.calls) for m in messages)
        assert "Foreign." not in json.dumps(body)
        if number < 30:
            sdk_types.check(api, body)


def test_repair_keeps_each_result_with_its_own_call():
    rng = random.Random(4)
    for _ in range(300):
        messages, expected = [], []
        for step in range(rng.randrange(1, 5)):
            ids = rng.sample(["a", "b", "a.1", "a:1"], rng.randrange(1, 4))
            asked = [ToolCall(name, "bash", {"is": f"{step}{name}"}) for name in ids]
            answered = rng.sample(asked, rng.randrange(len(asked) + 1))
            messages.append(Message("assistant", tuple(asked)))
            messages += [Message("tool", (Text(c.arguments["is"]),), c.id) for c in answered]
            expected += [c.arguments["is"] if c in answered else INTERRUPTED for c in asked]

        repaired = repair(messages, HERE)

        results = {message.call_id: message.text for message in repaired if message.role == "tool"}
        assert [results[call.id] for message in repaired for call in message.calls] == expected


def test_remembering_earlier_steps_changes_no_request(adapter):
    def body(messages, cache):
        return adapter.build_request(
            Prompt("Be.", (), repair(messages, HERE, cache=cache), cache)
        ).body

    rng = random.Random(6)
    for _ in range(40):
        messages, cache = [], HistoryCache()
        for _ in range(20):
            messages += [random_message(rng) for _ in range(rng.randrange(1, 4))]
            assert body(messages, cache) == body(messages, None)
