"""A stored conversation, held by one process at a time."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Literal, NamedTuple

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Warned
from amplifier_agent.core.files import locked, make_private_folder, sync_folder, write_atomic
from amplifier_agent.core.jsonio import Json, dumps, load_file
from amplifier_agent.core.messages import Message
from amplifier_agent.store.jsonl import JsonlFile, read_jsonl
from amplifier_agent.store.transcript import decode_message, encode_message
from amplifier_agent.store.workspaces import find_session, session_folder

FORMAT = 1
LOCK_SECONDS = 5

TRANSCRIPT = "transcript.jsonl"
METADATA = "metadata.json"
COMPACTION = "compaction.json"
ASIDES = "asides.jsonl"
SUPERSEDED = "superseded.jsonl"
LOCK = ".lock"

# "new" begins a conversation and keeps an earlier one of that id; "fresh" deletes the earlier one.
# "resume" looks for the conversation in every workspace, "resume_here" only in the one named.
Start = Literal["new", "resume", "resume_here", "fresh"]
Warn = Callable[[Warned], None]


class SessionBusy(AgentError):
    """Another turn holds the session."""


class SessionChoice(NamedTuple):
    workspace: str
    id: str | None = None  # None: make one up.
    start: Start = "new"


class StoredSession:
    """Takes the lock on `folder`, and loads its conversation if `start` resumes it."""

    def __init__(self, folder: str, start: Start, warn: Warn) -> None:
        self.folder = folder
        self.messages: list[Message] = []  # As before the turn: `append` does not add to them.
        make_private_folder(folder)
        with ExitStack() as stack:
            stack.enter_context(lock_session(folder))
            if start == "fresh":
                empty_session(folder)
            self._metadata = read_metadata(folder)
            if start == "new":
                self._set_aside()
            self._transcript = JsonlFile(f"{folder}/{TRANSCRIPT}")
            stack.callback(lambda: self._transcript.close())
            self._load(warn)
            self._resources = stack.pop_all()

    def _set_aside(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self.folder}/{COMPACTION}")
        if os.path.exists(f"{self.folder}/{ASIDES}"):
            keep_under_new_name(f"{self.folder}/{ASIDES}")
        with suppress(FileNotFoundError):
            if os.stat(f"{self.folder}/{TRANSCRIPT}").st_size:
                keep_under_new_name(f"{self.folder}/{TRANSCRIPT}")
                self._metadata = {}

    def _load(self, warn: Warn) -> None:
        self.messages, damaged = read_transcript(self.folder)
        if fragment := self._transcript.repair_tail():
            write_atomic(f"{self.folder}/transcript-fragment-{os.urandom(4).hex()}", fragment)
        if damaged:
            note = f"{damaged} damaged or cut-off line(s) of {self._transcript.path} were skipped."
            warn(Warned("transcript_damaged", note))
        if not self.messages:
            sync_folder(self.folder)

    def append(self, message: Message) -> None:
        self._transcript.append(encode_message(message))

    def extend(self, messages: Sequence[Message]) -> None:
        for number, message in enumerate(messages, 1):
            self._transcript.append(encode_message(message), durable=number == len(messages))
        self.messages = [*self.messages, *messages]

    def rewrite(self, records: Sequence[Json]) -> None:
        """Replace the transcript. Whatever these lack must be on disk elsewhere."""
        with suppress(FileNotFoundError):
            os.unlink(f"{self.folder}/{COMPACTION}")
        write_atomic(self._transcript.path, "".join(f"{dumps(r)}\n" for r in records).encode())
        self._reopen()
        self.messages = [decode_message(record) for record in records]

    def start_over(self) -> None:
        """Begin a new conversation under this id. The earlier one stays on disk."""
        self._set_aside()
        self._reopen()
        self.messages = []

    def _reopen(self) -> None:
        earlier, self._transcript = self._transcript, JsonlFile(self._transcript.path)
        earlier.close()

    def describe(self, **facts: object) -> None:
        """Add to `metadata.json`."""
        merged = {**self._metadata, "format": FORMAT, **facts}
        if merged != self._metadata:
            write_atomic(f"{self.folder}/{METADATA}", dumps(merged).encode())
            self._metadata = merged

    def load_compaction(self) -> Json:
        """How the model's view was last shortened. Losing this only costs another summary."""
        return _read_object(f"{self.folder}/{COMPACTION}")

    def save_compaction(self, state: Json) -> None:
        write_atomic(f"{self.folder}/{COMPACTION}", dumps(state).encode())

    def close(self) -> None:
        self._resources.close()


def open_stored_session(
    choice: SessionChoice, session_id: str, env: Mapping[str, str], warn: Warn
) -> StoredSession:
    folder = session_folder(choice.workspace, session_id, env)
    if choice.start == "resume":
        if found := find_session(choice.workspace, session_id, env):
            folder = found
        else:
            warn(Warned("session_not_found", f"No session {session_id} yet; starting a new one."))
    return StoredSession(folder, choice.start, warn)


def lock_session(folder: str) -> ExitStack:
    """Take a session's lock, which leaving the returned context gives back."""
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


def read_transcript(folder: str) -> tuple[list[Message], int]:
    """The messages, and how many lines were none. Needs no lock."""
    messages, damaged = [], 0
    for record in read_jsonl(f"{folder}/{TRANSCRIPT}"):
        try:
            messages.append(decode_message(record))
        except ValueError:
            damaged += 1
    return messages, damaged


def read_metadata(folder: str) -> Json:
    metadata = _read_object(f"{folder}/{METADATA}")
    if isinstance(version := metadata.get("format"), int) and version > FORMAT:
        raise AgentError(
            "invalid_session",
            f"The session in {folder} was written by a newer release (format {version}).",
            "Run `amplifier-agent update`.",
        )
    return metadata


def keep_under_new_name(path: str) -> None:
    """Rename `name.ext` to `name.N.ext`, N counting up from 1."""
    stem, extension = os.path.splitext(path)
    taken = set(os.listdir(os.path.dirname(path)))
    number = 1
    while f"{os.path.basename(stem)}.{number}{extension}" in taken:
        number += 1
    os.rename(path, f"{stem}.{number}{extension}")


def _read_object(path: str) -> Json:
    try:
        value = load_file(path)
    except (OSError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}
