"""What a session reports. The log, displays, journals and totals are all derived from these."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.frozen import Frozen
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Message, ToolCall, Usage

MAX_LISTED_CHANGES = 200
CHECKING = "Checking: "  # A `Progress` message that names the check that starts.

# Class and field names are stored in logs and journals, so they must not change.


class TurnStarted(Frozen):
    session_id: str
    folder: str | None  # Where the session is stored, if it is.
    provider: str
    model: str


class TextDelta(Frozen):
    text: str


class ThinkingDelta(Frozen):
    text: str


class ModelCalled(Frozen):
    """Tokens were spent: on a reply, on a summary, or on an attempt that then failed."""

    provider: str
    model: str
    usage: Usage
    duration_ms: int


class MessageAdded(Frozen):
    message: Message


class HistoryReplaced(Frozen):
    """The conversation is now the messages whose sequence numbers lie in these inclusive ranges."""

    ranges: Sequence[Sequence[int]]


class HistoryRepaired(Frozen):
    """A model refused the conversation, and accepted it with these `providers.history.Repairs`."""

    origin: str
    repairs: Sequence[str]


class SystemPromptSet(Frozen):
    """Later requests start with this text, and leave out all earlier notes."""

    text: str
    sections: Sequence[str]  # A label for each of its sections, to detect changes by.
    tools: Sequence[str]  # The names of those that are offered with it.


class NoteAdded(Frozen):
    """Text that the model gets at this point, and that is no part of the transcript."""

    text: str
    sections: Sequence[str]  # The labels of the sections that apply from here on.


class ToolStarted(Frozen):
    """Sent before the call is approved, so a declined call has this event too."""

    call: ToolCall


class CommandOutput(Frozen):
    """The next piece of a running command's output. Sent only under the spec's `live_output`."""

    call_id: str
    text: str


class ApprovalDecided(Frozen):
    call_id: str
    summary: str
    answer: Literal["once", "always", "deny"]
    reason: str = ""


class FileChange(NamedTuple):
    path: str
    before: bytes | None  # None: there was no such file.
    after: bytes | None


class ToolCompleted(Frozen):
    call: ToolCall
    result: Message
    change: FileChange | None = None
    more_changes: tuple[FileChange, ...] = ()  # Of a call that changed several files.

    @property
    def changes(self) -> tuple[FileChange, ...]:
        return (self.change, *self.more_changes) if self.change else ()


class Compacted(Frozen):
    """The model's view of the conversation was shortened. Sizes are estimates, in tokens."""

    before: int
    after: int
    summary: str  # Empty where shortening old tool results was enough.
    state: Json | None = None  # What a resumed session needs to rebuild that view.

    @property
    def headline(self) -> str:
        return f"Compacted the conversation from about {self.before:,} to {self.after:,} tokens"


class Progress(Frozen):
    message: str


class Warned(Frozen):
    """Something went wrong, and the turn continues."""

    code: str
    message: str


class RawPayload(Frozen):
    """A provider's request or reply as it was sent, under `debug.rawLlmPayloads`."""

    direction: str  # "request" or "reply"
    body: str


class CheckFinished(Frozen):
    """One of the checks that decide whether the work is accepted."""

    command: str
    passed: bool
    output: str
    round: int
    duration_ms: int
    passed_before: bool | None = None  # On the untouched project, if that is known.


class ChangesSettled(Frozen):
    """The changes made in a sandbox or twin were applied, or kept as a patch."""

    files: Sequence[str]  # Such as "M src/app.py"; A is added and D deleted.
    applied: bool
    session_id: str
    notable: Mapping[str, str] = {}  # Why a path is listed first.
    # `files` has one line for a whole ignored folder. This has every path, and is not stored.
    all_files: Sequence[tuple[str, str]] = ()

    @property
    def lines(self) -> list[str]:
        """For people: every notable file, and the first of the others."""
        shown = self.files[: len(self.notable) + MAX_LISTED_CHANGES]
        lines = [f"{f}  ({why})" if (why := self.notable.get(f[2:])) else f for f in shown]
        if more := len(self.files) - len(shown):
            lines.append(f"and {more:,} more: `amplifier-agent sessions diff {self.session_id}`")
        return lines

    @property
    def headline(self) -> str:
        count = "1 change" if len(self.files) == 1 else f"{len(self.files):,} changes"
        if self.applied:
            return f"Applied {count}"
        return f"Kept {count} as a patch, for `amplifier-agent sessions apply {self.session_id}`"


class TurnEnded(Frozen):
    reply: str
    usage: Usage
    error: AgentError | None = None
    interrupted: bool = False
    limit_reached: bool = False  # A limit ended the work, whatever the checks then said of it.

    @property
    def status(self) -> str:
        if self.error:
            return "limit_reached" if self.error.code == "limit_reached" else "failed"
        if self.interrupted:
            return "interrupted"
        return "limit_reached" if self.limit_reached else "completed"


class AttemptEnded(Frozen):
    """Front ends get this in place of an attempt's `TurnEnded`. One for the whole task follows."""

    ending: TurnEnded

    @property
    def headline(self) -> str:
        if error := self.ending.error:
            return f"The attempt failed. {error.message}"
        return "The attempt was cancelled" if self.ending.interrupted else "The attempt passed"


Event = (
    TurnStarted
    | TextDelta
    | ThinkingDelta
    | ModelCalled
    | MessageAdded
    | HistoryReplaced
    | HistoryRepaired
    | SystemPromptSet
    | NoteAdded
    | ToolStarted
    | CommandOutput
    | ApprovalDecided
    | ToolCompleted
    | Compacted
    | Progress
    | Warned
    | RawPayload
    | CheckFinished
    | ChangesSettled
    | TurnEnded
    | AttemptEnded
)


class Subagent(NamedTuple):
    name: str
    id: str
    call_id: str  # The parent's call that started it; empty for a skill that the user started.


class LogEntry(NamedTuple):
    """An event with its place in the session."""

    event: Event
    seq: int = 0
    time: str = ""
    turn_id: str = ""  # Empty between turns.
    agent: Subagent | None = None  # None: the main agent.
    attempt: int = 0  # From 1, if the task has several. On `TurnEnded`, the one that is reported.


# How the engine's parts report an event. Safe from any thread.
Emit = Callable[[Event], None]
# Gets each entry in order, one at a time, on the thread that emitted it. It only observes: if it
# raises, the turn fails.
Listener = Callable[[LogEntry], None]
