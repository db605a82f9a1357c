"""Numbering a session's events, storing them and passing them to listeners."""

import threading

from amplifier_agent.core.clock import timestamp
from amplifier_agent.core.events import Event, Listener, LogEntry, Subagent
from amplifier_agent.store.log import SessionState


class EventLog:
    def __init__(self, listener: Listener) -> None:
        self.listeners = [listener]
        self.store: SessionState | None = None  # None between turns.
        self.turn_id = ""
        self.seq = 0  # Of the latest entry.
        self._lock = threading.RLock()

    def emit(self, event: Event, agent: Subagent | None = None) -> None:
        """A message is on disk before any listener sees it, and before this returns."""
        with self._lock:
            store = self.store
            self.seq = max(self.seq, store.last_seq if store else 0) + 1
            entry = LogEntry(event, self.seq, timestamp(), self.turn_id, agent)
            if store:
                store.append(entry)
            for listener in self.listeners:
                listener(entry)

    def detach_store(self) -> None:
        """Waits for a write in progress, such as an MCP server's warning from its own thread."""
        with self._lock:
            self.store = None
