"""Following how a sandbox's files differ from the project, over all the turns of a session.

For each path there are three versions: the sandbox's, the project's, and the original that both
started from. A patch leads from the originals to the sandbox. `update` merges the other way.
"""

import os
import stat
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from amplifier_agent.core.errors import AgentError
from amplifier_agent.environments.patches import withholding
from amplifier_agent.environments.patches.applying import no_apply_in_progress
from amplifier_agent.environments.patches.blobs import Blobs
from amplifier_agent.environments.patches.merge_queue import CheckedTree
from amplifier_agent.environments.patches.merging import (
    CONFLICT_MARKER,
    merge,
    merge_file,
    read_lines,
)
from amplifier_agent.environments.patches.patch import Patch
from amplifier_agent.environments.patches.state import (
    UNKNOWN,
    Change,
    State,
    ancestors,
    cache_parent,
    in_tree_order,
    is_file,
    is_folder,
    may_come_back,
    parent_of,
)
from amplifier_agent.environments.patches.times import shifted_to_now, times_to_write
from amplifier_agent.environments.patches.tree import Signature, Tree, signature
from amplifier_agent.environments.patches.writing import write_changes
from amplifier_agent.environments.sandbox.project_files import (
    GIT_OBJECTS,
    SHARED_GIT_OBJECTS,
    ProjectCopy,
    ProjectFiles,
)
from amplifier_agent.twin.namespaces.machine import NamespaceMachine

# A file written this recently could be written again with no change to its timestamps.
_CLOCK_TICK_NS = 20_000_000


class Collected(NamedTuple):
    changes: list[Change]
    ignored: set[str]
    withheld: list[str]
    times: dict[str, int]


class _MarkedConflict(NamedTuple):
    work: Change  # The model's change, before the markers were written.
    marked: State


