"""A run or a session as a list of steps. Trajectories and exports are rendered from this."""

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from amplifier_agent.core import events
from amplifier_agent.core.events import LogEntry
from amplifier_agent.core.messages import Message, Usage
from amplifier_agent.store.journal import Writer, read_journal
from amplifier_agent.store.log import SessionState
from amplifier_agent.store.metadata import read_metadata
from amplifier_agent.store.session import missing_entries, read_entries
from amplifier_agent.store.transcript import read_transcript

TimelineItem = (
    Message | events.CheckFinished | events.ChangesSettled | events.Compacted | events.TurnEnded
)


class Step(NamedTuple):
    time: str
    what: TimelineItem  # Never a tool's result, nor a turn that ended well.
    results: dict[str, Message]  # By call id.
    agents: dict[str, list[str]]  # Sub-agents' ids, by the call that started them or by "".


class Timeline:
    def __init__(self, writer: Writer, session_id: str = "", agent: str = "") -> None:
        self.writer = writer
        self.session_id = session_id
        self.agent = agent  # Which sub-agent this is, if it is one.
        self.provider = self.model = ""
        self.steps: list[Step] = []
        self.agents: dict[str, Timeline] = {}
        self.own_usage = Usage()
        self.started = self.ended = ""
        self.ending: events.TurnEnded | None = None  # None: killed, or still running.
        self._attempts: dict[int, Timeline] = {}

    @property
    def usage(self) -> Usage:
        """With that of sub-agents."""
        total = self.own_usage
        for agent in self.agents.values():
            total = total.plus(agent.usage)
        return total

    @property
    def status(self) -> str:
        return self.ending.status if self.ending else "unfinished"

    def add(self, entry: LogEntry) -> None:
        """A listener."""
        event, time = entry.event, entry.time
        self.started, self.ended = self.started or time, time or self.ended
        if entry.attempt:
            self._add_to_attempt(entry)
            return
        if agent := entry.agent:
            if agent.id not in self.agents:
                self.agents[agent.id] = Timeline(self.writer, agent.id, agent.name)
            if isinstance(event, events.TurnStarted):
                self._step_of(agent.call_id).agents.setdefault(agent.call_id, []).append(agent.id)
            self.agents[agent.id].add(entry._replace(agent=None))
            return
        match event:
            case events.TurnStarted(session_id, _, provider, model):
                self.session_id, self.provider, self.model = session_id, provider, model
                self.ending = None
            case events.ModelCalled(_, _, usage):
                self.own_usage = self.own_usage.plus(usage)
            case events.MessageAdded(message) if message.role == "tool":
                self._step_of(message.call_id).results[message.call_id] = message
            case events.MessageAdded(message):
                self.steps.append(Step(message.timestamp, message, {}, {}))
                self.ending = None
            case events.Compacted(before=0):
                pass
            case events.CheckFinished() | events.ChangesSettled() | events.Compacted():
                self.steps.append(Step(time, event, {}, {}))
            case events.TurnEnded(_, _, error, interrupted):
                self.ending = event
                if error or interrupted:
                    self.steps.append(Step(time, event, {}, {}))

    def _add_to_attempt(self, entry: LogEntry) -> None:
        """In the end the steps are the reported attempt's, and the others count as sub-agents."""
        event, number = entry.event, entry.attempt
        if number not in self._attempts:
            self._attempts[number] = Timeline(self.writer, agent=f"attempt {number}")
        attempt = self._attempts[number]
        if isinstance(event, events.TurnEnded) and not entry.agent:
            self.session_id, self.provider = attempt.session_id, attempt.provider
            self.model, self.steps, self.own_usage = attempt.model, attempt.steps, attempt.own_usage
            others = (other for n, other in sorted(self._attempts.items()) if n != number)
            self.agents = attempt.agents | {o.session_id: o for o in others if o.session_id}
            self.ending = event
        else:
            event = event.ending if isinstance(event, events.AttemptEnded) else event
            attempt.add(entry._replace(event=event, attempt=0))

    def _step_of(self, call_id: str) -> Step:
        """The latest message. If the line with the call was lost, a step that is not shown."""
        step = next((s for s in reversed(self.steps) if isinstance(s.what, Message)), None)
        if step and isinstance(step.what, Message):
            known = ["", *(call.id for call in step.what.calls)]
            if call_id in known:
                return step
        return Step("", Message("assistant", ()), {}, {})


def journal_timeline(path: str) -> Timeline:
    writer, entries = read_journal(path)
    timeline = Timeline(writer)
    for entry in entries:
        timeline.add(entry)
    return timeline


def session_timeline(folder: str) -> Timeline:
    timeline = Timeline(Writer())
    timeline.provider, _, timeline.model = str(read_metadata(folder).get("model", "")).partition(
        "/"
    )
    for entry in _current_entries(folder):
        timeline.add(entry)
    timeline.session_id = os.path.basename(folder)  # A fork's log has the original's id.
    return timeline


def _current_entries(folder: str) -> Iterator[LogEntry]:
    """The conversation as it is now. Other events stay with the message that they followed."""
    shown = read_transcript(folder)[0]  # Read first: a running turn writes the log first.
    entries, state = read_entries(folder), SessionState()
    groups: dict[int, list[LogEntry]] = defaultdict(list)

    def add(entry: LogEntry) -> None:
        state.apply(entry)
        groups[state.history.order[-1] if state.history.order else 0].append(entry)

    for entry in entries:
        add(entry)
    for entry in missing_entries(folder, entries, state, shown):
        add(entry)
    for seq in (0, *state.history.order):
        yield from groups[seq]
