"""A run or a session as a list of steps. Trajectories and pages are drawn from this."""

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from amplifier_agent.core import events
from amplifier_agent.core.messages import Message, Usage
from amplifier_agent.store.journal import Entry, Writer, decode_entry, read_journal
from amplifier_agent.store.jsonl import read_jsonl
from amplifier_agent.store.session import ASIDES, TRANSCRIPT, read_metadata, read_transcript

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
        self.ending: events.TurnEnded | None = None  # None: killed, or still at work.

    @property
    def usage(self) -> Usage:
        """With that of sub-agents."""
        total = self.own_usage
        for agent in self.agents.values():
            total = total.plus(agent.usage)
        return total

    @property
    def status(self) -> str:
        return status_of(self.ending) if self.ending else "unfinished"

    def add(self, entry: Entry) -> None:
        time, event = entry
        self.started, self.ended = self.started or time, time or self.ended
        match event:
            case events.TurnStarted(session_id, _, provider, model):
                self.session_id, self.provider, self.model = session_id, provider, model
                self.ending = None
            case events.ModelCalled(_, _, usage):
                self.own_usage = self.own_usage.plus(usage)
            case events.MessageAdded(message) if message.role == "tool":
                self._step_of(message.call_id).results[message.call_id] = message
            case events.MessageAdded(message):
                self.steps.append(Step(time, message, {}, {}))
                self.ending = None
            case events.CheckFinished() | events.ChangesSettled() | events.Compacted():
                self.steps.append(Step(time, event, {}, {}))
            case events.TurnEnded(_, _, error, interrupted):
                self.ending = event
                if error or interrupted:
                    self.steps.append(Step(time, event, {}, {}))
            case events.FromAgent(agent, session_id, call_id, inner):
                if session_id not in self.agents:
                    self.agents[session_id] = Timeline(self.writer, session_id, agent)
                if isinstance(inner, events.TurnStarted):
                    self._step_of(call_id).agents.setdefault(call_id, []).append(session_id)
                self.agents[session_id].add(Entry(time, inner))

    def _step_of(self, call_id: str) -> Step:
        """The latest message. If the line with the call was lost, a step that goes nowhere."""
        step = next((s for s in reversed(self.steps) if isinstance(s.what, Message)), None)
        if step and isinstance(step.what, Message):
            known = ["", *(call.id for call in step.what.calls)]
            if call_id in known:
                return step
        return Step("", Message("assistant", ()), {}, {})


def status_of(ending: events.TurnEnded) -> str:
    if ending.error:
        return "limit_reached" if ending.error.code == "limit_reached" else "failed"
    return "interrupted" if ending.interrupted else "completed"


def of_journal(path: str) -> Timeline:
    writer, entries = read_journal(path)
    chronicle = Timeline(writer)
    for entry in entries:
        chronicle.add(entry)
    return chronicle


def of_session(folder: str) -> Timeline:
    chronicle = Timeline(Writer(), os.path.basename(folder))
    chronicle.provider, _, chronicle.model = str(read_metadata(folder).get("model", "")).partition(
        "/"
    )
    _replay(folder, chronicle)
    for session_id, agent in chronicle.agents.items():
        own_folder = f"{folder}/agents/{os.path.basename(session_id)}"
        if os.path.exists(f"{own_folder}/{TRANSCRIPT}"):
            # Its start and end are known already; its messages belong between them.
            ending, failures, agent.steps = agent.ending, agent.steps, []
            _replay(own_folder, agent)
            agent.steps = sorted(agent.steps + failures, key=lambda step: step.time)
            agent.ending, agent.ended = ending, max([agent.ended, *(s.time for s in failures)])
    return chronicle


def _replay(folder: str, chronicle: Timeline) -> None:
    asides: dict[int, list[Entry]] = defaultdict(list)
    if os.path.exists(f"{folder}/{ASIDES}"):
        for record in read_jsonl(f"{folder}/{ASIDES}"):
            if (entry := decode_entry(record)) and isinstance(record.get("position"), int):
                asides[record["position"]].append(entry)
    for number, message in enumerate(read_transcript(folder)[0]):
        for entry in (*asides.pop(number, ()), *_entries_of(message)):
            chronicle.add(entry)
    for number in sorted(asides):
        for entry in asides[number]:
            chronicle.add(entry)


def _entries_of(message: Message) -> Iterator[Entry]:
    """The events that a stored message stands for."""
    if message.role == "assistant":
        usage = message.usage or Usage(cost=None)
        yield Entry(message.timestamp, events.ModelCalled("", "", usage, 0))
    yield Entry(message.timestamp, events.MessageAdded(message))
    if message.role == "assistant" and not message.calls:
        yield Entry(message.timestamp, events.TurnEnded(message.text, Usage()))
