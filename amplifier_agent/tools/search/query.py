"""What `grep` and `glob` have in common: a query for `tools.search`, and its answer."""

from amplifier_agent.core.jsonio import Json
from amplifier_agent.tools.base import ToolContext, ToolError, ToolResult
from amplifier_agent.tools.similar_paths import missing_path_error
from amplifier_agent.tools.text_file import is_binary

SEARCH_SECONDS = 30
MAX_PATTERN_CHARACTERS = 4000


def search(query: Json, path: str, context: ToolContext) -> ToolResult:
    environment = context.environment
    if max(len(query.get(key, "")) for key in ("pattern", "glob", "type")) > MAX_PATTERN_CHARACTERS:
        raise ToolError(f"A pattern may have {MAX_PATTERN_CHARACTERS:,} characters. Split it up.")
    if not (entry := environment.info(path)):
        raise missing_path_error(path, context, "file or folder")
    if entry.kind == "other":
        raise ToolError(f"{path} is a device, pipe or socket, and cannot be searched.")
    if entry.kind == "file" and is_binary(environment.read(path, 0, 8192)):
        raise ToolError(f"{path} is binary or UTF-16. Search it with bash.")
    scope = {"root": environment.resolve(path), "cwd": environment.cwd, "seconds": SEARCH_SECONDS}
    if context.unsearchable:
        query = query | {"unsearchable": context.unsearchable}
    answer = environment.search(query | scope, context.cancel)
    return ToolResult(answer["text"], answer["failed"])
