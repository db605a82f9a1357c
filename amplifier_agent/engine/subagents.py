"""Sub-agents: further conversations in this process, under the parent's rules."""

import os
import re
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from amplifier_agent.bundle.manifest import built_in_text, manifest
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Emit, Event, FromAgent, TurnEnded, TurnStarted
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Message, ToolSpec, Usage, user_message
from amplifier_agent.engine.conversation import Conversation
from amplifier_agent.engine.workshop import Workshop
from amplifier_agent.providers.model import Model
from amplifier_agent.providers.routing import endpoint_for_role
from amplifier_agent.store.session import StoredSession, read_metadata
from amplifier_agent.tools.base import Tool, ToolContext, ToolError, ToolResult

SPEC = ToolSpec(
    "delegate",
    "Hand a task to a sub-agent and get its answer. It sees only the instruction. "
    "Several calls in one reply run in parallel.",
    {
        "type": "object",
        "properties": {
            "instruction": {"type": "string"},
            "agent": {"type": "string", "enum": ["self", *manifest()["agents"]]},
            "session_id": {"type": "string", "description": "Continue an earlier sub-agent"},
        },
        "required": ["instruction"],
    },
)


class Assignment(NamedTuple):
    agent: str  # A built-in agent, or the name of a skill that runs as one.
    task: Message
    call_id: str = ""
    model_role: str = ""
    session_id: str = ""  # Of an earlier sub-agent.


class Delegation:
    def __init__(
        self, workshop: Workshop, tools: Sequence[Tool], setting: str, folder: str | None
    ) -> None:
        self._workshop = workshop
        self._tools = tools
        self._setting = setting
        self._folder = folder and f"{folder}/agents"
        self._unstored: dict[str, tuple[str, list[Message]]] = {}
        self._busy: set[str] = set()
        self._lock = threading.Lock()

    def run_tool(self, arguments: Json, context: ToolContext) -> ToolResult:
        agent, earlier = arguments.get("agent", "self"), arguments.get("session_id", "").strip()
        if not arguments["instruction"].strip():
            raise ToolError("The instruction is empty. Say what the sub-agent is to do.")
        if earlier:
            agent = self._agent_of(earlier)
        role = manifest()["agents"].get(agent, {}).get("model_role", "")
        task = user_message(arguments["instruction"])
        return self.as_result(Assignment(agent, task, context.call_id, role, earlier))

    def as_result(self, assignment: Assignment) -> ToolResult:
        session_id = assignment.session_id or _new_id()
        footer = f"\n\n[session_id: {session_id}]"
        try:
            return ToolResult(self.carry_out(assignment._replace(session_id=session_id)) + footer)
        except AgentError as error:
            raise ToolError(f"The sub-agent did not finish. {error}{footer}") from error

    def carry_out(self, assignment: Assignment) -> str:
        """The sub-agent's answer."""
        name, session_id = assignment.agent, assignment.session_id or _new_id()

        def emit(event: Event) -> None:
            self._workshop.emit(FromAgent(name, session_id, assignment.call_id, event))

        with ExitStack() as held:
            self._claim(session_id, held)
            workshop = self._workshop._replace(model=self._model(assignment.model_role), emit=emit)
            conversation = self._conversation(name, session_id, emit, held)
            agent = workshop.agent(self._system(name), self._tools, conversation, sub_agent=True)
            endpoint, known = workshop.model.endpoint, len(conversation.messages)
            folder = self._folder and f"{self._folder}/{session_id}"
            emit(TurnStarted(session_id, folder, endpoint.vendor.name, endpoint.model))
            conversation.add(assignment.task, is_task=True)
            try:
                answer = agent.work()
            except AgentError as error:
                emit(TurnEnded("", _spent(conversation.messages[known:]), error))
                raise
            emit(TurnEnded(answer, _spent(conversation.messages[known:])))
            return answer

    def _claim(self, session_id: str, held: ExitStack) -> None:
        with self._lock:
            if session_id in self._busy:
                raise ToolError(f"The sub-agent {session_id} is busy. Wait for its answer.")
            self._busy.add(session_id)
        held.callback(self._busy.discard, session_id)

    def _model(self, role: str) -> Model:
        workshop = self._workshop
        request, own = workshop.request, workshop.model
        endpoint = endpoint_for_role(own.endpoint, role)
        if endpoint.model == own.endpoint.model:
            return own
        model = Model(endpoint, workshop.network, request.env, request.config.raw_payloads)
        return model if model.price or workshop.budget.max_cost is None else own

    def _system(self, agent: str) -> str:
        role = built_in_text(f"agents/{agent}.md") if agent in manifest()["agents"] else ""
        general = (built_in_text("prompts/system.md"), built_in_text("prompts/sub-agent.md"))
        return "\n\n".join(filter(None, (*general, role, self._setting)))

    def _conversation(
        self, agent: str, session_id: str, emit: Emit, held: ExitStack
    ) -> Conversation:
        if not self._folder:
            conversation = Conversation(self._unstored.get(session_id, ("", []))[1], None, emit)
            self._unstored[session_id] = agent, conversation.messages
            return conversation
        session = StoredSession(f"{self._folder}/{session_id}", "resume", emit)
        held.callback(session.close)
        session.describe(agent=agent)
        return Conversation(session.messages, session, emit)

    def _agent_of(self, session_id: str) -> str:
        agent = self._unstored.get(session_id, ("", []))[0]
        if self._folder and re.fullmatch(r"[\w-]{1,64}", session_id):
            agent = str(read_metadata(f"{self._folder}/{session_id}").get("agent", ""))
        if not agent:
            raise ToolError(f"There is no sub-agent {session_id!r}. Leave session_id out.")
        return agent


def _new_id() -> str:
    return f"agent-{os.urandom(6).hex()}"


def _spent(messages: Sequence[Message]) -> Usage:
    total = Usage()
    for message in messages:
        total = total.plus(message.usage or Usage())
    return total
