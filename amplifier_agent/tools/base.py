"""The types of a tool, its context and its result."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.events import FileChange
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Image, ToolSpec
from amplifier_agent.environments.base import Environment, is_inside
from amplifier_agent.tools.background import BackgroundCommands


class ToolResult(NamedTuple):
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()
    change: FileChange | None = None
    more_changes: tuple[FileChange, ...] = ()  # Of a call that changed several files.

    @property
    def changes(self) -> tuple[FileChange, ...]:
        return (self.change, *self.more_changes) if self.change else ()


class ToolError(Exception):
    """The call failed. The text goes to the model, so it should name the next step."""


class Question(NamedTuple):
    """What a person is asked before a call runs."""

    tool: str
    summary: str  # Such as "Edit src/app.py".
    detail: str = ""  # The command or the diff.
    is_command: bool = False  # `detail` is a command, which `approval.patterns` apply to.


class ToolContext(NamedTuple):
    environment: Environment
    cancel: CancelToken
    env: Mapping[str, str]  # The session's variables, for a tool's own settings.
    memory: dict[str, Any]  # State that tools keep for one agent, for the whole session.
    background: BackgroundCommands
    call_id: str = ""
    on_output: Callable[[bytes], object] | None = None  # For showing a command's output live.
    tool_alias: str = ""
    unsearchable: Sequence[str] = ()  # Regular expressions for paths that searches leave out.


ToolKind = Literal["read", "edit", "execute", "fetch", "other"]


class Tool(NamedTuple):
    spec: ToolSpec
    run: Callable[[Json, ToolContext], ToolResult] | None  # None: the caller of the turn runs it.
    # The approval that a call needs, if any.
    question: Callable[[Json, ToolContext], Question | None] | None = None
    parallel: bool = False  # It may run in parallel with adjacent calls of a reply.
    kind: ToolKind = "other"
    alias: str = ""  # An MCP tool's name in rules and hooks: mcp__SERVER__TOOL.


def question_to_read(tool: str, path: str, environment: Environment) -> Question | None:
    """Reading needs approval only outside the working directory."""
    resolved = environment.resolve(path)
    return None if is_inside(resolved, environment.cwd) else Question(tool, f"Read {resolved}")
