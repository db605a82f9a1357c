"""Turning a running command's output into events."""

import codecs
import re
from collections.abc import Sequence

from amplifier_agent.core.events import CommandOutput, Emit
from amplifier_agent.core.secrets import redact

_LONGEST_KEY = 400


class LiveOutput:
    """A word at the end of a piece is held back, so that a key is redacted even if it is split."""

    def __init__(self, call_id: str, emit: Emit, secrets: Sequence[str]) -> None:
        self._call_id = call_id
        self._emit = emit
        self._secrets = secrets
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._held = ""

    def __call__(self, data: bytes, is_last: bool = False) -> None:
        text = redact(self._held + self._decoder.decode(data, is_last), self._secrets)
        word = None if is_last else re.match(r"[\w-]+", text[: -_LONGEST_KEY - 1 : -1])
        end = len(text) - (word.end() if word else 0)
        self._held = text[end:]
        if end:
            self._emit(CommandOutput(self._call_id, text[:end]))

    def close(self) -> None:
        self(b"", is_last=True)
