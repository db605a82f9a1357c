"""What the tools that change files have in common."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from amplifier_agent.core.diff import hunks
from amplifier_agent.core.errors import describe_os_error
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
    note: Callable[[bytes], str] = lambda data: ""  # For the result, given the old content.


class EditQuestion(Question):
    """For a front end that draws its own diffs."""

    changes: Sequence[FileChange] = ()


class _PlannedChange(NamedTuple):
    path: str  # As the model wrote it.
    change: FileChange
    note: str


def apply_edits(edits: Sequence[FileEdit], context: ToolContext) -> ToolResult:
    """All of them or none."""
    with _EDIT_LOCKS.setdefault(context.environment, threading.Lock()):
        plan = _plan(edits, context)
        _write_all(plan, context.environment)
    text = "\n".join(f"{_record(step, context)} {step.note}".rstrip() for step in plan)
    first, *more = (step.change for step in plan)
    return ToolResult(text, change=first, more_changes=tuple(more))


def question_to_change(tool: str, edits: Sequence[FileEdit], context: ToolContext) -> Question:
    targets = dict.fromkeys(context.environment.resolve(edit.path) for edit in edits)
    summary = f"Change {', '.join(targets)}"
    try:
        changes = [step.change for step in _plan(edits, context)]
    except (ToolError, OSError):
        return Question(tool, summary)  # The error may quote a file that the model may not read.
    named = (f"{one.path}\n{diff_of(one)}" for one in changes)
    diff = diff_of(changes[0]) if len(changes) == 1 else "\n".join(named)
    question = EditQuestion(tool, summary, diff)
    question.changes = changes
    return question


def _plan(edits: Sequence[FileEdit], context: ToolContext) -> list[_PlannedChange]:
    """One change for each file. A second edit of a file starts from the result of the first."""
    plan: dict[str, _PlannedChange] = {}
    size = 0
    for edit in edits:
        context.cancel.check()
        if not edit.path.strip() or edit.path.endswith("/"):
            raise ToolError(f"{edit.path!r} is not the name of a file.")
        # This is what gets written. `missing/../file` leads to nothing, and yet resolves to a file.
        target = context.environment.resolve(edit.path)
        earlier = plan.get(target)
        before = earlier.change.before if earlier else _read(edit.path, target, context.environment)
        current = earlier.change.after if earlier else before
        if (size := size + (0 if earlier else len(before or b""))) > MAX_EDIT_BYTES:
            raise ToolError(f"The files are over {MAX_EDIT_BYTES >> 20} MiB in all. Patch fewer.")
        if current is None and edit.must_exist:
            raise missing_path_error(edit.path, context)
        try:
            after = edit.rewrite(current)
        except ToolError as error:
            raise (ToolError(f"{edit.path}: {error}") if len(edits) > 1 else error) from None
        is_stale = ReadTracker(context.memory, target).is_stale(before)
        if is_stale and after != before and not edit.keeps_changes(current or b""):
            raise ToolError(
                f"{edit.path} has changed since you last read or wrote it, and this call could "
                "discard that change. Nothing was written. Read the file again first."
            )
        note = edit.note(current or b"")
        plan[target] = _PlannedChange(edit.path, FileChange(target, before, after), note)
    return list(plan.values())


def _read(path: str, target: str, environment: Environment) -> bytes | None:
    if not (entry := environment.info(target)):
        return None
    if entry.kind != "file":
        raise ToolError(f"{path} is not a regular file.")
    if entry.size > MAX_EDIT_BYTES:
        raise ToolError(f"{path} is over {MAX_EDIT_BYTES >> 20} MiB. Change it with bash.")
    return environment.read(target, 0, MAX_EDIT_BYTES)


def _write_all(plan: list[_PlannedChange], environment: Environment) -> None:
    done: list[FileChange] = []
    try:
        # Deletions come last, because restoring a deleted file does not restore its mode.
        for path, change, _ in sorted(plan, key=lambda step: step.change.after is None):
            if change.after != change.before:
                _put(path if change.after is None else change.path, change.after, environment)
                done.append(change)
    except OSError as error:
        if len(plan) == 1:
            raise
        not_restored = []
        for change in reversed(done):
            try:
                _put(change.path, change.before, environment)
            except OSError:
                not_restored.append(change.path)
        outcome = "Nothing was changed."
        if not_restored:
            outcome = f"These were changed, and could not be restored: {', '.join(not_restored)}."
        raise ToolError(f"{describe_os_error(error)}. {outcome}") from None


def _put(path: str, data: bytes | None, environment: Environment) -> None:
    if data is None:
        environment.remove(path)
    else:
        environment.write(path, data)


def _record(step: _PlannedChange, context: ToolContext) -> str:
    """Note what the model now knows of the file, and describe the change."""
    path, change, _ = step
    tracker = ReadTracker(context.memory, change.path)
    if change.after != change.before and tracker.is_stale(change.before):
        return f"Updated {path}, which had also changed since you read it."
    tracker.mark_current(change.after)
    if change.after == change.before:
        return f"{path} already had this content."
    verb = "Deleted" if change.after is None else "Created" if change.before is None else "Updated"
    return f"{verb} {path}."


def diff_of(change: FileChange) -> str:
    """A unified diff, without the two lines that name the file."""
    old, new = (
        (data or b"").decode(errors="backslashreplace").removesuffix("\n").split("\n")
        if data
        else []
        for data in (change.before, change.after)
    )
    return "\n".join(hunks(old, new))
