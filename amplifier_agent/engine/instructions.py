"""Which instruction files, such as AGENTS.md, the model gets, and when."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING

from amplifier_agent.bundle.locations import project_folders
from amplifier_agent.core.events import Emit, Warned
from amplifier_agent.core.messages import ToolCall
from amplifier_agent.core.paths import agent_home, user_home
from amplifier_agent.engine.hooks import Hook
from amplifier_agent.engine.runtime import TurnContext
from amplifier_agent.environments.base import is_inside
from amplifier_agent.tools.base import ToolContext, ToolResult
from amplifier_agent.tools.registry import named_paths

if TYPE_CHECKING:
    from amplifier_agent.bundle.instruction_files import InstructionReader
    from amplifier_agent.settings.permissions import Permissions

# In each folder, the first that exists is read.
FILE_NAMES = (
    *("AGENTS.md", "agents.md", "Agents.md", "AGENTS.MD"),
    *("CLAUDE.md", "claude.md", "Claude.md", "CLAUDE.MD", ".claude/CLAUDE.md"),
)
_OTHER_AGENTS_FILES = ("CLAUDE.local.md", "AGENTS.override.md", ".claude/rules")


class InstructionLoader:
    """Gives each folder's instructions once. Under `-n`, the project ends at `cwd`."""

    def __init__(
        self,
        cwd: str,
        env: Mapping[str, str],
        approval: str,
        permissions: "Permissions | None",
        warn: Emit,
    ) -> None:
        folders = project_folders(cwd, env)
        self.folders = folders[-1:] if approval == "no" else folders
        self._env = env
        self._permissions = permissions
        self.warn = warn
        self._visited: set[str] = set()

    @cached_property
    def reader(self) -> "InstructionReader":
        from amplifier_agent.bundle.instruction_files import InstructionReader

        def is_denied(path: str) -> bool:
            return bool(self._permissions and self._permissions.denies_reading(path))

        return InstructionReader(user_home(self._env), is_denied, lambda event: self.warn(event))

    def at_start(self) -> list[str]:
        """The user's own file, and those from the project's root down to the working directory."""
        own = f"{agent_home(self._env)}/AGENTS.md"
        sections = self.reader.sections(own, "") if os.path.exists(own) else []
        return [*sections, *self.down_to(self.folders[-1])]

    def not_read(self) -> list[str]:
        """The project's files that only other agents read, unless they are imported."""
        paths = (f"{folder}/{name}" for folder in self.folders for name in _OTHER_AGENTS_FILES)
        if not (found := list(filter(os.path.exists, paths))):
            return []
        self.at_start()
        loaded = self.reader.loaded
        return [p for p in found if not any(is_inside(one, os.path.realpath(p)) for one in loaded)]

    def down_to(self, path: str) -> Iterator[str]:
        """The sections of the folders on the way to `path` that were not given before."""
        project, folders = self.folders[0], []
        while is_inside(path, project) and path not in self._visited:
            self._visited.add(path)
            folders.append(path)
            path = os.path.dirname(path)
        for folder in reversed(folders):
            paths = (os.path.join(folder, name) for name in FILE_NAMES)
            if file := next(filter(os.path.exists, paths), None):
                yield from self.reader.sections(file, project)


def _loader(turn: TurnContext, warn: Emit) -> InstructionLoader:
    runtime, spec = turn.runtime, turn.runtime.spec
    permissions = runtime.approval.permissions
    return InstructionLoader(spec.cwd, runtime.env, spec.approval, permissions, warn)


def instruction_sections(turn: TurnContext) -> list[str]:
    """For the system prompt: a section for each file, as it is now."""
    return _loader(turn, turn.emit).at_start()


class SubfolderInstructions(Hook):
    """Adds a folder's instructions to the first result from there, which keeps the prompt cache."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._has_started = False

    def for_turn(self, turn: TurnContext) -> AbstractContextManager[object]:
        self._turn = turn
        return nullcontext()

    def before_prompt(self, prompt: str, is_first: bool) -> str:
        if not self._has_started and self._turn.runtime.spec.settings.discover:
            self._has_started = True
            if paths := _loader(self._turn, lambda warning: None).not_read():
                advice = "To use a file, import it with @ in AGENTS.md or CLAUDE.md."
                self._turn.emit(
                    Warned("agents_md_unreadable", f"Not read: {', '.join(paths)}. {advice}")
                )
        return ""

    def after_tool(self, call: ToolCall, result: ToolResult, context: ToolContext) -> ToolResult:
        if result.is_error or call.name in ("grep", "glob") or self._turn.runtime.restore_project:
            return result
        sections: list[str] = []
        cwd = context.environment.cwd  # In a twin it may differ from the one on this machine.
        with self._lock:
            for path in named_paths(call, context):
                loader = self._agents_loader(context)
                relative = os.path.relpath(os.path.join(cwd, path), cwd)
                sections += loader.down_to(os.path.normpath(f"{loader.folders[-1]}/{relative}"))
        return result._replace(text="\n\n".join([result.text, *sections]))

    def _agents_loader(self, context: ToolContext) -> InstructionLoader:
        if "instructions" not in context.memory:
            loader = _loader(self._turn, lambda warning: None)
            loader.at_start()  # The system prompt has these, and their warnings were given.
            loader.warn = self._turn.runtime.log.emit
            context.memory["instructions"] = loader
        known: InstructionLoader = context.memory["instructions"]
        return known
