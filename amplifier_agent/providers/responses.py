"""OpenAI's Responses wire. The whole history is sent each time; the server need keep nothing."""

import re
import zlib

from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.messages import Image, Message, Part, Text, Thinking, ToolCall
from amplifier_agent.providers.adapter import (
    ApiAdapter,
    HttpRequest,
    OnDelta,
    Prompt,
    Reader,
    encode_runs,
    present,
)
from amplifier_agent.providers.errors import ProviderError
from amplifier_agent.providers.responses_reader import ResponsesReader

_REASONING_MODEL = re.compile(r"gpt-([5-9]|oss)|^o\d|codex|^latest$")
# Our own additions, and the words by which a server refuses each.
_REFUSABLE = {
    "include": ("include", "encrypted content is not supported"),
    "prompt_cache_key": ("prompt_cache_key",),
    "truncation": ("truncation",),
    "reasoning": ("reasoning",),
}


class ResponsesWire(ApiAdapter):
    def configure(self) -> None:
        options = self.options
        self.settings = present(
            max_output_tokens=options.integer("max_output_tokens", "max_tokens") or None,
            temperature=options.number("temperature"),
            reasoning=self._reasoning() or None,
            truncation=options.text("truncation") or None,
            store=options.flag("enable_state"),
            include=["reasoning.encrypted_content"],
            prompt_cache_key=options.text("prompt_cache_key"),  # If empty, `call` makes one.
            prompt_cache_retention=options.text("prompt_cache_retention") or None,
            safety_identifier=options.text("safety_identifier") or None,
        )
        if re.match(r"gpt-[5-9]|latest$", self.endpoint.model):
            # Beyond this, every token of the request costs double.
            self.usual_window = 1_000_000 if options.flag("enable_long_context") else 272_000

    def _reasoning(self) -> Json:
        options = self.options
        if isinstance(given := options.value("reasoning"), dict):
            reasoning = dict(given)
        else:
            effort = options.text("reasoning_effort", "effort", "reasoning").lower()
            reasoning = {"effort": effort} if effort else {}
        reasons = reasoning or _REASONING_MODEL.search(self.endpoint.model)
        if reasons and reasoning.get("effort") != "none":
            reasoning.setdefault("summary", options.text("reasoning_summary") or "detailed")
        return reasoning

    def call(self, prompt: Prompt) -> HttpRequest:
        body: Json = {"model": self.endpoint.model, **self.settings, "stream": self.streaming}
        if body.get("prompt_cache_key") == "":  # Requests that start alike go to the same cache.
            body["prompt_cache_key"] = f"{zlib.crc32(dumps(prompt.system).encode()):08x}"
        body["instructions"] = prompt.system
        if prompt.tools:
            body["tools"] = [
                {"type": "function", **tool._asdict(), "strict": False} for tool in prompt.tools
            ]
        body["input"] = [item for items in encode_runs(prompt, self._run) for item in items]
        return HttpRequest(f"{self.root}/responses", self.headers(), body)

    def _run(self, run: list[Message]) -> list[Json]:
        return [item for message in run for item in self._items(message)]

    def _items(self, message: Message) -> list[Json]:
        if message.role == "assistant":
            return _reply([p for p in message.parts if not isinstance(p, Thinking) or p.vendor])
        content = [_content(part) for part in message.parts if isinstance(part, Text | Image)]
        if message.role == "user":
            return [{"type": "message", "role": "user", "content": content}]
        output = content if message.images else message.text
        return [{"type": "function_call_output", "call_id": message.call_id, "output": output}]

    def reader(self, on_delta: OnDelta) -> Reader:
        return ResponsesReader(on_delta)

    def adapt(self, failure: ProviderError) -> bool:
        if not failure.is_about_request:
            return False
        reasoning = self.settings.get("reasoning", {})
        if "summary" in reasoning and failure.mentions("reasoning.summary", "reasoning summaries"):
            self.settings["reasoning"] = {k: v for k, v in reasoning.items() if k != "summary"}
            return True
        for key, words in _REFUSABLE.items():
            chosen = key in self.options.given or (key == "reasoning" and "effort" in reasoning)
            if key in self.settings and not chosen and failure.mentions(*words):
                del self.settings[key]
                return True
        return False


def _content(part: Text | Image) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    return {"type": "input_image", "image_url": part.url, "detail": "auto"}


def _reply(parts: list[Part]) -> list[Json]:
    """The server checks items that have ids: reasoning and what followed it go back together."""
    keep_ids = any(isinstance(part, Thinking) for part in parts)
    items: list[Json] = []
    for part in parts:
        if isinstance(part, Image):
            continue
        vendor = {k: v for k, v in (part.vendor or {}).items() if keep_ids or k != "id"}
        if isinstance(part, Thinking):
            items.append(vendor)
        elif isinstance(part, ToolCall):
            call = {"call_id": part.id, "name": part.name, "arguments": dumps(part.arguments)}
            items.append({"type": "function_call", **call, **vendor})
        elif "id" in vendor:
            content = [{"type": "output_text", "text": part.text, "annotations": []}]
            whole = {"content": content, "status": "completed", **vendor}
            items.append({"type": "message", "role": "assistant", **whole})
        else:
            items.append({"type": "message", "role": "assistant", "content": part.text, **vendor})
    return items


WIRE = ResponsesWire
