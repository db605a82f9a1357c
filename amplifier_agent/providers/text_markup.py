"""Thinking and tool calls that a model wrote into its text, and its server did not parse."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from amplifier_agent.core.events import TextDelta, ThinkingDelta
from amplifier_agent.core.frozen import replace
from amplifier_agent.core.jsonio import loads
from amplifier_agent.core.messages import Part, Text, Thinking, ToolSpec
from amplifier_agent.providers.client import OnDelta

_OPEN, _CLOSE = "<think>", "</think>"
_CODE = r"(?s)```.*?```|`[^`\n]*`"
_FENCE = r"\A```\w*\n|\n```\Z"
# As the chat templates of Qwen, GLM, Llama, Mistral, DeepSeek, Kimi and Claude write a call.
_CALL_MARKUP = (
    r"<tool_call>\s*(?:[{<]|[\w.-]+\s*<)|<function=[\w.-]+>|<\|python_tag\|>|\[TOOL_CALLS\]"
    r"|<\uff5ctool\u2581calls\u2581begin|<\|tool_calls?_(?:section_)?begin|<invoke name="
)


def has_text_tool_call(text: str, tools: Sequence[ToolSpec]) -> bool:
    """Markup that is quoted as code does not count, unless it is the whole reply."""
    if not tools or not any(bracket in text for bracket in "<[{"):
        return False
    whole = re.sub(_FENCE, "", text.strip()).strip()
    if re.match(_CALL_MARKUP, whole) or re.search(_CALL_MARKUP, re.sub(_CODE, "", text)):
        return True
    with suppress(ValueError, LookupError, TypeError):
        call = loads(whole)
        arguments = call["arguments" if "arguments" in call else "parameters"]
        names_tool = any(tool.name == call["name"] for tool in tools)
        return names_tool and "description" not in call and isinstance(arguments, dict | str)
    return False


def split_think_tags(parts: Sequence[Part]) -> list[Part]:
    """Turn a `<think>` block that opens the reply into thinking."""
    for index, part in enumerate(parts):
        if isinstance(part, Text):
            start = part.text.lstrip()
            thought, _, answer = start.removeprefix(_OPEN).partition(_CLOSE)
            if not start.startswith(_OPEN):
                break
            rest = [replace(part, text=answer.lstrip())] if answer.strip() else []
            return [*parts[:index], Thinking(thought.strip()), *rest, *parts[index + 1 :]]
    return list(parts)


class ThinkTagStream:
    """The same for the deltas of one reply. A tag may be split over several of them."""

    def __init__(self, on_delta: OnDelta) -> None:
        self._on_delta = on_delta
        self._state: Literal["start", "thinking", "closed", "answer"] = "start"
        self._pending = ""
        self.ended_in_thinking = False

    def __call__(self, delta: TextDelta | ThinkingDelta) -> None:
        if self._state == "answer" or isinstance(delta, ThinkingDelta):
            self._on_delta(delta)
            return
        self._pending += delta.text
        if self._state == "start":
            start = self._pending.lstrip()
            if start.startswith(_OPEN):
                self._state, self._pending = "thinking", start.removeprefix(_OPEN)
            elif not _OPEN.startswith(start):
                self.flush()
        if self._state == "thinking":
            thought, closed, self._pending = self._pending.partition(_CLOSE)
            if closed:
                self._state = "closed"
            else:
                thought, self._pending = thought[: -len(_CLOSE)], thought[-len(_CLOSE) :]
            if thought:
                self._on_delta(ThinkingDelta(thought))
        if self._state == "closed":
            self._pending = self._pending.lstrip()
            if self._pending:
                self.flush()

    def flush(self) -> None:
        self.ended_in_thinking = self._state == "thinking"
        if self._pending:
            kind = ThinkingDelta if self._state == "thinking" else TextDelta
            self._on_delta(kind(self._pending))
        self._state, self._pending = "answer", ""
