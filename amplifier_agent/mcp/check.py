"""Checking the client and the declared servers, for `doctor`."""

import os
import sys
from collections.abc import Mapping
from contextlib import closing
from typing import Literal, NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.config import HostConfig
from amplifier_agent.core.events import Event, Warned
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.jsonrpc import RpcPeer, line_writer
from amplifier_agent.core.program import helper_command
from amplifier_agent.core.text import one_line
from amplifier_agent.mcp.config import McpHost, ServerConfig, read_configs
from amplifier_agent.mcp.connection import STATELESS_VERSION
from amplifier_agent.mcp.files import McpFile, mcp_files
from amplifier_agent.mcp.server import ServerInventory
from amplifier_agent.mcp.servers import McpServers, select_servers
from amplifier_agent.tools.base import ToolError


class McpFinding(NamedTuple):
    status: Literal["ok", "info", "fail"]
    text: str


def check_mcp(host_config: HostConfig, cwd: str, env: Mapping[str, str]) -> list[McpFinding]:
    """The client first, then each problem and each server. A project's servers are not started."""
    problems: list[McpFinding] = []

    def note(event: Event) -> None:
        if isinstance(event, Warned):
            problems.append(McpFinding("fail", event.message))

    # Servers' logs become events, which are dropped: a check writes no file.
    host = McpHost({**host_config.mcp, "verbose_servers": True}, cwd, env, env, note)
    configs = read_configs(mcp_files(host_config.mcp, cwd, env), host)
    own, of_project = select_servers(configs, allows=lambda config: False)
    argv = helper_command("mcp.check")
    built_in = ServerConfig("self-test", McpFile("", True), argv, os.sep, {}, "", {}, [])
    with closing(McpServers(host, CancelToken())) as servers:
        client, *tried = [_finding(s.config, found) for s, found in servers.start([built_in, *own])]
    if client.status == "ok":
        client = McpFinding("ok", "MCP client: talks to a server over stdio")
    untried = [
        McpFinding("info", f"MCP server {config.name}: not tried, as a project's needs approval")
        for config in of_project
    ]
    findings = [client, *problems, *tried, *untried]
    return [McpFinding(status, one_line(text, 1000)) for status, text in findings]


def _finding(config: ServerConfig, found: ServerInventory | ToolError) -> McpFinding:
    if isinstance(found, ToolError):
        return McpFinding("fail", str(found))
    counts = f"tools {len(found.tools)}, resources {len(found.resources)}"
    counts += f", prompts {len(found.prompts)}"
    return McpFinding("ok", f"MCP server {config.name}: protocol {found.version}, {counts}")


def main(argv: list[str]) -> int:
    """The server of the self-test, which has no tools."""
    result: Json = {"supportedVersions": [STATELESS_VERSION], "capabilities": {}}
    handlers = {"server/discover": lambda params: result}
    RpcPeer(line_writer(sys.stdout.buffer), handlers).serve(sys.stdin.buffer)
    return 0
