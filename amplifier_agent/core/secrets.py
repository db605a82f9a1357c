"""Redacting API keys in text that is stored or shown."""

from collections.abc import Iterable

REDACTED = "[key hidden]"


def redact(text: str, keys: Iterable[str], shortest: int = 12) -> str:
    """Shorter keys are placeholders such as `ollama`, and redacting those would garble the text."""
    for key in keys:
        if len(key) >= shortest:
            text = text.replace(key, REDACTED)
    return text
