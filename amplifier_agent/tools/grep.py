"""`grep`: the lines that match a regular expression."""

from amplifier_agent.core.jsonio import Json
from amplifier_agent.tools.arguments import boolean, choice, define_tool, integer, string, tool_spec
from amplifier_agent.tools.base import Question, ToolContext, ToolResult, question_to_read
from amplifier_agent.tools.invalid_utf8 import unescape_invalid_utf8

DEFAULT_RESULTS = 200
MAX_CONTEXT_LINES = 100

SPEC = tool_spec(
    "grep",
    "Search file contents with a regular expression. Skips what .gitignore excludes.",
    required={"pattern": string()},
    optional={
        "path": string(),
        "glob": string("Only such files, e.g. *.py"),
        "type": string("e.g. py"),
        "output_mode": choice("content", "files_with_matches", "count"),
        "-i": boolean("Ignore case"),
        "-A": integer(),
        "-B": integer(),
        "-C": integer("Context lines"),
        "multiline": boolean(),
        "head_limit": integer("Most results"),
    },
)


def question(arguments: Json, context: ToolContext) -> Question | None:
    return question_to_read("grep", arguments.get("path") or ".", context.environment)


def run(arguments: Json, context: ToolContext) -> ToolResult:
    from amplifier_agent.tools.search.query import search

    def context_lines(name: str) -> int:
        return int(min(max(arguments.get(name) or arguments.get("-C", 0), 0), MAX_CONTEXT_LINES))

    query = {
        "mode": arguments.get("output_mode", "content"),
        "pattern": arguments["pattern"],
        "glob": unescape_invalid_utf8(arguments.get("glob", "")),
        "ignore_case": arguments.get("-i", False),
        "type": arguments.get("type", ""),
        "multiline": arguments.get("multiline", False),
        "context": context_lines("-C"),
        "before": context_lines("-B"),
        "after": context_lines("-A"),
        "limit": max(arguments.get("head_limit", 0), 0) or DEFAULT_RESULTS,
    }
    return search(query, arguments.get("path") or ".", context)


TOOL = define_tool(SPEC, run, question, kind="read", parallel=True)
