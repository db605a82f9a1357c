"""A whole turn that needs no provider, for `doctor` and `verify`.

A mock model, on loopback, calls one harmless tool and then repeats its answer.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer

from amplifier_agent.app import SessionSpec, open_session
from amplifier_agent.core.config import HostConfig, ProviderChoice
from amplifier_agent.core.events import Listener
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import ToolSpec, user_message
from amplifier_agent.engine.approval import ALLOW, DENY
from amplifier_agent.tools.base import Question, Tool, ToolResult

_ANSWER = "The test tool ran."
_TOOL = Tool(
    ToolSpec("selftest", "Does nothing.", {"type": "object", "properties": {}}),
    run=lambda arguments, context: ToolResult(_ANSWER),
    question=lambda arguments, context: Question("selftest", "Do nothing"),
)


def run_selftest(
    approval: str = "yes", answer: bool = False, listener: Listener = lambda entry: None
) -> bool:
    """Whether the tool ran. The turn stores nothing, and sees none of the user's settings."""
    with _mock_model() as url:
        provider = ProviderChoice("chat-completions", {"base_url": url, "max_retries": 0})
        spec = SessionSpec("/", HostConfig(provider), approval, max_turns=3, outside_tools=False)
        with open_session(
            spec,
            {"HOME": "/nonexistent"},
            listener,
            approver=lambda request, cancel: ALLOW if answer else DENY,
            tools=[_TOOL],
        ) as session:
            result = session.run(user_message("Call the tool."))
    if result.error:
        raise result.error
    return result.reply == _ANSWER


@contextmanager
def _mock_model() -> Iterator[str]:
    # `HTTPServer` would look this machine's name up in the DNS.
    with TCPServer(("127.0.0.1", 0), _Model) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


class _Model(BaseHTTPRequestHandler):
    timeout = 30

    def do_POST(self) -> None:
        last = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"][-1]
        call = {"index": 0, "id": "call_1", "function": {"name": "selftest", "arguments": "{}"}}
        choice: Json = {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
        if last["role"] == "tool":
            choice = {"delta": {"content": last["content"]}, "finish_reason": "stop"}
        chunk = {"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass
