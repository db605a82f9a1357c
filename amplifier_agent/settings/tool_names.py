"""Our tools and their arguments under Claude Code's names, which rules and hooks are written in."""

from collections.abc import Iterable

from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import ToolCall
from amplifier_agent.settings.commands import matches_wildcards
from amplifier_agent.tools.base import ToolContext
from amplifier_agent.tools.registry import named_paths, read_arguments

# The first is the name that a hook is given.
CLAUDE_NAMES = {
    "bash": ("Bash",),
    "read_file": ("Read", "LS", "NotebookRead"),
    "write_file": ("Write",),
    "edit_file": ("Edit", "MultiEdit"),
    "apply_patch": ("Edit", "Write", "MultiEdit"),
    "grep": ("Grep",),
    "glob": ("Glob",),
    "web_fetch": ("WebFetch",),
    "web_search": ("WebSearch",),
    "todo": ("TodoWrite",),
    "load_skill": ("Skill",),
    "delegate": ("Agent", "Task"),
    "mode": (),
}
_RENAMED_ARGUMENTS = {
    "delegate": {"instruction": "prompt", "agent": "subagent_type"},
    "load_skill": {"skill_name": "skill"},
}


def names_of(tool: str, alias: str = "") -> tuple[str, ...]:
    """Every name that the tool answers to. `alias` is an MCP tool's `mcp__SERVER__TOOL`."""
    return (*CLAUDE_NAMES.get(tool, [alias] if alias else []), tool)


def is_named(patterns: Iterable[str], names: Iterable[str]) -> bool:
    """Ignores letter case. `mcp__SERVER` names all the tools of that server."""
    wanted = [pattern.lower() for pattern in patterns]
    wanted += [f"{one}__*" for one in wanted if one.startswith("mcp__") and one.count("__") == 1]
    return any(matches_wildcards(pattern, name.lower()) for name in names for pattern in wanted)


def to_claude_calls(call: ToolCall, context: ToolContext) -> list[tuple[str, Json]]:
    """The `tool_name` and `tool_input` for hooks. A patch gives one pair for each of its files."""
    name, arguments = names_of(call.name, context.tool_alias)[0], read_arguments(call, context)
    renamed = _RENAMED_ARGUMENTS.get(call.name, {})
    given = {renamed.get(key, key): value for key, value in arguments.items()}
    if call.name == "bash" and type(given.get("timeout")) is int:
        given["timeout"] *= 1000
    paths = [context.environment.resolve(path) for path in named_paths(call, context)]
    if call.name == "apply_patch" and paths:
        return [_patch_as_edit(path, given) for path in paths]
    if "file_path" in given and paths:
        given["file_path"] = paths[0]
    return [(name, given)]


def _patch_as_edit(path: str, arguments: Json) -> tuple[str, Json]:
    diff = str(arguments.get("diff", ""))
    lines = [line for line in diff.split("\n") if not line.startswith(("--- ", "+++ "))]
    old, new = ("\n".join(one[1:] for one in lines if one[:1] in (" ", sign)) for sign in "-+")
    if arguments.get("type") == "create_file":
        is_diff = diff.lstrip().startswith(("+", "@@", "*** ", "diff -", "--- ", "```diff"))
        return "Write", {"file_path": path, "content": new if is_diff else diff}
    return "Edit", {"file_path": path, "old_string": old, "new_string": new}


def from_claude_input(tool: str, given: Json) -> Json:
    """The arguments for a hook's `updatedInput`."""
    ours = {theirs: own for own, theirs in _RENAMED_ARGUMENTS.get(tool, {}).items()}
    arguments = {ours.get(key, key): value for key, value in given.items()}
    if tool == "bash" and type(arguments.get("timeout")) in (int, float):
        arguments["timeout"] = -int(-arguments["timeout"] // 1000)
    return arguments
