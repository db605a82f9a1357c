"""A session's folder. The log is the source, and the transcript a view that is derived from it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Literal, NamedTuple

from amplifier_agent.core import events
from amplifier_agent.core.clock import timestamp
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Emit, LogEntry, Subagent, Warned
from amplifier_agent.core.files import locked, make_private_folder, sync_folder, write_atomic
from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.messages import Message
from amplifier_agent.store.jsonl import JsonlFile, as_jsonl
from amplifier_agent.store.log import (
    HEADER,
    LOG,
    History,
    SessionState,
    encode_entry,
    read_log,
)
from amplifier_agent.store.metadata import FORMAT, METADATA, read_metadata
from amplifier_agent.store.transcript import SUPERSEDED, TRANSCRIPT, encode_message, read_transcript
from amplifier_agent.store.workspaces import find_session, session_folder

LOCK_SECONDS = 5
LOCK = ".lock"
# Deltas are followed by their whole message, and raw payloads have a file of their own.
_NOT_LOGGED = (events.TextDelta, events.ThinkingDelta, events.CommandOutput, events.RawPayload)

# "new" begins a conversation and keeps an earlier one of that id; "fresh" deletes the earlier one.
# "resume" looks for the conversation in every workspace, "resume_here" only in the one named.
Start = Literal["new", "resume", "resume_here", "fresh"]


class SessionBusy(AgentError):
    """Another turn holds the session's lock."""


class SessionChoice(NamedTuple):
    workspace: str
    id: str | None = None  # None: generate one.
    start: Start = "new"


