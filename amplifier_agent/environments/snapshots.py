"""Finding the files that a command changed in a git work tree, and their earlier content.

Content is stored in a scratch object folder that borrows from the repository's, so what is
committed is not copied. The repository's index, refs and objects are only read.
"""

import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.git import run_git

MAX_FILES = 100_000
MAX_FILE_BYTES = 20 << 20
_TIMEOUT_SECONDS = 60
_TIMESTAMP_GRANULARITY = 2  # Seconds. A file this recent could change again and keep its times.


class FileVersion(NamedTuple):
    mode: int  # With the file's type.
    data: bytes  # For a link, its target.


class _Entry(NamedTuple):
    signature: tuple[int, ...] | None  # None: it has to be hashed again.
    mode: int
    content: bytes  # An object id, or a link's target. Empty for a file that was not stored.


class Snapshots:
    """Raises `AgentError` outside a repository, and whenever git fails."""

    def __init__(self, cwd: str, env: Mapping[str, str]) -> None:
        self._env = env
        self._variables: dict[str, str] = {}
        self.root = self._git(cwd, "rev-parse", "--show-toplevel").removesuffix("\n")
        objects = self._git(self.root, "rev-parse", "--git-path", "objects").removesuffix("\n")
        self._scratch = tempfile.mkdtemp(prefix="amplifier-agent-rewind-")
        self._variables = {
            "GIT_OBJECT_DIRECTORY": self._scratch,
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": _quoted(os.path.join(self.root, objects)),
        }
        self._entries: dict[str, _Entry] = {}
        self._ignored: tuple[str, ...] = ()

    def close(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)

    def take(self, cancel: CancelToken | None) -> None:
        ignored: list[str] = []
        paths = {*self._list(self.root, ignored, cancel), *self._entries}
        if len(paths) > MAX_FILES:
            raise AgentError("runtime", f"the project has over {MAX_FILES:,} files.")
        is_real = cache(lambda folder: os.path.realpath(folder) == folder)
        entries, unhashed = {}, []
        for path in paths:
            with suppress(OSError):
                if is_real(os.path.dirname(path)) and (entry := self._look_at(path)):
                    entries[path] = entry
                    if not entry.content and _can_store(path):
                        unhashed.append(path)
        if unhashed:
            listing = os.fsencode("".join(f"{_quoted(path)}\n" for path in unhashed))
            words = ("hash-object", "-w", "--no-filters", "--stdin-paths")
            ids = self._git(self.root, *words, stdin=listing, cancel=cancel).split()
            for path, object_id in zip(unhashed, ids, strict=True):
                entries[path] = entries[path]._replace(content=object_id.encode())
        self._entries, self._ignored = entries, tuple(ignored)

    def take_changes(self) -> dict[str, FileVersion | None]:
        """Take a snapshot. Returns each file that differs from the last one, as it was then."""
        old, ignored = self._entries, self._ignored
        self.take(None)
        changes: dict[str, FileVersion | None] = {}
        for path in self._entries.keys() - old.keys():
            # A file that is merely no longer ignored is not new, and a rewind must not delete it.
            if not f"{path}/".startswith(ignored):
                changes[path] = None
        stored = {}
        for path, entry in old.items():
            now = self._entries.get(path)
            if entry.content and (not now or now[1:] != entry[1:]):
                if stat.S_ISLNK(entry.mode):
                    changes[path] = FileVersion(entry.mode, entry.content)
                else:
                    stored[path] = entry
        contents = self._read([entry.content for entry in stored.values()])
        for (path, entry), data in zip(stored.items(), contents, strict=True):
            changes[path] = FileVersion(entry.mode, data)
        return changes

    def _look_at(self, path: str) -> _Entry | None:
        found = os.lstat(path)
        if stat.S_ISLNK(found.st_mode):
            return _Entry(None, found.st_mode, os.fsencode(os.readlink(path)))
        signature = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        if (known := self._entries.get(path)) and known.signature == signature:
            return known
        is_settled = found.st_ctime < time.time() - _TIMESTAMP_GRANULARITY
        entry = _Entry(signature if is_settled else None, found.st_mode, b"")
        return entry if stat.S_ISREG(found.st_mode) else None

    def _list(self, folder: str, ignored: list[str], cancel: CancelToken | None) -> Iterator[str]:
        """The files that git does not ignore, with those of nested repositories."""

        def names(*flags: str) -> list[str]:
            words = ["ls-files", "-z", "--others", "--exclude-standard", *flags]
            listed = self._git(folder, *words, cancel=cancel).split("\0")[:-1]
            return [os.path.join(folder, name.removesuffix("/")) for name in listed]

        ignored += (f"{path}/" for path in names("--ignored", "--directory"))
        for path in names("--cached"):
            if os.path.lexists(f"{path}/.git") and not os.path.islink(path):
                yield from self._list(path, ignored, cancel)
            else:
                yield path

    def _read(self, ids: list[bytes]) -> Iterator[bytes]:
        if not ids:
            return
        output = os.fsencode(self._git(self.root, "cat-file", "--batch", stdin=b"\n".join(ids)))
        position = 0
        for _ in ids:
            if not (header := re.compile(rb"\w+ blob (\d+)\n").match(output, position)):
                raise AgentError("runtime", "git no longer has a file's earlier content.")
            position = header.end() + int(header[1]) + 1
            yield output[header.end() : position - 1]

    def _git(
        self, folder: str, *words: str, stdin: bytes = b"", cancel: CancelToken | None = None
    ) -> str:
        result = run_git(
            words,
            cwd=folder,
            env=self._env,
            timeout=_TIMEOUT_SECONDS,
            cancel=cancel,
            stdin=stdin,
            variables=self._variables if words[0] != "ls-files" else None,
        )
        return os.fsdecode(result.stdout.data())


def read_version(path: str) -> FileVersion | None:
    """None if there is nothing at `path`. Raises `OSError` for what a version cannot hold."""
    try:
        mode = os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISLNK(mode):
        return FileVersion(mode, os.fsencode(os.readlink(path)))
    if stat.S_ISDIR(mode):
        return None
    if not (stat.S_ISREG(mode) and _can_store(path)):
        raise OSError(f"it is not a readable file of at most {MAX_FILE_BYTES >> 20} MiB")
    with open(path, "rb") as file:
        return FileVersion(mode, file.read())


def _can_store(path: str) -> bool:
    return os.path.getsize(path) <= MAX_FILE_BYTES and os.access(path, os.R_OK)


def _quoted(path: str) -> str:
    """As git reads a path that may hold any character."""
    return '"' + re.sub(r'["\\\n\r]', lambda found: f"\\{ord(found[0]):03o}", path) + '"'
