"""One turn: from a prompt, through the loop and the hooks, to exactly one result."""

import os
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from amplifier_agent.bundle.locations import MODE_TOOL, SKILL_MARKER, has_own_modes
from amplifier_agent.core import events
from amplifier_agent.core.errors import AgentError, Cancelled
from amplifier_agent.core.messages import Message, ToolCall, Usage, user_message
from amplifier_agent.engine.conversation import Conversation
from amplifier_agent.engine.hooks import Hook, Stop
from amplifier_agent.engine.loop import Agent
from amplifier_agent.engine.project_overview import project_overview
from amplifier_agent.engine.runtime import TurnContext
from amplifier_agent.engine.skills import SkillRunner
from amplifier_agent.engine.subagents import Subagents
from amplifier_agent.engine.system_prompt import environment_sections, system_sections
from amplifier_agent.engine.tool_executor import ToolExecutor
from amplifier_agent.engine.toolset import Toolset
from amplifier_agent.store.log import SessionState
from amplifier_agent.tools.base import Tool
from amplifier_agent.tools.read_tracking import storing_versions


class TurnResult(NamedTuple):
    session_id: str
    turn_id: str
    reply: str
    usage: Usage
    error: AgentError | None = None
    interrupted: bool = False
    pending: Sequence[ToolCall] = ()  # Calls that the caller has to run.
    checks: Sequence[events.CheckFinished] = ()  # Of all rounds.
    changes: events.ChangesSettled | None = None
    is_isolated: bool = False  # The tools acted on a sandbox or twin.
    limit_reached: bool = False  # A limit ended the work, whatever the checks then said of it.
    mode: str | None = None  # As the turn ended.
    # If the task had several attempts: which this is, its model, and each one's own result.
    attempt: int = 0
    model: str = ""
    attempts: Sequence["TurnResult"] = ()
    last_reply: str = ""  # What the model last stopped with, also if its work was not accepted.


class SessionParts(NamedTuple):
    """What a turn borrows from its session."""

    toolset: Toolset
    extra_tools: Sequence[Tool]  # They replace built-in tools of the same name.
    hooks: Sequence[Hook]
    tool_memory: dict[str, Any]
    inbox: deque[Message]


