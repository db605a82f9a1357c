"""Answering a reply's tool calls: each once, whatever happens."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from amplifier_agent.core.clock import Stopwatch
from amplifier_agent.core.errors import describe_os_error
from amplifier_agent.core.events import Emit, ToolCompleted, ToolStarted
from amplifier_agent.core.jsonio import dumps_readable
from amplifier_agent.core.messages import Message, ToolCall, tool_message
from amplifier_agent.core.parallel import parallel_map
from amplifier_agent.core.secrets import redact
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.engine.approval import Approval
from amplifier_agent.tools.base import Question, Tool, ToolContext, ToolError, ToolResult
from amplifier_agent.tools.invalid_utf8 import escape_invalid_utf8

if TYPE_CHECKING:
    from amplifier_agent.bundle.modes import Mode

MAX_RESULT_CHARACTERS = 200_000  # A last resort: tools clip their own answers more sensibly.
DECLINED = (
    "The call was declined: it needs approval, which was not given, so it did not run. "
    "Do not try to get around this. Go on without it, or say what you need."
)


class ToolExecutor:
    def __init__(
        self,
        tools: Sequence[Tool],
        context: ToolContext,
        approval: Approval,
        mode: "Mode | None",
        keys: Callable[[], Sequence[str]],
        emit: Emit,
    ) -> None:
        self._tools = {tool.spec.name: tool for tool in tools}
        self._context = context
        self._approval = approval
        self._mode = mode
        self._keys = keys
        self._emit = emit
        self._warned: set[str] = set()
        self._being_warned: set[str] = set()
        offered = (name for name in self._tools if self._rule(name) != "block")
        self.specs = [self._tools[name].spec for name in offered]

    def is_for_caller(self, call: ToolCall) -> bool:
        tool = self._tools.get(call.name)
        return bool(tool and not tool.run and not call.problem and self._rule(call.name) != "block")

    def answer(self, calls: Sequence[ToolCall]) -> Iterator[Message]:
        """The results in order. Neighbours that may run side by side do."""
        # A warning counts once the model has read it, so it holds for all the calls of a reply.
        self._warned |= self._being_warned
        for parallel, group in groupby(calls, self._is_parallel):
            batch = list(group)
            if parallel and len(batch) > 1:
                yield from parallel_map(self._answer, batch, self._context.cancel)
            else:
                yield from map(self._answer, batch)

    def _is_parallel(self, call: ToolCall) -> bool:
        return call.name in self._tools and self._tools[call.name].parallel

    def _rule(self, name: str) -> str:
        return self._mode.rule(name) if self._mode else "safe"

    def _answer(self, call: ToolCall) -> Message:
        self._context.cancel.check()
        self._emit(ToolStarted(call))
        watch = Stopwatch()
        try:
            result = self._run(call, self._context._replace(call_id=call.id))
        except ToolError as error:
            result = ToolResult(str(error), is_error=True)
        except OSError as error:
            result = ToolResult(describe_os_error(error), is_error=True)
        except Exception as error:
            result = ToolResult(f"{type(error).__name__}: {error}", is_error=True)
        text = truncate_middle(
            escape_invalid_utf8(redact(result.text, self._keys())), MAX_RESULT_CHARACTERS
        )
        message = tool_message(call, text, *result.images, is_error=result.is_error)
        message = message._replace(duration_ms=watch.milliseconds)
        self._emit(ToolCompleted(call, message, result.change))
        return message

    def _run(self, call: ToolCall, context: ToolContext) -> ToolResult:
        if call.problem:
            raise ToolError(f"The call was not run: {call.problem}.")
        if not (tool := self._tools.get(call.name)):
            names = ", ".join(spec.name for spec in self.specs)
            raise ToolError(f"There is no tool {call.name!r}. The tools are: {names}.")
        rule = self._pass_mode(call.name)
        if not self._approval.allows_all:
            question = tool.question(call.arguments, context) if tool.question else None
            if rule == "confirm" and not question:
                question = Question(call.name, f"Call {call.name}", dumps_readable(call.arguments))
            if question and not self._approval.allows(question):
                context.cancel.check()
                raise ToolError(DECLINED)
        assert tool.run  # The loop hands the others back to the caller.
        return tool.run(call.arguments, context)

    def _pass_mode(self, name: str) -> str:
        rule = self._rule(name)
        if self._mode and rule == "block":
            raise ToolError(f"{name} is blocked in {self._mode.name} mode. Go on without it.")
        if self._mode and rule == "warn" and name not in self._warned:
            self._being_warned.add(name)
            raise ToolError(
                f"Warning: {name} was not run, as {self._mode.name} mode discourages it. "
                "If the call fits the mode, make it again."
            )
        return rule
