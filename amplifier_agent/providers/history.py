"""History repair: makes any stored conversation valid to send to any provider."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from amplifier_agent.core.messages import (
    Image,
    Message,
    Part,
    Text,
    Thinking,
    ToolCall,
    tool_message,
    user_message,
)

INTERRUPTED = (
    "This call was interrupted and its effects are unknown. "
    "Check what it did before you rely on it or repeat it."
)
NO_IMAGES = "[An image was left out: this model does not accept it.]"

_INVALID_CHARACTERS = re.compile(r"[^A-Za-z0-9_-]")
_MAX_ID_LENGTH = 40  # OpenAI's limit, the lowest.


class HistoryCache:
    """Caches the repaired and encoded form of an append-only history between steps."""

    def __init__(self) -> None:
        self.source: Sequence[Message] = ()
        self.target = ("", True)  # The origin that it is for, and whether that takes images.
        self.unsigned_count = 0  # This many leading messages are sent without signatures.
        self.reset()

    def reset(self) -> None:
        self.consumed = 0  # How many messages of the source are already in `repaired`.
        self.repaired: list[Message] = []
        self.used_ids: set[str] = set()
        self.encoded: list[Any] = []  # What an adapter made of the first `encoded_count` of those.
        self.encoded_count = 0

    def drop_signatures(self) -> bool:
        """Stop sending the signatures received so far. False if there are none."""
        own = (m for m in self.source[self.unsigned_count :] if m.origin == self.target[0])
        if not any(not isinstance(p, Image) and p.vendor for m in own for p in m.parts):
            return False
        self.unsigned_count = len(self.source)
        self.reset()
        return True

    def _slice(self, start: int, end: int) -> list[Message]:
        split = min(max(self.unsigned_count, start), end)
        return [*(m._replace(origin="") for m in self.source[start:split]), *self.source[split:end]]


def repair(
    messages: Sequence[Message], origin: str, images: bool = True, cache: HistoryCache | None = None
) -> list[Message]:
    """A history that starts with the user, has nothing empty, and answers each call once.

    Only `origin` gets its thinking and vendor data back. Adding messages never changes how the
    earlier exchanges come out, which prompt caches depend on.
    """
    cache = cache or HistoryCache()
    if cache.source is not messages:
        cache.source, cache.unsigned_count = messages, 0
        cache.reset()
    if cache.target != (origin, images):
        cache.target = origin, images
        cache.reset()
    # The last exchange stays open, since results may still join it.
    newest = range(len(messages) - 1, cache.consumed, -1)
    last = next(
        (n for n in newest if messages[n].role == "assistant" and messages[n].calls), cache.consumed
    )
    cache.repaired += _exchanges(cache._slice(cache.consumed, last), origin, images, cache.used_ids)
    cache.consumed = last
    open_end = cache._slice(last, len(messages))
    repaired = cache.repaired + _exchanges(open_end, origin, images, set(cache.used_ids))
    if not repaired or repaired[0].role != "user":
        repaired.insert(0, user_message("(The conversation begins here.)"))
    if repaired[-1].role == "assistant":
        repaired.append(user_message("Continue."))
    return repaired


def _exchanges(
    messages: Sequence[Message], origin: str, images: bool, used_ids: set[str]
) -> list[Message]:
    repaired: list[Message] = []
    waiting: list[tuple[str, ToolCall]] = []  # The id as stored, and the call as sent.
    results: dict[str, Message] = {}
    deferred: list[Message] = []

    def close_exchange() -> None:
        for _, call in waiting:
            repaired.append(results.get(call.id) or tool_message(call, INTERRUPTED, is_error=True))
        repaired.extend(deferred)
        for collection in (waiting, results, deferred):
            collection.clear()

    for message in messages:
        parts = _usable_parts(message, origin, images)
        if message.role == "user":
            deferred.append(_with_parts(message, parts or [Text("(empty message)")]))
        elif message.role == "tool":
            for stored_id, call in waiting:
                if stored_id == message.call_id and call.id not in results:
                    if not any(isinstance(part, Text) for part in parts):
                        parts.insert(0, Text("(an image)" if parts else "(no output)"))
                    result = _with_parts(message, parts)
                    if (result.call_id, result.tool_name) != (call.id, call.name):
                        result = result._replace(call_id=call.id, tool_name=call.name)
                    results[call.id] = result
                    break
        elif parts:
            close_exchange()
            for index, part in enumerate(parts):
                if isinstance(part, ToolCall):
                    parts[index] = legal = _valid_call(part, used_ids)
                    waiting.append((part.id, legal))
            repaired.append(_with_parts(message, parts))
    close_exchange()
    return repaired


def _usable_parts(message: Message, origin: str, images: bool) -> list[Part]:
    foreign = message.origin != origin
    parts: list[Part] = []
    for part in message.parts:
        if isinstance(part, Image):
            parts.append(part if images else Text(NO_IMAGES))
            continue
        if foreign and isinstance(part, Thinking):
            continue
        if foreign and part.vendor:
            part = replace(part, vendor=None)
        if not isinstance(part, Text) or part.vendor or (part.text and not part.text.isspace()):
            parts.append(part)
    if all(isinstance(part, Text | Thinking) for part in parts) and not message.text.strip():
        return []
    while parts and isinstance(parts[-1], Thinking):  # Vendors refuse thinking that led to nothing.
        parts.pop()
    return parts


def _with_parts(message: Message, parts: Sequence[Part]) -> Message:
    return message if message.parts == tuple(parts) else message._replace(parts=tuple(parts))


def _valid_call(call: ToolCall, used_ids: set[str]) -> ToolCall:
    call_id = stem = _INVALID_CHARACTERS.sub("_", call.id)[:_MAX_ID_LENGTH] or "call"
    number = len(used_ids)
    while call_id in used_ids:
        call_id = f"{stem[: _MAX_ID_LENGTH - 10]}_{number}"
        number += 1
    used_ids.add(call_id)
    name = _INVALID_CHARACTERS.sub("_", call.name)[:64] or "unnamed"
    return call if (call_id, name) == (call.id, call.name) else replace(call, id=call_id, name=name)
