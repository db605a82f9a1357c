"""The tools that a session offers, and the MCP servers behind some of them."""

import os
import re
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.events import Progress
from amplifier_agent.engine.approval import ApprovalRequest
from amplifier_agent.engine.runtime import Runtime
from amplifier_agent.mcp.files import mcp_files
from amplifier_agent.tools.base import Tool
from amplifier_agent.tools.registry import WEB_TOOLS, WORKING_TOOLS, built_in

if TYPE_CHECKING:
    from amplifier_agent.bundle.modes import Mode
    from amplifier_agent.mcp.config import McpHost, ServerConfig
    from amplifier_agent.mcp.servers import McpServers


class Toolset:
    """MCP servers start in the first turn that can use them, and again if their files change."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._servers: McpServers | None = None
        self._mcp_tools: list[Tool] = []
        self._started_from: object = None

    def tools(self, cancel: CancelToken) -> list[Tool]:
        tools = [built_in(name) for name in (*WORKING_TOOLS, "todo")]
        if self._runtime.spec.outside_tools:
            tools += map(built_in, WEB_TOOLS)
            if not _blocks_mcp(self._runtime.mode):
                self._start_servers(cancel)
            tools += self._mcp_tools
        return tools

    def instructions(self) -> list[str]:
        """What the MCP servers behind `tools` say about their use."""
        if not self._servers or _blocks_mcp(self._runtime.mode):
            return []
        return self._servers.instructions

    def close(self) -> None:
        servers, self._servers, self._mcp_tools, self._started_from = self._servers, None, [], None
        if servers:
            servers.close()

    def _start_servers(self, cancel: CancelToken) -> None:
        runtime, spec = self._runtime, self._runtime.spec
        shared = runtime.settings.mcp_files() if runtime.settings else []
        files = mcp_files(spec.config.mcp, spec.cwd, runtime.env, shared)
        versions = [(file, _version_of(file.path)) for file in files]
        if versions == self._started_from:
            return
        self.close()
        if files or spec.config.mcp.get("servers"):
            from amplifier_agent.mcp.config import McpHost
            from amplifier_agent.mcp.servers import McpServers

            host = McpHost(
                spec.config.mcp, spec.cwd, runtime.env, runtime.child_env, runtime.log.emit
            )
            self._servers = McpServers(host, cancel, spec.detach_children)
            self._mcp_tools = self._servers.tools(files, partial(self._may_start, host, cancel))
        self._started_from = versions  # Not reached after a cancel, so the next turn tries again.

    def _may_start(self, host: "McpHost", cancel: CancelToken, server: "ServerConfig") -> bool:
        """For a project's server. Either answer is reported, as under `-y` nobody was asked."""
        approval, ruling = self._runtime.approval, None
        if approval.permissions:
            argv = server.expanded(host._replace(emit=lambda event: None)).argv
            ruling = approval.permissions.judge_server(server.name, argv)
        source = f"the project's {server.source.path}"
        request = ApprovalRequest(server.question(), "mcp_server")
        if ruling and ruling.action == "deny":
            problem = f"the rule {ruling.rule} denies it"
        elif approval.decide(request, cancel, needs_person=bool(ruling)).answer == "deny":
            problem = "needs approval"
        else:
            host.emit(Progress(f"Starting the MCP server {server.name}, from {source}."))
            return True
        cancel.check()
        host.warn(
            f"The MCP server {server.name} was not started: it comes from {source}, and {problem}."
        )
        return False


def _version_of(path: str) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        found = os.stat(path)
        return found.st_size, found.st_mtime_ns
    return None


def _blocks_mcp(mode: "Mode | None") -> bool:
    """Whether the mode blocks every possible MCP tool, so that no server has to start."""
    if not mode or mode.default_rule != "block":
        return False
    allowed = (name for rule, names in mode.tools.items() if rule != "block" for name in names)
    prefixes = (re.split(r"[*?[]", pattern)[0] for pattern in allowed)
    return not any("mcp_".startswith(prefix[:4]) for prefix in prefixes)
