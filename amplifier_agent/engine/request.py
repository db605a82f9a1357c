"""What a face asks of the engine, and what it gets back."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from decimal import Decimal
from typing import NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.config import HostConfig
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Emit
from amplifier_agent.core.messages import Message, ToolCall, Usage
from amplifier_agent.environments.base import Environment
from amplifier_agent.store.session import SessionChoice
from amplifier_agent.tools.base import Question, Tool

# May be called from any thread, one question at a time. It must return once the turn is cancelled.
Ask = Callable[[Question], bool]
# Called once nothing else can refuse the turn, and left when the turn ends.
OpenEnvironment = Callable[[Emit, CancelToken], AbstractContextManager[Environment]]


class TurnRequest(NamedTuple):
    prompt: Message | None  # None: go on from the history.
    cwd: str
    env: Mapping[str, str]
    config: HostConfig
    approval: str  # "yes", "no" or "prompt"
    ask: Ask | None = None  # None: there is no person, so whatever needs one is declined.
    session: SessionChoice | None = None  # None: store nothing.
    history: Sequence[Message] | None = None  # A caller's own record, which beats the stored one.
    mode: str | None = None
    instructions: str = ""  # Joins the system prompt.
    max_turns: int | None = None  # Where these two are None, the variables decide.
    max_cost: Decimal | None = None
    tools: Sequence[Tool] = ()  # Offered too. They replace built-in tools of the same name.
    environment: OpenEnvironment | None = None  # None: this machine.
    outside_tools: bool = True  # The web and MCP, which act outside `environment`.
    cancel: CancelToken | None = None
    secrets: Sequence[str] = ()  # Blanked out of what tools answer, as the provider's key is.


class Outcome(NamedTuple):
    """How a turn ended, once it had started."""

    session_id: str
    reply: str
    usage: Usage
    error: AgentError | None = None
    interrupted: bool = False
    pending: Sequence[ToolCall] = ()  # Calls that the caller has to run.
