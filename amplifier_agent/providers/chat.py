"""The Chat Completions wire, as OpenAI defined it and as other servers bend it."""

from typing import Any

from amplifier_agent.core.events import TextDelta, ThinkingDelta
from amplifier_agent.core.jsonio import Json, dumps, loads
from amplifier_agent.core.messages import Image, Message, Part, Text, Thinking, ToolCall, Usage
from amplifier_agent.providers.endpoint import Endpoint
from amplifier_agent.providers.failures import Failure, failure_in_stream
from amplifier_agent.providers.wire import (
    Call,
    OnDelta,
    Prompt,
    Reader,
    Stop,
    Wire,
    count,
    encode_runs,
    tool_call,
)

_STOPS: dict[str, Stop] = {"length": "length", "content_filter": "refused"}
_REFUSABLE = ("max_tokens", "temperature", "stream_options", "parallel_tool_calls")


class ChatWire(Wire):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        options = self.options
        settings = {
            "max_tokens": options.integer("max_tokens"),
            "temperature": options.number("temperature"),
            "top_p": options.number("top_p"),
            "seed": options.integer("seed"),
            "stop": options.value("stop"),
            "reasoning_effort": options.text("reasoning_effort", "effort") or None,
            "parallel_tool_calls": options.flag("parallel_tool_calls", True),
            "stream_options": {"include_usage": True} if self.streaming else None,
        }
        self._settings = {key: value for key, value in settings.items() if value is not None}

    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.endpoint.key or 'not-needed'}"}

    def call(self, prompt: Prompt) -> Call:
        body: Json = {"model": self.endpoint.model, **self._settings, "stream": self.streaming}
        if prompt.tools:
            body["tools"] = [{"type": "function", "function": t._asdict()} for t in prompt.tools]
        else:
            body.pop("parallel_tool_calls", None)
        body["messages"] = [{"role": "system", "content": prompt.system}]
        for messages in encode_runs(prompt, _messages):
            body["messages"] += messages
        return Call(f"{self.endpoint.base_url}/chat/completions", self.headers(), body)

    def reader(self, on_delta: OnDelta) -> Reader:
        return _Reader(on_delta)

    def adapt(self, failure: Failure) -> bool:
        """Drop a setting of ours that this server names in its refusal."""
        if failure.status not in (400, 422) or failure.overflow:
            return False
        if failure.mentions("max_completion_tokens") and "max_tokens" in self._settings:
            self._settings["max_completion_tokens"] = self._settings.pop("max_tokens")
            return True
        for key in _REFUSABLE:
            if key in self._settings and key not in self.options.given and failure.mentions(key):
                del self._settings[key]
                return True
        return False


def _messages(run: list[Message]) -> list[Json]:
    return [_reply(run[0])] if run[0].role == "assistant" else _inputs(run)


def _reply(message: Message) -> Json:
    reply: Json = {"role": "assistant", "content": message.text or None}
    for part in message.parts:
        if isinstance(part, Thinking) and part.vendor:
            if field := part.vendor.get("field"):
                reply[field] = part.text
            if details := part.vendor.get("details"):
                reply["reasoning_details"] = details
        elif isinstance(part, ToolCall):
            function = {"name": part.name, "arguments": dumps(part.arguments)}
            call = {"id": part.id, "type": "function", "function": function, **(part.vendor or {})}
            reply.setdefault("tool_calls", []).append(call)
    return reply


def _inputs(run: list[Message]) -> list[Json]:
    """Tool results, then one user message: many chat templates refuse two in a row."""
    encoded: list[Json] = []
    texts: list[str] = []
    images: list[Image] = []
    for message in run:
        images += message.images
        if message.role == "user":
            texts.append(message.text)
            continue
        text = message.text or "(an image)"
        encoded.append({"role": "tool", "tool_call_id": message.call_id, "content": text})
        if message.images:  # Only a user's message can carry one.
            texts.append(f"The image from {message.tool_name}:")
    text = "\n\n".join(filter(None, texts))
    if images:
        pictures = [{"type": "image_url", "image_url": {"url": image.url}} for image in images]
        caption = [{"type": "text", "text": text}] if text else []
        encoded.append({"role": "user", "content": [*caption, *pictures]})
    elif text:
        encoded.append({"role": "user", "content": text})
    return encoded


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


class _Reader(Reader):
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
            details = usage.get("prompt_tokens_details")
            self.usage = Usage(
                count(usage, "prompt_tokens"),
                count(usage, "completion_tokens"),
                count(details, "cached_tokens"),
                count(details, "cache_write_tokens"),
            )
        for choice in event.get("choices") or ():
            whole = None if choice.get("delta") else choice.get("message")
            self._take(choice.get("delta") or whole or {})
            reason = choice.get("finish_reason")
            if reason == "error":
                raise Failure(500, "the reply ended in an error")
            if reason or whole:
                self.stop = _STOPS.get(reason, "done")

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


WIRE = ChatWire
