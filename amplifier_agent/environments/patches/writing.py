"""Writing changes to a tree. The project and the sandboxes all get theirs from here."""

import os
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress

from amplifier_agent.environments.patches.blobs import Blobs
from amplifier_agent.environments.patches.state import Change, State, is_file, is_folder, parent_of
from amplifier_agent.environments.patches.times import file_clock
from amplifier_agent.environments.patches.tree import TEMPORARY, Tree

# Another process, such as a build in watch mode, is rewriting the same folder.
_RACE_ERRORS = (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError)


def write_changes(
    changes: Sequence[Change],
    tree: Tree,
    blobs: Blobs,
    times: Mapping[str, int],
    ignored: Container[str],
    durable: bool = False,
) -> list[str]:
    """Returns the paths that were skipped because they no longer hold `change.before`.

    `changes` are in tree order. Every step can be repeated. `times` may name unchanged files too.
    An `ignored` path is written on a best-effort basis: not synced, and never reported as skipped.
    """
    writer = _Writer(tree, blobs, times, ignored, durable)
    try:
        writer.write([change for change in changes if change.before != change.after])
    finally:
        writer.finish()
    return sorted(path for path in writer.skipped if path not in ignored)


class _Writer:
    def __init__(
        self,
        tree: Tree,
        blobs: Blobs,
        times: Mapping[str, int],
        ignored: Container[str],
        durable: bool,
    ) -> None:
        self.skipped: set[str] = set()
        self._tree, self._blobs, self._ignored, self._durable = tree, blobs, ignored, durable
        self._times = dict(times)
        self._now = file_clock()
        self._folders: set[str] = set()  # Those whose entries change.
        self._new_folders: set[str] = set()
        self._to_sync: set[str] = set()
        self._final_modes: dict[str, int] = {}
        self._linked: dict[tuple[int, int], State] = {}  # What each hard-linked file was set to.

    def write(self, changes: Sequence[Change]) -> None:
        removals = [c for c in changes if c.before and not _is_in_place(c)]
        additions = [change for change in changes if change.after]
        for step, batch in ((self._remove, removals[::-1]), (self._put, additions)):
            for change in batch:
                try:
                    self._prepare_parent(change.path)
                    step(change)
                except OSError as error:
                    if not isinstance(error, _RACE_ERRORS):
                        error.filename, error.filename2 = f"{self._tree.root}/{change.path}", None
                        raise
                    if change.after:
                        self.skipped.add(change.path)
        for path, time_ns in self._times.items():
            if path not in self.skipped:
                self._tree.set_time(path, time_ns)

    def finish(self) -> None:
        for folder in sorted(self._folders - self._new_folders | self._to_sync):
            with suppress(OSError):
                self._remove_temporary(folder)
                if folder in self._to_sync:
                    os.fsync(self._tree.folder(folder))
        for folder, mode in sorted(self._final_modes.items(), reverse=True):
            with suppress(*_RACE_ERRORS):
                self._tree.set_folder_mode(folder, mode)

    def _prepare_parent(self, path: str) -> None:
        folder = parent_of(path)
        if self._durable and path not in self._ignored:
            self._to_sync.add(folder)
        if folder in self._folders:
            return
        self._folders.add(folder)
        mode = os.fstat(self._tree.folder(folder)).st_mode & 0o777
        if mode & 0o700 != 0o700:
            with suppress(PermissionError):
                self._tree.set_folder_mode(folder, mode | 0o700)
                self._final_modes.setdefault(folder, mode)
        self._remove_temporary(folder)

    def _remove_temporary(self, folder: str) -> None:
        with suppress(OSError):
            os.unlink(TEMPORARY, dir_fd=self._tree.folder(folder))

    def _remove(self, change: Change) -> None:
        now = self._tree.state(change.path)
        if now == change.before or (is_folder(now) and is_folder(change.before)):
            if is_folder(now):
                self._remove_temporary(change.path)
            self._tree.remove(change.path, is_folder(now))
        elif now and now != change.after:
            self.skipped.add(change.path)

    def _put(self, change: Change) -> None:
        tree, (path, before, after) = self._tree, change
        assert after
        is_ignored = path in self._ignored
        # Creating it fails if it exists, so there is no need to look first.
        found = None if is_ignored and not before and is_file(after) else tree.stat(path)
        now = found and tree.state(path, found=found)
        expected = before if _is_in_place(change) else None
        if found:  # It may have been written already, through another hard link.
            expected = self._linked.get((found.st_dev, found.st_ino), expected)
        if is_folder(after):
            if not is_folder(now):
                tree.make_folder(path)
                self._new_folders.add(path)
            self._final_modes[path] = after.mode
        elif now == after:
            return
        elif now != expected:
            self.skipped.add(path)
        elif found and is_file(now) and is_file(after) and self._must_overwrite(change, found):
            tree.overwrite(path, after, self._blobs, self._times.pop(path, self._now))
        elif is_file(after) and not now and (is_ignored or not self._durable):
            tree.create(path, after, self._blobs, self._times.pop(path, self._now))
        else:
            sync = self._durable and not is_ignored
            tree.replace(path, after, self._blobs, self._times.pop(path, self._now), sync)

    def _must_overwrite(self, change: Change, found: os.stat_result) -> bool:
        """A rename would separate hard links, and needs a writable folder."""
        assert change.after
        if not os.access(".", os.W_OK, dir_fd=self._tree.folder(parent_of(change.path))):
            return True
        # Package managers link ignored files to a shared store, which must not change.
        if found.st_nlink == 1 or change.path in self._ignored:
            return False
        return self._linked.setdefault((found.st_dev, found.st_ino), change.after) == change.after


def _is_in_place(change: Change) -> bool:
    """Whether the path exists throughout. A folder cannot be swapped for a file in one step."""
    before, after = change.before, change.after
    return bool(before and after) and is_folder(before) == is_folder(after)
