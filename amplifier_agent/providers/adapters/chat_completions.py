"""OpenAI's Chat Completions API, and the variations of it that other servers implement."""

from typing import Any

from amplifier_agent.core.events import TextDelta, ThinkingDelta
from amplifier_agent.core.jsonio import Json, dumps, loads
from amplifier_agent.core.messages import Image, Message, Part, Text, Thinking, ToolCall
from amplifier_agent.providers.adapter import (
    ApiAdapter,
    Prompt,
    conversation_key,
    encode_groups,
    openai_usage,
    tool_call,
    without_none,
)
from amplifier_agent.providers.client import HttpRequest, OnDelta, ReplyReader, Stop
from amplifier_agent.providers.errors import ProviderError, error_from_event, unfinished_reply
from amplifier_agent.providers.history import ALWAYS_REASONING, NO_REASONING, Repairs

_TAKE_A_CACHE_KEY = ("api.openai.com", "api.mistral.ai")
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_OPTIONAL_SETTINGS = ("max_tokens", "temperature", "stream_options", "parallel_tool_calls")


class ChatCompletionsAdapter(ApiAdapter):
    def configure(self) -> None:
        options = self.options
        self.settings = without_none(
            max_tokens=options.integer("max_tokens"),
            temperature=options.number("temperature"),
            top_p=options.number("top_p"),
            seed=options.integer("seed"),
            stop=options.value("stop"),
            reasoning_effort=options.text("reasoning_effort", "effort") or None,
            parallel_tool_calls=options.flag("parallel_tool_calls", True),
            stream_options={"include_usage": True} if self.streaming else None,
        )
        # Through a gateway, Claude caches only what is marked.
        is_claude = self.endpoint.model.lstrip("~").startswith("anthropic/")
        self._marks_cache = options.flag("enable_prompt_caching", is_claude)

    def build_request(self, prompt: Prompt) -> HttpRequest:
        body: Json = {"model": self.endpoint.model, **self.settings, "stream": self.streaming}
        if prompt.tools:
            body["tools"] = [{"type": "function", "function": t._asdict()} for t in prompt.tools]
        else:
            body.pop("parallel_tool_calls", None)
        body["messages"] = [{"role": "system", "content": prompt.system}]
        repairs = prompt.cache.recipient.repairs if prompt.cache else frozenset()
        groups = encode_groups(prompt, lambda group: self._messages(group, repairs))
        if self._marks_cache:
            inputs = [group[-1] for group in groups[-4:] if group[-1]["role"] != "assistant"]
            for message in (body["messages"][0], *inputs[-2:]):
                _content_blocks(message)[-1]["cache_control"] = {"type": "ephemeral"}
        body["messages"] += [message for group in groups for message in group]
        headers, host = self.headers(), self.root.split("/")[2]
        if self._marks_cache or host == "openrouter.ai":
            headers["x-session-id"] = conversation_key(prompt)
        if host in _TAKE_A_CACHE_KEY:
            body["prompt_cache_key"] = conversation_key(prompt)
        return HttpRequest(f"{self.root}/chat/completions", headers, body)

    def _messages(self, group: list[Message], repairs: Repairs) -> list[Json]:
        if group[0].role == "assistant":
            return [_reply(group[0], repairs)]
        inputs = _inputs(group)
        if self._marks_cache:  # Marked or not, a message keeps one shape.
            for message in inputs:
                _content_blocks(message)
        return inputs

    def reader(self, on_delta: OnDelta) -> ReplyReader:
        return _ChatReader(on_delta)

    def adapt(self, failure: ProviderError) -> bool:
        """Drop a setting of ours that this server names in its refusal."""
        if not failure.is_bad_request:
            return False
        if self._marks_cache and failure.mentions("cache_control"):
            self._marks_cache = False
            return True
        if failure.mentions("max_completion_tokens") and "max_tokens" in self.settings:
            self.settings["max_completion_tokens"] = self.settings.pop("max_tokens")
            return True
        for key in _OPTIONAL_SETTINGS:
            if key in self.settings and key not in self.options.given and failure.mentions(key):
                del self.settings[key]
                return True
        return False


def _content_blocks(message: Json) -> list[Json]:
    """The message's content, which becomes a list if it was a string."""
    if isinstance(message["content"], str):
        message["content"] = [{"type": "text", "text": message["content"]}]
    return list(message["content"])


