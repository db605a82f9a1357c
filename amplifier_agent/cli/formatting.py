"""How calls, amounts and endings are put to people, in a terminal or on a page."""

import json

from amplifier_agent.core.events import ChangesSettled, CheckFinished, Compacted, TurnEnded
from amplifier_agent.core.messages import ToolCall, Usage

FILE_TOOLS = ("write_file", "edit_file", "apply_patch")
# The argument that says most about a call, in order of preference.
_TELLING = ("command", "file_path", "pattern", "path", "url", "query", "skill_name", "instruction")


def call_summary(call: ToolCall) -> str:
    for name in _TELLING:
        if isinstance(value := call.arguments.get(name), str):
            return value
    if call.name == "apply_patch":
        from amplifier_agent.tools.apply_patch import paths

        return ", ".join(paths(call.arguments))
    return json.dumps(call.arguments, ensure_ascii=False) if call.arguments else ""


def format_usage(usage: Usage) -> str:
    cached = f" ({usage.cache_read:,} cached)" if usage.cache_read else ""
    cost = "cost unknown" if usage.cost is None else f"${usage.cost:.4f}"
    return f"{usage.input:,} tokens in{cached}, {usage.output:,} out, {cost}"


def format_duration(milliseconds: int) -> str:
    if milliseconds < 1000:
        return f"{milliseconds} ms"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    return f"{minutes} min {seconds} s" if minutes else f"{milliseconds / 1000:.1f} s"


def headline(event: ChangesSettled | CheckFinished | Compacted | TurnEnded) -> str:
    if isinstance(event, ChangesSettled):
        return event.headline
    if isinstance(event, CheckFinished):
        return f"Check {'passed' if event.passed else 'failed'}: {event.command}"
    if isinstance(event, Compacted):
        return f"Compacted the conversation from about {event.before:,} to {event.after:,} tokens"
    return f"Stopped: {event.error.message}" if event.error else "Interrupted"
