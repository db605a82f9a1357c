"""A whole turn that needs no provider, for `doctor` and `verify`.

A stand-in for the model, on loopback, calls one harmless tool and then repeats its answer.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer

from amplifier_agent.core.config import HostConfig, ProviderChoice
from amplifier_agent.core.events import Emit
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import ToolSpec, user_message
from amplifier_agent.engine.request import Ask, TurnRequest
from amplifier_agent.engine.turn import run_turn
from amplifier_agent.tools.base import Question, Tool, ToolResult

_ANSWER = "The rehearsal tool ran."
_TOOL = Tool(
    ToolSpec("rehearse", "Does nothing.", {"type": "object", "properties": {}}),
    run=lambda arguments, context: ToolResult(_ANSWER),
    question=lambda arguments, context: Question("rehearse", "Do nothing"),
)


def run_selftest(
    approval: str = "yes", ask: Ask | None = None, listener: Emit = lambda event: None
) -> bool:
    """Whether the tool ran. The turn stores nothing, and sees none of the user's settings."""
    with _stand_in() as url:
        provider = ProviderChoice("chat-completions", {"base_url": url, "max_retries": 0})
        request = TurnRequest(
            user_message("Rehearse."),
            cwd="/",
            env={"HOME": "/nonexistent"},
            config=HostConfig(provider),
            approval=approval,
            ask=ask,
            max_turns=3,
            tools=[_TOOL],
            outside_tools=False,
        )
        outcome = run_turn(request, listener)
    if outcome.error:
        raise outcome.error
    if outcome.interrupted:
        raise KeyboardInterrupt
    return outcome.reply == _ANSWER


@contextmanager
def _stand_in() -> Iterator[str]:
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
        call = {"index": 0, "id": "call_1", "function": {"name": "rehearse", "arguments": "{}"}}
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
