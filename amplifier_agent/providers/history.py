"""History repair: makes any stored conversation valid to send to any provider."""

import re
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from amplifier_agent.core.frozen import replace
from amplifier_agent.core.jsonio import Json, dumps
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
NO_TEXT = "[This was left out: the provider's content filter refused it.]"
NO_IMAGES = "[An image was left out: this model does not accept it.]"

# What one server needs beyond the repairs that all get: rules, and the results of the four
# functions below. These strings are stored in session logs, so they must not change.
Repairs = frozenset[str]
REPLY_AFTER_RESULTS = "reply_after_results"  # No user message directly after a tool's result.
SHORT_CALL_IDS = "short_call_ids"  # Nine letters and digits.
ALWAYS_REASONING = "always_reasoning"  # Every reply has `reasoning_content`.
NO_REASONING = "no_reasoning"  # No reply has it.

_INVALID_CHARACTERS = re.compile(r"[^A-Za-z0-9_-]")
_MAX_ID_LENGTH = 40  # OpenAI's limit, the lowest.


def without_image(image: Image) -> str:
    """Repairs name their target by its content, which compaction and forks do not move."""
    return f"image:{_checksum(image.data)}"


def without_text(message: Message) -> str:
    return f"text:{_checksum(message.text)}"


def without_signatures(reply: Message) -> str:
    return f"signatures:{_checksum(repr(([c.id for c in reply.calls], vendor_data(reply))))}"


def calls_as_text(reply: Message) -> str:
    return f"calls:{_checksum(dumps([[c.id, c.name, c.arguments] for c in reply.calls]))}"


def vendor_data(reply: Message) -> list[Json]:
    return [part.vendor for part in reply.parts if not isinstance(part, Image) and part.vendor]


def _checksum(text: str) -> str:
    data = text.encode(errors="replace")
    return f"{zlib.crc32(data):08x}{zlib.adler32(data):08x}"


class Recipient(NamedTuple):
    origin: str
    supports_images: bool = True
    repairs: Repairs = frozenset()


class HistoryCache:
    """Caches the repaired and encoded form of an append-only history between steps.

    `repairs` has what each origin has needed so far in this conversation, and is added to.
    """

    def __init__(self, repairs: dict[str, Repairs] | None = None) -> None:
        self.repairs = {} if repairs is None else repairs
        self.reset((), Recipient(""))

    def reset(self, source: Sequence[Message], recipient: Recipient) -> None:
        self.source = source
        self.recipient = recipient
        self.consumed = 0  # How many messages of the source are already in `repaired`.
        self.repaired: list[Message] = []
        self.used_ids: set[str] = set()
        self.encoded: list[Any] = []  # What an adapter made of the first `encoded_count` of those.
        self.encoded_count = 0


def repair(
    messages: Sequence[Message], recipient: Recipient, cache: HistoryCache | None = None
) -> list[Message]:
    """A history that starts and ends with the user, has nothing empty, and answers each call once.

    Only the origin of a reply gets its thinking and vendor data back. Adding messages never changes
    how the earlier exchanges come out, which prompt caches depend on.
    """
    cache = cache or HistoryCache()
    if cache.source is not messages or cache.recipient != recipient:
        cache.reset(messages, recipient)
    # The last exchange stays open, since results may still join it.
    newest = range(len(messages) - 1, cache.consumed, -1)
    last = next(
        (n for n in newest if messages[n].role == "assistant" and messages[n].calls), cache.consumed
    )
    _append_exchanges(cache.repaired, messages[cache.consumed : last], recipient, cache.used_ids)
    cache.consumed = last
    repaired = list(cache.repaired)
    _append_exchanges(repaired, messages[last:], recipient, set(cache.used_ids))
    _prompt_reply(repaired)
    return repaired


def _prompt_reply(repaired: list[Message]) -> None:
    """Several vendors refuse a reply that follows nothing, or another reply."""
    if not repaired:
        repaired.append(user_message("(The conversation begins here.)"))
    elif repaired[-1].role == "assistant":
        repaired.append(user_message("Continue."))


