"""The reasoning behind a call of a client's tool, kept until the client sends the result.

Providers want it back with the call, signed, and some refuse the request otherwise. The client's
copy of the message has no field for it.
"""

import threading
from collections.abc import Sequence

from amplifier_agent.core.jsonio import dumps
from amplifier_agent.core.messages import Message, Text, Thinking, ToolCall

MAX_REPLIES = 2000


class ReasoningCache:
    def __init__(self) -> None:
        self._replies: dict[int, Message] = {}  # The oldest first.
        self._lock = threading.Lock()

    def keep(self, before: Message, reply: Message, pending: Sequence[ToolCall]) -> None:
        parts = (part for part in reply.parts if not isinstance(part, ToolCall) or part in pending)
        kept = Message("assistant", tuple(parts), origin=reply.origin)
        with self._lock:
            self._replies[_key(before, pending)] = kept
            if len(self._replies) > MAX_REPLIES:
                del self._replies[next(iter(self._replies))]

    def restore(self, before: Message, copy: Message) -> Message:
        """The client's `copy` of a reply, with its reasoning restored and its text kept."""
        if not (copy.calls and (kept := self._replies.get(_key(before, copy.calls)))):
            return copy
        if kept.text == copy.text:
            return kept
        thinking = [part for part in kept.parts if isinstance(part, Thinking)]
        return kept._replace(parts=(*thinking, Text(copy.text), *kept.calls))


def _key(before: Message, calls: Sequence[ToolCall]) -> int:
    """Includes the previous message, since some servers number calls from 0 in each session."""
    return hash((before.text, *((call.id, call.name, dumps(call.arguments)) for call in calls)))
