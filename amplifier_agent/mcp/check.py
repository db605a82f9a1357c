"""Trying the client and the declared servers, for `doctor`."""

import os
import sys
from collections.abc import Mapping
from contextlib import closing
from typing import Literal, NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.config import HostConfig
from amplifier_agent.core.events import Event, Warned
from amplifier_agent.core.jsonio import dumps, loads
from amplifier_agent.core.program import helper_command
from amplifier_agent.core.text import one_line
from amplifier_agent.mcp.config import Entry, McpHost, read_entries
from amplifier_agent.mcp.files import McpFile, mcp_files
from amplifier_agent.mcp.server import Inventory
from amplifier_agent.mcp.servers import McpServers, choose
from amplifier_agent.mcp.session import STATELESS_VERSION
from amplifier_agent.tools.base import ToolError


class Finding(NamedTuple):
    status: Literal["ok", "info", "fail"]
    text: str


def check_mcp(config: HostConfig, cwd: str, env: Mapping[str, str]) -> list[Finding]:
    """The client first, then each problem and each server. A project's servers are not started."""
    problems: list[Finding] = []

    def note(event: Event) -> None:
        if isinstance(event, Warned):
            problems.append(Finding("fail", event.message))

    # Servers' logs become events, which are dropped: a check writes no file.
    host = McpHost({**config.mcp, "verbose_servers": True}, cwd, env, env, note)
    entries = read_entries(mcp_files(config.mcp, cwd, env), host)
    own, of_project = choose(entries, allows=lambda question: False)
    argv = helper_command("mcp.check")
    built_in = Entry("self-test", McpFile("", True), argv, os.sep, {}, "", {}, [])
    with closing(McpServers(host, CancelToken())) as servers:
        client, *tried = [_finding(s.entry, found) for s, found in servers.start([built_in, *own])]
    if client.status == "ok":
        client = Finding("ok", "MCP client: talks to a server over stdio")
    untried = [
        Finding("info", f"MCP server {entry.name}: not tried, as a project's needs approval")
        for entry in of_project
    ]
    findings = [client, *problems, *tried, *untried]
    return [Finding(status, one_line(text, 1000)) for status, text in findings]


def _finding(entry: Entry, found: Inventory | ToolError) -> Finding:
    if isinstance(found, ToolError):
        return Finding("fail", str(found))
    counts = f"tools {len(found.tools)}, resources {len(found.resources)}"
    counts += f", prompts {len(found.prompts)}"
    return Finding("ok", f"MCP server {entry.name}: protocol {found.version}, {counts}")


def main(argv: list[str]) -> int:
    """The server of the self-test, which has nothing to offer."""
    result = {"supportedVersions": [STATELESS_VERSION], "capabilities": {}}
    for line in sys.stdin:
        request = loads(line)
        refusal = {"error": {"code": -32601, "message": "Method not found"}}
        outcome = {"result": result} if request["method"] == "server/discover" else refusal
        print(dumps({"jsonrpc": "2.0", "id": request.get("id"), **outcome}), flush=True)
    return 0
