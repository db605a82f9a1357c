"""Three-way merging of changes with a tree that may have changed since they were made."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from amplifier_agent.environments.patches.blobs import Blobs
from amplifier_agent.environments.patches.state import (
    UNKNOWN,
    Change,
    State,
    is_file,
    is_folder,
    parent_of,
)
from amplifier_agent.environments.patches.tree import TEMPORARY, Tree

MAX_TEXT_BYTES = 2 << 20
CONFLICT_MARKER = "<<<<<<< changed in the sandbox\n"


class Merge(NamedTuple):
    changes: list[Change]  # Each starts from the state that the tree has now.
    conflicts: list[str]
    in_the_way: list[str]  # What would be left in a folder that becomes a file or a link.


def merge(changes: Sequence[Change], tree: Tree, blobs: Blobs, ignored: Container[str]) -> Merge:
    """Where an `ignored` path conflicts, the tree's version stays and no conflict is reported."""
    merged: dict[str, Change] = {}
    failed, in_the_way = [], []
    folders = {"": (True, True)}  # Whether each is a folder now, and whether it will be one.
    for change in changes:
        if (parent := parent_of(change.path)) not in folders:
            exists = is_folder(tree.state(parent))
            folders[parent] = (
                exists,
                is_folder(merged[parent].after) if parent in merged else exists,
            )
        exists, will_exist = folders[parent]
        now = tree.state(change.path) if exists else None
        fits = will_exist or not change.after
        if fits and (result := _rebase(change, now, tree, blobs, change.path not in ignored)):
            merged[change.path] = result
        else:
            failed.append(change.path)
    for path, before, after in list(merged.values()):
        if is_folder(before) and after and not is_folder(after):
            inside = (inner for inner, _ in tree.scan(below=path))
            if left := [p for p in inside if p not in merged and not p.endswith(TEMPORARY)]:
                failed.append(merged.pop(path).path)
                if path not in ignored:
                    in_the_way += sorted(set(left).difference(failed))
    conflicts = [path for path in failed if path not in ignored]
    return Merge(list(merged.values()), conflicts, in_the_way)


def _rebase(
    change: Change, now: State | None, tree: Tree, blobs: Blobs, by_line: bool
) -> Change | None:
    path, before, after = change
    if now == UNKNOWN:
        return None
    if now == before:
        return change
    if now == after or (is_folder(now) and is_folder(after) and not is_folder(before)):
        return Change(path, now, now)  # Someone else did this, so an undo must leave it.
    if is_folder(now) and is_folder(before):
        return Change(path, now, after)
    if by_line and is_file(now) and (now := tree.state(path, blobs)):
        result = merge_file(before, now, after, blobs)
        return result and Change(path, now, result)
    return None


def merge_file(
    base: State | None,
    sandbox: State | None,
    project: State | None,
    blobs: Blobs,
    markers: bool = False,
) -> State | None:
    """None if the edits conflict. With `markers`, overlapping edits of text are marked instead."""
    from amplifier_agent.core.diff import merge_lines

    if not (base and sandbox and project and all(map(is_file, (base, sandbox, project)))):
        return None
    mode = base.mode ^ ((base.mode ^ sandbox.mode) | (base.mode ^ project.mode))
    if len(contents := {sandbox.content, project.content} - {base.content}) < 2:
        return State("file", mode, contents.pop() if contents else base.content)
    old, first, second = (read_lines(state, blobs) for state in (base, sandbox, project))
    if old is None or first is None or second is None:
        return None
    lines = []
    for item in merge_lines(old, first, second):
        if isinstance(item, str):
            lines.append(item)
        elif markers:
            lines += (CONFLICT_MARKER, *item[0], "=======\n", *item[1], ">>>>>>> by the user\n")
        else:
            return None
    if not all(line.endswith("\n") for line in lines[:-1]):  # One side appended to the last line.
        if not markers:
            return None
        lines = [line.removesuffix("\n") + "\n" for line in lines]
    return State("file", mode, blobs.add_bytes("".join(lines).encode("latin-1")))


def read_lines(state: State, blobs: Blobs) -> list[str] | None:
    """None for a binary or large file."""
    data = blobs.read(state.content, MAX_TEXT_BYTES)
    return None if data is None else split_lines(data)


def split_lines(data: bytes) -> list[str] | None:
    """With their endings, and a character for each byte. None for binary or large data."""
    if b"\0" in data or len(data) > MAX_TEXT_BYTES:
        return None
    *whole, rest = data.decode("latin-1").split("\n")
    return [*(f"{line}\n" for line in whole), *([rest] if rest else [])]
