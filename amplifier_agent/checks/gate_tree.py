"""What awm is told has changed, in a run that it governs."""

import hashlib
import os

from amplifier_agent.awm.tree import DELETED, LocalTree, TreeChanges
from amplifier_agent.core.jsonio import Json
from amplifier_agent.environments.patches.ignored import not_ignored
from amplifier_agent.environments.patches.state import State
from amplifier_agent.environments.sandbox import Sandbox


class TreeInPlace:
    """The changes that would come back from a sandbox, less what git ignores."""

    def __init__(self, local: LocalTree, place: Sandbox) -> None:
        self._local = local
        self._place = place
        # Or the model could send back a history of its own writing.
        database = local.never_changes - {".env"}
        place.changes.withheld.update(_from(local.root, path, place.project) for path in database)

    def baseline(self) -> Json:
        return self._local.baseline()

    def changes(self, baseline: Json) -> TreeChanges:
        project = self._place.project
        after = {c.path: c.after for c in self._place.changes.so_far() if not c.is_only_a_folder}
        files = {
            _from(project, path, self._local.root): _as_awm(after[path])
            for path in not_ignored(after, project, self._local.git.env)
        }
        return TreeChanges(files, sorted(files), baseline.get("head", ""))


def _from(folder: str, path: str, other: str) -> str:
    return os.path.relpath(os.path.join(folder, path), other)


def _as_awm(state: State | None) -> str:
    """A state in the form of `awm.tree.file_state`."""
    if state and state.kind == "link":
        return f"{hashlib.sha256(os.fsencode(state.content)).hexdigest()} link"
    if state and state.kind == "file":
        return state.content + " executable" * bool(state.mode & 0o100)
    return DELETED
