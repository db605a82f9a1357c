import copy
import json
import random
import select
import threading

import pytest

from tests.support.caps import capped
from tests.support.model import says
from tests.support.program import wait_for
from tests.support.server import CHAT, chat_body, finish

LIMIT = 32 << 20


@pytest.fixture
def server(serve, model):
    """A server with a turn under way, which has to end well whatever the test sends."""
    server, release = serve(preexec_fn=capped(1000, 60)), threading.Event()
    model.script(lambda request: release.wait(120) and says("Undisturbed."))
    model.always(says("Done."))
    bystander = server.begin_chat(stream=True)
    wait_for(lambda: model.requests)
    yield server
    release.set()
    assert finish(bystander).streamed_content == "Undisturbed."


def test_bodies_that_are_not_json(server):
    deep = [b"[" * 101 + b"1" + b"]" * 101, b"[" * 1_000_000]
    for body in (b"", b"{", b"\xff\xfe\xfd", b'{"a": NaN}', b"9" * 5000 + b"x", *deep):
        assert server.request("POST", CHAT, body).refusal == (400, "invalid_json"), body[:20]


def test_a_bom_and_crlf_do_no_harm(server):
    body = json.dumps(chat_body(), indent=1).replace("\n", "\r\n").encode("utf-8-sig")

    assert server.request("POST", CHAT, body).content == "Done."


def test_a_wrong_type_is_named(server):
    for body, place in (
        ([], "The body"),
        (chat_body(model=1), "model"),
        (chat_body(model=None), "model"),
        (chat_body(stream="yes"), "stream"),
        (chat_body(messages=[]), "messages"),
        (chat_body(messages="hi"), "messages"),
        (chat_body("a", 1), "messages[1]"),
        (chat_body({"role": "king"}), "messages[0].role"),
        (chat_body({"role": "user", "content": 1}), "messages[0].content"),
        (chat_body({"role": "user", "content": [{"text": 1}]}), "messages[0].content[0].text"),
        (chat_body({"role": "assistant", "tool_calls": {}}), "messages[0].tool_calls"),
        (chat_body(tools=[{"function": {"name": "a b"}}]), "tools[0].function.name"),
    ):
        response = server.request("POST", CHAT, body)
        assert response.refusal == (400, "invalid_request")
        assert response.json["error"]["type"] == "invalid_request_error"
        assert response.json["error"]["message"].startswith(f"{place} must be")


def test_no_value_in_any_field_is_a_server_error(server):
    call = {"id": "c", "function": {"name": "f", "arguments": "{}"}}
    parts = [{"type": "text", "text": "a"}, {"type": "image_url", "image_url": {"url": "data:"}}]
    sound = chat_body(
        {"role": "system", "content": "a"},
        {"role": "user", "content": parts},
        {"role": "assistant", "content": "a", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "name": "f", "content": "a"},
        tools=[{"type": "function", "function": {"name": "f", "parameters": {}}}],
    )

    def places(value):
        keys = value if isinstance(value, dict) else range(len(value))
        for key in keys:
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places(value[key])

    chance = random.Random(1)
    for _ in range(150):
        body = copy.deepcopy(sound)
        holder, key = chance.choice(list(places(body)))
        holder[key] = chance.choice([None, True, 1.5, "", "\ud800", [], [[]], {}, {"a": None}])
        assert server.request("POST", CHAT, body).status in (200, 400), body


def test_a_chunked_body_is_read(server):
    body = json.dumps(chat_body()).encode()
    chunks = b"".join(b"%X;x=y\r\n%s\r\n" % (len(c), c) for c in (body[:11], body[11:]))
    head = server.head("Transfer-Encoding: Chunked")

    assert finish(server.connect(head + chunks + b"0\r\nTrailer: 1\r\n\r\n")).content == "Done."


def test_bad_framing(server):
    chunked = server.head("Transfer-Encoding: chunked")
    for data, status in (
        (chunked + b"zz\r\n", 400),
        (chunked + b"-1\r\n", 400),
        (chunked + b"1\r\nabc\r\n", 400),
        (chunked + b"1\r\na\r\n%x\r\n" % LIMIT, 413),
        (server.head("Transfer-Encoding: gzip"), 400),
        (server.head("Transfer-Encoding: chunked", "Content-Length: 1"), 400),
        (server.head("Content-Length: 1", "Content-Length: 2"), 400),
        (server.head("Content-Length: -1"), 400),
        (server.head(f"Content-Length: {LIMIT + 1}", "Expect: 100-continue"), 413),
        (server.head(*(f"X-{n}: 1" for n in range(100))), 431),
        (server.head("X: " + "x" * 65536), 431),
        (b"GET /" + b"x" * 65536 + b" HTTP/1.1\r\n\r\n", 414),
        (b"BREW / HTTP/1.1\r\n\r\n", 501),
        (b"\x16\x03\x01 \x1b[2J nonsense\r\n\r\n", 400),
    ):
        response = finish(server.connect(data))
        assert (response.status, response.headers["Connection"]) == (status, "close"), data[:200]
        assert response.json["error"]["message"]


def test_a_client_that_sends_an_oversized_body_gets_the_413(server):
    body = json.dumps(chat_body()).encode()

    assert server.request("POST", CHAT, body.ljust(LIMIT)).content == "Done."
    assert server.request("POST", CHAT, body.ljust(LIMIT + 1)).refusal == (413, "request_too_large")


def test_expect_100_continue(server):
    body = json.dumps(chat_body()).encode()
    sock = server.connect(server.head(f"Content-Length: {len(body)}", "Expect: 100-continue"))

    assert sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    sock.sendall(body)
    assert finish(sock).content == "Done."


def test_wrong_routes_and_methods(server):
    assert server.get("/v1/\x7e/nothing").refusal == (404, "not_found")
    assert server.get(CHAT).refusal == (405, "method_not_allowed")
    assert server.request("POST", "/v1/models", {}).headers["Allow"] == "GET"
    assert server.request("HEAD", "/v1/models").text == ""


def test_stalled_and_slow_clients_time_out(server):
    head = server.head("Content-Length: 1000")
    silent, in_head, in_body, trickling = map(server.connect, (b"", head[:30], head + b"{", head))

    assert server.chat().content == "Done."
    while not select.select([trickling], [], [], 0.5)[0]:
        trickling.sendall(b" ")

    for sock in (in_head, in_body, trickling):
        assert finish(sock).refusal == (408, "request_timeout")
    with silent:
        assert silent.recv(1) == b""
