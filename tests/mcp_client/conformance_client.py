"""The client for the conformance suite: the built file, with a user who signs in when told.

The suite gives the server's URL as the last argument, and describes the scenario in variables.
"""

import json
import os
import sys
import tempfile
import urllib.request
from pathlib import Path

from tests.support.agent import Agent
from tests.support.model import ScriptedModel, calls, says
from tests.support.program import Program

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
ARGUMENTS = {"a": 1, "b": 2, "region": "north", "id": "a"}


def use_every_tool(request):
    wanted = [(call["name"], call["arguments"]) for call in CONTEXT.get("toolCalls", ())]
    names = [name.removeprefix("mcp_s_") for name in request.tools if name.startswith("mcp_s_")]
    if request.results or not names:
        return says("Done.")
    replies = [
        calls(f"mcp_s_{n}", **given) for n, given in wanted or [(n, ARGUMENTS) for n in names]
    ]
    return sum(replies[1:], replies[0])


def sign_in(program):
    """Whether it succeeded. The suite's authorization server redirects at once."""
    child = program.start("mcp", "login", "s", "--no-browser")
    for line in child.stdout:
        if line.startswith("http"):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(line.strip()).close()
    print(child.stderr.read(), file=sys.stderr)
    return child.wait() == 0


def main(folder):
    oauth = {"clientId": CONTEXT.get("client_id"), "clientSecret": CONTEXT.get("client_secret")}
    if SCENARIO == "auth/basic-cimd":  # An identifier, which nobody fetches.
        oauth["clientId"] = "https://conformance-test.local/client-metadata.json"
    with Program(folder) as program, ScriptedModel() as model:
        program.env |= model.env
        servers = {"s": {"url": sys.argv[-1], "oauth": oauth}}
        program.write(program.home / ".amplifier/mcp.json", json.dumps({"mcpServers": servers}))
        model.always(use_every_tool)
        for _ in range(3):
            result = Agent(program, model).run()
            said = "\n".join([*result.warnings, *model.requests[-1].results])
            print(said, file=sys.stderr)
            if "mcp login" not in said:
                return int("Continuing without it" in said or result.returncode)
            if not sign_in(program):
                break
        return 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
