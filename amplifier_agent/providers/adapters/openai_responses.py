"""OpenAI's Responses API. The whole history is sent each time, so the server stores nothing."""

import re
import zlib
from typing import Any

from amplifier_agent.core.events import TextDelta, ThinkingDelta
from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.messages import Image, Message, Part, Text, Thinking, ToolCall
from amplifier_agent.providers.adapter import (
    ApiAdapter,
    Prompt,
    encode_groups,
    openai_usage,
    tool_call,
    without_none,
)
from amplifier_agent.providers.catalog import CatalogEntry, find_model, version_of
from amplifier_agent.providers.client import HttpRequest, OnDelta, ReplyReader
from amplifier_agent.providers.errors import ProviderError, error_from_event, unfinished_reply

_REASONING_MODEL = re.compile(r"gpt-([5-9]|oss)|^o\d|codex|^latest$")
# Settings that we add by default, and how a server's error names each.
_OPTIONAL_SETTINGS = {
    "include": ("include", "encrypted content is not supported"),
    "prompt_cache_key": ("prompt_cache_key",),
    "truncation": ("truncation",),
    "reasoning": ("reasoning",),
}


class ResponsesAdapter(ApiAdapter):
    def configure(self) -> None:
        options = self.options
        model = find_model("openai", self.endpoint.model)
        limit = self.output_limit(model.output, "max_output_tokens", "max_tokens")
        self.settings = without_none(
            max_output_tokens=limit or None,
            temperature=options.number("temperature"),
            reasoning=self._reasoning(model) or None,
            truncation=options.text("truncation") or None,
            store=options.flag("enable_state"),
            include=["reasoning.encrypted_content"],
            prompt_cache_key=options.text("prompt_cache_key"),  # If empty, one is derived.
            prompt_cache_retention=options.text("prompt_cache_retention") or None,
            safety_identifier=options.text("safety_identifier") or None,
        )
        long = options.flag("enable_long_context")  # Then a long prompt costs double.
        if model.window:
            self.default_window = model.window if long else model.base_price_window
        elif re.match(r"gpt-[5-9]|latest$", self.endpoint.model):
            self.default_window = 1_000_000 if long else 272_000

    def _reasoning(self, model: CatalogEntry) -> Json:
        options = self.options
        if isinstance(given := options.value("reasoning"), dict):
            reasoning = dict(given)
        else:
            effort = options.text("reasoning_effort", "effort", "reasoning").lower()
            reasoning = {"effort": effort} if effort else {}
        reasons = reasoning or model.thinking or _REASONING_MODEL.search(self.endpoint.model)
        if reasons and reasoning.get("effort") != "none":
            reasoning.setdefault("summary", options.text("reasoning_summary") or "detailed")
        return reasoning

    def build_request(self, prompt: Prompt) -> HttpRequest:
        body: Json = {"model": self.endpoint.model, **self.settings, "stream": self.streaming}
        if body.get("prompt_cache_key") == "":  # Requests that start alike go to the same cache.
            body["prompt_cache_key"] = f"{zlib.crc32(dumps(prompt.system).encode()):08x}"
        items: list[Json] = []
        if self.endpoint.model.startswith("gpt-") and version_of(self.endpoint.model) >= [6, 2]:
            # These put `instructions` after the input, where it is never cached.
            content = [_content(Text(prompt.system))]
            items.append({"type": "message", "role": "developer", "content": content})
        else:
            body["instructions"] = prompt.system
        if prompt.tools:
            body["tools"] = [
                {"type": "function", **tool._asdict(), "strict": False} for tool in prompt.tools
            ]
        body["input"] = items + [i for group in encode_groups(prompt, self._group) for i in group]
        return HttpRequest(f"{self.root}/responses", self.headers(), body)

    def _group(self, group: list[Message]) -> list[Json]:
        return [item for message in group for item in self._items(message)]

    def _items(self, message: Message) -> list[Json]:
        if message.role == "assistant":
            return _reply([p for p in message.parts if not isinstance(p, Thinking) or p.vendor])
        content = [_content(part) for part in message.parts if isinstance(part, Text | Image)]
        if message.role == "user":
            return [{"type": "message", "role": "user", "content": content}]
        output = content if message.images else message.text
        return [{"type": "function_call_output", "call_id": message.call_id, "output": output}]

    def reader(self, on_delta: OnDelta) -> ReplyReader:
        return _ResponsesReader(on_delta)

    def adapt(self, failure: ProviderError) -> bool:
        if not failure.is_bad_request:
            return False
        reasoning = self.settings.get("reasoning", {})
        if "summary" in reasoning and failure.mentions("reasoning.summary", "reasoning summaries"):
            self.settings["reasoning"] = {k: v for k, v in reasoning.items() if k != "summary"}
            return True
        for key, words in _OPTIONAL_SETTINGS.items():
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


