"""Anthropic's Messages wire."""

import re

from amplifier_agent.core.events import TextDelta, ThinkingDelta
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Image, Message, Part, Text, Thinking, ToolCall, Usage
from amplifier_agent.providers.endpoint import Endpoint
from amplifier_agent.providers.failures import Failure, failure_in_stream
from amplifier_agent.providers.options import invalid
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

# For models that take a budget of thinking tokens in place of an effort.
_BUDGETS = {"low": 4096, "medium": 16_000, "high": 32_000, "xhigh": 48_000, "max": 55_000}
_STOPS: dict[str, Stop] = {"max_tokens": "length", "refusal": "refused"}


def _generation(model: str) -> tuple[int, int]:
    """(4, 5) for claude-opus-4-5 and its dated forms; (0, 0) for other vendors' models."""
    found = re.search(r"claude-(?:[a-z]+-)?(\d)(?:[-.](\d)(?!\d))?", model)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


class MessagesWire(Wire):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._generation = _generation(endpoint.model)
        self._settings = self._model_settings()
        self._send_thinking = True
        self._cache_mark: Json = {}
        if self.options.flag("enable_prompt_caching", True):
            self._cache_mark = {"cache_control": {"type": "ephemeral"}}

    @property
    def context_window(self) -> int:
        usual = 1_000_000 if self.options.flag("enable_1m_context") else 200_000
        return self.options.integer("context_window") or usual

    def _model_settings(self) -> Json:
        options, generation = self.options, self._generation
        ceiling = 128_000 if generation >= (4, 6) else 64_000 if generation >= (4, 5) else 32_000
        settings: Json = {"max_tokens": options.integer("max_tokens") or ceiling}
        effort = options.text("reasoning_effort", "effort").lower()
        if effort not in ("", "none", *_BUDGETS):
            raise invalid("effort", f"one of {', '.join(_BUDGETS)}")
        adaptive = generation >= (4, 6) and options.text("thinking_type") != "enabled"
        if adaptive and effort in _BUDGETS:
            settings["output_config"] = {"effort": effort}
        if not options.flag("extended_thinking", effort in _BUDGETS):
            if generation < (4, 7):  # Later models refuse it.
                temperature = options.number("temperature")
                settings["temperature"] = 0.7 if temperature is None else temperature
        elif adaptive:
            settings["thinking"] = {"type": "adaptive", "display": "summarized"}
        else:
            budget = max(options.integer("thinking_budget_tokens") or _BUDGETS.get(effort, 0), 1024)
            room = budget + (options.integer("thinking_budget_buffer") or 8192)
            settings["max_tokens"] = max(settings["max_tokens"], min(room, ceiling), 2048)
            budget = min(budget, settings["max_tokens"] - 1024)
            settings["thinking"] = {"type": "enabled", "budget_tokens": budget}
        return settings

    def headers(self) -> dict[str, str]:
        headers = {"x-api-key": self.endpoint.key, "anthropic-version": "2023-06-01"}
        if betas := self.options.words("beta_headers"):
            headers["anthropic-beta"] = ",".join(betas)
        return headers

    def call(self, prompt: Prompt) -> Call:
        messages = encode_runs(prompt, self._message)
        # One mark writes the newest exchange to the cache; the one before it finds the last write.
        for message in [m for m in messages[-4:] if m["role"] == "user"][-2:]:
            message["content"][-1] |= self._cache_mark
        body: Json = {"model": self.endpoint.model, **self._settings, "stream": self.streaming}
        body["system"] = [{"type": "text", "text": prompt.system, **self._cache_mark}]
        if prompt.tools:
            body["tools"] = [
                {"name": name, "description": description, "input_schema": parameters}
                for name, description, parameters in prompt.tools
            ]
            body["tools"][-1] |= self._cache_mark
        body["messages"] = messages
        return Call(
            f"{self.endpoint.base_url.removesuffix('/v1')}/v1/messages", self.headers(), body
        )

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
        if not (self._send_thinking and part.vendor):
            return None
        if "data" in part.vendor:
            return {"type": "redacted_thinking", **part.vendor}
        return {"type": "thinking", "thinking": part.text, **part.vendor}

    def reader(self, on_delta: OnDelta) -> Reader:
        return _Reader(on_delta)

    def adapt(self, failure: Failure) -> bool:
        if failure.status != 400:
            return False
        # Signatures cover the history before them, which compaction rewrites.
        if self._send_thinking and failure.mentions("different conversation", "signature"):
            self._send_thinking = False
            return True
        if failure.mentions("temperature") and "temperature" in self._settings:
            del self._settings["temperature"]
            return True
        ceiling = re.search(r"max_tokens: \d+ > (\d+)", failure.words)
        if ceiling and int(ceiling[1]) < self._settings["max_tokens"]:
            self._settings["max_tokens"] = int(ceiling[1])
            return True
        return False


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


class _Reader(Reader):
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
                self._stopped(event["delta"].get("stop_reason"))
            case "message_stop":
                self.stop, self.ended = self.stop or "done", True
            case "message":
                for index, block in enumerate(event["content"]):
                    self._open(index, block)
                self._count(event)
                self._stopped(event.get("stop_reason") or "end_turn")
            case kind if kind == "error" or event.get("error"):
                raise failure_in_stream(event)

    def _open(self, index: int, start: Json) -> None:
        self._blocks[index] = _Block(start)
        self._announce(start)

    def _extend(self, block: _Block, delta: Json) -> None:
        for name in ("text", "thinking", "signature", "partial_json"):
            if delta.get(name):
                block.pieces.setdefault(name, []).append(delta[name])
        self._announce(delta)

    def _announce(self, fields: Json) -> None:
        if fields.get("text"):
            self.on_delta(TextDelta(fields["text"]))
        if fields.get("thinking"):
            self.on_delta(ThinkingDelta(fields["thinking"]))

    def _stopped(self, reason: str | None) -> None:
        if reason == "model_context_window_exceeded":
            raise Failure(400, "the reply ran into the end of the context window")
        if reason:
            self.stop = _STOPS.get(reason, "done")

    def _count(self, holder: Json) -> None:
        """Counts are running totals, and each event gives only some of them."""
        if usage := holder.get("usage"):
            self._counts |= {name: value for name, value in usage.items() if value}
            read = count(self._counts, "cache_read_input_tokens")
            written = count(self._counts, "cache_creation_input_tokens")
            total = count(self._counts, "input_tokens") + read + written
            self.usage = Usage(total, count(self._counts, "output_tokens"), read, written)

    def parts(self) -> list[Part]:
        return [part for block in self._blocks.values() if (part := block.part())]


WIRE = MessagesWire
