"""Reading a session that has no log: one of release 1.0.0, or of Microsoft's engine.

Such a session is spread over `transcript.jsonl`, `asides.jsonl` (the events between messages, each
with the number of messages before it), `compaction.json`, `superseded.jsonl` and `agents/`.
"""

import os
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count

from amplifier_agent.core import events
from amplifier_agent.core.events import LogEntry, Subagent
from amplifier_agent.core.frozen import replace
from amplifier_agent.core.messages import Message, Usage
from amplifier_agent.store.jsonl import read_jsonl
from amplifier_agent.store.log import History, SessionState, decode_entry
from amplifier_agent.store.metadata import read_metadata, read_object
from amplifier_agent.store.transcript import SUPERSEDED, decode_message, read_transcript


def legacy_entries(folder: str) -> list[LogEntry]:
    """The log that this session would have. Changes nothing on disk."""
    entries = list(_superseded(folder))
    if entries:
        entries.append(LogEntry(events.HistoryReplaced(())))
    entries += _with_subagents(folder, _conversation(folder, read_transcript(folder)[0]))
    return [entry._replace(seq=seq) for seq, entry in enumerate(entries, 1)]


def entries_to_catch_up(
    folder: str, log: Sequence[LogEntry], state: SessionState, shown: Sequence[Message]
) -> list[LogEntry]:
    """The entries that make `log`, from which `state` is derived, agree with the transcript."""
    history, seqs = state.history, count(state.last_seq + 1)
    known: dict[str, deque[int]] = defaultdict(deque)
    for seq in dict.fromkeys([*history.order, *history.by_seq]):
        known[repr(history.by_seq[seq])].append(seq)
    latest = max((entry.time for entry in log), default="")
    order: list[int] = []
    added = []
    for entry in _with_subagents(folder, _conversation(folder, shown)):
        if isinstance(entry.event, events.MessageAdded) and not entry.agent:
            if same := known[repr(entry.event.message)]:
                order.append(same.popleft())
            else:
                order.append(next(seqs))
                added.append(entry._replace(seq=order[-1]))
        elif entry.time > latest:
            added.append(entry._replace(seq=next(seqs)))
    if order[-1] in history.order:  # The transcript may also be behind the log.
        taken = set(order)
        order += (n for n in history.order[history.order.index(order[-1]) :] if n not in taken)
    after = History()
    after.by_seq, after.order = dict(history.by_seq), list(history.order)
    for entry in added:
        if not entry.agent:
            after.apply(entry)
    if order != after.order:
        added.append(LogEntry(events.HistoryReplaced(after.as_ranges(order)), next(seqs), latest))
    return added


def _superseded(folder: str) -> Iterator[LogEntry]:
    with suppress(FileNotFoundError):
        for record in read_jsonl(f"{folder}/{SUPERSEDED}"):
            with suppress(ValueError):
                message = decode_message(record)
                yield LogEntry(events.MessageAdded(message), time=message.timestamp)


def _conversation(folder: str, messages: Sequence[Message]) -> list[LogEntry]:
    asides: dict[int, list[LogEntry]] = defaultdict(list)
    with suppress(FileNotFoundError):
        for record in read_jsonl(f"{folder}/asides.jsonl"):
            if (entry := decode_entry(record)) and isinstance(record.get("position"), int):
                asides[record["position"]].append(entry)
    entries = []
    for position, message in enumerate(messages):
        entries += [*asides.pop(position, ()), *_entries_for(message)]
    entries += (entry for position in sorted(asides) for entry in asides[position])
    if state := read_object(f"{folder}/compaction.json"):
        for index in reversed(range(len(entries))):
            if isinstance(event := entries[index].event, events.Compacted):
                entries[index] = entries[index]._replace(event=replace(event, state=state))
                break
        else:  # Its sizes were not recorded, and exports leave it out.
            entries.append(LogEntry(events.Compacted(0, 0, "", state)))
    return entries


def _entries_for(message: Message) -> Iterator[LogEntry]:
    """The events that a message implies, where only the message was stored."""
    time = message.timestamp
    if message.role == "assistant":
        yield LogEntry(events.ModelCalled("", "", message.usage or Usage(cost=None), 0), time=time)
    yield LogEntry(events.MessageAdded(message), time=time)
    if message.role == "assistant" and not message.calls:
        yield LogEntry(events.TurnEnded(message.text, Usage()), time=time)


def _with_subagents(folder: str, entries: list[LogEntry]) -> Iterator[LogEntry]:
    """A sub-agent's own entries go before the end of the task that they were written in."""
    root = f"{folder}/agents"
    ids = sorted(os.listdir(root)) if entries and os.path.isdir(root) else []
    folders = {id: f"{root}/{id}" for id in ids if os.path.isdir(f"{root}/{id}")}
    pending = {
        id: deque(_conversation(path, read_transcript(path)[0])) for id, path in folders.items()
    }
    for entry in entries:
        if entry.agent and isinstance(entry.event, events.TurnEnded):
            own = pending.get(entry.agent.id)
            while own and own[0].time <= entry.time:
                yield own.popleft()._replace(agent=entry.agent)
        yield entry
    for id, own in pending.items():
        agent = Subagent(str(read_metadata(f"{root}/{id}").get("agent", "")), id, "")
        yield from (entry._replace(agent=agent) for entry in own)
