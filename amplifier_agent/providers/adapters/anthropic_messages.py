"""Anthropic's Messages API."""

import re

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.events import TextDelta, ThinkingDelta
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Image, Message, Part, Text, Thinking, ToolCall, Usage
from amplifier_agent.providers.adapter import (
    ApiAdapter,
    ModelInfo,
    Prompt,
    encode_groups,
    token_count,
    tool_call,
)
from amplifier_agent.providers.catalog import CatalogEntry, find_model
from amplifier_agent.providers.client import HttpRequest, OnDelta, ReplyReader, Stop
from amplifier_agent.providers.errors import ProviderError, error_from_event, unfinished_reply
from amplifier_agent.providers.options import invalid

_SMALL_WINDOW = 200_000
_EFFORT = ("reasoning_effort", "effort")
# For models that take a budget of thinking tokens in place of an effort.
_BUDGETS = {"low": 4096, "medium": 16_000, "high": 32_000, "xhigh": 48_000, "max": 55_000}


def _describe_model(model: str) -> CatalogEntry:
    """The catalog's entry, else a guess from the generation in the name."""
    if (known := find_model("anthropic", model.replace(".", "-"))).output:
        return known
    found = re.search(r"claude-(?:[a-z]+-)?(\d)(?:[-.](\d)(?!\d))?", model)
    generation = (int(found[1]), int(found[2] or 0)) if found else (0, 0)
    if generation >= (4, 7):
        return CatalogEntry(1_000_000, 128_000, None, "adaptive", generation >= (5, 0), xhigh=True)
    if generation >= (4, 6):
        return CatalogEntry(1_000_000, 128_000, None, "budget_or_adaptive")
    return CatalogEntry(_SMALL_WINDOW, 64_000 if generation >= (4, 5) else 32_000, None, "budget")


