"""The changes in a copy-on-write view of a project that is too large to copy.

The view's upper layer holds exactly what was touched, so finding it takes time in proportion to the
changes. The original of each such path is stored as soon as it is seen there. If the user changed
it first, its change time shows that, and the original is unknown.
"""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache

from amplifier_agent.core.errors import AgentError
from amplifier_agent.environments.patches.blobs import Blobs
from amplifier_agent.environments.patches.state import (
    UNKNOWN,
    Change,
    State,
    cache_parent,
    is_folder,
    may_come_back,
    parent_of,
)
from amplifier_agent.environments.patches.tree import Signature, Tree, signature
from amplifier_agent.environments.sandbox.project_files import ProjectFiles
from amplifier_agent.environments.sandbox.tracking import ChangeTracker, paused
from amplifier_agent.twin.namespaces.layout import is_real_root
from amplifier_agent.twin.namespaces.machine import NamespaceMachine


class OverlayTracker(ChangeTracker):
    """`view` is a descriptor of the project's folder in the twin."""

    def __init__(self, files: ProjectFiles, machine: NamespaceMachine, view: int) -> None:
        super().__init__(files)
        self._machine, self._view = machine, f"/proc/self/fd/{view}"
        self._upper = machine.changes(files.root)
        self._replaced: set[str] = set()  # Paths that hide whatever the project has below them.

    @property
    def location(self) -> str:
        return self._upper

    @contextmanager
    def open(self) -> Iterator[Tree]:
        with paused(self._machine), Tree(self._view, unlock=True) as tree:
            yield tree

    def begin(self, blobs: Blobs) -> None:
        self.notice()
        super().begin(blobs)

    def notice(self) -> None:
        # Collecting looks again, and reports any error.
        with self._lock, suppress(OSError, AgentError), Tree(self.files.root) as project:
            if self.blobs:
                self._store_originals(project, complete=False)

    def file_signatures(self, sandbox: Tree) -> dict[str, Signature]:
        """Only of the paths that the upper layer covers. That of a deleted one is empty."""
        skip, covered = self.files.excludes_or_is_disposable, []
        with Tree(self._upper, unlock=True) as upper, Tree(self.files.root) as project:
            for path, found in upper.scan(skip):
                covered.append(path)
                if not stat.S_ISDIR(found.st_mode) or _is_opaque(upper, path):
                    covered += (inner for inner, _ in project.scan(skip, path))
        return {path: signature(now) if (now := sandbox.stat(path)) else () for path in covered}

    def _touched(self, sandbox: Tree, project: Tree) -> Mapping[str, os.stat_result | None]:
        self._store_originals(project, complete=True)
        return {path: sandbox.stat(path) for path in sorted(self._originals)}

    def _first_original(self, path: str, project: Tree) -> State | None:
        if not is_folder(self._originals.get(parent_of(path), State("folder"))):
            return None
        state = project.state(path, self._store)
        is_newer = state and not is_folder(state) and self._changed_since_update(path, project)
        return UNKNOWN if is_newer else state

    def _changed_in_project(self, sandbox: Tree, project: Tree) -> Iterable[str]:
        """Only what the upper layer covers. The rest of the project shows through."""
        self._store_originals(project, complete=True)
        self._machine.drop_cached_names(self.files.root)
        waiting = list(self._originals)
        while waiting:
            folder = waiting.pop()
            for name in set(project.names(folder)).difference(sandbox.names(folder)):
                path = f"{folder}/{name}"
                if may_come_back(path) and not (path in self._originals or self._is_excluded(path)):
                    self._originals[path] = None
                    waiting.append(path)
        return list(self._originals)

    def _store_originals(self, project: Tree, complete: bool) -> None:
        """Of the paths in the upper layer. What is in a new folder has none, and can wait."""

        def skip(path: str, is_folder: bool) -> bool:
            if not may_come_back(path) or self.files.excludes(path, is_folder):
                return True
            if cache_parent(path) is not None:
                return True
            return not self._original(path, project) and not complete

        replaced = set()
        with Tree(self._upper, unlock=complete) as upper:
            for path, found in upper.scan(skip):
                if not stat.S_ISDIR(found.st_mode) or _is_opaque(upper, path):
                    replaced.add(path)
                    # Only once: what the user adds there later was not deleted by the model.
                    if is_folder(self._originals[path]) and path not in self._replaced:
                        for inner, _ in project.scan(lambda p, _: not may_come_back(p), path):
                            self._original(inner, project)
        self._replaced = replaced if complete else self._replaced | replaced

    def _write(self, changes: Sequence[Change], sandbox: Tree, times: Mapping[str, int]) -> None:
        super()._write(changes, sandbox, times)
        self._replaced.update(
            c.path for c in changes if is_folder(c.after) and not is_folder(c.before)
        )

    def _changed_since_update(self, path: str, project: Tree) -> bool:
        """Whether the user wrote this file during the turn, or moved it here with its folder."""
        while path:
            if not (found := project.stat(path)):
                return True
            # A folder's two times move together when only its entries change.
            only_entries = stat.S_ISDIR(found.st_mode) and found.st_ctime_ns == found.st_mtime_ns
            if found.st_ctime_ns >= self.updated_ns and not only_entries:
                return True
            path = parent_of(path)
        return False


def _is_opaque(upper: Tree, path: str) -> bool:
    with suppress(OSError):
        return os.getxattr(upper.folder(path), _opaque_attribute()) == b"y"
    return False


@cache
def _opaque_attribute() -> str:
    """Only the one that the kernel uses: a command in the sandbox can set the other."""
    return "trusted.overlay.opaque" if is_real_root() else "user.overlay.opaque"
