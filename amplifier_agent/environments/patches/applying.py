"""Applying a patch to the project, all or nothing.

Each step can be repeated, and the patch holds both versions of every file. So whatever a kill
leaves can be finished or undone.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import locked, make_private_folder, write_atomic
from amplifier_agent.core.paths import agent_home
from amplifier_agent.environments.patches.patch import APPLIED, KEPT, PARTIAL, Patch, load_patch
from amplifier_agent.environments.patches.state import Change, State, is_folder, name_some
from amplifier_agent.environments.patches.tree import Tree

Env = Mapping[str, str]


def apply(patch: Patch, env: Env, force: bool = False) -> None:
    """With `force`, conflicting files are overwritten, and `undo` brings those versions back."""
    with _apply_lock(patch, env):
        if force:
            _rebase(patch)
        refuse_conflicts(patch)
        # Whatever is already as it should be was a person's doing, and no undo may take it away.
        tree = Tree(patch.project)
        if patch.status != PARTIAL:
            done = {c.path for c in patch.changes if tree.state(c.path) == c.after}
            patch.changes = [
                c._replace(before=c.after) if c.path in done else c for c in patch.changes
            ]
        patch.save(PARTIAL)
        try:
            _refuse(_write_changes(patch.changes, patch), patch, can_force=True)
        except BaseException:
            with suppress(OSError):
                _roll_back(patch)
            raise
        patch.save(APPLIED)


def undo(patch: Patch, env: Env) -> None:
    with _apply_lock(patch, env):
        refuse_conflicts(patch, [change.reversed() for change in patch.changes])
        patch.save(PARTIAL)
        _roll_back(patch)


def _roll_back(patch: Patch) -> None:
    _write_changes([change.reversed() for change in patch.changes], patch)
    patch.save(KEPT)


def refuse_conflicts(patch: Patch, changes: Sequence[Change] | None = None) -> None:
    _refuse(conflicts(patch, changes), patch, can_force=not changes)


def _refuse(paths: Sequence[str], patch: Patch, can_force: bool) -> None:
    if paths:
        forcing = f"`amplifier-agent sessions apply {patch.session_id} --force`"
        raise AgentError(
            "apply_conflict",
            f"Nothing was done, because these were changed meanwhile: {name_some(paths)}.",
            f"Merge by hand, or overwrite them with {forcing}." if can_force else "Merge by hand.",
        )


def conflicts(patch: Patch, changes: Sequence[Change] | None = None) -> list[str]:
    """The paths that hold neither the version that the patch started from nor its own."""
    tree = Tree(patch.project)
    planned = {change.path: change for change in changes or patch.changes}
    if patch.status == PARTIAL:
        _remove_temporaries(patch.changes, tree)

    def fits(change: Change) -> bool:
        now, parent = tree.state(change.path), change.path.rpartition("/")[0]
        if change.after and parent and parent not in planned and not is_folder(tree.state(parent)):
            return False
        if is_folder(now):
            in_the_way = set(tree.entries(change.path)) - set(planned)
            if change.after and not is_folder(change.after) and in_the_way:
                return False
            return is_folder(change.before) or is_folder(change.after)
        between = patch.status == PARTIAL and is_folder(change.before) != is_folder(change.after)
        return now in (change.before, change.after) or (between and not now)

    return [change.path for change in planned.values() if not fits(change)]


def _rebase(patch: Patch) -> None:
    tree, changed = Tree(patch.project), set(conflicts(patch))

    def original(change: Change) -> State | None:
        now = tree.state(change.path, patch.blobs) if change.path in changed else change.before
        return change.before if now and now.kind == "special" else now

    patch.changes = [change._replace(before=original(change)) for change in patch.changes]


def _write_changes(changes: Sequence[Change], patch: Patch) -> list[str]:
    """Returns the files that it left alone, because a person saved them while it was at work."""
    tree = Tree(patch.project)
    skipped: set[str] = set()

    def may_replace(change: Change) -> bool:
        state = tree.state(change.path)
        if state and not is_folder(state) and state not in (change.before, change.after):
            skipped.add(change.path)
        return change.path not in skipped

    _remove_temporaries(changes, tree)
    now = {change.path: tree.state(change.path) for change in changes}
    for path, state in now.items():
        if state and is_folder(state):  # A read-only folder gets its mode back at the end.
            tree.set_folder_mode(path, state.mode | 0o700)
    for change in reversed(changes):
        path, _, after = change
        has_to_go = now[path] and (not after or is_folder(after) != is_folder(now[path]))
        if has_to_go and may_replace(change):
            tree.remove(path, is_folder(now[path]))
    for change in changes:
        path, _, after = change
        if is_folder(after) and not is_folder(now[path]):
            tree.make_folder(path)
        elif after and not is_folder(after) and after != now[path] and may_replace(change):
            tree.put(path, after, patch.blobs)
    _remove_temporaries(changes, tree)
    for path, _, after in reversed(changes):
        if after and is_folder(after):
            tree.set_folder_mode(path, after.mode)
    return sorted(skipped)


def _remove_temporaries(changes: Sequence[Change], tree: Tree) -> None:
    for folder in {change.path.rpartition("/")[0] for change in changes}:
        tree.remove_temporary(folder)


def refuse_if_half_applied(project: str, env: Env) -> None:
    if os.path.exists(note := _record_path(project, env)):
        with locked(f"{note}.lock"):  # An apply that is under way is not one that was cut short.
            _refuse_partial(project, env, unless=None)


def _refuse_partial(project: str, env: Env, unless: Patch | None) -> None:
    try:
        with open(_record_path(project, env), "rb") as note:
            other = load_patch(os.fsdecode(note.read()))
    except FileNotFoundError:
        return
    if other and other.status == PARTIAL and not (unless and unless.folder == other.folder):
        raise cut_short(other)


def cut_short(patch: Patch) -> AgentError:
    command = f"amplifier-agent sessions apply {patch.session_id}"
    return AgentError(
        "apply_conflict",
        f"An apply to {patch.project} was cut short.",
        f"Finish it with `{command}`, or add --undo to roll it back.",
    )


@contextmanager
def _apply_lock(patch: Patch, env: Env) -> Iterator[None]:
    """One apply at a time in a project, with a note of whose it is."""
    note = _record_path(patch.project, env)
    make_private_folder(os.path.dirname(note))
    with locked(f"{note}.lock"):
        _refuse_partial(patch.project, env, unless=patch)
        write_atomic(note, os.fsencode(patch.folder))
        yield


def _record_path(project: str, env: Env) -> str:
    return (
        f"{agent_home(env)}/state/applies/{hashlib.sha256(os.fsencode(project)).hexdigest()[:32]}"
    )
