"""`web_search`: titles, addresses and excerpts for a query."""

from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.text import one_line, well_formed
from amplifier_agent.tools.arguments import define_tool, string, tool_spec
from amplifier_agent.tools.base import Question, ToolContext, ToolError, ToolResult

MAX_QUERY_CHARACTERS = 1000
MAX_HITS = 10

SPEC = tool_spec(
    "web_search",
    "Search the web.",
    required={"query": string()},
)


def question(arguments: Json, context: ToolContext) -> Question:
    return Question("web_search", "Search the web", arguments["query"])


def run(arguments: Json, context: ToolContext) -> ToolResult:
    from amplifier_agent.tools.web.engines import (
        SEARXNG_VARIABLE,
        search_duckduckgo,
        search_searxng,
    )

    query = well_formed(arguments["query"]).strip()
    if not 0 < len(query) <= MAX_QUERY_CHARACTERS:
        raise ToolError(f"The query must have from 1 to {MAX_QUERY_CHARACTERS:,} characters.")
    server = context.env.get(SEARXNG_VARIABLE, "").strip()
    hits = search_searxng(server, query, context) if server else search_duckduckgo(query, context)
    entries = [
        f"{number}. {one_line(title, 200)}\n{one_line(url, 2000)}\n{one_line(snippet, 500)}".strip()
        for number, (title, url, snippet) in enumerate(hits[:MAX_HITS], 1)
    ]
    return ToolResult("\n\n".join(entries) or "No results. Try other words.")


TOOL = define_tool(SPEC, run, question, kind="fetch", parallel=True)
