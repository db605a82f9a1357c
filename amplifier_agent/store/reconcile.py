"""Matching the history that a client of `serve` sends with the stored conversation.

The client has our answers, but not the tool calls that led to them. So where it repeats a reply,
the stored one is kept. A session grows only by what is new in each request, whatever the client
does to its history.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from amplifier_agent.core.jsonio import dumps
from amplifier_agent.core.messages import CONTINUE_PROMPT, REAL_CALL_PROMPT, Message
from amplifier_agent.store.log import History


class _MessageGroup(NamedTuple):
    """Stored messages that the client knows as one."""

    seqs: Sequence[int]
    first: Message
    fingerprint: Hashable


def reconcile_history(stored: History, sent: Sequence[Message]) -> list[int | Message]:
    """`sent`, with the sequence numbers of stored messages in place of those that it repeats."""
    unused: dict[Hashable, deque[Sequence[int]]] = defaultdict(deque)
    # A client that alternates between two histories sends the dropped messages again and again.
    dropped = sorted(stored.ever_dropped.difference(stored.order))
    for seqs in (stored.order, dropped):
        question: Hashable = None  # Many replies read "Done.", and only their questions differ.
        for group, first, fingerprint in _groups(stored, seqs):
            question = fingerprint if first.role == "user" else question
            is_our_reply = first.role == "assistant" and first.timestamp
            unused[question if is_our_reply else None, fingerprint].append(group)
    merged: list[int | Message] = []
    question = None
    for message in sent:
        fingerprint = _fingerprint([message])
        question = fingerprint if message.role == "user" else question
        found = unused[question, fingerprint] or unused[None, fingerprint]
        merged += found.popleft() if found else [message]
    return merged


def _groups(stored: History, seqs: Sequence[int]) -> Iterator[_MessageGroup]:
    messages, start = [stored.by_seq[seq] for seq in seqs], 0
    for end in range(1, len(messages) + 1):
        if end == len(messages) or not _is_one_reply(messages[end - 1], messages[end]):
            yield _MessageGroup(seqs[start:end], messages[start], _fingerprint(messages[start:end]))
            start = end


def _is_one_reply(earlier: Message, later: Message) -> bool:
    """A message has a timestamp if it was added during a turn, and none if a client sent it."""
    if not (earlier.timestamp and later.timestamp):
        return False
    return _is_internal(later) or (_is_internal(earlier) and later.role == "assistant")


def _is_internal(message: Message) -> bool:
    is_ours = message.role == "user" and message.text in (CONTINUE_PROMPT, REAL_CALL_PROMPT)
    return is_ours or message.role == "tool"


def _fingerprint(group: Sequence[Message]) -> Hashable:
    """What a client has of it, without the call ids and a reply's white space, which vary."""
    role = group[0].role
    seen = [message for message in group if message.role == role]
    text = "".join(message.text for message in seen)
    answered = {message.call_id for message in group if message.role == "tool"}
    calls = [call for call in seen[-1].calls if call.id not in answered]
    return (
        role,
        "".join(text.split()) if role == "assistant" else text,
        tuple(seen[0].images),
        tuple((call.name, dumps(call.arguments)) for call in calls),
    )
