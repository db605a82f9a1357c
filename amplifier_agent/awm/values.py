"""Small helpers for the JSON that awm stores and prints."""

import hashlib
import json
import re
import time
from datetime import datetime, timezone
from typing import Any

from amplifier_agent.core.jsonio import Json


def omit_empty(**fields: Any) -> Json:
    """The fields that are not empty, false or zero, which the wire format leaves out."""
    return {name: value for name, value in fields.items() if value}


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def now(days_ago: int = 0) -> str:
    return format_time(time.time() - days_ago * 86_400)


def format_time(seconds: float) -> str:
    """RFC 3339 in UTC, of a fixed width so that text order is time order."""
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def readable_json(value: Any, indent: int | None = 2) -> str:
    """JSON with non-ASCII text kept, and control characters and lone surrogates escaped."""
    text = json.dumps(value, indent=indent, ensure_ascii=False)
    if text.isascii():
        return text
    unsafe = "[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(unsafe, lambda found: f"\\u{ord(found[0]):04x}", text)