class AnthropicMessagesAdapter(ApiAdapter):
    def configure(self) -> None:
        options = self.options
        model = _describe_model(self.endpoint.model)
        self._thinking_was_chosen = bool(options.text("extended_thinking", *_EFFORT))
        self.settings = self._model_settings(model)
        self.default_window = max(model.base_price_window, _SMALL_WINDOW)
        if options.flag("enable_1m_context"):
            self.default_window = max(model.window, 1_000_000)
        self._message_cache_control: Json = {}
        self._prefix_cache_control: Json = {}
        if options.flag("enable_prompt_caching", True):
            self._message_cache_control = self._prefix_cache_control = {
                "cache_control": {"type": "ephemeral"}
            }
            if options.flag("cache_stable_region_ttl_1h"):
                self._prefix_cache_control = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}

    def _model_settings(self, model: CatalogEntry) -> Json:
        options, ceiling = self.options, model.output
        settings: Json = {"max_tokens": options.integer("max_tokens") or ceiling}
        effort = options.text(*_EFFORT).lower()
        if effort not in ("", "none", *_BUDGETS):
            raise invalid("effort", f"one of {', '.join(_BUDGETS)}")
        wants_budget = options.text("thinking_type") == "enabled"
        adaptive = model.thinking == "adaptive" or (
            model.thinking == "budget_or_adaptive" and not wants_budget
        )
        if adaptive and effort in _BUDGETS:
            level = "high" if effort == "xhigh" and not model.xhigh else effort
            settings["output_config"] = {"effort": level}
        # A model that thinks by default hides it, and its notes between calls, unless asked.
        thinks = effort in _BUDGETS or (model.thinks_by_default and not effort)
        if not options.flag("extended_thinking", thinks):
            if model.thinking != "adaptive":  # Those models refuse it.
                temperature = options.number("temperature")
                settings["temperature"] = 0.7 if temperature is None else temperature
        elif adaptive:
            settings["thinking"] = {"type": "adaptive", "display": "summarized"}
        else:
            usual = _BUDGETS.get(effort) or _BUDGETS["medium"]
            budget = max(options.integer("thinking_budget_tokens") or usual, 1024)
            room = budget + (options.integer("thinking_budget_buffer") or 8192)
            settings["max_tokens"] = max(settings["max_tokens"], min(room, ceiling), 2048)
            budget = min(budget, settings["max_tokens"] - 1024)
            settings["thinking"] = {"type": "enabled", "budget_tokens": budget}
        return settings

    @property
    def root(self) -> str:
        return f"{self.endpoint.base_url.removesuffix('/v1')}/v1"

    def headers(self) -> dict[str, str]:
        headers = self._key_headers()
        headers["anthropic-version"] = "2023-06-01"
        if betas := self.options.words("beta_headers"):
            headers["anthropic-beta"] = ",".join(betas)
        return headers

    def _key_headers(self) -> dict[str, str]:
        """Anthropic takes an API key in its own header, and gateways often a bearer token."""
        endpoint = self.endpoint
        as_key, as_token = {"x-api-key": endpoint.key}, super().headers()
        if not (endpoint.key_command and endpoint.credential.variable.startswith("ANTHROPIC")):
            return as_key if endpoint.credential.variable == "ANTHROPIC_API_KEY" else as_token
        if endpoint.key.startswith("sk-ant-"):
            return as_token if endpoint.key.startswith("sk-ant-oat") else as_key
        return as_key | as_token

    def build_request(self, prompt: Prompt) -> HttpRequest:
        messages = encode_groups(prompt, self._message)
        # One breakpoint writes the newest exchange to the cache; the other finds the last write.
        for message in [m for m in messages[-4:] if m["role"] == "user"][-2:]:
            message["content"][-1] |= self._message_cache_control
        body: Json = {"model": self.endpoint.model, **self.settings, "stream": self.streaming}
        body["system"] = [{"type": "text", "text": prompt.system, **self._prefix_cache_control}]
        if prompt.tools:
            body["tools"] = [
                {"name": name, "description": description, "input_schema": parameters}
                for name, description, parameters in prompt.tools
            ]
            body["tools"][-1] |= self._prefix_cache_control
        body["messages"] = messages
        return HttpRequest(f"{self.root}/messages", self.headers(), body)

    def _message(self, group: list[Message]) -> Json:
        results: list[Json] = []
        content: list[Json] = []
        for message in group:
            blocks = [block for part in message.parts if (block := self._block(part))]
            if message.role != "tool":
                content += blocks
                continue
            result: Json = {
                "type": "tool_result",
                "tool_use_id": message.call_id,
                "content": blocks,
            }
            if message.is_error:  # It may hold only text, so its images follow the results.
                result |= {"content": [b for b in blocks if b["type"] == "text"], "is_error": True}
                content += [block for block in blocks if block["type"] != "text"]
            results.append(result)
        role = "assistant" if group[0].role == "assistant" else "user"
        return {"role": role, "content": results + content}

    def _block(self, part: Part) -> Json | None:
        if isinstance(part, Text):
            return {"type": "text", "text": part.text}
        if isinstance(part, ToolCall):
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
        if isinstance(part, Image):
            source = {"type": "base64", "media_type": part.media_type, "data": part.data}
            return {"type": "image", "source": source}
        if not part.vendor:
            return None
        if "data" in part.vendor:
            return {"type": "redacted_thinking", **part.vendor}
        return {"type": "thinking", "thinking": part.text, **part.vendor}

    def reader(self, on_delta: OnDelta) -> ReplyReader:
        return _MessagesReader(on_delta)

    def adapt(self, failure: ProviderError) -> bool:
        if not failure.is_bad_request or failure.refuses_signatures:
            return False
        ours = ["temperature"] if self._thinking_was_chosen else ["temperature", "thinking"]
        for key in ours:
            if key in self.settings and failure.mentions(key):
                del self.settings[key]
                return True
        ceiling = re.search(r"max_tokens: \d+ > (\d+)", failure.message)
        if ceiling and int(ceiling[1]) < self.settings["max_tokens"]:
            self.settings["max_tokens"] = int(ceiling[1])
            return True
        return False

    def models(self, cancel: CancelToken) -> list[ModelInfo]:
        entries = self.fetch_pages(
            cancel,
            "data",
            {"limit": 1000},
            "after_id",
            lambda page: page.get("has_more") and page["last_id"],
        )
        return [_info(entry) for entry in entries if entry.get("lifecycle") != "retired"]


