"""The turns that are running, each on a thread of its own."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from queue import SimpleQueue
from typing import NamedTuple

from amplifier_agent.app import SessionSpec, open_session
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import LogEntry
from amplifier_agent.core.frozen import replace
from amplifier_agent.core.messages import Message
from amplifier_agent.engine.turn import TurnResult
from amplifier_agent.server.errors import RETRY_AFTER, HttpError, shutting_down
from amplifier_agent.server.sessions import OpenSessions
from amplifier_agent.tools.base import Tool

MAX_TURNS = 256

# A turn's events and then its result, or else the reason why it could not start.
TurnMessage = LogEntry | TurnResult | AgentError


class TurnRequest(NamedTuple):
    spec: SessionSpec
    env: Mapping[str, str]
    prompt: Message | None  # None: continue from the history.
    history: Sequence[Message]
    tools: Sequence[Tool]
    secrets: Sequence[str]


class RunningTurns:
    def __init__(self) -> None:
        self._running: set[CancelToken] = set()
        self._changed = threading.Condition()
        self._closed = False
        self._sessions = OpenSessions()

    @contextmanager
    def running(self, request: TurnRequest) -> Iterator[SimpleQueue[TurnMessage]]:
        """Start a turn. Leaving the block cancels it, and waits until its children have ended."""
        messages: SimpleQueue[TurnMessage] = SimpleQueue()
        with self._slot() as cancel:
            arguments = request, cancel, messages
            thread = threading.Thread(target=self._run, args=arguments, daemon=True)
            thread.start()
            try:
                yield messages
            finally:
                cancel.cancel()
                thread.join()

    def close(self, seconds: float) -> None:
        """Cancel every turn, and give them this long to clean up and notify their clients."""
        with self._changed:
            self._closed = True
            for cancel in self._running:
                cancel.cancel()
            self._changed.wait_for(lambda: not self._running, seconds)

    @contextmanager
    def _slot(self) -> Iterator[CancelToken]:
        with self._changed:
            if self._closed:
                raise shutting_down()
            if len(self._running) >= MAX_TURNS:
                message = f"{MAX_TURNS} turns are running, which is the limit. Try again shortly."
                raise HttpError(429, "too_many_turns", message, RETRY_AFTER)
            self._running.add(cancel := CancelToken())
        try:
            yield cancel
        finally:
            with self._changed:
                self._running.remove(cancel)
                self._changed.notify_all()

    def _run(
        self, request: TurnRequest, cancel: CancelToken, messages: SimpleQueue[TurnMessage]
    ) -> None:
        end: TurnMessage
        try:
            spec, env, prompt, history, tools, secrets = request
            with (
                self._sessions.claim(spec.store) as store,
                open_session(
                    replace(spec, store=store), env, messages.put, tools=tools, secrets=secrets
                ) as session,
            ):
                end = session.run(prompt, cancel, history)
        except BaseException as error:  # The client must get an answer, whatever failed.
            end = AgentError.wrap(error)
        messages.put(end)
