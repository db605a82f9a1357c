"""POST /v1/chat/completions: run a turn, and relay it to the client while that stays."""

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
from amplifier_agent.server.fields import Fields
from amplifier_agent.server.log import in_full, log, log_event
from amplifier_agent.server.replies import CONTENT, REASONING, Reply, StreamedReply, WholeReply
from amplifier_agent.server.request import build_request, wants_stream
from amplifier_agent.server.turns import TurnMessage
from amplifier_agent.store.session import SessionBusy

# A keepalive fixes the status at 200, so it waits while a failure looks likely, but not as long
# as the minute after which proxies give up.
HOLD_SECONDS = 45
_POLL_SECONDS = 0.2

_KeepReasoning = Callable[[Message, Sequence[ToolCall]], None]


def complete_chat(connection: Connection, site: AppState) -> None:
    if not isinstance(document := connection.read_json(), dict):
        raise invalid("The body must be a JSON object.")
    body = Fields(document)
    shape = StreamedReply if wants_stream(body, connection.headers) else WholeReply
    request = build_request(body, connection.headers, site)
    reply = shape(connection, site.settings.model_id, request.spec.mode)
    before = request.prompt or (request.history or [user_message("")])[-1]
    relay = _Relay(connection, reply, partial(site.reasoning.keep, before))
    with site.turns.running(request) as news:
        while not relay.ended:
            connection.require_client()
            with suppress(Empty):
                relay.take(news.get(timeout=_POLL_SECONDS))
            relay.keep_alive()


def refusal_for(error: AgentError) -> HttpError:
    words = in_full(error)
    if error.code == "argv_mode_unknown":
        return HttpError(400, "unknown_mode", words)
    if error.code == "modes_unavailable":
        return HttpError(503, error.code, words)
    if isinstance(error, SessionBusy):
        return HttpError(409, "session_busy", words, RETRY_AFTER)
    # We have retried already, and a client that did so too would run the turn's commands twice.
    return HttpError(502, "upstream_error", words, {"X-Should-Retry": "false"})


class _Relay:
    """Picks from a turn's news what the client is to see."""

    def __init__(self, connection: Connection, reply: Reply, keep: _KeepReasoning) -> None:
        self.ended = False
        self._connection = connection
        self._reply = reply
        self._keep = keep
        self._latest: Message | None = None  # Of the model's messages.
        self._hold_until = time.monotonic() + HOLD_SECONDS
        self._in_doubt = True  # The turn has not started, or its provider is failing.
        self._has_text = False
        self._gap = ""  # What sets the next text apart from the last.

    def take(self, news: TurnMessage) -> None:
        match news:
            case TurnResult():
                self._end(news)
            case AgentError():
                self._fail(refusal_for(news), Usage())
            case events.LogEntry(event) if news.agent:
                log_event(event)
            case events.LogEntry(events.TextDelta(text)):
                self._say(text)
            case events.LogEntry(events.ThinkingDelta(text)):
                self._reply.add(REASONING, text)
            case _:
                self._note(news.event)

    def keep_alive(self) -> None:
        holding = self._in_doubt and not self._reply.begun and time.monotonic() < self._hold_until
        if not (self.ended or holding):
            self._reply.keep_alive()

    def _note(self, event: events.Event) -> None:
        log_event(event)
        match event:
            case events.MessageAdded(message) if message.role == "assistant":
                self._in_doubt, self._latest = False, message
            case events.TurnStarted() | events.MessageAdded():
                self._in_doubt = False
            case events.Warned(code) if code.startswith("provider_"):
                self._in_doubt = True
            case events.ToolStarted():
                self._new_paragraph()

    def _new_paragraph(self) -> None:
        self._gap = "\n\n" if self._has_text else ""

    def _say(self, text: str) -> None:
        if text:
            self._reply.add(CONTENT, self._gap + text)
            self._has_text, self._gap = True, ""

    def _end(self, result: TurnResult) -> None:
        if result.error:
            self._fail(refusal_for(result.error), result.usage)
        elif result.interrupted:
            self._fail(shutting_down(), result.usage)
        else:
            self.ended = True
            if self._latest and result.pending:
                self._keep(self._latest, result.pending)
            self._reply.finish(result.pending, result.usage)

    def _fail(self, refusal: HttpError, usage: Usage) -> None:
        self.ended = True
        if refusal.status == 502:
            log.error(refusal)
        if self._reply.begun:
            self._new_paragraph()
            self._say(f"[amplifier-agent error: {refusal}]")
            self._reply.finish((), usage)
        else:  # Not raised: a server that is closing waits only until the turn is left.
            self._connection.refuse(refusal)
