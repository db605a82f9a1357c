"""Servers outlive the turn that started them, and a call that is cancelled."""

import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import Cancelled
from amplifier_agent.mcp.config import McpHost
from amplifier_agent.mcp.servers import McpServers
from amplifier_agent.tools.base import ToolContext, ToolError
from tests.mcp_client.test_http import EVENTS, Remote
from tests.support.model import Raw
from tests.support.program import wait_for


@contextmanager
def started(program, server):
    """A function that calls the server's tool, after the start-up token was cancelled."""
    host = McpHost(
        {"servers": {"s": server}}, str(program.project), program.env, program.env, print
    )
    startup = CancelToken()
    with closing(McpServers(host, startup)) as servers:
        (tool,) = servers.tools([], lambda question: False)
        startup.cancel()

        def call(cancel=None, **arguments):
            return tool.run(
                arguments, ToolContext(None, cancel or CancelToken(), {}, {}, None)
            ).text

        yield call


def cancel_when(condition, call, **arguments):
    token = CancelToken()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(call, token, **arguments)
        wait_for(condition)
        token.cancel()
        with pytest.raises(Cancelled):
            running.result(10)


def test_a_cancelled_call_tells_the_server_and_leaves_it_running(mcp, program):
    with started(program, mcp.quirky()) as call:
        cancel_when(lambda: "tools/call" in mcp.recorded("method"), call, hang=True)

        assert call(a=1) == '["act", {"a": 1}]'
    assert len(mcp.recorded("pid")) == 1
    assert mcp.recorded("params")[-2] == {"requestId": mcp.recorded("id")[-2]}


def test_a_cancelled_http_call_closes_its_stream_and_keeps_the_session(program):
    stream_closed = threading.Event()

    def endless():
        try:
            yield from remote.trickle(b": wait\n\n")
        finally:
            stream_closed.set()

    with Remote() as remote, started(program, {"url": remote.url}) as call:
        remote.steps = [lambda number: Raw(endless(), headers=EVENTS)]
        cancel_when(lambda: not remote.steps, call)

        assert call() == "done" and stream_closed.wait(10)
        methods = [json.loads(visit.body)["method"] for visit in remote.visits[-3:]]
        assert methods == ["tools/call", "notifications/cancelled", "tools/call"]
        assert remote.sessions == 1


def test_a_server_that_died_while_idle_is_restarted(mcp, program):
    with started(program, mcp.quirky()) as call:
        threads = threading.active_count()
        os.kill(mcp.recorded("pid")[0], signal.SIGKILL)
        wait_for(lambda: threading.active_count() <= threads - 3)  # The exit has been noticed.

        assert call() == '["act", {}]'
        with pytest.raises(ToolError, match="status 3"):
            call(die="alone")
