"""A completion in OpenAI's two formats: one object, or a stream of chunks."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence

from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.messages import ToolCall, Usage
from amplifier_agent.server.connection import Connection

CONTENT, REASONING = "content", "reasoning_content"
KEEPALIVE_SECONDS = 3


class CompletionWriter(ABC):
    def __init__(self, connection: Connection, label: str, mode: str | None) -> None:
        self.started = False  # From here on, a failure has to be reported in the text.
        self.mode = mode  # Reported last, since the model may change it.
        self._connection = connection
        self._head = {
            "id": f"chatcmpl-{os.urandom(12).hex()}",
            "created": int(time.time()),
            "model": label,
        }

    @abstractmethod
    def add(self, field: str, text: str) -> None: ...

    @abstractmethod
    def keep_alive(self) -> None:
        """Called often while the turn runs."""

    @abstractmethod
    def finish(self, calls: Sequence[ToolCall], usage: Usage) -> None: ...

    def _object(self, kind: str, choice: Json) -> Json:
        choices = [{"index": 0, "finish_reason": None, **choice}]
        return {**self._head, "object": kind, "choices": choices}

    def _last_object(self, kind: str, choice: Json, has_calls: bool, usage: Usage) -> Json:
        ending = {**choice, "finish_reason": "tool_calls" if has_calls else "stop"}
        return {**self._object(kind, ending), "usage": _usage(usage), "activeMode": self.mode}


class JsonWriter(CompletionWriter):
    def __init__(self, connection: Connection, label: str, mode: str | None) -> None:
        super().__init__(connection, label, mode)
        self._pieces: dict[str, list[str]] = {}

    def add(self, field: str, text: str) -> None:
        self.started |= field == CONTENT
        self._pieces.setdefault(field, []).append(text)

    def keep_alive(self) -> None:
        """Nothing can be sent before the status is known."""

    def finish(self, calls: Sequence[ToolCall], usage: Usage) -> None:
        message: Json = {"role": "assistant", CONTENT: None if calls else ""}
        message |= {field: "".join(pieces) for field, pieces in self._pieces.items()}
        if calls:
            message["tool_calls"] = [_call(call) for call in calls]
        whole = self._last_object("chat.completion", {"message": message}, bool(calls), usage)
        self._connection.send_json(whole)


class StreamWriter(CompletionWriter):
    _KIND = "chat.completion.chunk"

    def __init__(self, connection: Connection, label: str, mode: str | None) -> None:
        super().__init__(connection, label, mode)
        self._last_sent = time.monotonic()

    def add(self, field: str, text: str) -> None:
        self._send(self._delta({field: text}))

    def keep_alive(self) -> None:
        if time.monotonic() - self._last_sent >= KEEPALIVE_SECONDS:
            self._send(": keepalive")

    def finish(self, calls: Sequence[ToolCall], usage: Usage) -> None:
        for index, call in enumerate(calls):
            self._send(self._delta({"tool_calls": [{"index": index, **_call(call)}]}))
        last = self._last_object(self._KIND, {"delta": {}}, bool(calls), usage)
        self._send(f"data: {dumps(last)}")
        self._connection.send_event("data: [DONE]", last=True)

    def _delta(self, delta: Json) -> str:
        return f"data: {dumps(self._object(self._KIND, {'delta': delta}))}"

    def _send(self, line: str) -> None:
        if not self.started:
            self.started = True
            self._connection.start_events()
            self._connection.send_event(self._delta({"role": "assistant"}))
        self._connection.send_event(line)
        self._last_sent = time.monotonic()


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": dumps(call.arguments)}
    return {"id": call.id, "type": "function", "function": function}


def _usage(usage: Usage) -> Json:
    counts = {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read},
    }
    return counts if usage.cost is None else {**counts, "cost_usd": usage.cost_text}
