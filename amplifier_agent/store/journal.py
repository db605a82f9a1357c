"""A turn's events on disk, one a line, after a line that names the format."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, get_args

from amplifier_agent import __version__
from amplifier_agent.core import events
from amplifier_agent.core.clock import timestamp
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Event, FileChange, FromAgent, TextDelta, ThinkingDelta
from amplifier_agent.core.files import make_private_folder
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Message, ToolCall, Usage
from amplifier_agent.core.paths import agent_home, user_home
from amplifier_agent.store.jsonl import JsonlFile, read_jsonl
from amplifier_agent.store.transcript import (
    decode_message,
    decode_usage,
    encode_message,
    encode_usage,
)

FORMAT = 1
NANO = "nanoPyCodeAgent"
_EVENTS = {kind.__name__: kind for kind in get_args(Event)}


class Writer(NamedTuple):
    """The program that made a record."""

    name: str = "amplifier-agent"
    version: str = __version__


class Entry(NamedTuple):
    time: str
    event: Event


class Journal:
    def __init__(self, path: str, program: str = Writer().name) -> None:
        self._file = JsonlFile(path)
        self._file.repair_tail()
        header = {"type": "Journal", "format": FORMAT, "time": timestamp()}
        self._file.append(header | Writer(program)._asdict(), durable=False)

    def __call__(self, event: Event) -> None:
        self.add(Entry(timestamp(), event))

    def add(self, entry: Entry) -> None:
        inner = entry.event.event if isinstance(entry.event, FromAgent) else entry.event
        if not isinstance(inner, TextDelta | ThinkingDelta):  # Their message follows, whole.
            self._file.append(encode_entry(entry), durable=False)

    def close(self) -> None:
        self._file.close()


def journal_folder(program: str, env: Mapping[str, str]) -> str:
    home = f"{user_home(env)}/.{NANO}" if program == NANO else agent_home(env)
    return f"{home}/journals"


def new_journal_path(program: str, session_id: str, env: Mapping[str, str]) -> str:
    """Names sort by time. The folder is made, and closed to other users even if it was there."""
    folder = journal_folder(program, env)
    make_private_folder(folder)
    os.chmod(folder, 0o700)
    now = timestamp()[:23].replace(":", "")
    return f"{folder}/{now}-{os.urandom(3).hex()}{_ending(session_id)}"


def journals_of(session_folder: str, env: Mapping[str, str]) -> Iterator[str]:
    ending = _ending(os.path.basename(session_folder))
    for folder in {journal_folder(program, env) for program in (NANO, Writer().name)}:
        for name in os.listdir(folder) if os.path.isdir(folder) else ():
            if name.endswith(ending):
                start = next(filter(_is_start, read_jsonl(f"{folder}/{name}")), None)
                if start and start.get("folder") == session_folder:
                    yield f"{folder}/{name}"


def _ending(session_id: str) -> str:
    return f"-{session_id[:40]}.jsonl"


def _is_start(record: Any) -> bool:
    return isinstance(record, dict) and record.get("type") == events.TurnStarted.__name__


def read_journal(path: str) -> tuple[Writer, Iterator[Entry]]:
    """Lines that a kill cut off, and events that only a later release knows, are passed over."""
    records = read_jsonl(path)
    header = next(records, None)
    if not isinstance(header, dict) or header.get("type") != "Journal":
        remedy = "Name a file from the journals folder, as this program wrote it."
        raise AgentError("invalid_session", f"{path} is not a journal.", remedy)
    if header.get("format") != FORMAT:
        raise AgentError(
            "invalid_session",
            f"The journal {path} was written by a newer release (format {header.get('format')}).",
            "Run `amplifier-agent update`.",
        )
    writer = Writer(*(str(header.get(name, "unknown")) for name in Writer._fields))
    return writer, filter(None, map(decode_entry, records))


def encode_entry(entry: Entry) -> Json:
    return {"time": entry.time, **_encode_event(entry.event)}


def decode_entry(record: Any) -> Entry | None:
    try:
        return Entry(str(record["time"]), _decode_event(record))
    except (LookupError, TypeError, ValueError, ArithmeticError, RecursionError):
        return None


def _encode_event(event: Any) -> Json:
    fields = {name: _encode(value) for name, value in event._asdict().items()}
    return {"type": type(event).__name__, **fields}


def _encode(value: Any) -> Any:
    if isinstance(value, Message):
        return encode_message(value)
    if isinstance(value, ToolCall):
        return {"type": "ToolCall", **vars(value)}
    if isinstance(value, Usage):
        return encode_usage(value)
    if isinstance(value, AgentError):
        return {"code": value.code, "message": value.message, "remediation": value.remediation}
    if isinstance(value, FileChange):
        return {"path": value.path}
    return _encode_event(value) if hasattr(value, "_asdict") else value


def _decode_event(record: Json) -> Any:
    kind = _EVENTS[record["type"]]
    fields = kind.__annotations__.items()
    return kind(**{name: _decode(record[name], of) for name, of in fields if name in record})


def _decode(value: Any, kind: Any) -> Any:
    """`kind` is the type that the event's field is declared with."""
    if kind is Message:
        return decode_message(value)
    if kind is Usage:
        return decode_usage(value)
    if kind is ToolCall:
        return ToolCall(value["id"], value["name"], value["arguments"])
    if kind is Any:
        return _decode_event(value)
    if kind == AgentError | None:
        return value and AgentError(value["code"], value["message"], value["remediation"])
    if kind == FileChange | None:
        return None  # Files' contents are not kept.
    if kind in (str, int, bool) and not isinstance(value, kind):
        raise TypeError
    return value
