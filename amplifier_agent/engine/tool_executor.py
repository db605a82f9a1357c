"""Executing a reply's tool calls. Each gets exactly one result, whatever happens."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import groupby
from typing import Any

from amplifier_agent.core.clock import Stopwatch
from amplifier_agent.core.errors import Cancelled, describe_os_error
from amplifier_agent.core.events import ToolCompleted, ToolStarted
from amplifier_agent.core.frozen import replace
from amplifier_agent.core.messages import Message, ToolCall, tool_message
from amplifier_agent.core.parallel import parallel_map
from amplifier_agent.core.secrets import redact
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.engine.approval import CallDeclined
from amplifier_agent.engine.hooks import AmendedCall, Hook
from amplifier_agent.engine.runtime import TurnContext
from amplifier_agent.tools.base import Tool, ToolContext, ToolError, ToolResult
from amplifier_agent.tools.invalid_utf8 import escape_invalid_utf8
from amplifier_agent.tools.registry import WORKING_TOOLS, built_in

MAX_RESULT_CHARACTERS = 200_000  # A last resort: tools truncate their own output more sensibly.
REPLY_NUMBER = "reply number"  # In `ToolContext.memory`: counts an agent's replies that had calls.
NOT_STARTED = "The call did not run: the turn was interrupted before it was approved."
SKIPPED = "Not run, because the user declined an earlier call of this reply."


class ToolExecutor:
    """Of two tools with one name, the later is used. `memory` is the agent's tool state.

    The `optional` tools are left out where adding them would invalidate the prompt cache.
    """

    def __init__(
        self,
        turn: TurnContext,
        tools: Sequence[Tool],
        hooks: Sequence[Hook],
        memory: dict[str, Any],
        offered_before: Sequence[str] = (),
        optional: Sequence[Tool] = (),
    ) -> None:
        runtime, mode = turn.runtime, turn.runtime.mode
        self.memory = memory
        self._turn = turn
        self._hooks = hooks
        self._context = ToolContext(
            runtime.environment, turn.cancel, runtime.env, memory, runtime.background
        )
        if permissions := runtime.approval.permissions:
            self._context = self._context._replace(unsearchable=permissions.unsearchable)
        self._skips_rest = False
        required = {tool.spec.name: tool for tool in tools}
        self._tools = required | {t.spec.name: t for t in optional if t.spec.name not in required}
        self._offered = [
            name
            for name, tool in self._tools.items()
            if not (mode and mode.rule(name) == "block") and not runtime.approval.removes(tool)
        ]
        # A tool that a new mode blocks stays listed, since removing it would invalidate the cache.
        needed = required.keys() & set(self._offered)
        is_kept = offered_before and needed <= set(offered_before) <= set(self._tools)
        listed = offered_before if is_kept else self._offered
        self._tools = required | {name: self._tools[name] for name in listed}
        self._offered = [name for name in self._offered if name in listed]
        self.specs = [self._tools[name].spec for name in listed]
        blocked = ", ".join(spec.name for spec in self.specs if spec.name not in self._offered)
        self.instructions = blocked and f"# Blocked tools\n\nDo not call: {blocked}."

    def is_for_caller(self, call: ToolCall) -> bool:
        return call.name in self._offered and not self._tools[call.name].run and not call.problem

    def execute(self, calls: Sequence[ToolCall]) -> Iterator[Message]:
        """The results in order. Adjacent calls run in parallel if their tools allow it."""
        memory = self._context.memory
        memory[REPLY_NUMBER] = memory.get(REPLY_NUMBER, 0) + 1
        self._skips_rest = False
        for parallel, group in groupby(calls, self._is_parallel):
            batch = list(group)
            if parallel and len(batch) > 1:
                yield from parallel_map(self._execute, batch, self._turn.cancel)
            else:
                yield from map(self._execute, batch)

    def _is_parallel(self, call: ToolCall) -> bool:
        return call.name in self._tools and self._tools[call.name].parallel

    def _execute(self, call: ToolCall) -> Message:
        alias = self._tools[call.name].alias if call.name in self._tools else ""
        turn, context = self._turn, self._context._replace(call_id=call.id, tool_alias=alias)
        turn.cancel.check()
        if self._skips_rest:
            return tool_message(call, SKIPPED, is_error=True)
        turn.emit(ToolStarted(call))
        watch = None  # The duration leaves out the wait for approval.
        try:
            tool, amended = self._authorize(call, context)
            watch = Stopwatch()
            result = self._run(tool, amended, context)
        except Cancelled:
            if watch:
                raise
            result = ToolResult(NOT_STARTED, is_error=True)  # The next step sees the token.
        except CallDeclined as error:
            self._skips_rest |= error.skips_rest
            result = _as_result(error)
        except Exception as error:
            result = _as_result(error)
        duration = watch.milliseconds if watch else 0
        for hook in self._hooks if watch else ():
            result = hook.after_tool(amended, result, context)
        text = escape_invalid_utf8(redact(result.text, turn.runtime.secrets()))
        text = truncate_middle(text, MAX_RESULT_CHARACTERS)
        text = "\n".join([text, *context.background.take_exit_notices(context.memory)])
        message = tool_message(call, text, *result.images, is_error=result.is_error)
        message = message._replace(duration_ms=duration)
        turn.emit(ToolCompleted(call, message, result.change, result.more_changes))
        return message

    def _run(self, tool: Tool, call: ToolCall, context: ToolContext) -> ToolResult:
        assert tool.run  # The loop returns the other calls to the caller.
        turn = self._turn
        with ExitStack() as stack:
            for hook in self._hooks:
                stack.enter_context(hook.while_running(call))
            if turn.runtime.spec.live_output:
                from amplifier_agent.engine.live_output import LiveOutput

                output = LiveOutput(call.id, turn.emit, turn.runtime.secrets())
                context = context._replace(on_output=stack.enter_context(closing(output)))
            return tool.run(call.arguments, context)

    def _authorize(self, call: ToolCall, context: ToolContext) -> tuple[Tool, ToolCall]:
        """The tool and the call as amended, if the hooks and the approval policy let it run."""
        if call.problem:
            raise ToolError(f"The call was not run: {call.problem}.")
        if not (tool := self._tools.get(call.name)):
            names = ", ".join(self._offered)
            raise ToolError(f"There is no tool {call.name!r}. The tools are: {names}.")
        demands = []
        for hook in self._hooks:
            demand = hook.before_tool(call, context)
            if isinstance(demand, AmendedCall):
                call, demand = replace(call, arguments=demand.arguments), demand.demand
            demands.append(demand)
        if not tool.run:  # The mode blocked this tool of the caller's when the reply began.
            raise ToolError("The call was not run, as the mode has just changed. Make it again.")
        runtime = self._turn.runtime
        acts_on_environment = call.name in WORKING_TOOLS and tool is built_in(call.name)
        is_contained = runtime.is_contained and acts_on_environment and "ask" not in demands
        if is_contained and runtime.spec.approval == "prompt":  # The user reviews the patch.
            demands.append("allow")
        runtime.approval.authorize(tool, call, context, demands, self._turn.emit)
        return tool, call


def _as_result(error: Exception) -> ToolResult:
    if isinstance(error, ToolError):
        return ToolResult(str(error), is_error=True)
    if isinstance(error, OSError):
        return ToolResult(describe_os_error(error), is_error=True)
    return ToolResult(f"{type(error).__name__}: {error}", is_error=True)
