"""`grep`: the lines that match a regular expression."""

from amplifier_agent.core.jsonio import Json
from amplifier_agent.tools.base import Question, ToolContext, ToolResult, question_to_read
from amplifier_agent.tools.invalid_utf8 import unspelled
from amplifier_agent.tools.search_query import search

DEFAULT_RESULTS = 200
MAX_CONTEXT_LINES = 100


def question(arguments: Json, context: ToolContext) -> Question | None:
    return question_to_read("grep", arguments.get("path") or ".", context.environment)


def run(arguments: Json, context: ToolContext) -> ToolResult:
    query = {
        "mode": arguments.get("output_mode", "content"),
        "pattern": arguments["pattern"],
        "glob": unspelled(arguments.get("glob", "")),
        "ignore_case": arguments.get("-i", False),
        "context": min(max(arguments.get("-C", 0), 0), MAX_CONTEXT_LINES),
        "limit": max(arguments.get("head_limit", 0), 0) or DEFAULT_RESULTS,
    }
    return search(query, arguments.get("path") or ".", context)
