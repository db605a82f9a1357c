"""What the tools that change files have in common."""

import threading
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from amplifier_agent.core.diff import hunks
from amplifier_agent.core.events import FileChange
from amplifier_agent.environments.base import Environment
from amplifier_agent.tools.base import Question, ToolContext, ToolError, ToolResult
from amplifier_agent.tools.read_tracking import ReadTracker
from amplifier_agent.tools.similar_paths import missing_path_error

MAX_EDIT_BYTES = 20 << 20

# A function from a file's bytes to its new bytes; None stands for no file.
Rewrite = Callable[[bytes | None], bytes | None]

# Sub-agents run in parallel in one environment, and an edit is a read followed by a write.
_EDIT_LOCKS: "WeakKeyDictionary[Environment, threading.Lock]" = WeakKeyDictionary()


class FileEdit(NamedTuple):
    path: str
    rewrite: Rewrite
    # Given a file that changed since the model read it: does the rewrite keep those changes?
    keeps_changes: Callable[[bytes], bool] = lambda data: False
    must_exist: bool = False


def _plan(edit: FileEdit, context: ToolContext) -> FileChange:
    path, environment = edit.path, context.environment
    if not path.strip() or path.endswith("/"):
        raise ToolError(f"{path!r} is not the name of a file.")
    # This is what gets written. `missing/../file` leads to nothing, and yet resolves to a file.
    target = environment.resolve(path)
    entry = environment.info(target)
    if not entry and edit.must_exist:
        raise missing_path_error(path, context)
    if entry and entry.kind != "file":
        raise ToolError(f"{path} is not a regular file.")
    if entry and entry.size > MAX_EDIT_BYTES:
        raise ToolError(f"{path} is over {MAX_EDIT_BYTES >> 20} MiB. Change it with bash.")
    before = environment.read(target, 0, MAX_EDIT_BYTES) if entry else None
    after = edit.rewrite(before)
    is_stale = ReadTracker(context.memory, target).is_stale(before)
    if is_stale and after != before and not edit.keeps_changes(before or b""):
        raise ToolError(
            f"{path} has changed since you last read or wrote it, and this call could discard that "
            "change. Nothing was written. Read the file again first."
        )
    return FileChange(target, before, after)


def apply_change(edit: FileEdit, context: ToolContext) -> ToolResult:
    with _EDIT_LOCKS.setdefault(context.environment, threading.Lock()):
        change = _plan(edit, context)
        if change.after is None:
            context.environment.remove(edit.path)
        elif change.after != change.before:
            context.environment.write(change.path, change.after)
    return ToolResult(_record(edit.path, change, context), change=change)


def _record(path: str, change: FileChange, context: ToolContext) -> str:
    """Note what the model now knows of the file, and describe the change."""
    tracker = ReadTracker(context.memory, change.path)
    if change.after == change.before:
        tracker.mark_current(change.after)
        return f"{path} already had this content."
    if tracker.is_stale(change.before):
        return f"Updated {path}, which had also changed since you read it."
    tracker.mark_current(change.after)
    verb = "Deleted" if change.after is None else "Created" if change.before is None else "Updated"
    return f"{verb} {path}."


def question_to_change(tool: str, edit: FileEdit, context: ToolContext) -> Question:
    try:
        change = _plan(edit, context)
    except (ToolError, OSError):
        # The error may quote a file that the model is not allowed to read.
        return Question(tool, f"Change {context.environment.resolve(edit.path)}")
    return Question(tool, f"Change {change.path}", diff_of(change))


def diff_of(change: FileChange) -> str:
    """A unified diff, without the two lines that name the file."""
    old, new = (
        (data or b"").decode(errors="backslashreplace").removesuffix("\n").split("\n")
        if data
        else []
        for data in (change.before, change.after)
    )
    return "\n".join(hunks(old, new))
