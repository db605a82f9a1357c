"""What a session's turns share, and what one turn's agents share."""

import os
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.config import ProviderChoice
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Emit
from amplifier_agent.core.messages import Message, Usage
from amplifier_agent.core.network import Network
from amplifier_agent.engine.approval import ApprovalPolicy, Approver
from amplifier_agent.engine.budget import Budget, Spending
from amplifier_agent.engine.event_log import EventLog
from amplifier_agent.engine.secrets import keys_to_redact, without_key
from amplifier_agent.engine.spec import EngineSpec
from amplifier_agent.environments.base import Environment
from amplifier_agent.environments.local import LocalEnvironment
from amplifier_agent.providers.endpoint import Endpoint, resolve_endpoint
from amplifier_agent.providers.model import Model
from amplifier_agent.providers.prices import user_prices_path
from amplifier_agent.store.workspaces import check_session_id
from amplifier_agent.tools.background import BackgroundCommands

if TYPE_CHECKING:
    from amplifier_agent.bundle.modes import Mode
    from amplifier_agent.settings.files import Settings


class Runtime:
    """Raises `AgentError` if no turn could run with these settings. Writes nothing to disk.

    Whatever has to be closed with the session goes on `resources`.
    """

    def __init__(
        self,
        spec: EngineSpec,
        env: Mapping[str, str],
        log: EventLog,
        resources: ExitStack,
        approver: Approver | None = None,
        secrets: Sequence[str] = (),
        settings: "Settings | None" = None,
    ) -> None:
        self.spec = spec
        self.env = env
        self.log = log
        self.resources = resources
        self.settings = settings
        permissions = settings.permissions if settings else None
        self.approval = ApprovalPolicy(spec, env, approver, permissions)
        self.sandbox: Environment | None = None  # If set, tools act on it and not on this machine.
        # The sandbox has no network, and a person approves its changes before they are applied.
        self.is_contained = False
        self.background = BackgroundCommands()
        # Set if the project on this machine holds the model's files while its tools run. Call it
        # before reading the project from here: those files may be symlinks to any of the user's.
        self.restore_project: Callable[[], None] | None = None
        self.child_env: Mapping[str, str] = {}  # For processes that start on this machine.
        self.spending: Spending | None = None  # Set if other sessions share this one's limits.
        self._secrets = secrets
        self._local: Environment | None = None
        self._needs_price = self.new_budget(Usage()).max_cost is not None
        self.set_mode(spec.mode)
        if spec.store and spec.store.id is not None:
            check_session_id(spec.store.id)
        if not os.path.isdir(spec.cwd):
            message = f"The working directory {spec.cwd} does not exist, or is not a folder."
            raise AgentError("runtime", message, "Start in, or name, a folder that exists.")
        self._network = resources.enter_context(Network(env))
        self.set_provider(spec.config.provider)

    @property
    def environment(self) -> Environment:
        environment = self.sandbox or self._local
        assert environment
        return environment

    def set_mode(self, name: str | None) -> None:
        """The user's choice, between turns."""
        mode: Mode | None = None
        if name is not None:
            from amplifier_agent.bundle.modes import find_mode

            mode = find_mode(name, self.spec.cwd, self.env, self.log.emit)
        self.mode, self.mode_name = mode, name  # The name is as the user wrote it.
        self.is_mode_the_users = mode is not None  # Then leaving it needs approval.

    def switch_mode(self, mode: "Mode | None") -> None:
        """The model's choice. A mode that was approved in place of the user's counts as theirs."""
        self.mode, self.mode_name = mode, mode.name if mode else None
        self.is_mode_the_users &= mode is not None

    def set_provider(self, choice: ProviderChoice) -> None:
        """Between turns. If it raises `AgentError`, the earlier provider stays."""
        endpoint = resolve_endpoint(choice, self.env)
        if not (model := self.open_model(endpoint)):
            raise AgentError(
                "provider_init_failed",
                f"A cost limit is set, but the price of {endpoint.origin} is not known.",
                f"Add its price to {user_prices_path(self.env)}, or drop the limit.",
            )
        self.model = model
        child_env = without_key(self.env, endpoint)
        if not self._local or child_env != self.child_env:
            # An earlier environment stays open, so its background commands keep running.
            local = LocalEnvironment(self.spec.cwd, child_env, self.spec.detach_children)
            self._local = self.resources.enter_context(closing(local))
            self.child_env = child_env

    def open_model(self, endpoint: Endpoint) -> Model | None:
        """None if there is a cost limit, and no price to enforce it with."""
        model = Model(endpoint, self._network, self.env, self.spec.config.raw_payloads)
        return model if model.price or not self._needs_price else None

    def new_budget(self, spent: Usage) -> Budget:
        limits = self.spec.max_turns, self.spec.max_cost, self.spec.max_time
        return Budget(*limits, self.env, spent, self.spending)

    def secrets(self) -> list[str]:
        """What to redact from the output of tools and checks."""
        return [*keys_to_redact(self.child_env, self.model.endpoint), *self._secrets]


class TurnContext(NamedTuple):
    """A sub-agent gets a copy with its own `model` and `emit`."""

    runtime: Runtime
    session_id: str
    folder: str | None  # Where the session is stored, if it is.
    prompt: Message | None  # None: continue from the history.
    model: Model
    budget: Budget
    cancel: CancelToken
    emit: Emit
    # Anyone may append. The main agent gets them before its next call, if it makes one.
    notes: deque[str]
