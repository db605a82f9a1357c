"""What the tools that change files have in common."""

import threading
from collections.abc import Callable
from weakref import WeakKeyDictionary

from amplifier_agent.core.diff import hunks
from amplifier_agent.core.events import FileChange
from amplifier_agent.environments.base import Environment
from amplifier_agent.tools.base import Question, ToolContext, ToolError, ToolResult

MAX_EDIT_BYTES = 20 << 20

# A function from a file's bytes to its new bytes; None stands for no file.
Rewrite = Callable[[bytes | None], bytes | None]

# Sub-agents run in parallel in one environment, and an edit is a read followed by a write.
_EDIT_LOCKS: "WeakKeyDictionary[Environment, threading.Lock]" = WeakKeyDictionary()


def plan(path: str, rewrite: Rewrite, environment: Environment) -> FileChange:
    if not path.strip() or path.endswith("/"):
        raise ToolError(f"{path!r} is not the name of a file.")
    # This is what gets written. `missing/../file` leads to nothing, and yet resolves to a file.
    target = environment.resolve(path)
    entry = environment.info(target)
    if entry and entry.kind != "file":
        raise ToolError(f"{path} is not a regular file.")
    if entry and entry.size > MAX_EDIT_BYTES:
        raise ToolError(f"{path} is over {MAX_EDIT_BYTES >> 20} MiB. Change it with bash.")
    before = environment.read(target, 0, MAX_EDIT_BYTES) if entry else None
    return FileChange(target, before, rewrite(before))


def apply_change(path: str, rewrite: Rewrite, context: ToolContext) -> ToolResult:
    with _EDIT_LOCKS.setdefault(context.environment, threading.Lock()):
        change = plan(path, rewrite, context.environment)
        if change.after is None:
            context.environment.remove(path)
        elif change.after != change.before:
            context.environment.write(change.path, change.after)
    if change.after == change.before:
        return ToolResult(f"{path} already had this content.", change=change)
    verb = "Deleted" if change.after is None else "Created" if change.before is None else "Updated"
    return ToolResult(f"{verb} {path}.", change=change)


def question_to_change(tool: str, path: str, rewrite: Rewrite, context: ToolContext) -> Question:
    try:
        change = plan(path, rewrite, context.environment)
    except (ToolError, OSError):
        # The error may quote a file that the model is not allowed to read.
        return Question(tool, f"Change {context.environment.resolve(path)}")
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
