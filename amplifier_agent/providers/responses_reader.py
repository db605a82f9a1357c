"""Reading a reply of the Responses wire.

The reply is built from its item events, since the final event may come with no output.
"""

from typing import Any

from amplifier_agent.core.events import TextDelta, ThinkingDelta
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Part, Text, Thinking
from amplifier_agent.providers.adapter import OnDelta, Reader, openai_usage, present, tool_call
from amplifier_agent.providers.errors import failure_in_stream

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
        vendor = present(id=fields.get("id"), phase=fields.get("phase")) or None
        match fields["type"]:
            case "message" if self.text.strip():
                return Text(self.text, vendor)
            case "reasoning":
                # Without its content, the server would look for the item in a store.
                whole = self.is_done and (fields.get("encrypted_content") or fields.get("content"))
                return Thinking(self.text, {"summary": [], **present(**fields)} if whole else None)
            case "function_call":
                arguments = fields.get("arguments") or "".join(self.pieces)
                return tool_call(fields.get("call_id"), fields.get("name"), arguments, vendor)
        return None


class ResponsesReader(Reader):
    def __init__(self, on_delta: OnDelta) -> None:
        super().__init__(on_delta)
        self._items: list[_Item] = []
        self._by_place: dict[tuple[str, Any], _Item] = {}

    def feed(self, event: Json) -> None:
        match kind := event.get("type"):
            case _ if kind in _ITEM_OF_DELTA:
                self._extend(self._find(_ITEM_OF_DELTA[kind], event), event["delta"])
            case "response.output_item.added":
                self._open(event["item"], _place(event["item"]["type"], event))
            case "response.output_item.done":
                self._close(self._find(event["item"]["type"], event), event["item"])
            case "response.reasoning_summary_part.added" if event.get("summary_index"):
                self._extend(self._find("reasoning", event), "\n\n")
            case "response.completed" | "response.incomplete" | "response.failed":
                self._finish({"status": kind.partition(".")[2], **event["response"]})
            case None if "output" in event:
                self._finish(event)
            case _ if kind == "error" or event.get("error"):
                raise failure_in_stream(event)

    def _open(self, fields: Json, place: tuple[str, Any]) -> _Item:
        self._items.append(item := _Item(fields))
        self._by_place[place] = self._by_place[place[0], None] = item
        return item

    def _find(self, kind: str, event: Json) -> _Item:
        place = _place(kind, event)
        item = self._by_place.get(place) or self._by_place.get((kind, None))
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
            raise failure_in_stream({"error": response.get("error") or "the response failed"})
        if not self._items:
            for fields in response.get("output") or ():
                self._close(self._open(fields, (fields["type"], None)), fields)
        self.stop, self.ended = "done", True
        if response.get("status") == "incomplete":
            reason = (response.get("incomplete_details") or {}).get("reason")
            self.stop = "refused" if reason == "content_filter" else "length"

    def parts(self) -> list[Part]:
        return [part for item in self._items if (part := item.part())]


def _place(kind: str, event: Json) -> tuple[str, Any]:
    """Servers give an index, an id or both. Copilot changes the id; Ollama repeats the index."""
    item = event.get("item") or {}
    name = event.get("item_id") or item.get("id") or item.get("call_id")
    return kind, event.get("output_index", name)
