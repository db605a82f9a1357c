"""The `delegate` tool. Sub-agents are further conversations, under the parent's rules."""

import os
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import NamedTuple

from amplifier_agent.bundle.manifest import built_in_text, manifest
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Event, Subagent, TurnEnded, TurnStarted
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Message, ToolSpec, Usage, user_message
from amplifier_agent.engine.conversation import Conversation
from amplifier_agent.engine.hooks import Hook
from amplifier_agent.engine.loop import Agent
from amplifier_agent.engine.runtime import TurnContext
from amplifier_agent.engine.system_prompt import system_sections
from amplifier_agent.engine.tool_executor import ToolExecutor
from amplifier_agent.providers.model import Model
from amplifier_agent.store.log import History
from amplifier_agent.tools.arguments import fit_arguments
from amplifier_agent.tools.base import Tool, ToolContext, ToolError, ToolResult

IS_SUBAGENT = "is sub-agent"  # In `ToolContext.memory`. Sub-agents start none of their own.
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


class SubagentTask(NamedTuple):
    agent: str  # A built-in agent, or the name of a skill that runs as one.
    prompt: Message
    call_id: str = ""
    model_role: str = ""
    session_id: str = ""  # Of an earlier sub-agent.


class Subagents:
    """`earlier` has the conversations of the session's sub-agents so far, by id."""

    def __init__(
        self, turn: TurnContext, hooks: Sequence[Hook], earlier: Mapping[str, History]
    ) -> None:
        self.tool = Tool(SPEC, self._delegate, parallel=True)
        self._turn = turn
        self._hooks = hooks
        self._earlier = earlier
        self._tools: Sequence[Tool] = ()
        self._sections: Sequence[tuple[str, str]] = ()
        self._busy: set[str] = set()
        self._lock = threading.Lock()

    def inherit(self, tools: Sequence[Tool], sections: Sequence[tuple[str, str]]) -> None:
        """Set the parent's tools, and its prompt's sections, each after its `Hook.audience`."""
        self._tools, self._sections = tools, sections

    def _delegate(self, arguments: Json, context: ToolContext) -> ToolResult:
        arguments = fit_arguments(SPEC, arguments)
        agent, session_id = arguments.get("agent", "self"), arguments.get("session_id", "").strip()
        if not arguments["instruction"].strip():
            raise ToolError("The instruction is empty. Say what the sub-agent is to do.")
        if session_id:
            if session_id not in self._earlier:
                raise ToolError(f"There is no sub-agent {session_id!r}. Leave session_id out.")
            agent = self._earlier[session_id].name
        role = manifest()["agents"].get(agent, {}).get("model_role", "")
        prompt = user_message(arguments["instruction"])
        return self.run_as_tool(SubagentTask(agent, prompt, context.call_id, role, session_id))

    def run_as_tool(self, task: SubagentTask) -> ToolResult:
        session_id = task.session_id or _new_id()
        footer = f"\n\n[session_id: {session_id}]"
        try:
            return ToolResult(self.run(task._replace(session_id=session_id)) + footer)
        except AgentError as error:
            raise ToolError(f"The sub-agent did not finish. {error}{footer}") from error

    def run(self, task: SubagentTask) -> str:
        """The sub-agent's answer."""
        identity = Subagent(task.agent, task.session_id or _new_id(), task.call_id)

        def emit(event: Event) -> None:
            self._turn.runtime.log.emit(event, identity)

        turn = self._turn._replace(model=self._model(task.model_role), emit=emit, notes=deque())
        with self._claimed(identity.id):
            conversation = Conversation(self._earlier.get(identity.id) or History(), emit)
            endpoint, known = turn.model.endpoint, len(conversation.messages)
            folder = turn.folder and f"{turn.folder}/agents/{identity.id}"
            emit(TurnStarted(identity.id, folder, endpoint.vendor.name, endpoint.model))
            agent = self._build_agent(task.agent, turn, conversation)
            conversation.add(task.prompt, is_task=True)
            try:
                answer = agent.run()
            except AgentError as error:
                emit(TurnEnded("", _total_usage(conversation.messages[known:]), error))
                raise
            emit(TurnEnded(answer, _total_usage(conversation.messages[known:])))
            return answer

    @contextmanager
    def _claimed(self, session_id: str) -> Iterator[None]:
        with self._lock:
            if session_id in self._busy:
                raise ToolError(f"The sub-agent {session_id} is busy. Wait for its answer.")
            self._busy.add(session_id)
        try:
            yield
        finally:
            self._busy.discard(session_id)

    def _model(self, role: str) -> Model:
        own = self._turn.model
        endpoint = own.endpoint.for_role(role)
        if endpoint.model == own.endpoint.model:
            return own
        return self._turn.runtime.open_model(endpoint) or own

    def _build_agent(self, name: str, turn: TurnContext, conversation: Conversation) -> Agent:
        definition = manifest()["agents"].get(name, {})
        tools, audiences = self._tools, ["all", "editors"]
        if patterns := definition.get("only_tools"):  # Such an agent changes nothing.
            tools = [t for t in tools if any(fnmatchcase(t.spec.name, p) for p in patterns)]
            audiences = ["all"]
        memory = {IS_SUBAGENT: True}
        executor = ToolExecutor(turn, tools, self._hooks, memory, conversation.offered_tools)
        sections = system_sections(
            turn,
            built_in_text("prompts/sub-agent.md"),
            built_in_text(f"agents/{name}.md") if definition else "",
            *(text for audience, text in self._sections if audience in audiences),
            executor.instructions,
        )
        return Agent(turn, sections, executor, conversation)


def _new_id() -> str:
    return f"agent-{os.urandom(6).hex()}"


def _total_usage(messages: Sequence[Message]) -> Usage:
    total = Usage()
    for message in messages:
        total = total.plus(message.usage or Usage())
    return total
