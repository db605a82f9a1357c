"""What a turn's agent and its sub-agents share."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Emit
from amplifier_agent.core.network import Network
from amplifier_agent.engine.approval import Approval
from amplifier_agent.engine.budget import Budget
from amplifier_agent.engine.conversation import Conversation
from amplifier_agent.engine.loop import Agent
from amplifier_agent.engine.request import TurnRequest
from amplifier_agent.engine.secrets import keys_to_redact
from amplifier_agent.engine.tool_executor import ToolExecutor
from amplifier_agent.environments.base import Environment
from amplifier_agent.providers.model import Model
from amplifier_agent.providers.prices import user_prices_path
from amplifier_agent.tools.base import Tool, ToolContext

if TYPE_CHECKING:
    from amplifier_agent.bundle.modes import Mode

IN_SUB_AGENT = "sub-agent"  # A key of `Context.memory`. Sub-agents start none of their own.


class Workshop(NamedTuple):
    request: TurnRequest
    network: Network
    model: Model
    environment: Environment
    child_env: Mapping[str, str]  # The variables for processes started on this machine.
    approval: Approval
    mode: "Mode | None"
    budget: Budget
    emit: Emit
    cancel: CancelToken

    def secrets(self) -> list[str]:
        """What to blank out of tools' answers right now."""
        return [*keys_to_redact(self.child_env, self.model.endpoint), *self.request.secrets]

    def agent(
        self,
        system: str,
        tools: Sequence[Tool],
        conversation: Conversation,
        sub_agent: bool = False,
    ) -> Agent:
        context = ToolContext(
            self.environment, self.cancel, self.request.env, {IN_SUB_AGENT: sub_agent}
        )
        toolbox = ToolExecutor(tools, context, self.approval, self.mode, self.secrets, self.emit)
        return Agent(self.model, system, toolbox, conversation, self.budget, self.emit, self.cancel)


def require_price(model: Model, budget: Budget, env: Mapping[str, str]) -> None:
    if budget.max_cost is not None and not model.price:
        raise AgentError(
            "provider_init_failed",
            f"A cost limit is set, but the price of {model.endpoint.origin} is not known.",
            f"Add its price to {user_prices_path(env)}, or drop the limit.",
        )
