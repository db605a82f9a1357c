"""What awm is told has changed, in a run that it governs."""

import hashlib
import os

from amplifier_agent.awm.tree import DELETED, LocalTree, TreeChanges
from amplifier_agent.checks.patch_applier import PatchApplier
from amplifier_agent.core.jsonio import Json
from amplifier_agent.environments.patches.state import Change, State


class PatchTree:
    """The changes of a sandbox's patch, without those that git ignores."""

    def __init__(self, local: LocalTree, applier: PatchApplier) -> None:
        self._local = local
        self._patch = applier.patch
        paths = local.never_changes - {".env"}
        self.database_files = {
            _relative_to(local.root, path, self._patch.project) for path in paths
        }

    def baseline(self) -> Json:
        return self._local.baseline()

    def changes(self, baseline: Json) -> TreeChanges:
        patch = self._patch
        files = {
            _relative_to(patch.project, change.path, self._local.root): _as_awm(change.after)
            for change in patch.changes
            if change.path not in patch.ignored and not _is_plain_folder_change(change)
        }
        return TreeChanges(files, sorted(files), baseline.get("head", ""))


def _is_plain_folder_change(change: Change) -> bool:
    """A folder that comes or goes with its files. A change of its mode counts by itself."""
    return change.is_only_a_folder and not (change.before and change.after)


def _relative_to(folder: str, path: str, other: str) -> str:
    return os.path.relpath(os.path.join(folder, path), other)


def _as_awm(state: State | None) -> str:
    """A state in the form of `awm.tree.file_state`."""
    if state and state.kind == "link":
        return f"{hashlib.sha256(os.fsencode(state.content)).hexdigest()} link"
    if state and state.kind == "file":
        return f"{state.content} executable" if state.mode & 0o100 else state.content
    return f"folder {state.mode:o}" if state else DELETED
