"""From a client's `messages` to a conversation. The provider repairs what is broken in it."""

import re
from binascii import a2b_base64
from collections.abc import Iterator
from typing import NamedTuple

from amplifier_agent.bundle.skills import Skills, parse_marker
from amplifier_agent.core.images import to_image
from amplifier_agent.core.messages import Image, Message, Text, ToolCall, user_message
from amplifier_agent.core.validation import format_path
from amplifier_agent.providers.adapter import tool_call
from amplifier_agent.server.errors import invalid
from amplifier_agent.server.fields import JsonFields
from amplifier_agent.server.reasoning import ReasoningCache

_MODE_MARKER = re.compile(r"\[amplifier-agent:mode=([^\[\]\n]*)\]")
_INSTRUCTIONS = "These instructions hold for the whole conversation:\n\n"


class ClientConversation(NamedTuple):
    history: list[Message]
    prompt: Message | None
    mode: str | None


def read_conversation(
    body: JsonFields, skills: Skills, reasoning: ReasoningCache
) -> ClientConversation:
    if not (entries := list(body.each("messages"))):
        raise body.must_be("messages", "a list of at least one message")
    history, instructions = [], []
    for entry in entries:
        if entry.get("role", str) in ("system", "developer"):
            instructions.append(_content(entry, is_newest=False).text)
        else:
            history.append(_message(entry, is_newest=entry is entries[-1]))
    history[1:] = map(reasoning.restore, history, history[1:])
    prompt = history.pop() if history and history[-1].role == "user" else None
    history = [_expand_skill(message, skills) for message in history]
    text = "\n\n".join(instructions)
    modes = [name.strip() for name in _MODE_MARKER.findall(text)]
    # As a user message, so that a client cannot override our system prompt.
    if text := _MODE_MARKER.sub("", text).strip():
        history.insert(0, user_message(_INSTRUCTIONS + text))
    return ClientConversation(history, prompt, modes[-1] if modes else None)


def _message(entry: JsonFields, is_newest: bool) -> Message:
    content = _content(entry, is_newest)
    match entry.get("role", str):
        case "user":
            return content
        case "assistant":
            text_parts = [Text(content.text)] if content.text else []
            return Message("assistant", (*text_parts, *map(_call, entry.each("tool_calls"))))
        case "tool":
            call_id, name = entry.get("tool_call_id", str), entry.get("name", str)
            return Message("tool", content.parts, call_id, name)
    raise entry.must_be("role", "system, developer, user, assistant or tool")


def _call(entry: JsonFields) -> ToolCall:
    function = entry.inner("function")
    arguments = function.values.get("arguments")
    return tool_call(entry.get("id", str), function.get("name", str), arguments)


def _content(entry: JsonFields, is_newest: bool) -> Message:
    content = entry.values.get("content")
    if isinstance(content, str | None):
        return user_message(content or "")
    if not isinstance(content, list):
        raise entry.must_be("content", "a string or a list of parts")
    parts = list(_parts(entry, is_newest))
    text = "\n".join(part for part in parts if isinstance(part, str))
    return user_message(text, *(part for part in parts if isinstance(part, Image)))


def _parts(entry: JsonFields, is_newest: bool) -> Iterator[str | Image]:
    for part in entry.each("content"):
        kind = part.get("type", str) or "text"
        if kind in ("text", "refusal"):
            yield part.get(kind, str)
        elif kind != "image_url":
            yield f"[A part of type {kind} was left out.]"
        else:
            try:
                yield _image(part)
            except ValueError as error:
                # Clients resend a refused message, and it must not fail every later request.
                if is_newest:
                    raise invalid(
                        f"{format_path(part.path)}.image_url cannot be used: {error}."
                    ) from None
                yield f"[An image was left out: {error}.]"


def _image(part: JsonFields) -> str | Image:
    given = part.values.get("image_url")
    url = given if isinstance(given, str) else part.inner("image_url").get("url", str)
    if url.lower().startswith(("http://", "https://")):
        return f"[An image that was not fetched: {url}]"
    head, _, data = url.partition(",")
    if not re.fullmatch(r"data:.*;base64", head, re.IGNORECASE):
        raise ValueError("it is not a base64 data: URL")
    return to_image(a2b_base64(data))


def _expand_skill(message: Message, skills: Skills) -> Message:
    """The client remembers the marker, but what the model answered was the skill's body."""
    name, arguments = parse_marker(message.text) if message.role == "user" else ("", "")
    if name and (skill := skills.find(name)) and not skill.forks:
        return user_message(skill.instructions(arguments), *message.images)
    return message
