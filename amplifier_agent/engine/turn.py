"""The one assembly of a turn. Every face comes through `run_turn`."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from amplifier_agent.bundle.locations import SKILL_MARKER, user_skill_roots
from amplifier_agent.bundle.manifest import built_in_text
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError, Cancelled
from amplifier_agent.core.events import (
    Emit,
    Event,
    FromAgent,
    ModelCalled,
    TurnEnded,
    TurnStarted,
)
from amplifier_agent.core.ids import uuid4
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import ToolCall, user_message
from amplifier_agent.core.network import Network
from amplifier_agent.engine import skills, subagents
from amplifier_agent.engine.approval import Approval
from amplifier_agent.engine.budget import Budget
from amplifier_agent.engine.conversation import Conversation
from amplifier_agent.engine.loop import Agent
from amplifier_agent.engine.request import Outcome, TurnRequest
from amplifier_agent.engine.secrets import without_key
from amplifier_agent.engine.storage import attach_session
from amplifier_agent.engine.system_prompt import surroundings
from amplifier_agent.engine.toolset import gather_tools
from amplifier_agent.engine.workshop import Workshop, require_price
from amplifier_agent.environments.local import LocalEnvironment
from amplifier_agent.providers.endpoint import resolve_endpoint
from amplifier_agent.providers.model import Model
from amplifier_agent.store.session import StoredSession
from amplifier_agent.store.workspaces import check_session_id
from amplifier_agent.tools.arguments import fit_arguments
from amplifier_agent.tools.base import Tool, ToolContext, ToolResult

if TYPE_CHECKING:
    from amplifier_agent.engine.skills import SkillUse
    from amplifier_agent.engine.subagents import Delegation


class Turn:
    """A turn that has started. A `drive` function steers it with these methods."""

    def __init__(
        self,
        workshop: Workshop,
        session_id: str,
        session: StoredSession | None,
        resources: ExitStack,
    ) -> None:
        request = workshop.request
        self.workshop = workshop
        self.session_id = session_id
        self.folder = session.folder if session else None
        # These two are made on first use, so that most turns never import them.
        self._made_delegation: Delegation | None = None
        self._made_skills: SkillUse | None = None
        self._making = threading.Lock()
        self._next_words = ""
        shared_tools = [*gather_tools(workshop, resources), self._tool("load_skill")]
        self._shared_tools = [*shared_tools, *(tool for tool in request.tools if tool.run)]
        self._setting = self._describe_setting()
        stored = session.messages if session else ()
        history = stored if request.history is None else request.history
        self._agent: Agent = workshop.agent(
            f"{built_in_text('prompts/system.md')}\n\n{self._setting}",
            [*shared_tools, self._tool("delegate"), *request.tools],
            Conversation(history, session, workshop.emit),
        )

    def begin(self) -> str:
        """Work on the request's prompt, and return the model's answer."""
        conversation, prompt = self._agent.conversation, self.workshop.request.prompt
        if self._next_words:
            return self.follow_up(self._next_words)
        if prompt is None:
            users = [n for n, message in enumerate(conversation.messages) if message.role == "user"]
            conversation.task = max(users, default=-1)
        elif prompt.text.lstrip().startswith(SKILL_MARKER):
            return self._skills.invoke(prompt, self._agent)
        else:
            conversation.add(prompt, is_task=True)
        return self._agent.work()

    def follow_up(self, text: str) -> str:
        """Say something more to the model, and return its next answer."""
        self._agent.conversation.add(user_message(text))
        return self._agent.work()

    def say_next(self, text: str) -> None:
        """Have `begin` send this follow-up from now on, so that a `drive` can be run once more."""
        self._next_words = text

    def compact(self) -> bool:
        """Summarise the conversation now. False if that would not make it smaller."""
        return self._agent.window.compact()

    @property
    def pending(self) -> Sequence[ToolCall]:
        return self._agent.pending

    def _describe_setting(self) -> str:
        request, mode = self.workshop.request, self.workshop.mode
        has_skills = user_skill_roots(request.config, request.cwd, request.env)
        sections = [
            surroundings(
                LocalEnvironment(request.cwd, {}), request.approval != "no", self.workshop.emit
            ),
            self._skills.overview() if has_skills else "",
            f"# Mode: {mode.name}\n\n{mode.body}" if mode else "",
            request.instructions,
        ]
        return "\n\n".join(filter(None, sections))

    def _tool(self, name: str) -> Tool:
        spec = subagents.SPEC if name == "delegate" else skills.SPEC

        def run(arguments: Json, context: ToolContext) -> ToolResult:
            handler = self._delegation if name == "delegate" else self._skills
            return handler.run_tool(fit_arguments(spec, arguments), context)

        return Tool(spec, run, parallel=True)

    @property
    def _delegation(self) -> "Delegation":
        from amplifier_agent.engine.subagents import Delegation

        with self._making:
            self._made_delegation = self._made_delegation or Delegation(
                self.workshop, self._shared_tools, self._setting, self.folder
            )
            return self._made_delegation

    @property
    def _skills(self) -> "SkillUse":
        from amplifier_agent.engine.skills import SkillUse

        with self._making:
            self._made_skills = self._made_skills or SkillUse(
                self.workshop, lambda: self._delegation
            )
            return self._made_skills


Drive = Callable[[Turn], str]


def run_turn(request: TurnRequest, listener: Emit, drive: Drive = Turn.begin) -> Outcome:
    """Raises `AgentError` only if the turn cannot start; a later failure is in the outcome.

    The listener gets one event at a time. `TurnEnded` comes once the children have ended, while
    the session is still held. A signal's `KeyboardInterrupt` is raised again after it.
    """
    with ExitStack() as held, ExitStack() as resources:
        listeners = [listener]
        workshop = _equip(request, listeners, resources)
        session_id = (request.session and request.session.id) or uuid4()
        session = attach_session(workshop, session_id, listeners, held)
        endpoint, folder = workshop.model.endpoint, session.folder if session else None
        outcome = Outcome(session_id, "", workshop.budget.usage)
        signal: KeyboardInterrupt | None = None
        try:
            with resources:
                workshop.emit(TurnStarted(session_id, folder, endpoint.vendor.name, endpoint.model))
                turn = Turn(workshop, session_id, session, resources)
                outcome = outcome._replace(reply=drive(turn), pending=turn.pending)
        except (KeyboardInterrupt, Cancelled) as stop:
            workshop.cancel.cancel()
            signal = stop if isinstance(stop, KeyboardInterrupt) else None
            outcome = outcome._replace(reply="", interrupted=True)
        except Exception as error:
            outcome = outcome._replace(reply="", error=AgentError.wrap(error))
        outcome = outcome._replace(usage=workshop.budget.usage)
        workshop.emit(TurnEnded(outcome.reply, outcome.usage, outcome.error, outcome.interrupted))
        if signal:
            raise signal
        return outcome


def _equip(request: TurnRequest, listeners: list[Emit], resources: ExitStack) -> Workshop:
    """Everything that can refuse a turn happens here, before any stored state is touched."""
    env, config = request.env, request.config
    budget = Budget(request.max_turns, request.max_cost, env)
    one_at_a_time = threading.RLock()

    def emit(event: Event) -> None:
        inner = event.event if isinstance(event, FromAgent) else event
        with one_at_a_time:
            if isinstance(inner, ModelCalled):
                budget.add(inner.usage)
            for listener in listeners:
                listener(event)

    mode = None
    if request.mode is not None:
        from amplifier_agent.bundle.modes import find_mode

        mode = find_mode(request.mode, request.cwd, env, emit)
    if request.session and request.session.id is not None:
        check_session_id(request.session.id)
    if not os.path.isdir(request.cwd):
        message = f"The working directory {request.cwd} does not exist, or is not a folder."
        raise AgentError("runtime", message, "Start in, or name, a folder that exists.")
    endpoint = resolve_endpoint(config.provider, env)
    network = resources.enter_context(Network(env))
    model = Model(endpoint, network, env, config.raw_payloads)
    require_price(model, budget, env)
    child_env = without_key(env, endpoint)
    cancel = request.cancel or CancelToken()
    environment = resources.enter_context(
        request.environment(emit, cancel)
        if request.environment
        else closing(LocalEnvironment(request.cwd, child_env))
    )
    approval = Approval(request.approval, config.approval_patterns, request.ask)
    return Workshop(
        request, network, model, environment, child_env, approval, mode, budget, emit, cancel
    )
