"""Reading a reply of the Chat Completions wire."""

from typing import Any

from amplifier_agent.core.events import TextDelta, ThinkingDelta
from amplifier_agent.core.jsonio import Json, dumps, loads
from amplifier_agent.core.messages import Part, Text, Thinking
from amplifier_agent.providers.adapter import (
    OnDelta,
    Reader,
    Stop,
    openai_usage,
    tool_call,
)
from amplifier_agent.providers.errors import ProviderError, failure_in_stream

_STOPS: dict[str, Stop] = {"length": "length", "content_filter": "refused"}


class _PartialCall:
    def __init__(self) -> None:
        self.id = ""
        self.name = ""
        self.pieces: list[str] = []
        self.vendor: Json | None = None

    def is_whole(self) -> bool:
        try:
            return (
                self.pieces[-1].rstrip().endswith("}") and loads("".join(self.pieces)) is not None
            )
        except (IndexError, ValueError):
            return False

    def is_continued_by(self, call_id: str, name: str, arguments: str) -> bool:
        if call_id and self.id and call_id != self.id:
            return not name  # Some servers make up a fresh id for every fragment.
        if name and self.name and name != self.name:
            return False
        begins_another = arguments.lstrip().startswith("{") or (name and not call_id)
        return not (begins_another and self.is_whole())


class ChatReader(Reader):
    def __init__(self, on_delta: OnDelta) -> None:
        super().__init__(on_delta)
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._thinking_vendor: Json = {}
        self._calls: list[_PartialCall] = []
        self._by_index: dict[Any, _PartialCall] = {}

    def feed(self, event: Json) -> None:
        if event.get("error") or event.get("object") == "error":
            raise failure_in_stream(event)
        if usage := event.get("usage"):
            self.usage = openai_usage(usage, "prompt_tokens", "completion_tokens")
        for choice in event.get("choices") or ():
            whole = None if choice.get("delta") else choice.get("message")
            self._take(choice.get("delta") or whole or {})
            reason = choice.get("finish_reason")
            if reason == "error":
                raise ProviderError(500, "the reply ended in an error")
            if reason or whole:
                self.stop = _STOPS.get(reason, "done")
        # Some servers never say `[DONE]`.
        self.ended = bool(self.stop and usage and not event.get("choices"))

    def done(self) -> None:
        self.stop, self.ended = self.stop or "done", True

    def _take(self, delta: Json) -> None:
        field = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        if isinstance(thought := delta.get(field), str) and thought:
            self._thinking.append(thought)
            self._thinking_vendor["field"] = field
            self.on_delta(ThinkingDelta(thought))
        for detail in delta.get("reasoning_details") or ():
            self._take_detail(detail)
        text = delta.get("content") or delta.get("refusal")
        if isinstance(text, list):
            text = "".join(piece.get("text") or "" for piece in text)
        if text:
            self._text.append(text)
            self.on_delta(TextDelta(text))
        for fragment in delta.get("tool_calls") or ():
            self._take_fragment(fragment)

    def _take_detail(self, detail: Json) -> None:
        """Streamed pieces of one reasoning block go back as one, with its signature."""
        details = self._thinking_vendor.setdefault("details", [])
        key = "summary" if "summary" in detail else "text"
        last = details[-1] if details else {}
        if key in last and all(last.get(k) == detail.get(k) for k in ("type", "index")):
            joined = (last[key] or "") + (detail.get(key) or "")
            last.update({k: v for k, v in detail.items() if v}, **{key: joined})
        else:
            details.append(dict(detail))

    def _take_fragment(self, fragment: Json) -> None:
        """`index` may be missing or the same for all, so ids and names have a say too."""
        function = fragment.get("function") or {}
        call_id, name = str(fragment.get("id") or ""), function.get("name") or ""
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else dumps(arguments)
        index = fragment.get("index")
        call = self._by_index.get(index)
        if call_id and (call or not name) and call_id != (call and call.id):
            call = next((known for known in self._calls if known.id == call_id), call)
        if call is None and not (name or call_id) and self._calls:
            call = self._calls[-1]
        if call is None or not call.is_continued_by(call_id, name, arguments):
            self._calls.append(call := _PartialCall())
        self._by_index[index] = call
        call.id, call.name = call.id or call_id, call.name or name
        if arguments:
            call.pieces.append(arguments)
        if extra := fragment.get("extra_content"):
            call.vendor = {"extra_content": extra}

    def parts(self) -> list[Part]:
        parts: list[Part] = []
        if self._thinking_vendor:
            parts.append(Thinking("".join(self._thinking), self._thinking_vendor))
        if self._text:
            parts.append(Text("".join(self._text)))
        calls = [call for call in self._calls if call.name or call.pieces]
        return parts + [tool_call(c.id, c.name, "".join(c.pieces), c.vendor) for c in calls]
