"""Reading a reply of the Messages wire."""

from amplifier_agent.core.events import TextDelta, ThinkingDelta
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Part, Text, Thinking, Usage
from amplifier_agent.providers.adapter import (
    OnDelta,
    Reader,
    Stop,
    count,
    tool_call,
)
from amplifier_agent.providers.errors import ProviderError, failure_in_stream

_STOPS: dict[str, Stop] = {"max_tokens": "length", "refusal": "refused"}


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


class MessagesReader(Reader):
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
            raise ProviderError(400, "the reply ran into the end of the context window")
        if reason == "schema_enforcement_failed":
            raise ProviderError(500, f"the reply ended with {reason}")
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
            by_lifetime = self._counts.get("cache_creation")
            self.cached_for_an_hour = count(by_lifetime, "ephemeral_1h_input_tokens")

    def parts(self) -> list[Part]:
        return [part for block in self._blocks.values() if (part := block.part())]
