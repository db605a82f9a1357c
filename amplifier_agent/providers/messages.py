"""Anthropic's Messages wire."""

import re

from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Image, Message, Part, Text, ToolCall
from amplifier_agent.providers.adapter import (
    ApiAdapter,
    HttpRequest,
    ModelInfo,
    OnDelta,
    Prompt,
    Reader,
    count,
    encode_runs,
)
from amplifier_agent.providers.errors import ProviderError
from amplifier_agent.providers.messages_reader import MessagesReader
from amplifier_agent.providers.options import invalid

_EFFORT = ("reasoning_effort", "effort")
# For models that take a budget of thinking tokens in place of an effort.
_BUDGETS = {"low": 4096, "medium": 16_000, "high": 32_000, "xhigh": 48_000, "max": 55_000}


def _generation(model: str) -> tuple[int, int]:
    """(4, 5) for claude-opus-4-5 and its dated forms; (0, 0) for other vendors' models."""
    found = re.search(r"claude-(?:[a-z]+-)?(\d)(?:[-.](\d)(?!\d))?", model)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


class MessagesWire(ApiAdapter):
    def configure(self) -> None:
        options = self.options
        self._generation = _generation(self.endpoint.model)
        self._thinking_was_chosen = bool(options.text("extended_thinking", *_EFFORT))
        self.settings = self._model_settings()
        self.usual_window = 1_000_000 if options.flag("enable_1m_context") else 200_000
        self._recent_mark: Json = {}
        self._stable_mark: Json = {}
        if options.flag("enable_prompt_caching", True):
            self._recent_mark = self._stable_mark = {"cache_control": {"type": "ephemeral"}}
            if options.flag("cache_stable_region_ttl_1h"):
                self._stable_mark = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}

    def _model_settings(self) -> Json:
        options, generation = self.options, self._generation
        ceiling = 128_000 if generation >= (4, 6) else 64_000 if generation >= (4, 5) else 32_000
        settings: Json = {"max_tokens": options.integer("max_tokens") or ceiling}
        effort = options.text(*_EFFORT).lower()
        if effort not in ("", "none", *_BUDGETS):
            raise invalid("effort", f"one of {', '.join(_BUDGETS)}")
        wants_budget = options.text("thinking_type") == "enabled"  # From 4.7 on, none takes one.
        adaptive = generation >= ((4, 7) if wants_budget else (4, 6))
        if adaptive and effort in _BUDGETS:
            settings["output_config"] = {"effort": effort}
        # From 5 on they think anyway, and unless asked hide it, with their notes between calls.
        thinks = effort in _BUDGETS or (generation >= (5, 0) and not effort)
        if not options.flag("extended_thinking", thinks):
            if generation < (4, 7):  # Later models refuse it.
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
        is_key = self.endpoint.access.variable == "ANTHROPIC_API_KEY"  # Gateways take a token.
        headers = {"x-api-key": self.endpoint.key} if is_key else super().headers()
        headers["anthropic-version"] = "2023-06-01"
        if betas := self.options.words("beta_headers"):
            headers["anthropic-beta"] = ",".join(betas)
        return headers

    def call(self, prompt: Prompt) -> HttpRequest:
        messages = encode_runs(prompt, self._message)
        # One mark writes the newest exchange to the cache; the one before it finds the last write.
        for message in [m for m in messages[-4:] if m["role"] == "user"][-2:]:
            message["content"][-1] |= self._recent_mark
        body: Json = {"model": self.endpoint.model, **self.settings, "stream": self.streaming}
        body["system"] = [{"type": "text", "text": prompt.system, **self._stable_mark}]
        if prompt.tools:
            body["tools"] = [
                {"name": name, "description": description, "input_schema": parameters}
                for name, description, parameters in prompt.tools
            ]
            body["tools"][-1] |= self._stable_mark
        body["messages"] = messages
        return HttpRequest(f"{self.root}/messages", self.headers(), body)

    def _message(self, run: list[Message]) -> Json:
        content: list[Json] = []
        for message in run:
            blocks = [block for part in message.parts if (block := self._block(part))]
            if message.role == "tool":
                result = {"type": "tool_result", "tool_use_id": message.call_id, "content": blocks}
                blocks = [{**result, "is_error": True} if message.is_error else result]
            content += blocks
        return {"role": "assistant" if run[0].role == "assistant" else "user", "content": content}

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

    def reader(self, on_delta: OnDelta) -> Reader:
        return MessagesReader(on_delta)

    def adapt(self, failure: ProviderError) -> bool:
        if not failure.is_about_request or failure.refuses_signatures:
            return False
        ours = ["temperature"] if self._thinking_was_chosen else ["temperature", "thinking"]
        for key in ours:
            if key in self.settings and failure.mentions(key):
                del self.settings[key]
                return True
        ceiling = re.search(r"max_tokens: \d+ > (\d+)", failure.words)
        if ceiling and int(ceiling[1]) < self.settings["max_tokens"]:
            self.settings["max_tokens"] = int(ceiling[1])
            return True
        return False

    def models(self) -> list[ModelInfo]:
        entries = self.fetch_pages(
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
        count(entry, "max_input_tokens") or None,
        count(entry, "max_tokens") or None,
        ("tools", "streaming", *supported),
    )


WIRE = MessagesWire
