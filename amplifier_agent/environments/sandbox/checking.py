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
from amplifier_agent.environments.sandbox.environment import TwinEnvironment
from amplifier_agent.environments.sandbox.host_view import find_project
from amplifier_agent.environments.sandbox.project_files import ProjectCopy
from amplifier_agent.environments.sandbox.spec import SandboxSpec


class CheckSandbox:
    def __init__(
        self, sandbox: Sandbox, spec: SandboxSpec, checked: CheckedTree, merged: Sequence[Change]
    ) -> None:
        self.project = sandbox.project
        self.environment = environment_of_checks(sandbox, spec)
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
            before, self._signatures = self._signatures, self._tracker.file_signatures(tree)
            for path in sorted({path for path, _ in before.items() ^ self._signatures.items()}):
                old = self._states[path] if path in self._states else project.state(path)
                self._states[path] = now = tree.state(path)
                old = old if path in before or path in self.checked.files else None
                if now != old and not Change(path, old, now).is_only_a_folder:
                    changed.append(path)
        return changed

    def _first_signatures(self, copy: ProjectCopy | None, tree: Tree) -> dict[str, Signature]:
        """As `file_signatures`, but quicker where those of the copy are known."""
        is_disposable = self._tracker.files.is_disposable
        paths = (
            path for path, _, after in self.merged if not is_disposable(path, is_folder(after))
        )
        written = {path: tree.stat(path) for path in paths}
        files = {
            p: found for p, found in written.items() if found and not stat.S_ISDIR(found.st_mode)
        }
        if not copy or any(found.st_nlink > 1 for found in files.values()):
            return self._tracker.file_signatures(tree)
        return {path: signature(found) for path, found in files.items()} | {
            path: value
            for path, value in copy.signatures.items()
            if path in self.checked.files and path not in written and not stat.S_ISDIR(value[0])
        }


def environment_of_checks(sandbox: Sandbox, spec: SandboxSpec) -> TwinEnvironment:
    """In an image they run as root, as under `docker run`. Otherwise they run as the user."""
    return sandbox.environment if spec.twin else sandbox.environment.as_user()


@contextmanager
def open_baseline_sandbox(
    spec: SandboxSpec, emit: Emit, cancel: CancelToken, clean: bool
) -> Iterator[Sandbox]:
    """The untouched project. With `clean`, no file that git ignores is there."""
    with open_sandbox(spec, emit, cancel, for_checks=True, clean=clean) as sandbox:
        if clean and not sandbox.is_copy:
            with sandbox.changes.open() as tree:
                _remove_ignored(sandbox, tree)
        yield sandbox


@contextmanager
def open_check_sandbox(
    spec: SandboxSpec, patch: Patch, emit: Emit, cancel: CancelToken, clean: bool = False
) -> Iterator[CheckSandbox]:
    """The same with the patch. Raises `apply_conflict` if it cannot be merged with the project."""
    with ExitStack() as stack:
        project = find_project(os.path.realpath(spec.cwd), spec.env)
        with applying.no_apply_in_progress(project, spec.env, cancel):
            opening = open_sandbox(spec, emit, cancel, for_checks=True, clean=clean)
            sandbox = stack.enter_context(opening)
            # Noted before the merge, so that an edit made in between counts as a later one.
            checked = sandbox.initial_state()._replace(changes=list(patch.changes))
            with Tree(project) as tree:
                merged = applying.merged(patch, tree)
        with sandbox.changes.open() as tree:
            if not sandbox.is_copy:
                _join_hard_links(merged, project, tree)
            if clean and not sandbox.is_copy:
                _remove_ignored(sandbox, tree)
            times = times_to_write(patch, merged, spec.env, checked.files)
            _write_patch(patch, merged, times, tree, clean)
        yield CheckSandbox(sandbox, spec, checked, merged)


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
