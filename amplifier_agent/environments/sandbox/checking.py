"""The sandbox in which checks run: only the system, the current project and a patch."""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Emit
from amplifier_agent.environments.patches import applying
from amplifier_agent.environments.patches.merge_queue import CheckedTree
from amplifier_agent.environments.patches.patch import Patch
from amplifier_agent.environments.patches.state import (
    Change,
    State,
    ancestors,
    is_file,
    is_folder,
    name_some,
)
from amplifier_agent.environments.patches.times import times_to_write
from amplifier_agent.environments.patches.tree import Signature, Tree, signature
from amplifier_agent.environments.patches.writing import write_changes
from amplifier_agent.environments.sandbox import Sandbox, open_sandbox
from amplifier_agent.environments.sandbox.host_view import find_project
from amplifier_agent.environments.sandbox.project_files import ProjectCopy
from amplifier_agent.environments.sandbox.spec import SandboxSpec


class CheckSandbox:
    def __init__(
        self, sandbox: Sandbox, checked: CheckedTree, merged: Sequence[Change], as_root: bool
    ) -> None:
        self.project = sandbox.project
        self.environment = sandbox.environment if as_root else sandbox.environment.as_user()
        self.setup_environment = sandbox.environment  # Root, which can install packages.
        self.checked = checked
        self.merged = merged  # The patch's changes, as they will be applied.
        self._tracker = sandbox.changes
        self._states: dict[str, State | None] = {c.path: c.after for c in merged}
        with self._tracker.open() as tree:
            self._signatures = self._first_signatures(sandbox.copy, tree)

    def changed_files(self) -> list[str]:
        """Those that changed here since the last call, or the start. Ignored files do not count."""
        changed = []
        with self._tracker.open() as tree, Tree(self.project) as project:
            before, self._signatures = self._signatures, self._scan(tree)
            for path in sorted({path for path, _ in before.items() ^ self._signatures.items()}):
                old = self._states[path] if path in self._states else project.state(path)
                self._states[path] = now = tree.state(path)
                if now != (old if path in before else None):
                    changed.append(path)
        return changed

    def _first_signatures(self, copy: ProjectCopy | None, tree: Tree) -> dict[str, Signature]:
        """As `_scan`, but quicker where those of the copy are known."""
        is_disposable = self._tracker.files.is_disposable
        paths = (
            path for path, _, after in self.merged if not is_disposable(path, is_folder(after))
        )
        written = {path: tree.stat(path) for path in paths}
        files = {
            p: found for p, found in written.items() if found and not stat.S_ISDIR(found.st_mode)
        }
        if not copy or any(found.st_nlink > 1 for found in files.values()):
            return self._scan(tree)
        return {path: signature(found) for path, found in files.items()} | {
            path: value
            for path, value in copy.signatures.items()
            if path in self.checked.files and path not in written and not stat.S_ISDIR(value[0])
        }

    def _scan(self, tree: Tree) -> dict[str, Signature]:
        found = tree.scan(self._tracker.files.excludes_or_is_disposable)
        return {
            path: signature(entry)
            for path, entry in found
            if stat.S_ISREG(entry.st_mode) or stat.S_ISLNK(entry.st_mode)
        }


@contextmanager
def open_check_sandbox(
    spec: SandboxSpec, patch: Patch | None, emit: Emit, cancel: CancelToken, clean: bool = False
) -> Iterator[CheckSandbox]:
    """Without a patch, the untouched project. With `clean`, no file that git ignores is there.

    Raises `apply_conflict` if the patch cannot be merged with the project.
    """
    with ExitStack() as stack:
        project = find_project(os.path.realpath(spec.cwd), spec.env)
        with applying.no_apply_in_progress(project, spec.env, cancel):
            opening = open_sandbox(spec, emit, cancel, for_checks=True, clean=clean)
            sandbox = stack.enter_context(opening)
            # Noted before the merge, so that an edit made in between counts as a later one.
            checked = sandbox.initial_state()._replace(
                changes=list(patch.changes) if patch else None
            )
            with Tree(project) as tree:
                merged = applying.merged(patch, tree) if patch else []
        with sandbox.changes.open() as tree:
            if not sandbox.is_copy:
                _join_hard_links(merged, project, tree)
            if clean and not sandbox.is_copy:
                _remove_ignored(sandbox, tree)
            if patch:
                _write_patch(patch, merged, times_to_write(patch, merged, spec.env), tree, clean)
        # In an image, commands are root's, as they would be under `docker run`.
        yield CheckSandbox(sandbox, checked, merged, as_root=bool(spec.twin))


def _write_patch(
    patch: Patch, merged: Sequence[Change], times: Mapping[str, int], tree: Tree, clean: bool
) -> None:
    # The copy was made before the merge, so it may hold an older version of a file.
    changes = [
        Change(path, tree.state(path) if before else None, after)
        for path, before, after in merged
        if not (clean and path in patch.ignored)
    ]
    if skipped := write_changes(changes, tree, patch.blobs, times, patch.ignored):
        message = f"These changed while the checks were being prepared: {name_some(skipped)}."
        raise AgentError("apply_conflict", message, "Resume the session.")
    if clean:
        _remove_empty_folders(changes, tree)


def _remove_empty_folders(changes: Sequence[Change], tree: Tree) -> None:
    """Those that the changes made or emptied, since a checkout of their commit has none."""
    ends = {path for path, _, after in changes if not after or is_folder(after)}
    for path in sorted(ends.union(*map(ancestors, ends)), reverse=True):
        with suppress(OSError):  # It is gone, or not empty.
            folder, name = tree.locate(path)
            os.rmdir(name, dir_fd=folder)


def _join_hard_links(merged: Sequence[Change], root: str, overlay: Tree) -> None:
    """Link them again in the upper layer. An overlay would separate them at the first write."""
    names: dict[tuple[int, int], list[str]] = {}
    with Tree(root) as project:
        for found in (
            project.stat(c.path) for c in merged if is_file(c.before) and is_file(c.after)
        ):
            if found and found.st_nlink > 1:
                names[found.st_dev, found.st_ino] = []
        for path, found in project.scan() if names else ():
            names.get((found.st_dev, found.st_ino), []).append(path)
    for first, *others in filter(None, names.values()):
        for path in others:
            overlay.remove(path, is_folder=False)
            os.link(f"{overlay.root}/{first}", f"{overlay.root}/{path}")


def _remove_ignored(sandbox: Sandbox, tree: Tree) -> None:
    files = sandbox.changes.files
    found = [(path, stat.S_ISDIR(entry.st_mode)) for path, entry in tree.scan(files.excludes)]
    for path, is_a_folder in reversed(found):
        if files.is_left_out_when_clean(path, is_a_folder):
            tree.remove(path, is_a_folder)
