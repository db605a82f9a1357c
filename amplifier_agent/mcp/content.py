"""Converting what a server returns into a tool result."""

from binascii import a2b_base64
from collections.abc import Iterable

from amplifier_agent.core.images import to_image
from amplifier_agent.core.jsonio import Json, dumps_readable
from amplifier_agent.core.messages import Image
from amplifier_agent.mcp.protocol import as_object, as_text, objects
from amplifier_agent.tools.base import ToolResult

MAX_IMAGES = 10


def tool_result(result: Json) -> ToolResult:
    blocks = objects(result.get("content"))
    parts = [_part(block) for block in blocks]
    # A server should repeat its structured result as text, so it is not sent twice.
    if result.get("structuredContent") is not None and not any(b.get("text") for b in blocks):
        parts.append(dumps_readable(result["structuredContent"]))
    return _joined(parts)._replace(is_error=result.get("isError") is True)


def resource_result(result: Json) -> ToolResult:
    return _joined(map(_resource, objects(result.get("contents"))))


def prompt_result(result: Json) -> ToolResult:
    parts: list[str | Image] = []
    for message in objects(result.get("messages")):
        parts += [f"[{message.get('role')}]", _part(as_object(message.get("content")))]
    return _joined(parts)


def _joined(parts: Iterable[str | Image]) -> ToolResult:
    lines: list[str] = []
    images: list[Image] = []
    for part in parts:
        if isinstance(part, str):
            lines.append(part)
        elif len(images) < MAX_IMAGES:
            images.append(part)
            lines.append(f"[Image {len(images)}]")
        else:
            lines.append(f"[An image was left out: the limit is {MAX_IMAGES}]")
    return ToolResult("\n".join(lines).rstrip() or "(no output)", images=tuple(images))


def _part(block: Json) -> str | Image:
    match block.get("type"):
        case "text":
            return as_text(block.get("text"))
        case "image":
            return _binary(block, "data")
        case "resource":
            return _resource(as_object(block.get("resource")))
        case "resource_link":
            return f"[Resource {block.get('name')}: {block.get('uri')}]"
        case kind:
            return f"[Content of type {kind} was left out]"


def _resource(contents: Json) -> str | Image:
    return as_text(contents["text"]) if "text" in contents else _binary(contents, "blob")


def _binary(block: Json, key: str) -> str | Image:
    kind = as_text(block.get("mimeType")) or "unknown"
    try:
        data = a2b_base64(as_text(block.get(key)))
        return data.decode(errors="replace") if kind.startswith("text/") else to_image(data)
    except ValueError as error:
        return f"[Data of type {kind} was left out: {error}]"
