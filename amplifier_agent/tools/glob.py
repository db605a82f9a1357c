"""`glob`: the files whose paths match a pattern."""

import posixpath
import re

from amplifier_agent.core.jsonio import Json
from amplifier_agent.tools.arguments import define_tool, string, tool_spec
from amplifier_agent.tools.base import (
    Question,
    ToolContext,
    ToolError,
    ToolResult,
    question_to_read,
)
from amplifier_agent.tools.invalid_utf8 import unescape_invalid_utf8

MAX_FILES = 500

SPEC = tool_spec(
    "glob",
    "Find files by name, e.g. src/**/*.ts. Skips what .gitignore excludes.",
    required={"pattern": string()},
    optional={"path": string()},
)


def question(arguments: Json, context: ToolContext) -> Question | None:
    return question_to_read("glob", split_pattern(arguments)[0], context.environment)


def run(arguments: Json, context: ToolContext) -> ToolResult:
    from amplifier_agent.tools.search.query import search

    folder, pattern = split_pattern(arguments)
    if re.search(r"(^|[/{,])\.\.[/},]", pattern):
        raise ToolError("A pattern cannot go up after a wildcard. Put the folder in path.")
    if (entry := context.environment.info(folder)) and entry.kind == "file":
        raise ToolError(f"{folder} is a file. Give a folder as path.")
    return search({"mode": "names", "glob": pattern, "limit": MAX_FILES}, folder, context)


def split_pattern(arguments: Json) -> tuple[str, str]:
    """The one folder that the search stays in, and the pattern for what is below it."""
    pattern = unescape_invalid_utf8(arguments["pattern"])
    split_at = re.split(r"[*?[{\\]", pattern)[0].rfind("/") + 1
    start, rest = pattern[:split_at], pattern[split_at:]
    base = "" if start.startswith("~/") else arguments.get("path", "")
    folder = posixpath.join(base, start) if start else base
    return folder or ".", f"{rest}*" if rest[-1:] in ("", "/") else rest


TOOL = define_tool(SPEC, run, question, kind="read", parallel=True)
