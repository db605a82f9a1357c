"""Two JSON-RPC peers on a socket pair."""

import io
import json
import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import Cancelled
from amplifier_agent.core.jsonrpc import Deferred, RpcError, RpcPeer, line_writer


@contextmanager
def connected(client_handlers, server_handlers):
    sockets = socket.socketpair()
    files = [end.makefile("rwb") for end in sockets]
    peers = [
        RpcPeer(line_writer(file), handlers, "$/cancel_request")
        for file, handlers in zip(files, (client_handlers, server_handlers), strict=True)
    ]
    threads = [
        threading.Thread(target=peer.serve, args=[file], daemon=True)
        for peer, file in zip(peers, files, strict=True)
    ]
    for thread in threads:
        thread.start()
    try:
        yield *peers, lambda: sockets[0].shutdown(socket.SHUT_RDWR)
    finally:
        sockets[1].shutdown(socket.SHUT_RD)
        sockets[0].shutdown(socket.SHUT_RD)
        for thread in threads:
            thread.join(10)
        for resource in (*files, *sockets):
            with suppress(BrokenPipeError):
                resource.close()


def test_a_deferred_handler_can_ask_the_other_end():
    notes = []

    def prompt(cancel):
        server.notify("update", {"step": 1})
        return server.request("permit", {"call": "ls"}, cancel, 10)

    client_handlers = {"update": notes.append, "permit": lambda params: params["call"] == "ls"}
    with connected(client_handlers, {"prompt": lambda _: Deferred(prompt)}) as (client, server, _):
        assert client.request("prompt", {}, CancelToken(), 10) is True
    assert notes == [{"step": 1}]


@pytest.mark.parametrize(
    ("how", "error"), [("cancel", Cancelled), ("timeout", TimeoutError), ("close", ConnectionError)]
)
def test_giving_up_on_a_request_stops_its_work(how, error):
    token, stopped = CancelToken(), threading.Event()

    def work(cancel):
        with cancel.on_cancel(stopped.set):
            {"cancel": token.cancel, "close": disconnect}.get(how, lambda: None)()
            cancel.sleep(10)

    handlers = {"work": lambda params: Deferred(work), "echo": lambda params: params}
    with connected({}, handlers) as (client, _, disconnect):
        with pytest.raises(error):
            client.request("work", {}, token, 0.3 if how == "timeout" else 10)
        assert stopped.wait(10)
        if how != "close":
            assert client.request("echo", {"a": 1}, CancelToken(), 10) == {"a": 1}


def test_errors_reach_the_caller():
    def refuse(params):
        raise RpcError(-32000, "Sign in.", {"a": 1})

    errors = []
    with connected({}, {"refuse": refuse, "bug": lambda params: 1 / 0}) as (client, *_):
        for method in ("refuse", "bug", "unknown"):
            with pytest.raises(RpcError) as raised:
                client.request(method, {}, CancelToken(), 10)
            errors.append((raised.value.code, raised.value.data))
    assert errors == [(-32000, {"a": 1}), (-32603, None), (-32601, None)]


def test_bad_input_is_answered_and_later_requests_work():
    def request(method, **fields):
        return json.dumps({"jsonrpc": "2.0", "method": method, **fields})

    lines = [
        "{",
        "x" * 5000,
        '{"id": 1, "method": "echo"}',
        '{"id": 9, "result": "a response to nothing"}',
        request("unknown"),
        request("echo", id=2, params=[1]),
        request("echo", id=0, params={"a": 1}),
        f"[{request('wait', id='w')}, {request('echo', id=3)}]",
    ]
    sent = []
    handlers = {"echo": dict, "wait": lambda params: Deferred(lambda cancel: cancel.sleep(10))}

    RpcPeer(sent.append, handlers).serve(io.BytesIO("\r\n".join(lines).encode()), limit=1000)

    *errors, echo, (waited, batched) = sent
    codes = [(error["id"], error["error"]["code"]) for error in errors]
    assert codes == [(None, -32700), (None, -32700), (1, -32600), (2, -32602)]
    assert echo == {"jsonrpc": "2.0", "id": 0, "result": {"a": 1}}
    assert (waited["error"]["code"], batched["result"]) == (-32800, {})