class ChangeTracker(ABC):
    """Safe from any thread. Nothing here stops at a cancel, so work is never half collected."""

    def __init__(self, files: ProjectFiles) -> None:
        self.files = files
        self.withheld: set[str] = set()  # More paths that never come back.
        self.conflicts: list[str] = []  # Where unapplied work overlaps the user's edits.
        self.blobs: Blobs | None = None
        self.updated_ns = time.time_ns()  # When the project's changes were last merged in.
        self._lock = threading.RLock()
        self._originals: dict[str, State | None] = {}  # Those that have been looked up.
        self._stale: set[str] = set()  # Paths to compare with the project at the next update.
        self._marked: dict[str, _MarkedConflict] = {}
        self._states: dict[str, tuple[Signature, State | None]] = {}  # Saves reading files again.
        self._collected: Sequence[Change] = ()

    @property
    @abstractmethod
    def location(self) -> str:
        """Where a person finds the work."""

    @abstractmethod
    @contextmanager
    def open(self) -> Iterator[Tree]:
        """The sandbox's files, which do not change meanwhile."""

    @abstractmethod
    def _touched(self, sandbox: Tree, project: Tree) -> Mapping[str, os.stat_result | None]:
        """All the paths that may differ from their originals, and those in `_originals`."""

    @abstractmethod
    def _first_original(self, path: str, project: Tree) -> State | None: ...

    @abstractmethod
    def _changed_in_project(self, sandbox: Tree, project: Tree) -> Iterable[str]:
        """All the paths that may have changed since the last call."""

    def notice(self) -> None:  # noqa: B027
        """Called after each tool that may have changed something."""

    def file_signatures(self, sandbox: Tree) -> dict[str, Signature]:
        """A value that changes whenever a file or link does, unless that is disposable."""
        return {
            path: signature(found)
            for path, found in sandbox.scan(self.files.excludes_or_is_disposable)
            if stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)
        }

    def begin(self, blobs: Blobs) -> None:
        """Start a turn. Both versions of each changed file go into `blobs`, the session's store."""
        with self._lock:
            if self.blobs:
                self.blobs.sync()
            self.blobs = blobs
            self.files.reload_rules()
            self._update()

    def update(self) -> CheckedTree:
        """Merge in what changed in the project. Returns the state of it that the sandbox has."""
        with self._lock, no_apply_in_progress(self.files.root, self.files.env):
            checked = self.files.checked_tree()
            self._update()
            return checked

    def collect(self, clean: bool = False) -> Collected:
        """The changes that a patch is made of. With `clean`, not those that git ignores."""
        with self._lock:
            collected = self._collect(clean)
            self._store.sync()
            self._collected = collected.changes
            return collected

    def mark_applied(self) -> None:
        """The changes last collected are in the project now, and are changes no longer."""
        with self._lock:
            for path, _, after in self._collected:
                self._originals[path] = after
                self._stale.add(path)
                self._marked.pop(path, None)
            self._collected = ()

    def restore(self, patch: Patch) -> None:
        """Continue from a kept patch, merged with what has changed in the project since."""
        with self._lock:
            if patch.blobs.folder != self._store.folder:
                for state in {s for c in patch.changes for s in c[1:] if s and is_file(s)}:
                    self._store.add_from(patch.blobs, state.content)
            changes = [c for c in patch.changes if not self._is_excluded(c.path)]
            with self.open() as sandbox:
                changes = _with_room_for(changes, sandbox)
                writes = [Change(path, sandbox.state(path), after) for path, _, after in changes]
                self._originals.update((path, before) for path, before, _ in changes)
                self._write(writes, sandbox, times_to_write(patch, changes, self.files.env))
            self._stale.update(change.path for change in changes)
            self._update()

    def _is_excluded(self, path: str) -> bool:
        excludes = self.files.excludes
        return excludes(path, False) or any(excludes(folder, True) for folder in ancestors(path))

    @property
    def _store(self) -> Blobs:
        assert self.blobs, "`begin` comes first"
        return self.blobs

    def _original(self, path: str, project: Tree) -> State | None:
        if path not in self._originals:
            self._originals[path] = _plain(self._first_original(path, project))
        return self._originals[path]

    def _write(self, changes: Sequence[Change], sandbox: Tree, times: Mapping[str, int]) -> None:
        ignored = {change.path for change in changes if self._is_disposable(change)}
        write_changes(changes, sandbox, self._store, times, ignored)

    def _is_disposable(self, change: Change) -> bool:
        path, before, after = change
        if before and not self.files.is_disposable(path, is_folder(before)):
            return False
        return not after or self.files.is_disposable(path, is_folder(after))

    def _collect(self, clean: bool) -> Collected:
        with self._lock, Tree(self.files.root) as project:
            changes, times = self._differences(project)
            ignored = {change.path for change in changes if self._is_disposable(change)}
            changes = _without_leftovers(changes, ignored, clean)
            root, env = self.files.root, self.files.env
            withheld = withholding.git_directory_paths(changes, project)
            withheld |= withholding.git_program_paths(changes, root, env)
            withheld |= withholding.own_program_paths(changes, root, env)
            withheld |= withholding.private_link_paths(changes, root, self.files.shown, env)
        dropped = withheld | self.withheld
        changes = [change for change in changes if change.path not in dropped]
        paths = {change.path for change in changes}
        # An unchanged file's time matters only if something that changed is older.
        oldest = min((times[path] for path in paths if path in times), default=float("inf"))
        times = {
            path: time_ns
            for path, time_ns in times.items()
            if path in paths
            or (
                time_ns > oldest
                and path not in dropped
                and not self.files.is_disposable(path, False)
            )
        }
        return Collected(changes, ignored & paths, sorted(withheld), times)

    def _differences(self, project: Tree) -> tuple[list[Change], dict[str, int]]:
        changes, times = [], {}
        with self.open() as sandbox:
            for path, found in self._touched(sandbox, project).items():
                if not may_come_back(path) or (found and cache_parent(path) is not None):
                    continue
                after = found and self._sandbox_state(path, found, sandbox)
                change = Change(path, self._original(path, project), after)
                change = self._unmarked(change) if path in self._marked else change
                if change.before != change.after:
                    changes.append(change)
                if found and is_file(after):
                    times[path] = found.st_mtime_ns
        return in_tree_order(changes), times

    def _sandbox_state(self, path: str, found: os.stat_result, sandbox: Tree) -> State | None:
        current = signature(found)
        if (known := self._states.get(path)) and known[0] == current:
            return known[1]
        state = _plain(sandbox.state(path, self._store, found))
        if is_file(state) and found.st_ctime_ns < time.time_ns() - _CLOCK_TICK_NS:
            self._states[path] = current, state
        return state

    def _unmarked(self, change: Change) -> Change:
        """Until the model resolves a conflict, the patch conflicts too, so no marker is applied."""
        conflict = self._marked[change.path]
        if change.after == conflict.marked:
            return conflict.work
        return change._replace(before=conflict.work.before) if self._has_marker(change) else change

    def _has_marker(self, change: Change) -> bool:
        lines = read_lines(change.after, self._store) if change.after else None
        return CONFLICT_MARKER in (lines or ())

    def _update(self) -> None:
        root, env = self.files.root, self.files.env
        with no_apply_in_progress(root, env), Tree(root) as project, self.open() as sandbox:
            started_ns = time.time_ns()
            paths = {*self._changed_in_project(sandbox, project), *self._stale}
            self.updated_ns = started_ns
            self._stale = paths = paths | self._remove_markers(sandbox)
            incoming = self._incoming(sorted(paths), sandbox, project)
            disposable = {change.path for change in incoming if self._is_disposable(change)}
            writes = merge(incoming, sandbox, self._store, disposable).changes
            merged = {change.path for change in writes}
            self.conflicts, stale = [], set()
            for path, original, theirs in incoming:
                ours = theirs if path in merged else sandbox.state(path, self._store)
                if path in merged:
                    self._originals[path] = theirs
                elif marked := merge_file(original, ours, theirs, self._store, markers=True):
                    self._originals[path] = theirs
                    self._marked.setdefault(
                        path, _MarkedConflict(Change(path, original, ours), marked)
                    )
                    writes.append(Change(path, ours, marked))
                else:
                    stale.add(path)
                    if ours != original and path not in disposable:
                        self.conflicts.append(path)
            self.conflicts = sorted({*self.conflicts, *self._marked})
            self._write(in_tree_order(writes), sandbox, _project_times(writes, project))
            self._stale = stale

    def _remove_markers(self, sandbox: Tree) -> set[str]:
        """Put back the model's version of the files that it left marked, to merge them anew."""
        writes = []
        for path, (work, marked) in list(self._marked.items()):
            now = sandbox.state(path, self._store)
            if now == marked:
                self._originals[path] = work.before
                writes.append(Change(path, marked, work.after))
            if now == marked or not self._has_marker(Change(path, None, now)):
                del self._marked[path]
        self._write(in_tree_order(writes), sandbox, {})
        return {change.path for change in writes}

    def _incoming(self, paths: Sequence[str], sandbox: Tree, project: Tree) -> list[Change]:
        """The project's changes, from the originals."""
        incoming: dict[str, Change] = {}
        for path in paths:
            original, theirs = self._original(path, project), _plain(project.state(path))
            if theirs in (UNKNOWN, original):
                continue
            change = Change(path, original, _plain(project.state(path, self._store)))
            is_overwritten = path in self.withheld or self._is_disposable(change)
            if is_overwritten or (original == UNKNOWN and self._is_untouched(path, sandbox)):
                change = change._replace(before=sandbox.state(path))
            incoming[path] = change
            if is_folder(original) and not is_folder(theirs):  # Caches go with their folder.
                for name in sandbox.names(path):
                    if cache_parent(cache := f"{path}/{name}") is not None:
                        inside = (cache, *(inner for inner, _ in sandbox.scan(below=cache)))
                        incoming.update((p, Change(p, sandbox.state(p), None)) for p in inside)
        return in_tree_order(incoming.values())

    def _is_untouched(self, path: str, sandbox: Tree) -> bool:
        """Whether the sandbox is known to hold the original still."""
        return False


