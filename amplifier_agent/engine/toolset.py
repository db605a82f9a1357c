"""Which tools a turn offers, besides those that need the engine itself."""

import re
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from amplifier_agent.engine.workshop import Workshop
from amplifier_agent.mcp.files import mcp_files
from amplifier_agent.tools.base import Tool
from amplifier_agent.tools.registry import WEB_TOOLS, WORKING_TOOLS, built_in

if TYPE_CHECKING:
    from amplifier_agent.bundle.modes import Mode


def gather_tools(workshop: Workshop, resources: ExitStack) -> list[Tool]:
    """What has to be closed when the turn ends goes on `resources`."""
    tools = [built_in(name) for name in (*WORKING_TOOLS, "todo")]
    if workshop.request.outside_tools:
        tools += [*map(built_in, WEB_TOOLS), *_mcp_tools(workshop, resources)]
    return tools


def _mcp_tools(workshop: Workshop, resources: ExitStack) -> list[Tool]:
    request = workshop.request
    files = mcp_files(request.config.mcp, request.cwd, request.env)
    if not (files or request.config.mcp.get("servers")) or _blocks_mcp(workshop.mode):
        return []
    from amplifier_agent.mcp.config import McpHost
    from amplifier_agent.mcp.servers import McpServers

    host = McpHost(request.config.mcp, request.cwd, request.env, workshop.child_env, workshop.emit)
    servers = resources.enter_context(closing(McpServers(host, workshop.cancel)))
    return servers.tools(files, workshop.approval.allows)


def _blocks_mcp(mode: "Mode | None") -> bool:
    """Whether no MCP tool could pass the mode, so that no server need start."""
    if not mode or mode.default_rule != "block":
        return False
    passing = (name for rule, names in mode.tools.items() if rule != "block" for name in names)
    beginnings = (re.split(r"[*?[]", pattern)[0] for pattern in passing)
    return not any("mcp_".startswith(beginning[:4]) for beginning in beginnings)
