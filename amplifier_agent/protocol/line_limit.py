"""Fitting events into short lines, for protocol 0.3.0.

Microsoft's Python SDK reads with asyncio's default limit, and stops at the first longer line.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.protocol.events import event_line

MAX_LINE_BYTES = 64 << 10  # With the line break.
_KEPT_CHARACTERS = 256  # Ids are no longer than this, so they stay whole.


def short_lines(kind: str, fields: Json) -> Iterator[str]:
    """A delta that is too long is split, and any other event is truncated."""
    line = event_line(kind, fields)
    if len(line) >= MAX_LINE_BYTES and kind.endswith("/delta") and len(fields["text"]) > 1000:
        middle = len(fields["text"]) // 2
        yield from short_lines(kind, {**fields, "text": fields["text"][:middle]})
        yield from short_lines(kind, {**fields, "text": fields["text"][middle:]})
        return
    room = MAX_LINE_BYTES
    while len(line) >= MAX_LINE_BYTES and room:  # The line is ASCII, so this counts bytes.
        room = room * 3 // 4
        shortened = {name: _truncated(value, room) for name, value in fields.items()}
        line = event_line(kind, {**shortened, "truncated": True})
    yield line


def _truncated(value: Any, room: int) -> Any:
    """Of the same JSON type. With no room, only the ends of a text or a marker are left."""
    if isinstance(value, str):
        return truncate_middle(value, _KEPT_CHARACTERS + room)
    if not isinstance(value, dict | list):
        return value
    count = room // 16
    marker = [f"[... {len(value) - count:,} more left out ...]"] if len(value) > count else []
    if isinstance(value, list):
        return [*(_truncated(item, room) for item in value[:count]), *marker]
    kept = islice(value.items(), count)
    return {_truncated(k, room): _truncated(v, room) for k, v in kept} | dict.fromkeys(marker)
