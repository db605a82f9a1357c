"""The session log, `log.ndjson`: every event of a session, one a line, only ever appended to."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, get_args

from amplifier_agent.core import events
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Event, LogEntry, Subagent
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Message, Usage
from amplifier_agent.core.program import update_advice
from amplifier_agent.store.jsonl import read_jsonl
from amplifier_agent.store.transcript import (
    decode_message,
    decode_usage,
    encode_message,
    encode_usage,
)

LOG = "log.ndjson"
FORMAT = 1
HEADER = {"type": "SessionLog", "format": FORMAT}
_EVENTS = {kind.__name__: kind for kind in get_args(Event)}


class History:
    """One agent's conversation, derived from its entries."""

    def __init__(self, name: str = "") -> None:
        self.name = name  # Of a sub-agent.
        self.by_seq: dict[int, Message] = {}  # Includes messages that a caller has since dropped.
        self.order: list[int] = []
        self.ever_dropped: set[int] = set()
        self.compaction: Json | None = None
        self.repairs: dict[str, frozenset[str]] = {}  # By the origin that needs them.
        self.system_prompt: events.SystemPromptSet | None = None
        self.notes: list[tuple[int, events.NoteAdded]] = []  # With the number of earlier messages.

    @property
    def messages(self) -> list[Message]:
        return [self.by_seq[seq] for seq in self.order]

    def apply(self, entry: LogEntry) -> None:
        match entry.event:
            case events.MessageAdded(message):
                self.by_seq[entry.seq] = message
                self.order.append(entry.seq)
            case events.Compacted(state=state) if state:
                self.compaction, self.system_prompt, self.notes = state, None, []
            case events.SystemPromptSet():
                self.system_prompt, self.notes = entry.event, []
            case events.NoteAdded():
                self.notes.append((len(self.order), entry.event))
            case events.HistoryRepaired(origin, repairs):
                self.repairs[origin] = self.repairs.get(origin, frozenset()).union(repairs)
            case events.HistoryReplaced(ranges):
                known = sorted(self.by_seq)
                spans = (slice(bisect_left(known, a), bisect_right(known, b)) for a, b in ranges)
                order = [seq for span in spans for seq in known[span]]
                self.ever_dropped |= set(self.order).difference(order)
                self.order, self.compaction = order, None
                self.system_prompt, self.notes = None, []

    def as_ranges(self, order: Iterable[int]) -> list[list[int]]:
        """For `HistoryReplaced`. Listing each message would make the log grow quadratically."""
        known = sorted(self.by_seq)
        following = dict(pairwise(known))
        ranges: list[list[int]] = []
        for seq in order:
            if ranges and following.get(ranges[-1][1]) == seq:
                ranges[-1][1] = seq
            else:
                ranges.append([seq, seq])
        return ranges


class SessionState:
    """The conversations of a session's agents. On its own, a session that is not stored."""

    def __init__(self) -> None:
        self.history = History()
        self.subagents: dict[str, History] = {}
        self.last_seq = 0

    def append(self, entry: LogEntry) -> None:
        self.apply(entry)

    def apply(self, entry: LogEntry) -> None:
        self.last_seq = max(self.last_seq, entry.seq)
        if agent := entry.agent:
            self.subagents.setdefault(agent.id, History(agent.name)).apply(entry)
        else:
            self.history.apply(entry)


def read_log(path: str) -> Iterator[LogEntry]:
    """Skips damaged lines, and events that only a later release knows."""
    for record in read_jsonl(path):
        if entry := decode_entry(record):
            yield entry
        elif isinstance(record, dict) and record.get("type") == HEADER["type"]:
            refuse_newer(path, record.get("format"), FORMAT)


def refuse_newer(what: str, version: object, known: int) -> None:
    if isinstance(version, int) and version > known:
        message = f"{what} was written by a newer release (format {version})."
        raise AgentError("invalid_session", message, update_advice())


def encode_entry(entry: LogEntry) -> Json:
    record: Json = {"seq": entry.seq, "time": entry.time, "turn": entry.turn_id}
    if entry.agent:
        record["subagent"] = entry.agent._asdict()
    return record | encode_event(entry.event)


def encode_event(event: Event) -> Json:
    kind = {"type": type(event).__name__}
    if isinstance(event, events.ToolStarted | events.ToolCompleted):
        # The arguments and the result are in their messages, and are stored only there.
        return kind | {"call": {"id": event.call.id, "name": event.call.name}}
    return kind | {k: _encode(value) for k, value in vars(event).items() if k != "all_files"}


def _encode(value: Any) -> Any:
    if isinstance(value, Message):
        return encode_message(value)
    if isinstance(value, Usage):
        return encode_usage(value)
    if isinstance(value, AgentError):
        return {"code": value.code, "message": value.message, "remediation": value.remediation}
    return value


def decode_entry(record: Any) -> LogEntry | None:
    """A line of a log or a journal. None if it is damaged, or adds nothing to the messages."""
    try:
        time, seq = str(record["time"]), int(record.get("seq", 0))
        turn_id, agent = str(record.get("turn", "")), None
        if "subagent" in record:
            agent = Subagent(*(str(record["subagent"][name]) for name in Subagent._fields))
        elif record["type"] == "FromAgent":  # A journal nests a sub-agent's event.
            agent = Subagent(*(str(record[name]) for name in ("agent", "session_id", "call_id")))
            record = record["event"]
        kind = _EVENTS[record["type"]]
        if kind in (events.ToolStarted, events.ToolCompleted):
            return None
        declared = kind.__annotations__.items()
        fields = {name: _decode(record[name], of) for name, of in declared if name in record}
        if kind is events.HistoryReplaced:
            fields["ranges"] = [(int(first), int(last)) for first, last in fields["ranges"]]
        return LogEntry(kind(**fields), seq, time, turn_id, agent)
    except (LookupError, TypeError, ValueError, ArithmeticError, RecursionError):
        return None


def _decode(value: Any, kind: Any) -> Any:
    """`kind` is the type that the event's field is declared with."""
    if kind is Message:
        return decode_message(value)
    if kind is Usage:
        return decode_usage(value)
    if kind in (str, int, bool):
        if not isinstance(value, kind):
            raise TypeError
    elif kind == Sequence[str]:
        return [str(item) for item in value]
    elif kind == AgentError | None:
        return value and AgentError(value["code"], value["message"], value["remediation"])
    return value
