"""Journals: one turn's events in a file of their own, after a line that names the format."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from amplifier_agent import __version__
from amplifier_agent.core import events
from amplifier_agent.core.clock import timestamp
from amplifier_agent.core.errors import AgentError, describe_os_error
from amplifier_agent.core.events import Listener, LogEntry
from amplifier_agent.core.files import make_private_folder
from amplifier_agent.core.paths import agent_home, user_home
from amplifier_agent.store.jsonl import JsonlFile, read_jsonl
from amplifier_agent.store.log import decode_entry, encode_event, refuse_newer

FORMAT = 1
NANO = "nanoPyCodeAgent"


class Writer(NamedTuple):
    """The program that wrote a record."""

    name: str = "amplifier-agent"
    version: str = __version__


class Journal:
    """A listener that writes to one file."""

    def __init__(self, path: str, program: str = Writer().name) -> None:
        self._file = JsonlFile(path)
        self._file.repair_tail()
        header = {"type": "Journal", "format": FORMAT, "time": timestamp()}
        self._file.append(header | Writer(program)._asdict(), durable=False)

    def __call__(self, entry: LogEntry) -> None:
        if isinstance(entry.event, events.TextDelta | events.ThinkingDelta | events.CommandOutput):
            return  # The whole message follows.
        record = encode_event(entry.event)
        if agent := entry.agent:
            origin = {"agent": agent.name, "session_id": agent.id, "call_id": agent.call_id}
            record = {"type": "FromAgent", **origin, "event": record}
        self._file.append({"time": entry.time, **record}, durable=False)

    def close(self) -> None:
        self._file.close()


class TurnJournals:
    """A listener that starts a journal for each turn, and then passes the entry to `listener`."""

    def __init__(self, program: str, env: Mapping[str, str], listener: Listener) -> None:
        self.path: str | None = None  # Of the latest turn's journal.
        self._program = program
        self._env = env
        self._listener = listener
        self._journals: dict[int, Journal] = {}  # The open ones, by attempt.
        self._paths: dict[int, str] = {}

    def __call__(self, entry: LogEntry) -> None:
        attempt, event = entry.attempt, entry.event
        event = event.ending if isinstance(event, events.AttemptEnded) else event
        own_event = None if entry.agent else event
        try:
            if isinstance(own_event, events.TurnStarted):
                path = _new_path(self._program, own_event.session_id, self._env)
                self._journals[attempt], self._paths[attempt] = Journal(path, self._program), path
            if journal := self._journals.get(attempt):
                journal(entry._replace(event=event))
        except OSError as error:  # The work matters more than its journal.
            self._close(attempt)
            problem = f"The journal cannot be written. {describe_os_error(error)}."
            self._listener(LogEntry(events.Warned("journal_not_stored", problem), attempt=attempt))
        if isinstance(own_event, events.TurnEnded):
            self._close(attempt)
        self.path = self._paths.get(attempt)
        self._listener(entry)

    def _close(self, attempt: int) -> None:
        if journal := self._journals.pop(attempt, None):
            journal.close()


def journal_folder(program: str, env: Mapping[str, str]) -> str:
    home = f"{user_home(env)}/.{NANO}" if program == NANO else agent_home(env)
    return f"{home}/journals"


def _new_path(program: str, session_id: str, env: Mapping[str, str]) -> str:
    """Names sort by time. The folder is made, and closed to other users even if it was there."""
    folder = journal_folder(program, env)
    make_private_folder(folder)
    os.chmod(folder, 0o700)
    now = timestamp()[:23].replace(":", "")
    return f"{folder}/{now}-{os.urandom(3).hex()}{_suffix(session_id)}"


def journals_of(session_folder: str, env: Mapping[str, str]) -> Iterator[str]:
    suffix = _suffix(os.path.basename(session_folder))
    for folder in {journal_folder(program, env) for program in (NANO, Writer().name)}:
        for name in os.listdir(folder) if os.path.isdir(folder) else ():
            if name.endswith(suffix):
                start = next(filter(_is_start, read_jsonl(f"{folder}/{name}")), None)
                if start and start.get("folder") == session_folder:
                    yield f"{folder}/{name}"


def _suffix(session_id: str) -> str:
    return f"-{session_id[:40]}.jsonl"


def _is_start(record: Any) -> bool:
    return isinstance(record, dict) and record.get("type") == events.TurnStarted.__name__


def read_journal(path: str) -> tuple[Writer, Iterator[LogEntry]]:
    """Skips lines that a kill cut off, and events that only a later release knows."""
    records = read_jsonl(path)
    header = next(records, None)
    if not isinstance(header, dict) or header.get("type") != "Journal":
        remedy = "Name a file from the journals folder, as this program wrote it."
        raise AgentError("invalid_session", f"{path} is not a journal.", remedy)
    refuse_newer(f"The journal {path}", header.get("format"), FORMAT)
    writer = Writer(*(str(header.get(name, "unknown")) for name in Writer._fields))
    return writer, filter(None, map(decode_entry, records))
