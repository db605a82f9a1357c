"""Events in the form that hosts get: a type such as "tool/started", and JSON parameters."""

from collections.abc import Callable, Iterator

from amplifier_agent.core import events
from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.messages import Usage


def protocol_turn_id(number: int) -> str:
    """The protocol counts turns from the moment the session was opened, so `run` has only one."""
    return f"turn-{number}"


def event_line(kind: str, fields: Json) -> str:
    return dumps({"method": kind, "params": fields})


class JsonEventEncoder:
    """A listener that passes each event to `send` in that form."""

    def __init__(self, send: Callable[[str, Json], object], session_id: str = "") -> None:
        self._send = send
        self._session_ids = {0: session_id}  # By attempt.
        self._turns_ended = 0
        self._total = Usage()

    def __call__(self, entry: events.LogEntry) -> None:
        event, agent = entry.event, entry.agent
        if agent and isinstance(event, events.TurnEnded):  # The parent's tool result reports it.
            return
        if not agent and isinstance(event, events.TurnStarted):
            self._session_ids[entry.attempt] = event.session_id
        session_id = self._session_ids.get(entry.attempt, "")
        ids = {"sessionId": session_id, "turnId": protocol_turn_id(self._turns_ended + 1)}
        origin = ({"agentName": agent.name} if agent else {}) | attempt_field(entry)
        self._turns_ended += isinstance(event, events.TurnEnded)
        for kind, fields in self._translate(event):
            self._send(kind, {**ids, **fields, **origin})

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
                status = {"durationMs": result.duration_ms, "isError": result.is_error}
                yield "tool/completed", {**fields, **status}
            case events.Progress(message):
                yield "progress", {"message": message}
            case events.Compacted(before, after):
                message = f"Compacted the conversation from about {before:,} to {after:,} tokens"
                yield "progress", {"message": message}
            case events.CheckFinished(command, passed):
                message = f"Check {'passed' if passed else 'failed'}: {command}"
                yield "progress", {"message": message, "check": _check(event)}
            case events.ChangesSettled(files, applied):
                changes = {"files": list(files), "applied": applied, "notable": event.notable}
                yield "progress", {"message": event.headline, "changes": changes}
            case events.Warned(code, message):
                yield "error", {"code": code, "message": message, "recoverable": True}
            case events.AttemptEnded(ending):
                yield "progress", {"message": event.headline, "attemptStatus": ending.status}
            case events.TurnEnded(_, _, error) if error:
                yield "error", {"code": error.code, "message": error.message, "recoverable": False}
            case events.TurnEnded(reply, usage, None, False):
                yield "result/final", {"text": reply, "usage": usage_fields(usage)}

    def _usage(self, event: events.ModelCalled) -> Json:
        self._total = self._total.plus(event.usage)
        fields = usage_fields(event.usage)
        if (total := self._total.cost_text) is not None:
            fields["sessionCostTotal"] = total
        source = {"model": event.model, "provider": event.provider}
        return {**fields, "llmDurationMs": event.duration_ms, **source}


def attempt_field(entry: events.LogEntry) -> Json:
    return {"attempt": entry.attempt} if entry.attempt else {}


def usage_fields(usage: Usage) -> Json:
    fields = {
        "inputTokens": usage.input,
        "outputTokens": usage.output,
        "cacheReadTokens": usage.cache_read,
        "cacheWriteTokens": usage.cache_write,
    }
    return fields if usage.cost is None else {**fields, "cost": usage.cost_text}


def _check(check: events.CheckFinished) -> Json:
    facts = {"command": check.command, "passed": check.passed, "output": check.output}
    facts["passedBefore"] = check.passed_before
    return {**facts, "round": check.round, "durationMs": check.duration_ms}
