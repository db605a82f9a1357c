"""Servers behind streamable HTTP: sessions, interrupted streams and failures."""

import json
import signal

import pytest

from tests.support.caps import capped
from tests.support.model import Raw, calls
from tests.support.program import wait_for
from tests.support.site import Site

ACT = "mcp_s_act"
EVENTS = {"content-type": "text/event-stream"}
DONE = {"content": [{"type": "text", "text": "done"}]}


def response(number, result):
    return json.dumps({"jsonrpc": "2.0", "id": number, "result": result}).encode()


class Remote(Site):
    """Speaks 2025-06-18. `steps` answer the calls and the GETs, each given the call's id."""

    def __init__(self):
        super().__init__(self._answer)
        self.steps = []
        self.sessions = 0

    def _answer(self, visit):
        message = json.loads(visit.body or "{}")
        number, method = message.get("id"), message.get("method")
        if method == "initialize":
            self.sessions += 1
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
            return Raw(response(number, result), headers={"mcp-session-id": self.sessions})
        if "mcp-session-id" not in visit.headers:
            return Raw(b"No session", 400)
        if method == "tools/list":
            return Raw(response(number, {"tools": [{"name": "act"}]}))
        if method == "tools/call":
            self.call = number
        elif visit.method != "GET":
            return Raw(b"", 202)
        return self.steps.pop(0)(self.call) if self.steps else Raw(response(self.call, DONE))


@pytest.fixture
def remote(mcp):
    with Remote() as remote:
        mcp.declare(s={"url": remote.url, "headers": {"Authorization": "Bearer ${TOKEN:-none}"}})
        yield remote


def test_session_is_named_on_each_request_and_ended(mcp, remote):
    assert mcp.turn(calls(ACT), env={"TOKEN": "abc\n"}).results == ["done"]

    assert {visit.headers["authorization"] for visit in remote.visits} == {"Bearer abc"}
    assert [
        (visit.method, visit.headers["mcp-session-id"], visit.headers["mcp-protocol-version"])
        for visit in remote.visits[2:]
    ] == [(method, "1", "2025-06-18") for method in ("POST", "POST", "POST", "DELETE")]


def test_forgotten_session_is_made_again(mcp, remote):
    remote.steps = [lambda number: Raw(b"", 404)]

    assert mcp.turn(calls(ACT)).results == ["done"]
    assert remote.sessions == 2


def test_stream_is_resumed_and_its_ping_answered(mcp, remote):
    ping = b'{"jsonrpc": "2.0", "id": "p", "method": "ping"}'
    remote.steps = [
        lambda number: Raw(b"id: 7\nretry: 10\ndata: %s\n\n" % ping, headers=EVENTS),
        lambda number: Raw(b"data: %s\r\n\r\n" % response(number, DONE), headers=EVENTS),
    ]

    assert mcp.turn(calls(ACT)).results == ["done"]
    pong, resumed = remote.visits[-3:-1]
    assert json.loads(pong.body) == {"jsonrpc": "2.0", "id": "p", "result": {}}
    assert (resumed.method, resumed.headers["last-event-id"]) == ("GET", "7")


def test_failed_calls_are_results_and_the_server_stays_usable(mcp, remote):
    remote.steps = [
        lambda number: Raw(b"upstream is down", 502),
        lambda number: Raw(b": nothing\n\n", headers=EVENTS),
        lambda number: Raw(b"<html>"),
        lambda number: Raw(b" " * ((32 << 20) + 1)),
    ]

    results = mcp.turn(*[calls(ACT)] * 5, preexec_fn=capped()).results

    assert "HTTP 502: upstream is down" in results[0]
    assert "without an answer" in results[1] and "unknown" in results[1]
    assert "cannot be read" in results[2]
    assert "limit of 32 MiB" in results[3]
    assert results[4] == "done"


def test_keep_alives_do_not_extend_a_call(mcp, remote):
    remote.steps = [lambda number: Raw(remote.trickle(b": wait\n\n"), headers=EVENTS)]

    turn = mcp.turn(calls(ACT), env={"AMPLIFIER_AGENT_MCP_CALL_SECONDS": 0.3})

    assert "did not answer within 0.3 s" in turn.results[0]


def test_signal_during_a_call(agent, model, remote):
    remote.steps = [lambda number: Raw(remote.trickle(b""), headers=EVENTS)]
    model.script(calls(ACT))
    child = agent.start()
    wait_for(lambda: not remote.steps)

    child.send_signal(signal.SIGTERM)

    assert child.wait(25) == 143


@pytest.mark.parametrize(
    ("status", "words"),
    [(401, "check the credentials"), (405, 'check its "url"'), (500, "HTTP 500")],
)
def test_refusal_at_start_says_what_to_do_and_shows_no_key(mcp, status, words):
    with Site(lambda visit: Raw(visit.headers["x-api-key"].encode(), status)) as site:
        mcp.declare(s={"url": site.url, "headers": {"X-Api-Key": "0123456789abcdef"}})
        turn = mcp.turn()

    assert words in turn.warnings[0] and "0123456789abcdef" not in turn.stderr


def test_headers_do_not_follow_a_redirect_to_another_server(mcp):
    with Remote() as other, Site(lambda visit: Raw(b"", 307, {"location": other.url})) as site:
        mcp.declare(s={"url": site.url, "headers": {"X-Api-Key": "secret"}})
        turn = mcp.turn()

    assert f"has moved to {other.url}" in turn.warnings[0] and not other.visits


def test_an_event_stream_cannot_send_our_headers_elsewhere(mcp):
    def stream(visit):
        return Raw(f"event: endpoint\ndata: {other.url}/messages\n\n".encode(), headers=EVENTS)

    with Remote() as other, Site(stream) as site:
        mcp.declare(s={"type": "sse", "url": site.url, "headers": {"X-Api-Key": "secret"}})
        turn = mcp.turn()

    assert "another host" in turn.warnings[0] and not other.visits


def test_unusable_header_is_named_but_not_quoted(mcp, remote):
    turn = mcp.turn(env={"TOKEN": "first\nsecond"})

    assert "header Authorization" in turn.warnings[0] and "second" not in turn.stderr