class CopyTracker(ChangeTracker):
    """For a private copy of the project that is mounted in the twin."""

    def __init__(
        self, files: ProjectFiles, copy: ProjectCopy, machine: NamespaceMachine | None
    ) -> None:
        super().__init__(files)
        self._copy, self._local_machine = copy, machine
        self._project_signatures = {path: signature(found) for path, found in copy.listing.items()}

    @property
    def location(self) -> str:
        return self._copy.folder

    @contextmanager
    def open(self) -> Iterator[Tree]:
        with paused(self._local_machine), Tree(self._copy.folder, unlock=True) as tree:
            yield tree

    def _touched(self, sandbox: Tree, project: Tree) -> Mapping[str, os.stat_result | None]:
        def skip(path: str, is_folder: bool) -> bool:
            return path[-5:].lower() in ("/.git", ".git") or self.files.excludes(path, is_folder)

        copied, now = self._copy.signatures, dict(sandbox.scan(skip))
        touched: dict[str, os.stat_result | None] = {
            path: found
            for path, found in now.items()
            if path not in copied or path in self._originals or signature(found) != copied[path]
        }
        return touched | dict.fromkeys(sorted((copied.keys() | self._originals) - now.keys()))

    def _first_original(self, path: str, project: Tree) -> State | None:
        return self._copy.original(path, project, self._store)

    def _changed_in_project(self, sandbox: Tree, project: Tree) -> Iterable[str]:
        if self._local_machine and GIT_OBJECTS in self.files.excluded:
            with suppress(OSError, AgentError):
                self._local_machine.drop_cached_names(SHARED_GIT_OBJECTS)
        before = self._project_signatures
        now = {path: signature(found) for path, found in project.scan(self.files.excludes)}
        self._project_signatures = now
        return {path for path, _ in now.items() ^ before.items()} - self.files.excluded

    def _is_untouched(self, path: str, sandbox: Tree) -> bool:
        found = sandbox.stat(path)
        return bool(found and signature(found) == self._copy.signatures.get(path))


