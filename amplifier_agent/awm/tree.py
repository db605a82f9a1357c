"""Which files have changed since a receipt was opened.

A baseline names the commit that was checked out, and holds the state of each file that differed
from it. Changes are measured against that, so committing, staging or switching branches neither
hides a change nor makes one.
"""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from amplifier_agent.awm.errors import INVALID_INPUT, AwmError
from amplifier_agent.awm.git import ABSENT_MODE, Blob, Git, GitError
from amplifier_agent.awm.paths import DATABASE, MANAGED
from amplifier_agent.awm.settings import AwmSettings
from amplifier_agent.awm.values import digest
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.jsonio import Json

DELETED = ""
MAX_FILES_WITHOUT_GIT = 200_000


class TreeChanges(NamedTuple):
    files: Mapping[str, str]  # Each changed path, with text that changes when the file does.
    uncommitted: Sequence[str] = ()  # Every path that differs from HEAD.
    head: str = ""
    branch: str = ""

    @property
    def paths(self) -> list[str]:
        return sorted(self.files)

    @property
    def fingerprint(self) -> str:
        return digest(dict(self.files))


class TrackedTree(Protocol):
    def baseline(self) -> Json:
        """The present state, to be stored on a receipt."""

    def changes(self, baseline: Json) -> TreeChanges: ...


class LocalTree:
    """The project's folder on this machine, with or without git."""

    def __init__(self, settings: AwmSettings, cancel: CancelToken | None = None) -> None:
        self._settings = settings
        self.root = settings.root
        self.git = Git(self.root, settings.env, cancel)
        databases = map(os.path.realpath, (settings.database, settings.configured_database))
        names = {DATABASE, *(os.path.relpath(p, os.path.realpath(self.root)) for p in databases)}
        suffixes = ("", "-wal", "-shm", "-journal")
        self.never_changes = {".env"} | {name + end for name in names for end in suffixes}

    def baseline(self) -> Json:
        if self._settings.repository:
            try:
                status = self.git.status()
            except GitError as error:
                self._settings.log("warn", "reading_without_git", reason=error.message)
            else:
                files = self.states(status.candidates)
                return {"head": status.head, "files": files, "managed": self.states(MANAGED)}
        return {"files": self.states(self.walk())}

    def changes(self, baseline: Json) -> TreeChanges:
        known = baseline["files"] | baseline.get("managed", {})
        if "head" not in baseline:
            states = self.states({*known, *self.walk()})
            return TreeChanges(
                {p: now for p, now in states.items() if now != known.get(p, DELETED)}
            )
        status = self.git.status()
        committed = self.git.between(baseline["head"], status.head)
        blobs = status.candidates | committed
        # Restoring a file in the folder does not take its change out of the commits.
        masked = committed.keys() & status.candidates.keys()
        files = {
            path: now
            for path, now in self.states({*known, *blobs}).items()
            if path in masked
            or (
                now != known[path]
                if path in known
                else not self._matches_blob(path, now, blobs[path])
            )
        }
        uncommitted = sorted(status.candidates.keys() - self.never_changes)
        return TreeChanges(files, uncommitted, status.head, status.branch)

    def states(self, paths: Iterable[str]) -> dict[str, str]:
        return {path: self._state(path) for path in paths if path not in self.never_changes}

    def walk(self) -> list[str]:
        """Every file and link, except git's own folder and the caches that checks write."""
        found: list[str] = []
        pending = [""]
        while pending:
            folder = pending.pop()
            entries = _entries(os.path.join(self.root, folder))
            if folder and "CACHEDIR.TAG" in entries:
                continue
            for name, is_folder in entries.items():
                if name not in (".git", "__pycache__"):
                    (pending if is_folder else found).append(os.path.join(folder, name))
            if len(found) > MAX_FILES_WITHOUT_GIT:
                raise AwmError(
                    INVALID_INPUT,
                    f"{self.root} holds over {MAX_FILES_WITHOUT_GIT:,} files, the limit without "
                    "git. Run awm in the project's folder, or make it a git repository.",
                )
        return found

    def _state(self, path: str) -> str:
        full = os.path.join(self.root, path)
        state = file_state(full)
        if state != DELETED or not os.path.exists(f"{full}/.git"):
            return state
        inner = LocalTree(AwmSettings(self._settings.env, full), self.git.cancel).baseline()
        return f"{digest(inner)} repository"

    def _matches_blob(self, path: str, state: str, blob: Blob | None) -> bool:
        """Whether the file equals the committed one, as it does after an edit is undone."""
        if blob is None or blob.mode == ABSENT_MODE or state == DELETED:
            return blob is not None and blob.mode == ABSENT_MODE and state == DELETED
        if blob.mode != _MODES.get(state.partition(" ")[2]):
            return False
        full = os.path.join(self.root, path)
        hashed = hashlib.new("sha1" if len(blob.id) == 40 else "sha256", usedforsecurity=False)
        hashed.update(b"blob %d\0" % os.lstat(full).st_size)
        for chunk in _content(full):
            hashed.update(chunk)
        return hashed.hexdigest() == blob.id


_MODES = {"": "100644", "executable": "100755", "link": "120000"}


def file_state(path: str) -> str:
    """The SHA-256 of a file, then its kind unless it is a plain one. Links are not followed."""
    try:
        details = os.lstat(path)
    except OSError:
        return DELETED
    if stat.S_ISLNK(details.st_mode):
        kind = " link"
    elif stat.S_ISREG(details.st_mode):
        kind = " executable" if details.st_mode & stat.S_IXUSR else ""
    else:
        return DELETED
    hashed = hashlib.sha256()
    try:
        for chunk in _content(path):
            hashed.update(chunk)
    except OSError:
        return f"{digest(details.st_size, details.st_ctime_ns)} unreadable"
    return hashed.hexdigest() + kind


def _content(path: str) -> Iterator[bytes]:
    if os.path.islink(path):
        yield os.fsencode(os.readlink(path))
        return
    with open(path, "rb", buffering=0) as file:
        yield from iter(lambda: file.read(1 << 16), b"")


def _entries(folder: str) -> dict[str, bool]:
    try:
        with os.scandir(folder) as entries:
            return {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}
    except OSError:  # Its files then count as deleted.
        return {}
