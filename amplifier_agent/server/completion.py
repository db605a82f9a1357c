"""POST /v1/chat/completions: run a turn, and stream it to the client while it is connected."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty

from amplifier_agent.core import events
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.messages import Message, ToolCall, Usage, user_message
from amplifier_agent.engine.turn import TurnResult
from amplifier_agent.server.app_state import AppState
from amplifier_agent.server.connection import Connection
from amplifier_agent.server.errors import RETRY_AFTER, HttpError, invalid, shutting_down
from amplifier_agent.server.fields import JsonFields
from amplifier_agent.server.log import log, log_event, message_with_remedy
from amplifier_agent.server.replies import (
    CONTENT,
    REASONING,
    CompletionWriter,
    JsonWriter,
    StreamWriter,
)
from amplifier_agent.server.request import build_request, wants_stream
from amplifier_agent.server.turns import TurnMessage
from amplifier_agent.store.session import SessionBusy

# A keepalive fixes the status at 200, so it waits while a failure looks likely, but not as long
# as the minute after which proxies give up.
HOLD_SECONDS = 45
_POLL_SECONDS = 0.2

_KeepReasoning = Callable[[Message, Sequence[ToolCall]], None]


def complete_chat(connection: Connection, app: AppState) -> None:
    if not isinstance(document := connection.read_json(), dict):
        raise invalid("The body must be a JSON object.")
    body = JsonFields(document)
    writer_class = StreamWriter if wants_stream(body, connection.headers) else JsonWriter
    request = build_request(body, connection.headers, app)
    reply = writer_class(connection, app.settings.model_id, request.spec.mode)
    before = request.prompt or (request.history or [user_message("")])[-1]
    relay = _Relay(connection, reply, partial(app.reasoning.keep, before))
    with app.turns.running(request) as queue:
        while not relay.ended:
            connection.require_client()
            with suppress(Empty):
                relay.handle(queue.get(timeout=_POLL_SECONDS))
            relay.keep_alive()


def http_error_for(error: AgentError) -> HttpError:
    message = message_with_remedy(error)
    if error.code == "argv_mode_unknown":
        return HttpError(400, "unknown_mode", message)
    if error.code == "modes_unavailable":
        return HttpError(503, error.code, message)
    if isinstance(error, SessionBusy):
        return HttpError(409, "session_busy", message, RETRY_AFTER)
    # We have retried already, and a client that did so too would run the turn's commands twice.
    return HttpError(502, "upstream_error", message, {"X-Should-Retry": "false"})


class _Relay:
    """Turns a turn's events into the reply that the client sees."""

    def __init__(
        self, connection: Connection, reply: CompletionWriter, keep: _KeepReasoning
    ) -> None:
        self.ended = False
        self._connection = connection
        self._reply = reply
        self._keep = keep
        self._latest: Message | None = None  # The model's latest message.
        self._hold_until = time.monotonic() + HOLD_SECONDS
        self._may_fail = True  # The turn has not started, or its provider is failing.
        self._has_text = False
        self._separator = ""  # Goes before the next text.

    def handle(self, item: TurnMessage) -> None:
        match item:
            case TurnResult():
                self._end(item)
            case AgentError():
                self._fail(http_error_for(item), Usage())
            case events.LogEntry(event) if item.agent:
                log_event(event)
            case events.LogEntry(events.TextDelta(text)):
                self._add_text(text)
            case events.LogEntry(events.ThinkingDelta(text)):
                self._reply.add(REASONING, text)
            case _:
                self._observe(item.event)

    def keep_alive(self) -> None:
        holding = self._may_fail and not self._reply.started and time.monotonic() < self._hold_until
        if not (self.ended or holding):
            self._reply.keep_alive()

    def _observe(self, event: events.Event) -> None:
        log_event(event)
        match event:
            case events.MessageAdded(message) if message.role == "assistant":
                self._may_fail, self._latest = False, message
            case events.TurnStarted() | events.MessageAdded():
                self._may_fail = False
            case events.Warned(code) if code.startswith("provider_"):
                self._may_fail = True
            case events.ToolStarted():
                self._new_paragraph()

    def _new_paragraph(self) -> None:
        self._separator = "\n\n" if self._has_text else ""

    def _add_text(self, text: str) -> None:
        if text:
            self._reply.add(CONTENT, self._separator + text)
            self._has_text, self._separator = True, ""

    def _end(self, result: TurnResult) -> None:
        self._reply.mode = result.mode
        if result.error:
            self._fail(http_error_for(result.error), result.usage)
        elif result.interrupted:
            self._fail(shutting_down(), result.usage)
        else:
            self.ended = True
            if self._latest and result.pending:
                self._keep(self._latest, result.pending)
            self._reply.finish(result.pending, result.usage)

    def _fail(self, http_error: HttpError, usage: Usage) -> None:
        self.ended = True
        if http_error.status == 502:
            log.error(http_error)
        if self._reply.started:
            self._new_paragraph()
            self._add_text(f"[amplifier-agent error: {http_error}]")
            self._reply.finish((), usage)
        else:  # Not raised: a server that is closing waits only until the turn's block exits.
            self._connection.send_http_error(http_error)
