"""Applying a patch to the project, all or nothing.

Each step can be repeated, and the patch holds both versions of every file, so an apply that was
killed can be finished or undone.
"""

import fcntl
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import make_private_folder, write_atomic
from amplifier_agent.core.paths import state_folder
from amplifier_agent.environments.patches.merging import MAX_TEXT_BYTES, Merge, merge, merge_file
from amplifier_agent.environments.patches.patch import APPLIED, KEPT, PARTIAL, Patch, stored_status
from amplifier_agent.environments.patches.state import (
    Change,
    State,
    is_file,
    is_folder,
    name_some,
    parent_of,
)
from amplifier_agent.environments.patches.times import shifted_to_now, times_to_write
from amplifier_agent.environments.patches.tree import TEMPORARY, Signature, Tree, signature
from amplifier_agent.environments.patches.withholding import git_directory_paths
from amplifier_agent.environments.patches.writing import write_changes

Env = Mapping[str, str]


def apply(
    patch: Patch,
    env: Env,
    force: bool = False,
    only_if: Callable[[], bool] | None = None,
    sources: Mapping[str, Signature] | None = None,
) -> bool:
    """Merge the patch with the project and apply it. Returns whether it did.

    With `force`, conflicting files are overwritten, and `undo` restores those versions.
    `only_if` is called just before the first write, while no other patch can be applied.
    `sources` is for `times_to_write`, and `only_if` has to confirm it.
    """
    with _applying(patch, env) as tree:
        if force:
            _take_project_as_original(patch, tree)
        unmerged = patch.changes
        is_resumed = patch.status == PARTIAL
        changes = _remaining(unmerged, patch, tree) if is_resumed else merged(patch, tree)
        times = times_to_write(patch, unmerged if is_resumed else changes, env, sources)
        if only_if and not only_if():
            return False
        if not is_resumed:
            patch.changes = changes
            replaced = ((c.path, tree.stat(c.path)) for c in changes if is_file(c.before))
            patch.replaced_times = {path: found.st_mtime_ns for path, found in replaced if found}
        _begin(patch, env)
        try:
            skipped = write_changes(changes, tree, patch.blobs, times, patch.ignored, durable=True)
            _refuse(skipped, patch)
        except BaseException:
            with suppress(OSError):
                _roll_back(patch, _remaining(_reversed(patch), patch, tree, strict=False), tree)
                patch.changes = unmerged
                patch.save(KEPT)
            raise
        patch.save_status(APPLIED)
        return True


def undo(patch: Patch, env: Env) -> None:
    with _applying(patch, env) as tree:
        if patch.status == APPLIED:
            patch.changes = [_with_later_edits(change, patch, tree) for change in patch.changes]
        changes = _remaining(_reversed(patch), patch, tree, can_force=False)
        _begin(patch, env)
        _roll_back(patch, changes, tree)
        patch.save_status(KEPT)


def _with_later_edits(change: Change, patch: Patch, tree: Tree) -> Change:
    """An applied change, with the edits made since on both of its sides, unless they overlap."""
    path, before, after = change
    if path in patch.ignored or not is_file(before) or tree.state(path) in (before, after):
        return change
    now = tree.state(path, patch.blobs)
    undone = merge_file(after, before, now, patch.blobs)
    # An empty change would drop the work from the patch.
    return Change(path, undone, now) if undone and undone != now else change


def merged(patch: Patch, project: Tree) -> list[Change]:
    """The patch's changes, merged with the project as it is now. The patch is not altered."""
    result = _merge(patch, project)
    if result.in_the_way:  # --force does not help: a patch deletes only what it lists.
        raise AgentError(
            "apply_conflict",
            "Nothing was done, because the work replaces a folder that has files which were "
            f"hidden from the sandbox or added meanwhile: {name_some(result.in_the_way)}.",
            f"Move them away, and run `amplifier-agent sessions apply {patch.session_id}`.",
        )
    _refuse(result.conflicts, patch)
    return result.changes


def _merge(patch: Patch, project: Tree) -> Merge:
    # Two patches could each bring a part of a git directory.
    withheld = git_directory_paths(patch.changes, project)
    changes = [change for change in patch.changes if change.path not in withheld]
    return merge(changes, project, patch.blobs, patch.ignored)


def _refuse(paths: Sequence[str], patch: Patch, can_force: bool = True) -> None:
    if paths:
        command = f"amplifier-agent sessions apply {patch.session_id} --force"
        raise AgentError(
            "apply_conflict",
            f"Nothing was done, because these were changed meanwhile: {name_some(paths)}.",
            f"Merge by hand, or overwrite them with `{command}`."
            if can_force
            else "Merge by hand.",
        )


def _take_project_as_original(patch: Patch, tree: Tree) -> None:
    conflicting = set(_merge(patch, tree).conflicts)

    def original(change: Change) -> State | None:
        now = tree.state(change.path, patch.blobs) if change.path in conflicting else change.before
        return change.before if now and now.kind == "special" else now

    patch.changes = [change._replace(before=original(change)) for change in patch.changes]


