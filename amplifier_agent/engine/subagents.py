"""The `delegate` tool. Sub-agents are further conversations, under the parent's rules."""

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple

from amplifier_agent.bundle.locations import MAX_DESCRIPTION, user_agent_roots
from amplifier_agent.bundle.manifest import built_in_text, manifest
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Event, Subagent, TurnEnded, TurnStarted
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Message, ToolSpec, Usage, user_message
from amplifier_agent.core.text import one_line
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

if TYPE_CHECKING:
    from amplifier_agent.bundle.agents import AgentDefinition

IS_SUBAGENT = "is sub-agent"  # In `ToolContext.memory`: the `Subagent`, which starts no others.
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
    agent: str  # An agent, or the name of a skill that runs as one.
    prompt: Message
    call_id: str = ""
    model_role: str = ""
    session_id: str = ""  # Of an earlier sub-agent.


class Subagents:
    """`earlier` has the conversations of the session's sub-agents so far, by id."""

    def __init__(
        self, turn: TurnContext, hooks: Sequence[Hook], earlier: Mapping[str, History]
    ) -> None:
        self._own = _users_agents(turn)
        self.tool = Tool(_spec_with(self._own), self._delegate, parallel=True)
        self._turn = turn
        self._hooks = hooks
        self._earlier = earlier
        self._tools: Sequence[Tool] = ()
        self._sections: Sequence[tuple[str, str]] = ()
        self._busy: set[str] = set()
        self._lock = threading.Lock()

    def overview(self) -> str:
        """For the main agent's system prompt."""
        rows = [
            f"- {a.name}: {one_line(a.description, MAX_DESCRIPTION)}" for a in self._own.values()
        ]
        return "\n".join(["# Sub-agents\n\nFor delegate, when one fits.\n", *rows]) if rows else ""

    def inherit(self, tools: Sequence[Tool], sections: Sequence[tuple[str, str]]) -> None:
        """Set the parent's tools, and its prompt's sections, each after its `Hook.audience`."""
        self._tools, self._sections = tools, sections

    def _delegate(self, arguments: Json, context: ToolContext) -> ToolResult:
        arguments = fit_arguments(self.tool.spec, arguments)
        agent, session_id = arguments.get("agent", "self"), arguments.get("session_id", "").strip()
        if not arguments["instruction"].strip():
            raise ToolError("The instruction is empty. Say what the sub-agent is to do.")
        if session_id:
            if session_id not in self._earlier:
                raise ToolError(f"There is no sub-agent {session_id!r}. Leave session_id out.")
            agent = self._earlier[session_id].name
        role = manifest()["agents"].get(agent, {}).get("model_role", "")
        role = self._own[agent].model_role if agent in self._own else role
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
            agent = self._build_agent(identity, turn, conversation)
            conversation.add(task.prompt, is_task=True)
            try:
                answer = agent.run()
                while feedback := self._feedback(identity, answer):
                    conversation.add(user_message(feedback))
                    answer = agent.run()
            except AgentError as error:
                emit(TurnEnded("", _total_usage(conversation.messages[known:]), error))
                raise
            emit(TurnEnded(answer, _total_usage(conversation.messages[known:])))
            return answer

    def _feedback(self, identity: Subagent, answer: str) -> str | None:
        objections = (hook.before_subagent_stop(identity, answer) for hook in self._hooks)
        return next(filter(None, objections), None)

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

    def _build_agent(
        self, identity: Subagent, turn: TurnContext, conversation: Conversation
    ) -> Agent:
        own = self._own.get(identity.name)
        definition = {} if own else manifest()["agents"].get(identity.name, {})
        role = built_in_text(f"agents/{identity.name}.md") if definition else ""
        tools, audiences = self._tools, ["all", "editors"]
        if own:
            role, tools = own.body, [tool for tool in tools if _may_use(own, tool)]
            if not any(tool.kind in ("edit", "execute") for tool in tools):
                audiences = ["all"]
        if patterns := definition.get("only_tools"):  # Such an agent changes nothing.
            tools = [t for t in tools if any(fnmatchcase(t.spec.name, p) for p in patterns)]
            audiences = ["all"]
        memory = {IS_SUBAGENT: identity}
        executor = ToolExecutor(turn, tools, self._hooks, memory, conversation.offered_tools)
        sections = system_sections(
            turn,
            built_in_text("prompts/sub-agent.md"),
            role,
            *(text for audience, text in self._sections if audience in audiences),
            executor.instructions,
        )
        return Agent(turn, sections, executor, conversation)


def _users_agents(turn: TurnContext) -> "dict[str, AgentDefinition]":
    """The first of each name."""
    cwd, env = turn.runtime.spec.cwd, turn.runtime.env
    agents: dict[str, AgentDefinition] = {}
    if user_agent_roots(cwd, env):
        from amplifier_agent.bundle.agents import find_agents

        for agent in find_agents(cwd, env, turn.emit):
            agents.setdefault(agent.name, agent)
    return agents


def _spec_with(names: Iterable[str]) -> ToolSpec:
    properties = dict(SPEC.parameters["properties"])
    choices = list(dict.fromkeys([*properties["agent"]["enum"], *names]))
    properties["agent"] = {**properties["agent"], "enum": choices}
    return SPEC._replace(parameters={**SPEC.parameters, "properties": properties})


def _may_use(agent: "AgentDefinition", tool: Tool) -> bool:
    from amplifier_agent.settings.tool_names import is_named, names_of

    names = names_of(tool.spec.name, tool.alias)
    is_listed = agent.tools is None or is_named(agent.tools, names)
    return is_listed and not is_named(agent.disallowed_tools, names)


def _new_id() -> str:
    return f"agent-{os.urandom(6).hex()}"


def _total_usage(messages: Sequence[Message]) -> Usage:
    total = Usage()
    for message in messages:
        total = total.plus(message.usage or Usage())
    return total
