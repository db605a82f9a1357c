"""Enforcing a mode's rules for tools."""

from amplifier_agent.bundle.locations import MODE_TOOL
from amplifier_agent.core.messages import ToolCall
from amplifier_agent.engine.approval import Demand
from amplifier_agent.engine.hooks import Hook
from amplifier_agent.engine.runtime import Runtime
from amplifier_agent.engine.tool_executor import REPLY_NUMBER
from amplifier_agent.tools.base import ToolContext, ToolError

_READING = ("list", "current")


class ModeHook(Hook):
    """For the session's current mode, which the `mode` tool may change between two calls."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def before_tool(self, call: ToolCall, context: ToolContext) -> Demand | None:
        if not (current := self._runtime.mode):
            return None
        mode, rule = current.name, current.rule(call.name)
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
        is_change = call.name == MODE_TOOL and call.arguments.get("operation") not in _READING
        if is_change and self._runtime.is_mode_the_users:
            return "ignore_yes"  # `-y --mode plan` approves what that mode allows, and no more.
        return "ask" if rule == "confirm" else None