def _reversed(patch: Patch) -> list[Change]:
    return [change.reversed() for change in patch.changes]


def _roll_back(patch: Patch, changes: Sequence[Change], tree: Tree) -> None:
    times = shifted_to_now(patch.replaced_times)
    write_changes(changes, tree, patch.blobs, times, patch.ignored, durable=True)


def _remaining(
    changes: Sequence[Change], patch: Patch, tree: Tree, strict: bool = True, can_force: bool = True
) -> list[Change]:
    """What is left to do of changes that may be partly done. No lines are merged."""
    is_partial = patch.status == PARTIAL
    for folder in {parent_of(change.path) for change in changes} if is_partial else ():
        with suppress(OSError):
            os.unlink(TEMPORARY, dir_fd=tree.folder(folder))

    def from_now(change: Change) -> Change:
        now = tree.state(change.path)
        if now in change[1:] or not is_partial:
            return change
        is_between = not now and is_folder(change.before) != is_folder(change.after)
        is_unfinished = is_folder(now) and is_folder(change.after)
        if is_between or is_unfinished or (is_file(now) and _is_half_written(change, patch, tree)):
            return change._replace(before=now)
        return change

    pending = [from_now(change) for change in changes if change.before != change.after]
    # Calling every path ignored turns off the merging of lines, and drops those that conflict.
    result = merge(pending, tree, patch.blobs, {change.path for change in pending}).changes
    if strict:
        fitting = {change.path for change in result} | patch.ignored
        _refuse([c.path for c in pending if c.path not in fitting], patch, can_force)
    return result


def _is_half_written(change: Change, patch: Patch, tree: Tree) -> bool:
    """Hard-linked files and new ignored ones are written in place, so a kill can truncate them."""
    found = tree.stat(change.path)
    if found and change.path in patch.ignored and None in change[1:] and found.st_mode == 0o100600:
        return True  # It gets its own mode once it is complete.
    if not found or found.st_nlink == 1:
        return False
    with open(tree.open(change.path), "rb") as file:
        data = file.read(MAX_TEXT_BYTES + 1)
    versions = (patch.blobs.read(s.content, MAX_TEXT_BYTES) for s in change[1:] if s and is_file(s))
    return any(version is not None and version.startswith(data) for version in versions)


def refuse_if_half_applied(project: str, env: Env) -> None:
    if os.path.exists(_record_path(project, env)):
        with no_apply_in_progress(project, env):
            _refuse_partial(project, env)


def _refuse_partial(project: str, env: Env, unless: str = "") -> None:
    try:
        with open(_record_path(project, env), "rb") as record:
            folder = os.fsdecode(record.read())
    except FileNotFoundError:
        return
    if folder != unless and stored_status(folder) == PARTIAL:
        raise cut_short(Patch(folder, project))


def cut_short(patch: Patch) -> AgentError:
    command = f"amplifier-agent sessions apply {patch.session_id}"
    return AgentError(
        "apply_conflict",
        f"An apply to {patch.project} was cut short.",
        f"Finish it with `{command}`, or add --undo to roll it back.",
    )


def last_apply(project: str, env: Env) -> Signature:
    """A value that changes with each apply and undo in this project."""
    try:
        return signature(os.stat(_record_path(project, env)))
    except FileNotFoundError:
        return ()


def no_apply_in_progress(
    project: str, env: Env, cancel: CancelToken | None = None
) -> AbstractContextManager[None]:
    """For reading the project without seeing half of a patch. Any number of readers at once."""
    return _lock(f"{_record_path(project, env)}.lock", fcntl.LOCK_SH, cancel)


def head_of_queue(project: str, env: Env, cancel: CancelToken) -> AbstractContextManager[None]:
    """Held by one run at a time, from its last round of checks until its patch is applied."""
    return _lock(f"{_record_path(project, env)}.queue", fcntl.LOCK_EX, cancel)


@contextmanager
def _applying(patch: Patch, env: Env) -> Iterator[Tree]:
    with _lock(f"{_record_path(patch.project, env)}.lock", fcntl.LOCK_EX, None):
        _refuse_partial(patch.project, env, unless=patch.folder)
        with Tree(patch.project) as tree:
            yield tree


def _begin(patch: Patch, env: Env) -> None:
    write_atomic(_record_path(patch.project, env), os.fsencode(patch.folder))
    patch.save(PARTIAL)


@contextmanager
def _lock(path: str, kind: int, cancel: CancelToken | None) -> Iterator[None]:
    make_private_folder(os.path.dirname(path))
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        while True:
            try:
                fcntl.flock(fd, kind | (fcntl.LOCK_NB if cancel else 0))
                break
            except BlockingIOError:
                assert cancel
                cancel.sleep(0.02)
        yield
    finally:
        os.close(fd)


def _record_path(project: str, env: Env) -> str:
    """The file that names the last patch applied to the project."""
    name = hashlib.sha256(os.fsencode(project)).hexdigest()[:32]
    return f"{state_folder(env)}/applies/{name}"