def _append_exchanges(
    repaired: list[Message], messages: Sequence[Message], recipient: Recipient, used_ids: set[str]
) -> None:
    repairs = recipient.repairs
    waiting: list[tuple[str, ToolCall]] = []  # The id as stored, and the call as sent.
    results: dict[str, Message] = {}
    deferred: list[Message] = []
    as_text = False

    def close_exchange() -> None:
        answers = [
            results.get(call.id) or tool_message(call, INTERRUPTED, is_error=True)
            for _, call in waiting
        ]
        if as_text:
            answers = [
                user_message(f"{a.tool_name} returned:\n{a.text}", *a.images) for a in answers
            ]
        elif answers and REPLY_AFTER_RESULTS in repairs:
            answers = _end_with_reply(answers, bool(deferred))
        repaired.extend([*answers, *deferred])
        for collection in (waiting, results, deferred):
            collection.clear()

    for message in messages:
        parts = _usable_parts(message, recipient)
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
            _prompt_reply(repaired)
            as_text = bool(repairs) and calls_as_text(message) in repairs
            for index, part in enumerate(parts):
                if isinstance(part, ToolCall):
                    call = _valid_call(part, used_ids, SHORT_CALL_IDS in repairs)
                    waiting.append((part.id, call))
                    parts[index] = _described(call) if as_text else call
            repaired.append(_with_parts(message, parts))
    close_exchange()


def _described(call: ToolCall) -> Text:
    return Text(f"\n(I called {call.name} with {dumps(call.arguments)}.)")


def _end_with_reply(results: list[Message], user_follows: bool) -> list[Message]:
    """Put a reply between the results and what the user sends, which includes their images."""
    images = [image for result in results for image in result.images]
    if not (images or user_follows):
        return results
    texts = [result._replace(parts=(Text(result.text),)) for result in results]
    shown = [user_message("The images from those results:", *images)] if images else []
    return [*texts, Message("assistant", (Text("(Results received.)"),)), *shown]


def _usable_parts(message: Message, recipient: Recipient) -> list[Part]:
    origin, supports_images, repairs = recipient
    if repairs and message.role != "assistant" and without_text(message) in repairs:
        return [Text(NO_TEXT)]
    foreign = message.origin != origin or bool(
        repairs and {without_signatures(message), calls_as_text(message)} & repairs
    )
    parts: list[Part] = []
    for part in message.parts:
        if isinstance(part, Image):
            is_sent = supports_images and not (repairs and without_image(part) in repairs)
            parts.append(part if is_sent else Text(NO_IMAGES))
            continue
        if foreign and isinstance(part, Thinking):
            continue
        if foreign and part.vendor:
            part = replace(part, vendor=None)
        if not isinstance(part, Text) or part.vendor or (part.text and not part.text.isspace()):
            parts.append(part)
    has_text = any(isinstance(part, Text) and part.text.strip() for part in parts)
    if all(isinstance(part, Text | Thinking) for part in parts) and not has_text:
        return []
    while parts and isinstance(parts[-1], Thinking):  # Vendors refuse thinking that led to nothing.
        parts.pop()
    return parts


def _with_parts(message: Message, parts: Sequence[Part]) -> Message:
    return message if message.parts == tuple(parts) else message._replace(parts=tuple(parts))


def _valid_call(call: ToolCall, used_ids: set[str], short_id: bool) -> ToolCall:
    call_id = stem = _INVALID_CHARACTERS.sub("_", call.id)[:_MAX_ID_LENGTH] or "call"
    number = len(used_ids)
    while call_id in used_ids or (short_id and not (len(call_id) == 9 and call_id.isalnum())):
        call_id = f"c{number:08}" if short_id else f"{stem[: _MAX_ID_LENGTH - 10]}_{number}"
        number += 1
    used_ids.add(call_id)
    name = _INVALID_CHARACTERS.sub("_", call.name)[:64] or "unnamed"
    return call if (call_id, name) == (call.id, call.name) else replace(call, id=call_id, name=name)
