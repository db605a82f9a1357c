"""The changes in a copy-on-write view, found in time that does not depend on the project's size.

The view's upper layer holds exactly what was touched. The original of each such path is stored as
soon as we see it there. If a person got to it first, its change time tells us.
"""

import os
import stat
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache

from amplifier_agent.core.errors import AgentError
from amplifier_agent.environments.patches.state import (
    UNKNOWN,
    Change,
    State,
    is_folder,
    may_come_back,
)
from amplifier_agent.environments.patches.tree import Tree
from amplifier_agent.environments.sandbox.tracking import ChangeTracker, is_tracked
from amplifier_agent.twin.namespaces.layout import owns_the_machine
from amplifier_agent.twin.namespaces.machine import NamespaceMachine


class OverlayTracker(ChangeTracker):
    def __init__(self, project: str, machine: NamespaceMachine, started_ns: int) -> None:
        super().__init__(project)
        self.upper = machine.changes(project)
        self._machine = machine
        self._layer = Tree(self.upper)
        self._started_ns = started_ns
        self._replaced: set[str] = set()  # Folders of which nothing shows through any more.
        self._lock = threading.Lock()

    def notice(self) -> None:
        with self._lock, suppress(OSError, AgentError):  # `finish` looks again, and reports it.
            for _ in self._touched(in_new_folders=False):
                pass

    def _compare(self, last: bool) -> list[Change]:
        if last:
            self._end_all_processes()
        with self._lock, ExitStack() as unlocked:
            after = {}
            for path in self._touched(in_new_folders=True):
                if (mode := self._locked_mode(path)) is not None:
                    unlocked.enter_context(self._layer.with_mode(path, mode | 0o500))
                state = self._layer.state(path, self._blobs if last else None)
                after[path] = state._replace(mode=mode) if state and mode is not None else state
            return self._differences(self._originals, after)

    def _end_all_processes(self) -> None:
        """Nothing left in the background may change the work once it has been checked."""
        if self._originals or self._layer.entries(""):
            with suppress(AgentError):  # It has stopped already.
                self._machine.run(["sh", "-c", "kill -9 -1"], cwd="/", timeout=10)

    def _touched(self, in_new_folders: bool) -> Iterator[str]:
        """The paths in the upper layer. A folder is entered only after it has been yielded."""
        waiting = [""]
        while waiting:
            for path, is_a_folder in self._layer.entries(waiting.pop()).items():
                if is_tracked(path):
                    was_a_folder = is_folder(self._original(path))
                    yield path
                    if was_a_folder and (not is_a_folder or self._is_opaque(path)):
                        self._remember_all_in(path)
                    if is_a_folder and (was_a_folder or in_new_folders):
                        waiting.append(path)

    def _original(self, path: str) -> State | None:
        if path not in self._originals:
            state = self._project.state(path, self._blobs)
            is_newer = state and not is_folder(state) and self._changed_since_start(path)
            self._originals[path] = UNKNOWN if is_newer else state
        return self._originals[path]

    def _changed_since_start(self, path: str) -> bool:
        """Whether a person wrote this file during the run, or moved it here with its folder."""
        while path:
            found = self._project.stat(path)
            if not found:
                return True
            # A folder's two times move together when all that changes is its list of names.
            only_names = stat.S_ISDIR(found.st_mode) and found.st_ctime_ns == found.st_mtime_ns
            if found.st_ctime_ns >= self._started_ns and not only_names:
                return True
            path = path.rpartition("/")[0]
        return False

    def _remember_all_in(self, folder: str) -> None:
        waiting = [folder]
        while waiting:
            if (folder := waiting.pop()) not in self._replaced:
                paths = filter(may_come_back, self._project.entries(folder))
                waiting += [path for path in paths if is_folder(self._original(path))]
                self._replaced.add(folder)

    def _is_opaque(self, path: str) -> bool:
        with self._layer.folder(path) as fd, suppress(OSError):
            return os.getxattr(fd, _opaque_attribute()) == b"y"
        return False

    def _locked_mode(self, path: str) -> int | None:
        """Without root, we could not read what the twin's root has closed to its owner."""
        found = self._layer.stat(path)
        if found and (stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode)):
            needed = 0o500 if stat.S_ISDIR(found.st_mode) else 0o400
            if found.st_mode & needed != needed and os.geteuid():
                return found.st_mode & 0o777
        return None


@cache
def _opaque_attribute() -> str:
    """Only the one that the kernel heeds: a command in the sandbox can set the other."""
    return "trusted.overlay.opaque" if owns_the_machine() else "user.overlay.opaque"
