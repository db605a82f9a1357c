"""`todo`: the model's own checklist."""

from typing import Any

from amplifier_agent.core.jsonio import Json
from amplifier_agent.tools.arguments import choice, define_tool, string, tool_spec
from amplifier_agent.tools.base import ToolContext, ToolError, ToolResult

_BOXES = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}
_ITEM = {"type": "object", "properties": {"content": string(), "status": choice(*_BOXES)}}

SPEC = tool_spec(
    "todo",
    "Keep a checklist for work of many steps. create and update replace the whole list.",
    required={"action": choice("create", "update", "list")},
    optional={"todos": {"type": "array", "items": _ITEM}},
)


def run(arguments: Json, context: ToolContext) -> ToolResult:
    if arguments["action"] != "list":
        if "todos" not in arguments:
            raise ToolError("Give the whole list in todos, as [{content, status}].")
        context.memory["todo"] = [_line(item) for item in arguments["todos"]]
    return ToolResult("\n".join(context.memory.get("todo", ())) or "The list is empty.")


def items_in(result: str) -> list[tuple[str, str]]:
    """The status and the first line of each item in this tool's result."""
    statuses = {box: status for status, box in _BOXES.items()}
    return [(statuses[line[:3]], line[4:]) for line in result.split("\n") if line[:3] in statuses]


def _line(item: Any) -> str:
    entry = item if isinstance(item, dict) else {"content": item}
    status = str(entry.get("status") or "pending").lower().replace("-", "_").replace(" ", "_")
    if not entry.get("content") or status not in _BOXES:
        raise ToolError(f"Each item needs content and a status, one of: {', '.join(_BOXES)}.")
    return f"{_BOXES[status]} {entry['content']}"


TOOL = define_tool(SPEC, run, kind="other")
