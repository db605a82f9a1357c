"""A turn's events on disk, one a line, after a line that names the format."""

from typing import Any

from amplifier_agent.core.clock import timestamp
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Event, FileChange, FromAgent, TextDelta, ThinkingDelta
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Message, Usage
from amplifier_agent.store.records import RecordFile
from amplifier_agent.store.transcript import encode_message, encode_usage

FORMAT = 1


class Journal:
    def __init__(self, path: str) -> None:
        self._file = RecordFile(path)
        self._file.mend_tail()
        self._file.append({"type": "Journal", "format": FORMAT, "time": timestamp()})

    def __call__(self, event: Event) -> None:
        inner = event.event if isinstance(event, FromAgent) else event
        if not isinstance(inner, TextDelta | ThinkingDelta):  # Their message follows, whole.
            self._file.append({"time": timestamp(), **_encode_event(event)}, durable=False)

    def close(self) -> None:
        self._file.close()


def _encode_event(event: Any) -> Json:
    fields = {name: _encode(value) for name, value in event._asdict().items()}
    return {"type": type(event).__name__, **fields}


def _encode(value: Any) -> Any:
    if isinstance(value, Message):
        return encode_message(value)
    if isinstance(value, Usage):
        return encode_usage(value)
    if isinstance(value, AgentError):
        return {"code": value.code, "message": value.message, "remediation": value.remediation}
    if isinstance(value, FileChange):
        return {"path": value.path}
    return _encode_event(value) if hasattr(value, "_asdict") else value