class StoredSession(SessionState):
    """Touches the disk only inside `opened`, so other processes can use it between turns."""

    def __init__(self, folder: str, start: Start) -> None:
        super().__init__()
        self.folder = folder
        self._start = start
        self._metadata: Json = {}
        self._last_seen: list[tuple[int, int, int]] = []

    @contextmanager
    def opened(self, warn: Emit) -> Iterator[None]:
        """Lock the folder, and load it unless it is as we left it."""
        make_private_folder(self.folder)
        with ExitStack() as stack:
            stack.enter_context(lock_session(self.folder))
            if self._start == "fresh":
                empty_session(self.folder)
            self._metadata = read_metadata(self.folder)
            if self._start == "new":
                self._archive_conversation()
            self._start = "resume"
            self._create_log()
            self._log = stack.enter_context(closing(JsonlFile(f"{self.folder}/{LOG}")))
            self._transcript = JsonlFile(f"{self.folder}/{TRANSCRIPT}")
            stack.callback(lambda: self._transcript.close())
            if self._file_states() != self._last_seen:
                self._load(warn)
            yield
            self._last_seen = self._file_states()

    def _file_states(self) -> list[tuple[int, int, int]]:
        files = (self._log.stat(), self._transcript.stat())
        return [(file.st_ino, file.st_size, file.st_mtime_ns) for file in files]

    def _archive_conversation(self) -> None:
        for name in (TRANSCRIPT, LOG, "asides.jsonl"):
            with suppress(FileNotFoundError):
                if os.stat(f"{self.folder}/{name}").st_size:
                    keep_under_new_name(f"{self.folder}/{name}")
                    self._metadata = {}
        with suppress(FileNotFoundError):
            os.unlink(f"{self.folder}/compaction.json")

    def _create_log(self) -> None:
        if not os.path.exists(f"{self.folder}/{LOG}"):
            records = [HEADER, *map(encode_entry, read_entries(self.folder))]
            write_atomic(f"{self.folder}/{LOG}", as_jsonl(records))
            sync_folder(self.folder)

    def _load(self, warn: Emit) -> None:
        self.history, self.subagents, self.last_seq = History(), {}, 0
        entries = list(read_log(self._log.path))
        for entry in entries:
            self.apply(entry)
        self._log.repair_tail()
        shown, damaged = read_transcript(self.folder)
        if fragment := self._transcript.repair_tail():
            write_atomic(f"{self.folder}/transcript-fragment-{os.urandom(4).hex()}", fragment)
        if missing := missing_entries(self.folder, entries, self, shown):
            self._log.extend(map(encode_entry, missing))
            for entry in missing:
                self.apply(entry)
        logged = self.history.messages
        if damaged > bool(fragment) or logged[: len(shown)] != shown:
            keep_under_new_name(self._transcript.path)
            self._rewrite_transcript()
        else:  # After a crash the view may be behind the log.
            self._append_to_transcript(logged[len(shown) :])
        if damaged:
            note = f"{damaged} damaged or cut-off line(s) of {self._transcript.path} were skipped."
            warn(Warned("transcript_damaged", note))

    def append(self, entry: LogEntry) -> None:
        """A message is synced to disk when this returns. Raises `OSError` if it cannot be."""
        event = entry.event
        if isinstance(event, events.MessageAdded):
            self._write(entry, sync=True)
            if entry.agent:
                self._append_to_subagent_transcript(entry.agent, event.message)
            else:
                self._append_to_transcript([event.message])
        elif not isinstance(event, _NOT_LOGGED):
            with suppress(OSError):  # The conversation is whole without the other events.
                self._write(entry, sync=False)

    def replace_history(self, items: Sequence[int | Message]) -> None:
        """Make the conversation these messages: stored ones by sequence number, and new ones."""
        history, before = self.history, list(self.history.order)
        if items[: len(before)] == before and all(
            isinstance(item, Message) for item in items[len(before) :]
        ):
            self._log_history(items)
            self._append_to_transcript(history.messages[len(before) :])
            return
        superseded = history.ever_dropped.union(item for item in items if isinstance(item, int))
        self._log_history(items)
        with closing(JsonlFile(f"{self.folder}/{SUPERSEDED}")) as file:
            file.repair_tail()
            for seq in before:
                if seq not in superseded:
                    file.append(encode_message(history.by_seq[seq]), durable=False)
        self._rewrite_transcript()

    def _log_history(self, items: Iterable[int | Message]) -> None:
        def log(event: events.Event) -> int:
            self._write(LogEntry(event, self.last_seq + 1, timestamp()), sync=False)
            return self.last_seq

        order = [n if isinstance(n, int) else log(events.MessageAdded(n)) for n in items]
        if order != self.history.order:
            log(events.HistoryReplaced(self.history.as_ranges(order)))
        self._log.sync()

    def _write(self, entry: LogEntry, sync: bool) -> None:
        self._log.append(encode_entry(entry), durable=sync)
        self.apply(entry)

    def _append_to_transcript(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self._transcript.append(encode_message(message), durable=False)

    def _rewrite_transcript(self) -> None:
        write_atomic(self._transcript.path, as_jsonl(map(encode_message, self.history.messages)))
        earlier, self._transcript = self._transcript, JsonlFile(self._transcript.path)
        earlier.close()

    def _append_to_subagent_transcript(self, agent: Subagent, message: Message) -> None:
        folder = f"{self.folder}/agents/{os.path.basename(agent.id)}"
        if not os.path.isdir(folder):
            make_private_folder(folder)
            write_atomic(
                f"{folder}/{METADATA}", as_jsonl([{"format": FORMAT, "agent": agent.name}])
            )
        with closing(JsonlFile(f"{folder}/{TRANSCRIPT}")) as file:
            file.repair_tail()
            file.append(encode_message(message), durable=False)

    def describe(self, **facts: object) -> None:
        """Add to `metadata.json`."""
        merged = {**self._metadata, "format": FORMAT, **facts}
        if merged != self._metadata:
            write_atomic(f"{self.folder}/{METADATA}", dumps(merged).encode())
            self._metadata = merged


def missing_entries(
    folder: str, log: Sequence[LogEntry], state: SessionState, shown: Sequence[Message]
) -> list[LogEntry]:
    """What the transcript has and the log lacks: an earlier release's work, or a damaged line.

    `state` is derived from `log`. A transcript that only lacks messages adds nothing.
    """
    remaining = iter(state.history.messages)
    if all(message in remaining for message in shown):
        return []
    from amplifier_agent.store.legacy import entries_to_catch_up

    return entries_to_catch_up(folder, log, state, shown)


def read_entries(folder: str) -> list[LogEntry]:
    """Needs no lock, and changes nothing."""
    if os.path.exists(f"{folder}/{LOG}"):
        return list(read_log(f"{folder}/{LOG}"))
    if not os.path.exists(f"{folder}/{TRANSCRIPT}"):
        return []
    from amplifier_agent.store.legacy import legacy_entries

    return legacy_entries(folder)


def locate_session(
    choice: SessionChoice, session_id: str, env: Mapping[str, str], warn: Emit
) -> StoredSession:
    folder = session_folder(choice.workspace, session_id, env)
    if choice.start == "resume":
        if found := find_session(choice.workspace, session_id, env):
            folder = found
        else:
            warn(Warned("session_not_found", f"No session {session_id} yet; starting a new one."))
    return StoredSession(folder, choice.start)


def lock_session(folder: str) -> ExitStack:
    """Take a session's lock, and return the context that releases it."""
    stack = ExitStack()
    try:
        stack.enter_context(locked(f"{folder}/{LOCK}", LOCK_SECONDS))
    except TimeoutError:
        raise SessionBusy(
            "invalid_session",
            f"The session {os.path.basename(folder)} is in use by another turn.",
            "Wait for that turn to end, or use another session id.",
        ) from None
    return stack


def empty_session(folder: str) -> None:
    """Delete all but the lock, on which another process may be waiting."""
    for name in sorted(set(os.listdir(folder)) - {LOCK}):
        path = f"{folder}/{name}"
        if os.path.isdir(path) and not os.path.islink(path):
            import shutil

            shutil.rmtree(path)
        else:
            os.unlink(path)


def keep_under_new_name(path: str) -> None:
    """Rename `name.ext` to `name.N.ext`, N counting up from 1."""
    stem, extension = os.path.splitext(path)
    taken = set(os.listdir(os.path.dirname(path)))
    number = 1
    while f"{os.path.basename(stem)}.{number}{extension}" in taken:
        number += 1
    os.rename(path, f"{stem}.{number}{extension}")