class Turn:
    """`steer`, `cancel` and `wait` are safe from any thread."""

    def __init__(
        self,
        context: TurnContext,
        parts: SessionParts,
        state: SessionState,
        history: Sequence[Message] | None,
    ) -> None:
        self.id = f"turn-{os.urandom(6).hex()}"
        self._context = context
        self._parts = parts
        self._state = state
        self._conversation = Conversation(state.history, context.emit, history)
        is_isolated = context.runtime.sandbox is not None
        self._result = TurnResult(context.session_id, self.id, "", Usage(), is_isolated=is_isolated)
        self._done = threading.Event()

    def steer(self, text: str) -> None:
        """The model gets `text` before its next call, in this turn or else in the next."""
        self._parts.inbox.append(user_message(text))

    def cancel(self) -> None:
        self._context.cancel.cancel()

    def wait(self) -> TurnResult:
        self._done.wait()
        return self._result

    def execute(self, held: ExitStack) -> None:
        """Run on this thread, and then close `held`. A failure goes into the result."""
        context, log = self._context, self._context.runtime.log
        try:
            with held:
                log.turn_id = self.id
                log.listeners.insert(0, self._observe)
                held.callback(log.listeners.remove, self._observe)
                held.callback(setattr, log, "turn_id", "")
                self._run_and_report()
        except Exception as error:  # A listener's, or the store's.
            self._fail(error)
        finally:
            self._result = self._result._replace(
                usage=context.budget.usage, mode=context.runtime.mode_name
            )
            self._done.set()

    def _run_and_report(self) -> None:
        context, endpoint = self._context, self._context.model.endpoint
        try:
            context.emit(
                events.TurnStarted(
                    context.session_id, context.folder, endpoint.vendor.name, endpoint.model
                )
            )
            reply = self._run()
            self._result = self._result._replace(reply=reply)
        except (Cancelled, KeyboardInterrupt) as stop:
            self.cancel()
            self._result = self._result._replace(interrupted=True)
            if isinstance(stop, KeyboardInterrupt):  # From a program that embeds us.
                raise
        except Exception as error:
            self._fail(error)
        finally:
            try:
                self._conversation.add_from(self._parts.inbox)
            except OSError as error:
                self._fail(error)
            result, usage = self._result, context.budget.usage
            outcome = result.error, result.interrupted, result.limit_reached
            context.emit(events.TurnEnded(result.reply, usage, *outcome))

    def _fail(self, error: Exception) -> None:
        if isinstance(error, AgentError) and error.code == "limit_reached":
            self._result = self._result._replace(limit_reached=True)
        self._result = self._result._replace(
            reply="", error=self._result.error or AgentError.wrap(error)
        )

    def _observe(self, entry: events.LogEntry) -> None:
        match event := entry.event:
            case events.ModelCalled():
                self._context.budget.add(event.usage)
            case events.CheckFinished():
                self._result = self._result._replace(checks=(*self._result.checks, event))
            case events.ChangesSettled():
                self._result = self._result._replace(changes=event)

    def _run(self) -> str:
        hooks, runtime = list(self._parts.hooks), self._context.runtime
        had_modes = runtime.mode or MODE_TOOL in self._conversation.offered_tools
        if has_modes := bool(had_modes or has_own_modes(runtime.spec.cwd, runtime.env)):
            from amplifier_agent.engine.mode_hook import ModeHook

            hooks.insert(0, ModeHook(runtime))
        tools = self._parts.toolset.tools(self._context.cancel)
        with ExitStack() as entered:
            if folder := self._context.folder:
                is_new = not self._conversation.messages
                entered.enter_context(storing_versions(self._parts.tool_memory, folder, is_new))
            for hook in hooks:
                entered.enter_context(hook.for_turn(self._context))
            # The time limit stops the agent's work, and not the checks that follow it.
            timed = entered.enter_context(self._context.budget.timed(self._context.cancel))
            try:
                agent, skills = self._build_agent(
                    self._context._replace(cancel=timed), tools, hooks, has_modes
                )
            except Cancelled:
                self._context.cancel.check()
                raise self._context.budget.reached or Cancelled from None
            reply = self._run_until_accepted(agent, skills, hooks)
            self._result = self._result._replace(pending=agent.pending)
            return reply

    def _build_agent(
        self, context: TurnContext, tools: list[Tool], hooks: list[Hook], has_modes: bool
    ) -> tuple[Agent, SkillRunner]:
        parts, runtime, conversation = self._parts, context.runtime, self._conversation
        if runtime.restore_project:
            runtime.restore_project()
        subagents = Subagents(context, hooks, self._state.subagents)
        skills = SkillRunner(context, subagents)
        leading = [*environment_sections(context), skills.overview()]
        from_hooks = [(hook.audience, hook.instructions()) for hook in hooks]
        from_hooks.append(("main", subagents.overview()))
        optional, mode = [], runtime.mode
        if has_modes:
            from amplifier_agent.engine.mode_tool import ModeTool

            optional.append(ModeTool(runtime).tool)

        def configuration(tools: list[Tool]) -> tuple[list[str], ToolExecutor]:
            """The system prompt's sections and the tools, in the current mode."""
            sections = [*leading, *parts.toolset.instructions(), runtime.spec.instructions]
            sections += [mode.instructions] if mode else []
            tools = [*tools, skills.tool]
            inherited = [*tools, *(tool for tool in parts.extra_tools if tool.run)]
            subagents.inherit(inherited, [*(("all", text) for text in sections), *from_hooks])
            tools += [subagents.tool, *parts.extra_tools]
            executor = ToolExecutor(
                context, tools, hooks, parts.tool_memory, conversation.offered_tools, optional
            )
            sections += [*(text for _, text in from_hooks), executor.instructions]
            return system_sections(context, *sections), executor

        def follow_mode() -> None:
            nonlocal mode
            if runtime.mode is not mode:
                mode = runtime.mode
                if runtime.restore_project and runtime.spec.outside_tools:
                    runtime.restore_project()  # The files of MCP servers are read again.
                agent.configure(*configuration(parts.toolset.tools(self._context.cancel)))

        agent = Agent(context, *configuration(tools), conversation, parts.inbox)
        agent.after_tools = follow_mode
        if conversation.is_new and (overview := project_overview(context)):
            conversation.add_note(overview)
        return agent, skills

    def _run_until_accepted(self, agent: Agent, skills: SkillRunner, hooks: list[Hook]) -> str:
        is_first = True
        while True:
            try:
                reply = self._start(agent, skills, hooks) if is_first else agent.run()
                stop = Stop(reply, has_pending_calls=bool(agent.pending))
            except AgentError as error:
                if error.code != "limit_reached":
                    raise
                stop = Stop("", error)
            except Cancelled:
                if self._context.cancel.cancelled or not (limit := self._context.budget.reached):
                    raise
                stop = Stop("", limit)
            self._result = self._result._replace(
                limit_reached=bool(stop.limit), last_reply=stop.reply
            )
            is_first = False
            if self._must_answer_steering(agent):
                continue
            if feedback := next(filter(None, (hook.before_stop(stop) for hook in hooks)), None):
                self._conversation.add(user_message(feedback))
            elif stop.limit:
                raise stop.limit
            elif not self._must_answer_steering(agent):  # It may have arrived during the checks.
                return stop.reply

    def _must_answer_steering(self, agent: Agent) -> bool:
        return bool(self._parts.inbox) and not (agent.pending or self._context.budget.reached)

    def _start(self, agent: Agent, skills: SkillRunner, hooks: list[Hook]) -> str:
        conversation, prompt = self._conversation, self._context.prompt
        if prompt is None:
            users = [n for n, message in enumerate(conversation.messages) if message.role == "user"]
            conversation.task = max(users, default=-1)
            return agent.run()
        for hook in hooks:
            if note := hook.before_prompt(prompt.text, not conversation.messages):
                conversation.add_note(note)
        if prompt.text.lstrip().startswith(SKILL_MARKER):
            return skills.invoke(prompt, agent)
        conversation.add(prompt, is_task=True)
        return agent.run()