@contextmanager
def paused(machine: NamespaceMachine | None) -> Iterator[None]:
    """Stop the twin's processes for a while. If the twin has ended, so have they."""
    try:
        with suppress(AgentError):
            if machine:
                machine.pause()
        yield
    finally:
        with suppress(AgentError):
            if machine:
                machine.resume()


def _plain(state: State | None) -> State | None:
    """Pipes, sockets and devices count as absent."""
    return None if state and state.kind == "special" else state


def _without_leftovers(changes: list[Change], ignored: set[str], clean: bool) -> list[Change]:
    """Caches, and with `clean` all ignored files, are only deleted along with their folder."""
    gone = {c.path for c in changes if is_folder(c.before) and not is_folder(c.after)} - ignored

    def stays_behind(path: str) -> bool:
        if clean:
            return gone.isdisjoint(ancestors(path))
        holder = cache_parent(path)
        return holder is not None and holder not in removed

    removed = {change.path for change in changes if not is_folder(change.after)}
    return [c for c in changes if not (c.path in ignored and stays_behind(c.path))]


def _with_room_for(changes: Sequence[Change], tree: Tree) -> list[Change]:
    """Add the changes without which these cannot be written: missing folders, files in the way."""
    planned = {change.path: change for change in changes}
    for folder in {parent_of(change.path) for change in changes if change.after} - {""}:
        for path in (folder, *ancestors(folder)):
            if path not in planned and not is_folder(tree.state(path)):
                planned[path] = Change(path, State("folder", 0o755), State("folder", 0o755))
    for path, _, after in changes:
        if after and not is_folder(after) and (found := tree.stat(path)):
            for inner, _ in tree.scan(below=path) if stat.S_ISDIR(found.st_mode) else ():
                planned.setdefault(inner, Change(inner, None, None))
    return in_tree_order(planned.values())


def _project_times(writes: Sequence[Change], project: Tree) -> dict[str, int]:
    files = (
        (c.path, project.stat(c.path)) for c in writes if is_file(c.after) and c.before != c.after
    )
    return shifted_to_now({path: found.st_mtime_ns for path, found in files if found})