_ITEM_OF_DELTA = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.function_call_arguments.delta": "function_call",
}


class _Item:
    def __init__(self, fields: Json) -> None:
        self.fields = fields
        self.pieces: list[str] = []
        self.is_done = False

    @property
    def text(self) -> str:
        """As the finished item states it, else as it was streamed."""
        blocks = self.fields.get("summary") or self.fields.get("content") or ()
        joint = "\n\n" if self.fields["type"] == "reasoning" else ""
        stated = joint.join(block.get("text") or block.get("refusal") or "" for block in blocks)
        return stated or "".join(self.pieces)

    def part(self) -> Part | None:
        fields = self.fields
        vendor = without_none(id=fields.get("id"), phase=fields.get("phase")) or None
        match fields["type"]:
            case "message" if self.text.strip():
                return Text(self.text, vendor)
            case "reasoning":
                # Without its content, the server would look for the item in a store.
                whole = self.is_done and (fields.get("encrypted_content") or fields.get("content"))
                return Thinking(
                    self.text, {"summary": [], **without_none(**fields)} if whole else None
                )
            case "function_call":
                arguments = fields.get("arguments") or "".join(self.pieces)
                return tool_call(fields.get("call_id"), fields.get("name"), arguments, vendor)
        return None


class _ResponsesReader(ReplyReader):
    """Builds the reply from its item events, since the final event may have no output."""

    def __init__(self, on_delta: OnDelta) -> None:
        super().__init__(on_delta)
        self._items: list[_Item] = []
        self._by_position: dict[tuple[str, Any], _Item] = {}

    def feed(self, event: Json) -> None:
        match kind := event.get("type"):
            case _ if kind in _ITEM_OF_DELTA:
                self._extend(self._find(_ITEM_OF_DELTA[kind], event), event["delta"])
            case "response.output_item.added":
                self._open(event["item"], _position(event["item"]["type"], event))
            case "response.output_item.done":
                self._close(self._find(event["item"]["type"], event), event["item"])
            case "response.reasoning_summary_part.added" if event.get("summary_index"):
                self._extend(self._find("reasoning", event), "\n\n")
            case "response.completed" | "response.incomplete" | "response.failed":
                self._finish({"status": kind.partition(".")[2], **event["response"]})
            case None if "output" in event:
                self._finish(event)
            case _ if kind == "error" or event.get("error"):
                raise error_from_event(event)

    def _open(self, fields: Json, place: tuple[str, Any]) -> _Item:
        self._items.append(item := _Item(fields))
        self._by_position[place] = self._by_position[place[0], None] = item
        return item

    def _find(self, kind: str, event: Json) -> _Item:
        place = _position(kind, event)
        item = self._by_position.get(place) or self._by_position.get((kind, None))
        return item if item and not item.is_done else self._open({"type": kind}, place)

    def _extend(self, item: _Item, piece: str) -> None:
        item.pieces.append(piece)
        if piece and item.fields["type"] == "message":
            self.on_delta(TextDelta(piece))
        elif piece and item.fields["type"] == "reasoning":
            self.on_delta(ThinkingDelta(piece))

    def _close(self, item: _Item, fields: Json) -> None:
        item.fields, item.is_done = {**item.fields, **fields}, True
        if not item.pieces and fields["type"] in ("message", "reasoning"):
            self._extend(item, item.text)

    def _finish(self, response: Json) -> None:
        if usage := response.get("usage"):
            self.usage = openai_usage(usage, "input_tokens", "output_tokens")
        if response.get("error") or response.get("status") in ("failed", "cancelled"):
            raise error_from_event({"error": response.get("error") or "the response failed"})
        if response.get("status") not in (None, "completed", "incomplete"):
            raise unfinished_reply(response["status"])
        # Azure may give the encrypted reasoning only here.
        final = {fields.get("id"): fields for fields in response.get("output") or ()}
        for item in self._items:
            if content := final.get(item.fields.get("id"), {}).get("encrypted_content"):
                item.fields["encrypted_content"] = item.fields.get("encrypted_content") or content
        if not self._items:
            for fields in response.get("output") or ():
                self._close(self._open(fields, (fields["type"], None)), fields)
        self.stop, self.ended = "done", True
        if response.get("status") == "incomplete":
            reason = (response.get("incomplete_details") or {}).get("reason")
            self.stop = "refused" if reason == "content_filter" else "length"

    def parts(self) -> list[Part]:
        return [part for item in self._items if (part := item.part())]


def _position(kind: str, event: Json) -> tuple[str, Any]:
    """Servers give an index, an id or both. Copilot changes the id; Ollama repeats the index."""
    item = event.get("item") or {}
    name = event.get("item_id") or item.get("id") or item.get("call_id")
    return kind, event.get("output_index", name)


ADAPTER = ResponsesAdapter
