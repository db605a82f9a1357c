"""Taking back what the file tools did in one turn."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from amplifier_agent.core.errors import describe_os_error
from amplifier_agent.core.events import Event, FileChange, FromAgent, ToolCompleted, ToolStarted
from amplifier_agent.core.files import write_atomic
from amplifier_agent.environments.base import Environment


class Changes:
    """A listener."""

    def __init__(self) -> None:
        self._files: dict[str, FileChange] = {}  # From before the first change to after the last.
        self._tangled: set[str] = set()  # Something else changed these between two of ours.
        self._modes: dict[str, int] = {}  # A file that is deleted takes its permissions with it.

    def __call__(self, event: Event) -> None:
        inner = event.event if isinstance(event, FromAgent) else event
        if isinstance(inner, ToolStarted) and inner.call.name == "apply_patch":
            with suppress(OSError, ValueError):
                path = os.path.realpath(os.path.expanduser(str(inner.call.arguments.get("path"))))
                self._modes.setdefault(path, stat.S_IMODE(os.stat(path).st_mode))
        elif isinstance(inner, ToolCompleted) and (change := inner.change):
            earlier = self._files.get(change.path)
            if earlier and earlier.after != change.before:
                self._tangled.add(change.path)
            self._files[change.path] = change._replace(before=(earlier or change).before)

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
        if _holds(change.path, change.before, environment):
            return ""
        if change.path in self._tangled or not _holds(change.path, change.after, environment):
            return "it has changed since the agent wrote it"
        if change.before is None:
            environment.remove(change.path)
        elif change.path in self._modes and change.after is None:
            os.makedirs(os.path.dirname(change.path), exist_ok=True)
            write_atomic(change.path, change.before, self._modes[change.path])
        else:
            environment.write(change.path, change.before)
        return ""


def _holds(path: str, content: bytes | None, environment: Environment) -> bool:
    if environment.resolve(path) != path:  # A link has taken its place.
        return False
    entry = environment.info(path)
    if entry is None or content is None:
        return entry is None and content is None
    return entry.kind == "file" and environment.read(path, 0, len(content) + 1) == content