def _info(entry: Json) -> ModelInfo:
    stated = entry.get("capabilities") or {}
    optional = {"vision": stated.get("image_input"), "thinking": stated.get("thinking")}
    supported = [name for name, about in optional.items() if about and about.get("supported")]
    return ModelInfo(
        entry["id"],
        entry.get("display_name") or entry["id"],
        token_count(entry, "max_input_tokens") or None,
        token_count(entry, "max_tokens") or None,
        ("tools", "streaming", *supported),
    )


_STOPS: dict[str, Stop] = {
    "end_turn": "done",
    "tool_use": "calls",
    "stop_sequence": "done",
    "stop": "done",
    "max_tokens": "length",
    "pause_turn": "length",
    "refusal": "refused",
}


class _Block:
    """A content block, and the pieces that its fields arrive in."""

    def __init__(self, start: Json) -> None:
        self.start = start
        self.pieces: dict[str, list[str]] = {}

    def field(self, name: str) -> str:
        return (self.start.get(name) or "") + "".join(self.pieces.get(name, ()))

    def part(self) -> Part | None:
        match self.start.get("type"):
            case "text":
                return Text(self.field("text"))
            case "thinking":
                signature = self.field("signature")
                vendor = {"signature": signature} if signature else None
                return Thinking(self.field("thinking"), vendor)
            case "redacted_thinking":
                return Thinking("", {"data": self.field("data")})
            case "tool_use":
                arguments = self.field("partial_json") or self.start.get("input")
                return tool_call(self.start.get("id"), self.start.get("name"), arguments)
        return None


class _MessagesReader(ReplyReader):
    def __init__(self, on_delta: OnDelta) -> None:
        super().__init__(on_delta)
        self._blocks: dict[int, _Block] = {}
        self._counts: Json = {}

    def feed(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                self._count(event["message"])
            case "content_block_start":
                self._open(event["index"], event["content_block"])
            case "content_block_delta":
                self._extend(self._blocks[event["index"]], event["delta"])
            case "message_delta":
                self._count(event)
                self._stopped(event["delta"])
            case "message_stop":
                self.stop, self.ended = self.stop or "done", True
            case "message":
                for index, block in enumerate(event["content"]):
                    self._open(index, block)
                self._count(event)
                self._stopped({**event, "stop_reason": event.get("stop_reason") or "end_turn"})
            case kind if kind == "error" or event.get("error"):
                raise error_from_event(event)

    def _open(self, index: int, start: Json) -> None:
        self._blocks[index] = _Block(start)
        self._emit_deltas(start)

    def _extend(self, block: _Block, delta: Json) -> None:
        for name in ("text", "thinking", "signature", "partial_json"):
            if delta.get(name):
                block.pieces.setdefault(name, []).append(delta[name])
        self._emit_deltas(delta)

    def _emit_deltas(self, fields: Json) -> None:
        if fields.get("text"):
            self.on_delta(TextDelta(fields["text"]))
        if fields.get("thinking"):
            self.on_delta(ThinkingDelta(fields["thinking"]))

    def _stopped(self, fields: Json) -> None:
        if reason := fields.get("stop_reason"):
            if reason not in _STOPS:
                raise unfinished_reply(reason)
            self.stop = _STOPS[reason]
        if details := fields.get("stop_details"):
            self.refusal = ": ".join(filter(None, map(details.get, ("category", "explanation"))))

    def _count(self, holder: Json) -> None:
        """Counts are running totals, and each event gives only some of them."""
        if usage := holder.get("usage"):
            self._counts |= {name: value for name, value in usage.items() if value}
            read = token_count(self._counts, "cache_read_input_tokens")
            written = token_count(self._counts, "cache_creation_input_tokens")
            total = token_count(self._counts, "input_tokens") + read + written
            self.usage = Usage(total, token_count(self._counts, "output_tokens"), read, written)
            by_lifetime = self._counts.get("cache_creation")
            self.cache_write_1h = token_count(by_lifetime, "ephemeral_1h_input_tokens")

    def parts(self) -> list[Part]:
        return [part for block in self._blocks.values() if (part := block.part())]


ADAPTER = AnthropicMessagesAdapter
