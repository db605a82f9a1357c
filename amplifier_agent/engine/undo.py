"""Undoing what the file tools did in the last turn."""

import os
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress

from amplifier_agent.core.errors import describe_os_error
from amplifier_agent.core.events import FileChange
from amplifier_agent.core.files import write_atomic
from amplifier_agent.core.messages import ToolCall
from amplifier_agent.engine.hooks import Hook
from amplifier_agent.engine.runtime import TurnContext
from amplifier_agent.environments.base import Environment
from amplifier_agent.tools import apply_patch
from amplifier_agent.tools.base import ToolContext, ToolResult


class UndoHook(Hook):
    """For edits made on this machine, not in a sandbox."""

    def __init__(self) -> None:
        self._files: dict[str, FileChange] = {}  # From before the first change to after the last.
        self._interleaved: set[str] = set()  # Something else changed these between two of ours.
        self._modes: dict[str, int] = {}  # To restore the permissions of a deleted file.

    def for_turn(self, turn: TurnContext) -> AbstractContextManager[object]:
        self._files, self._interleaved, self._modes = {}, set(), {}
        return nullcontext()

    def before_tool(self, call: ToolCall, context: ToolContext) -> None:
        if call.name == "apply_patch":
            for path in apply_patch.paths(call.arguments):
                with suppress(OSError, ValueError):
                    target = context.environment.resolve(path)
                    self._modes.setdefault(target, stat.S_IMODE(os.stat(target).st_mode))

    def after_tool(self, call: ToolCall, result: ToolResult, context: ToolContext) -> ToolResult:
        for change in result.changes:
            earlier = self._files.get(change.path)
            if earlier and earlier.after != change.before:
                self._interleaved.add(change.path)
            self._files[change.path] = change._replace(before=(earlier or change).before)
        return result

    def undo(self, environment: Environment) -> Iterator[tuple[str, str]]:
        """Each file, with the reason why it was left alone, if it was. Those can be tried again."""
        for change in list(self._files.values()):
            try:
                refusal = self._restore(change, environment)
            except OSError as error:
                refusal = describe_os_error(error)
            if not refusal:
                del self._files[change.path]
            yield change.path, refusal

    def _restore(self, change: FileChange, environment: Environment) -> str:
        if _has_content(change.path, change.before, environment):
            return ""
        if change.path in self._interleaved or not _has_content(
            change.path, change.after, environment
        ):
            return "it has changed since the agent wrote it"
        if change.before is None:
            environment.remove(change.path)
        elif change.path in self._modes and change.after is None:
            os.makedirs(os.path.dirname(change.path), exist_ok=True)
            write_atomic(change.path, change.before, self._modes[change.path])
        else:
            environment.write(change.path, change.before)
        return ""


def _has_content(path: str, content: bytes | None, environment: Environment) -> bool:
    if environment.resolve(path) != path:  # A link has taken its place.
        return False
    entry = environment.info(path)
    if entry is None or content is None:
        return entry is None and content is None
    return entry.kind == "file" and environment.read(path, 0, len(content) + 1) == content
