"""Where MCP servers are declared. Every session checks, so this imports none of the client."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from amplifier_agent.bundle.locations import project_root
from amplifier_agent.core.paths import expand_user

CONFIG_VARIABLE = "AMPLIFIER_MCP_CONFIG"


class McpFile(NamedTuple):
    path: str
    trusted: bool  # False for a file that came with the project, which anyone may have written.
    project: str = ""  # For such a file: no link may lead out of this folder.


def mcp_files(
    options: Mapping[str, Any], cwd: str, env: Mapping[str, str], shared: Sequence[str] = ()
) -> list[McpFile]:
    """Later ones take precedence. A named file is listed even if missing, to be reported.

    `shared` has the project's `.mcp.json` files that the user has agreed to have read.
    """
    own = expand_user("~/.amplifier/mcp.json", env)
    project = os.path.join(cwd, ".amplifier/mcp.json")
    files = [McpFile(own, True)] if os.path.lexists(own) else []
    if name := (options.get("configPath") or env.get(CONFIG_VARIABLE, "")).strip():
        named = [McpFile(os.path.join(cwd, expand_user(name.replace("\0", ""), env)), True)]
    else:
        named = []
    for path in filter(os.path.lexists, [*shared, project]):
        known = [os.path.realpath(file.path) for file in files + named]
        if os.path.realpath(path) not in known:
            files.append(McpFile(path, False, project_root(cwd, env)))
    return files + named
