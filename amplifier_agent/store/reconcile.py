"""Making a stored conversation agree with the history that a caller sends.

The caller has our answers, but not the tool calls that led to them. So where it repeats a reply,
the stored one stays. What it no longer has moves to `superseded.jsonl`, once, and a session grows
by what is new in each request, whatever the caller does to its history.
"""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

from amplifier_agent.core.files import sync_folder, write_atomic
from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.messages import Message
from amplifier_agent.engine.loop import GO_ON
from amplifier_agent.store.jsonl import JsonlFile, read_jsonl
from amplifier_agent.store.session import ASIDES, SUPERSEDED, TRANSCRIPT, StoredSession
from amplifier_agent.store.transcript import decode_message, encode_message


class _Passage(NamedTuple):
    """The stored messages that a caller knows as one."""

    places: range
    gist: Hashable


def adopt(session: StoredSession, history: Sequence[Message]) -> None:
    stored = session.messages
    merged = list(_merge(stored, history))
    if merged[: len(stored)] == list(range(len(stored))):
        session.extend([new for new in merged if isinstance(new, Message)])
        return
    records = list(read_jsonl(f"{session.folder}/{TRANSCRIPT}"))
    if len(records) != len(stored):  # Damaged lines have no place in a merge, so the file is kept.
        session.start_over()
        session.extend(history)
        return
    moves = {old: new for new, old in enumerate(merged) if isinstance(old, int)}
    kept_asides, other_asides = _move_asides(session.folder, moves)
    _supersede(session, records, moves, other_asides)
    if kept_asides or other_asides:
        lines = "".join(f"{dumps(record)}\n" for record in kept_asides)
        write_atomic(f"{session.folder}/{ASIDES}", lines.encode())
    session.rewrite([records[m] if isinstance(m, int) else encode_message(m) for m in merged])


def _merge(stored: Sequence[Message], history: Sequence[Message]) -> Iterator[int | Message]:
    """The history, with the places of stored messages for those that it repeats."""
    unused: dict[Hashable, deque[range]] = defaultdict(deque)
    question: Hashable = None  # Many replies read "Done.", and only their questions differ.
    for places, gist in _passages(stored):
        role = stored[places[0]].role
        question = gist if role == "user" else question
        unused[question if role == "assistant" else None, gist].append(places)
    question = None
    for message in history:
        gist = _gist([message])
        question = gist if message.role == "user" else question
        found = unused[question if message.role == "assistant" else None, gist]
        yield from found.popleft() if found else [message]


def _passages(messages: Sequence[Message]) -> Iterator[_Passage]:
    start = 0
    for end in range(1, len(messages) + 1):
        if end == len(messages) or not _is_one_reply(messages[end - 1], messages[end]):
            yield _Passage(range(start, end), _gist(messages[start:end]))
            start = end


def _is_one_reply(earlier: Message, later: Message) -> bool:
    """A message has a timestamp if it was added during a turn, and none if a caller brought it."""
    if not (earlier.timestamp and later.timestamp):
        return False
    return _is_unseen(later) or (_is_unseen(earlier) and later.role == "assistant")


def _is_unseen(message: Message) -> bool:
    return message.role == "tool" or (message.role == "user" and message.text == GO_ON)


def _gist(passage: Sequence[Message]) -> Hashable:
    """What a caller has of it, less the ids of calls and a reply's white space, which vary."""
    role = passage[0].role
    seen = [message for message in passage if message.role == role]
    text = "".join(message.text for message in seen)
    answered = {message.call_id for message in passage if message.role == "tool"}
    calls = [call for call in seen[-1].calls if call.id not in answered]
    return (
        role,
        "".join(text.split()) if role == "assistant" else text,
        tuple(seen[0].images),
        tuple((call.name, dumps(call.arguments)) for call in calls),
    )


def _move_asides(folder: str, moves: dict[int, int]) -> tuple[list[Json], list[Any]]:
    """Those that follow a message that stays, renumbered, and the others."""
    kept, others = [], []
    if os.path.exists(f"{folder}/{ASIDES}"):
        for record in filter(None, read_jsonl(f"{folder}/{ASIDES}")):
            match record:
                case {"position": int(count)} if count - 1 in moves:
                    kept.append({**record, "position": moves[count - 1] + 1})
                case _:
                    others.append(record)
    return kept, others


def _supersede(
    session: StoredSession, records: list[Any], moves: dict[int, int], asides: list[Any]
) -> None:
    """A caller that alternates between two histories brings the same messages again and again."""
    with closing(JsonlFile(f"{session.folder}/{SUPERSEDED}")) as file:
        file.repair_tail()
        known = Counter(passage.gist for passage in _passages(list(_messages_in(file.path))))
        leaving = []
        for places, gist in _passages(session.messages):
            if places[0] in moves:
                continue
            if known[gist] and not session.messages[places[0]].timestamp:
                known[gist] -= 1
            else:
                leaving += [records[place] for place in places]
        leaving += asides
        for number, record in enumerate(leaving, 1):
            file.append(record, durable=number == len(leaving))
    sync_folder(session.folder)


def _messages_in(path: str) -> Iterator[Message]:
    for record in read_jsonl(path):
        with suppress(ValueError):
            yield decode_message(record)
