"""Enforcing a mode's rules for tools."""

from typing import Literal

from amplifier_agent.bundle.modes import Mode
from amplifier_agent.core.messages import ToolCall
from amplifier_agent.engine.hooks import Hook
from amplifier_agent.engine.tool_executor import REPLY_NUMBER
from amplifier_agent.tools.base import ToolContext, ToolError


class ModeHook(Hook):
    def __init__(self, mode: Mode) -> None:
        self._mode = mode

    def instructions(self) -> str:
        return f"# Mode: {self._mode.name}\n\n{self._mode.body}"

    def before_tool(self, call: ToolCall, context: ToolContext) -> Literal["ask"] | None:
        mode, rule = self._mode.name, self._mode.rule(call.name)
        if rule == "block":
            raise ToolError(f"{call.name} is blocked in {mode} mode. Continue without it.")
        if rule == "warn":
            # A warning counts once the model has read it, so it holds for a whole reply.
            reply = context.memory[REPLY_NUMBER]
            if context.memory.setdefault(f"warned {mode} {call.name}", reply) == reply:
                raise ToolError(
                    f"Warning: {call.name} was not run, as {mode} mode discourages it. "
                    "If the call fits the mode, make it again."
                )
        return "ask" if rule == "confirm" else None
