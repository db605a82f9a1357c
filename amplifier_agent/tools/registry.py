"""The list of built-in tools."""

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
from amplifier_agent.tools.base import Tool

_WORKING = [m.TOOL for m in (read_file, write_file, edit_file, apply_patch, bash, grep, glob)]
_WEB = [web_fetch.TOOL, web_search.TOOL]
_TOOLS: dict[str, Tool] = {tool.spec.name: tool for tool in (*_WORKING, todo.TOOL, *_WEB)}

SPECS = {name: tool.spec for name, tool in _TOOLS.items()}
WORKING_TOOLS = tuple(tool.spec.name for tool in _WORKING)  # Those that act on the environment.
WEB_TOOLS = tuple(tool.spec.name for tool in _WEB)


def built_in(name: str) -> Tool:
    return _TOOLS[name]