def _reply(message: Message, repairs: Repairs) -> Json:
    reply: Json = {"role": "assistant", "content": message.text or None}
    for part in message.parts:
        if isinstance(part, Thinking) and part.vendor and NO_REASONING not in repairs:
            if field := part.vendor.get("field"):
                reply[field] = part.text
            if details := part.vendor.get("details"):
                reply["reasoning_details"] = details
            if opaque := part.vendor.get("opaque"):
                reply["reasoning_opaque"] = opaque
        elif isinstance(part, ToolCall):
            function = {"name": part.name, "arguments": dumps(part.arguments)}
            call = {"id": part.id, "type": "function", "function": function, **(part.vendor or {})}
            reply.setdefault("tool_calls", []).append(call)
    if ALWAYS_REASONING in repairs:  # Some of these servers refuse an empty string too.
        reply.setdefault("reasoning_content", " ")
    return reply


def _inputs(group: list[Message]) -> list[Json]:
    """Tool results, then one user message: many chat templates refuse two in a row."""
    encoded: list[Json] = []
    texts: list[str] = []
    images: list[Image] = []
    for message in group:
        images += message.images
        if message.role == "user":
            texts.append(message.text)
            continue
        encoded.append({"role": "tool", "tool_call_id": message.call_id, "content": message.text})
        if message.images:  # Only a user's message can carry one.
            texts.append(f"The image from {message.tool_name}:")
    text = "\n\n".join(filter(None, texts))
    if images:
        image_parts = [{"type": "image_url", "image_url": {"url": image.url}} for image in images]
        caption = [{"type": "text", "text": text}] if text else []
        encoded.append({"role": "user", "content": [*caption, *image_parts]})
    elif text:
        encoded.append({"role": "user", "content": text})
    return encoded


# Any other reason, such as DeepSeek's `insufficient_system_resource`, is a failure.
_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("stop", "end", "end_turn", "eos", "eos_token", "stop_sequence"), "done"),
    **dict.fromkeys(("tool_calls", "tool_call", "tool_use", "function_call"), "calls"),
    **dict.fromkeys(("complete", "completed", "normal", "finished"), "done"),
    **dict.fromkeys(("length", "max_tokens"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "sensitive", "recitation"), "refused"),
}


class _PartialCall:
    def __init__(self) -> None:
        self.id = ""
        self.name = ""
        self.pieces: list[str] = []
        self.vendor: Json | None = None

    def is_complete(self) -> bool:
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
        return not (begins_another and self.is_complete())


class _ChatReader(ReplyReader):
    def __init__(self, on_delta: OnDelta) -> None:
        super().__init__(on_delta)
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._thinking_vendor: Json = {}
        self._calls: list[_PartialCall] = []
        self._by_index: dict[Any, _PartialCall] = {}

    def feed(self, event: Json) -> None:
        if event.get("error") or event.get("object") == "error":
            raise error_from_event(event)
        if usage := event.get("usage"):
            self.usage = openai_usage(usage, "prompt_tokens", "completion_tokens")
        for choice in event.get("choices") or ():
            whole = None if choice.get("delta") else choice.get("message")
            self._add(choice.get("delta") or whole or {})
            if choice.get("error"):
                raise error_from_event(choice)
            if reason := (choice.get("finish_reason") or ("stop" if whole else "")).lower():
                if reason not in _STOPS:
                    raise unfinished_reply(reason)
                self.stop = _STOPS[reason]
        # Some servers never say `[DONE]`.
        self.ended = bool(self.stop and usage and not event.get("choices"))

    def done(self) -> None:
        self.stop, self.ended = self.stop or "done", True

    def _add(self, delta: Json) -> None:
        field = next(filter(delta.get, _REASONING_FIELDS), "")
        if isinstance(thought := delta.get(field), str) and thought:
            self._thinking.append(thought)
            self._thinking_vendor["field"] = field
            self.on_delta(ThinkingDelta(thought))
        if opaque := delta.get("reasoning_opaque"):  # Copilot's signature for Gemini.
            self._thinking_vendor["opaque"] = opaque
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        text = delta.get("content") or delta.get("refusal")
        if isinstance(text, list):
            text = "".join(piece.get("text") or "" for piece in text)
        if text:
            self._text.append(text)
            self.on_delta(TextDelta(text))
        for fragment in delta.get("tool_calls") or ():
            self._add_fragment(fragment)

    def _add_detail(self, detail: Json) -> None:
        """Streamed pieces of one reasoning block go back as one, with its signature."""
        details = self._thinking_vendor.setdefault("details", [])
        key = "summary" if "summary" in detail else "text"
        last = details[-1] if details else {}
        if key in last and all(last.get(k) == detail.get(k) for k in ("type", "index")):
            joined = (last[key] or "") + (detail.get(key) or "")
            last.update({k: v for k, v in detail.items() if v}, **{key: joined})
        else:
            details.append(dict(detail))

    def _add_fragment(self, fragment: Json) -> None:
        """`index` may be missing or the same for all, so ids and names are compared too."""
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


ADAPTER = ChatCompletionsAdapter
