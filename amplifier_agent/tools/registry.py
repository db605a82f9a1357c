"""The list of built-in tools."""

import json
from contextlib import suppress

from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import ToolCall
from amplifier_agent.tools import (
    apply_patch,
    bash,
    edit_file,
    glob,
    grep,
    read_file,
    todo,
    web_fetch,
    web_search,
    write_file,
)
from amplifier_agent.tools.arguments import tool_arguments
from amplifier_agent.tools.base import Tool, ToolContext, ToolError

_WORKING = [m.TOOL for m in (read_file, write_file, edit_file, apply_patch, bash, grep, glob)]
_WEB = [web_fetch.TOOL, web_search.TOOL]
_TOOLS: dict[str, Tool] = {tool.spec.name: tool for tool in (*_WORKING, todo.TOOL, *_WEB)}

SPECS = {name: tool.spec for name, tool in _TOOLS.items()}
WORKING_TOOLS = tuple(tool.spec.name for tool in _WORKING)  # Those that act on the environment.
WEB_TOOLS = tuple(tool.spec.name for tool in _WEB)
# The argument that says most about a call, in order of preference.
_TELLING = ("command", "file_path", "pattern", "path", "url", "query", "skill_name", "instruction")


def built_in(name: str) -> Tool:
    return _TOOLS[name]


def read_arguments(call: ToolCall, context: ToolContext) -> Json:
    """As the tool will read them, or as given if it is not built in or they are invalid."""
    with suppress(ToolError):
        if call.name in SPECS:
            return tool_arguments(SPECS[call.name], call.arguments, context)
    return call.arguments


def named_paths(call: ToolCall, context: ToolContext) -> list[str]:
    """The files that a built-in tool would read or change, or the folder that it would search."""
    if call.name not in WORKING_TOOLS or call.name == "bash":
        return []
    try:
        arguments = tool_arguments(SPECS[call.name], call.arguments, context)
    except ToolError:
        return []
    if call.name == "apply_patch":
        return apply_patch.paths(arguments)
    if call.name == "glob":
        return [glob.split_pattern(arguments)[0]]
    return [arguments.get("file_path") or arguments.get("path") or "."]


def call_summary(call: ToolCall) -> str:
    """For people: what the call acts on."""
    for name in _TELLING:
        if isinstance(value := call.arguments.get(name), str):
            return value
    if call.name == "apply_patch":
        return ", ".join(apply_patch.paths(call.arguments))
    return json.dumps(call.arguments, ensure_ascii=False) if call.arguments else ""
