"""Hooks: the one way to intervene in a turn. Modes, checks and output schemas are hooks."""

from contextlib import AbstractContextManager, nullcontext
from typing import Literal, NamedTuple

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Subagent
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import ToolCall
from amplifier_agent.engine.approval import Demand
from amplifier_agent.engine.runtime import TurnContext
from amplifier_agent.tools.base import ToolContext, ToolResult


class Stop:
    """The turn is about to end. A hook may change the reply, or accept the work despite a limit."""

    def __init__(
        self, reply: str, limit: AgentError | None = None, has_pending_calls: bool = False
    ) -> None:
        self.has_pending_calls = has_pending_calls  # The caller has yet to run some tools.
        self.reply = reply
        self.limit = limit  # If still set after the hooks, the turn fails with it.


class AmendedCall(NamedTuple):
    """Later hooks, the rules and the tool get these arguments in place of the model's."""

    arguments: Json
    demand: Demand | None = None


class Hook:
    """Override what you need. A session calls its hooks in order."""

    # Who gets `instructions`: every agent, those that may change files, or only the main one.
    audience: Literal["all", "editors", "main"] = "all"

    def for_turn(self, turn: TurnContext) -> AbstractContextManager[object]:
        """Entered before a turn's first request, and left however the turn ends."""
        return nullcontext()

    def instructions(self) -> str:
        """A section for the system prompt. Called once a turn, inside `for_turn`.

        If it changes during a conversation, the model is told in a note.
        """
        return ""

    def before_prompt(self, prompt: str, is_first: bool) -> str:
        """A note to send before the user's prompt. Raise `AgentError` to drop the prompt."""
        return ""

    def before_tool(self, call: ToolCall, context: ToolContext) -> Demand | AmendedCall | None:
        """Raise `ToolError` to refuse the call, or say what approval it needs.

        Called for sub-agents too, before approval, and on several threads for parallel calls.
        """
        return None

    def while_running(self, call: ToolCall) -> AbstractContextManager[object]:
        """Entered once the call is approved, and left however it ends. On the same thread."""
        return nullcontext()

    def after_tool(self, call: ToolCall, result: ToolResult, context: ToolContext) -> ToolResult:
        """The result that the model gets for a call that ran. On the same thread."""
        return result

    def before_stop(self, stop: Stop) -> str | None:
        """Return feedback to send the model back to work, or raise `AgentError` to fail the turn.

        Called for the main agent only. After feedback the later hooks wait for the next stop.
        """
        return None

    def before_subagent_stop(self, agent: Subagent, reply: str) -> str | None:
        """As `before_stop`, on the sub-agent's thread."""
        return None
