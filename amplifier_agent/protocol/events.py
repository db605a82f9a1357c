"""Events in the form that hosts get: a type such as "tool/started", and JSON parameters."""

from collections.abc import Callable, Iterator

from amplifier_agent.core import events
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Usage

TURN_ID = "turn-1"


class JsonEventEncoder:
    """A listener that hands each event of one turn to `send` in that form."""

    def __init__(self, send: Callable[[str, Json], object], session_id: str = "") -> None:
        self._send = send
        self._session_id = session_id
        self._total = Usage()

    def __call__(self, event: events.Event) -> None:
        origin = {}
        if isinstance(event, events.FromAgent):
            origin, event = {"agentName": event.agent}, event.event
            if isinstance(event, events.TurnEnded):  # The parent's tool result tells of it.
                return
        elif isinstance(event, events.TurnStarted):
            self._session_id = event.session_id
        for kind, fields in self._translate(event):
            self._send(kind, {"sessionId": self._session_id, "turnId": TURN_ID, **fields, **origin})

    def _translate(self, event: events.Event) -> Iterator[tuple[str, Json]]:
        match event:
            case events.TextDelta(text):
                yield "result/delta", {"text": text}
            case events.ThinkingDelta(text):
                yield "thinking/delta", {"text": text}
            case events.MessageAdded(message) if message.thinking:
                yield "thinking/final", {"text": message.thinking}
            case events.ModelCalled():
                yield "usage", self._usage(event)
            case events.ToolStarted(call):
                fields = {"toolCallId": call.id, "name": call.name, "args": call.arguments}
                yield "tool/started", fields
            case events.ToolCompleted(call, result):
                fields = {"toolCallId": call.id, "name": call.name, "result": result.text}
                yield "tool/completed", {**fields, "durationMs": result.duration_ms}
            case events.Progress(words):
                yield "progress", {"message": words}
            case events.Compacted(before, after):
                words = f"Compacted the conversation from about {before:,} to {after:,} tokens"
                yield "progress", {"message": words}
            case events.CheckFinished(command, passed):
                words = f"Check {'passed' if passed else 'failed'}: {command}"
                yield "progress", {"message": words, "check": _check(event)}
            case events.ChangesSettled(files, applied):
                changes = {"files": list(files), "applied": applied}
                yield "progress", {"message": event.headline, "changes": changes}
            case events.Warned(code, words):
                yield "error", {"code": code, "message": words, "recoverable": True}
            case events.TurnEnded(_, _, error) if error:
                yield "error", {"code": error.code, "message": error.message, "recoverable": False}
            case events.TurnEnded(reply, usage, None, False):
                yield "result/final", {"text": reply, "usage": _tokens(usage)}

    def _usage(self, event: events.ModelCalled) -> Json:
        self._total = self._total.plus(event.usage)
        fields = _tokens(event.usage)
        if (total := self._total.cost_text) is not None:
            fields["sessionCostTotal"] = total
        source = {"model": event.model, "provider": event.provider}
        return {**fields, "llmDurationMs": event.duration_ms, **source}


def _tokens(usage: Usage) -> Json:
    fields = {
        "inputTokens": usage.input,
        "outputTokens": usage.output,
        "cacheReadTokens": usage.cache_read,
        "cacheWriteTokens": usage.cache_write,
    }
    return fields if usage.cost is None else {**fields, "cost": usage.cost_text}


def _check(check: events.CheckFinished) -> Json:
    facts = {"command": check.command, "passed": check.passed, "output": check.output}
    return {**facts, "round": check.round, "durationMs": check.duration_ms}
