"""What a turn reports. Displays, transcripts, journals and totals are all made from these."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.messages import Message, ToolCall, Usage


class TurnStarted(NamedTuple):
    session_id: str
    folder: str | None  # Where the session is stored, if it is.
    provider: str
    model: str


class TextDelta(NamedTuple):
    text: str


class ThinkingDelta(NamedTuple):
    text: str


class ModelCalled(NamedTuple):
    """Tokens were spent: on a reply, on a summary, or on an attempt that then failed."""

    provider: str
    model: str
    usage: Usage
    duration_ms: int


class MessageAdded(NamedTuple):
    message: Message


class ToolStarted(NamedTuple):
    call: ToolCall


class FileChange(NamedTuple):
    path: str
    before: bytes | None  # None: there was no such file.
    after: bytes | None


class ToolCompleted(NamedTuple):
    call: ToolCall
    result: Message
    change: FileChange | None = None


class Compacted(NamedTuple):
    """The model's view of the conversation was shortened. Sizes are estimates, in tokens."""

    before: int
    after: int
    summary: str  # Empty where shortening old tool results was enough.


class Progress(NamedTuple):
    message: str


class Warned(NamedTuple):
    """Something went wrong, and the turn goes on."""

    code: str
    message: str


class RawPayload(NamedTuple):
    """A provider's request or reply as it travelled, under `debug.rawLlmPayloads`."""

    direction: str  # "request" or "reply"
    body: str


class CheckFinished(NamedTuple):
    """One of the checks that decide whether the work is accepted."""

    command: str
    passed: bool
    output: str
    round: int
    duration_ms: int


class ChangesSettled(NamedTuple):
    """What became of the changes made in a sandbox or twin."""

    files: Sequence[str]  # Such as "M src/app.py"; A is added and D deleted.
    applied: bool  # Otherwise they are kept as a patch.
    session_id: str

    @property
    def headline(self) -> str:
        count = f"{len(self.files):,} change{'s' * (len(self.files) != 1)}"
        if self.applied:
            return f"Applied {count}"
        return f"Kept {count} as a patch, for `amplifier-agent sessions apply {self.session_id}`"


class FromAgent(NamedTuple):
    """An event of a sub-agent."""

    agent: str
    session_id: str
    call_id: str  # The parent's call that started it; empty for a user's skill.
    event: Any  # An `Event` other than this one: sub-agents do not nest.


class TurnEnded(NamedTuple):
    reply: str
    usage: Usage
    error: AgentError | None = None
    interrupted: bool = False


Event = (
    TurnStarted
    | TextDelta
    | ThinkingDelta
    | ModelCalled
    | MessageAdded
    | ToolStarted
    | ToolCompleted
    | Compacted
    | Progress
    | Warned
    | RawPayload
    | CheckFinished
    | ChangesSettled
    | FromAgent
    | TurnEnded
)
Emit = Callable[[Event], None]
