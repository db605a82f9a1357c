"""`glob`: the files whose paths match a pattern."""

import posixpath
import re

from amplifier_agent.core.jsonio import Json
from amplifier_agent.tools.base import (
    Question,
    ToolContext,
    ToolError,
    ToolResult,
    question_to_read,
)
from amplifier_agent.tools.invalid_utf8 import unspelled
from amplifier_agent.tools.search_query import search

MAX_FILES = 500


def question(arguments: Json, context: ToolContext) -> Question | None:
    return question_to_read("glob", _split(arguments)[0], context.environment)


def run(arguments: Json, context: ToolContext) -> ToolResult:
    folder, pattern = _split(arguments)
    if re.search(r"(^|[/{,])\.\.[/},]", pattern):
        raise ToolError("A pattern cannot go up after a wildcard. Put the folder in path.")
    if (entry := context.environment.info(folder)) and entry.kind == "file":
        raise ToolError(f"{folder} is a file. Give a folder as path.")
    return search({"mode": "names", "glob": pattern, "limit": MAX_FILES}, folder, context)


def _split(arguments: Json) -> tuple[str, str]:
    """The one folder that the search stays in, and the pattern for what is below it."""
    pattern = unspelled(arguments["pattern"])
    cut = re.split(r"[*?[{\\]", pattern)[0].rfind("/") + 1
    start, rest = pattern[:cut], pattern[cut:]
    base = "" if start.startswith("~/") else arguments.get("path", "")
    folder = posixpath.join(base, start) if start else base
    return folder or ".", rest + "*" * (rest[-1:] in ("", "/"))
