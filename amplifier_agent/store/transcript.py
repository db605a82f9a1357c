"""Messages as JSON, in the shape of `transcript.jsonl`, which Microsoft's engine also writes."""

from contextlib import suppress
from decimal import Decimal
from typing import Any

from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Image, Message, Part, Text, Thinking, ToolCall, Usage
from amplifier_agent.store.jsonl import read_jsonl

TRANSCRIPT = "transcript.jsonl"
SUPERSEDED = "superseded.jsonl"  # The messages that a client of `serve` dropped from its history.


def read_transcript(folder: str) -> tuple[list[Message], int]:
    """The messages, and the number of damaged lines. Needs no lock."""
    messages, damaged = [], 0
    with suppress(FileNotFoundError):
        for record in read_jsonl(f"{folder}/{TRANSCRIPT}"):
            try:
                messages.append(decode_message(record))
            except ValueError:
                damaged += 1
    return messages, damaged


def encode_message(message: Message) -> Json:
    record: Json = {"role": message.role}
    if message.role == "tool":
        record |= {"name": message.tool_name, "tool_call_id": message.call_id}
    if message.role != "assistant" and message.parts == (Text(message.text),):
        record["content"] = message.text
    else:
        record["content"] = [_encode_part(part) for part in message.parts]
    metadata = {
        "timestamp": message.timestamp or None,
        "is_error": message.is_error or None,
        "origin": message.origin or None,
        "usage": encode_usage(message.usage) if message.usage else None,
        "duration_ms": message.duration_ms,
    }
    return record | {"metadata": {key: v for key, v in metadata.items() if v is not None}}


def decode_message(record: Any) -> Message:
    """Raises `ValueError` for a record that is no message."""
    try:
        content, metadata = record.get("content"), record.get("metadata") or {}
        blocks = [content] if isinstance(content, str) else content or []
        parts = [part for block in blocks if (part := _decode_part(block))]
        if "tool_calls" in record and not any(isinstance(part, ToolCall) for part in parts):
            parts += map(_decode_call, record["tool_calls"] or ())
        role = record["role"]
        return Message(
            role if role in ("assistant", "tool") else "user",
            tuple(parts),
            str(record.get("tool_call_id") or ""),
            str(record.get("name") or ""),
            bool(metadata.get("is_error")),
            str(metadata.get("origin") or ""),
            decode_usage(metadata["usage"])
            if "origin" in metadata and "usage" in metadata
            else None,
            metadata.get("duration_ms"),
            str(metadata.get("timestamp") or ""),
        )
    except (LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise ValueError("not a message") from error


def encode_usage(usage: Usage) -> Json:
    return usage._asdict() | {"cost": usage.cost_text}


def decode_usage(record: Json) -> Usage:
    cost = None if record["cost"] is None else Decimal(record["cost"])
    return Usage(
        record["input"], record["output"], record["cache_read"], record["cache_write"], cost
    )


def _encode_part(part: Part) -> Json:
    block: Json
    if isinstance(part, Image):
        source = {"type": "base64", "media_type": part.media_type, "data": part.data}
        return {"type": "image", "source": source}
    if isinstance(part, Text):
        block = {"type": "text", "text": part.text}
    elif isinstance(part, Thinking):
        block = {"type": "thinking", "thinking": part.text}
    else:
        block = {"type": "tool_call", "id": part.id, "name": part.name, "input": part.arguments}
        if part.problem:
            block["problem"] = part.problem
    return block | {"vendor": part.vendor} if part.vendor else block


def _decode_part(block: Any) -> Part | None:
    if isinstance(block, str):
        return Text(block)
    match block.get("type"):
        case "text":
            return Text(str(block["text"]), block.get("vendor"))
        case "thinking":
            return Thinking(str(block.get("thinking") or ""), block.get("vendor"))
        case "tool_call" | "tool_use":
            return _decode_call(block)
        case "image" if "data" in block["source"]:
            return Image(block["source"]["media_type"], block["source"]["data"])
    return None


def _decode_call(block: Json) -> ToolCall:
    arguments = block.get("input") or block.get("arguments")
    return ToolCall(
        str(block.get("id") or ""),
        str(block.get("name") or block.get("tool") or ""),
        arguments if isinstance(arguments, dict) else {},
        block.get("problem", ""),
        block.get("vendor"),
    )
