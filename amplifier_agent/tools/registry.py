"""How the built-in tools are described to a model.

Every request carries these words, so they are few. A tool's module, which has `run` and perhaps
`question`, is imported on its first call.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import ToolSpec
from amplifier_agent.tools.arguments import fit_arguments, with_real_names
from amplifier_agent.tools.base import Question, Tool, ToolContext, ToolKind, ToolResult


def _spec(name: str, description: str, required: str, properties: Json) -> ToolSpec:
    schema: Json = {"type": "object", "properties": properties}
    return ToolSpec(
        name, description, schema | {"required": required.split()} if required else schema
    )


def _of(kind: str) -> Callable[..., Json]:
    return lambda note="": {"type": kind, "description": note} if note else {"type": kind}


def _choice(words: str) -> Json:
    return {"type": "string", "enum": words.split()}


_text, _number, _flag = _of("string"), _of("integer"), _of("boolean")
_TODO = {"content": _text(), "status": _choice("pending in_progress completed")}

_SPECS = (
    _spec(
        "read_file",
        "Read a text file with line numbers, view an image, or list a folder.",
        "file_path",
        {"file_path": _text(), "offset": _number("First line, from 1"), "limit": _number("Lines")},
    ),
    _spec(
        "write_file",
        "Create a file or replace all of it. Folders are made as needed.",
        "file_path content",
        {"file_path": _text(), "content": _text()},
    ),
    _spec(
        "edit_file",
        "Replace exact text in a file. old_string must occur once, unless replace_all is set.",
        "file_path old_string new_string",
        {
            "file_path": _text(),
            "old_string": _text(),
            "new_string": _text(),
            "replace_all": _flag(),
        },
    ),
    _spec(
        "apply_patch",
        "Create, update or delete one file. A diff has hunks that start with @@, of lines that "
        "start with a space (context), - or +.",
        "type path",
        {"type": _choice("create_file update_file delete_file"), "path": _text(), "diff": _text()},
    ),
    _spec(
        "bash",
        "Run a shell command in the working directory. Each call is a new shell with no input.",
        "command",
        {
            "command": _text(),
            "timeout": _number("Seconds, default 120"),
            "run_in_background": _flag("For servers; returns a log file. Ends with the turn"),
        },
    ),
    _spec(
        "grep",
        "Search file contents with a regular expression. Skips what .gitignore excludes.",
        "pattern",
        {
            "pattern": _text(),
            "path": _text(),
            "glob": _text("Only such files, e.g. *.py"),
            "output_mode": _choice("content files_with_matches count"),
            "-i": _flag("Ignore case"),
            "-C": _number("Context lines"),
            "head_limit": _number("Most results"),
        },
    ),
    _spec(
        "glob",
        "Find files by name, e.g. src/**/*.ts. Skips what .gitignore excludes.",
        "pattern",
        {"pattern": _text(), "path": _text()},
    ),
    _spec(
        "todo",
        "Keep a checklist for work of many steps. create and update replace the whole list.",
        "action",
        {
            "action": _choice("create update list"),
            "todos": {"type": "array", "items": {"type": "object", "properties": _TODO}},
        },
    ),
    _spec(
        "web_fetch",
        "Read a web page as text.",
        "url",
        {"url": _text(), "offset": _number("First character"), "limit": _number("Characters")},
    ),
    _spec("web_search", "Search the web.", "query", {"query": _text()}),
)
SPECS = {spec.name: spec for spec in _SPECS}

WORKING_TOOLS = ("read_file", "write_file", "edit_file", "apply_patch", "bash", "grep", "glob")
WEB_TOOLS = ("web_fetch", "web_search")
_PARALLEL = ("read_file", "grep", "glob", *WEB_TOOLS)
_KINDS: dict[str, ToolKind] = {"bash": "execute"}
_KINDS |= dict.fromkeys(("write_file", "edit_file", "apply_patch"), "edit")


def built_in(name: str) -> Tool:
    spec = SPECS[name]

    def module() -> Any:
        return import_module(f"{__package__}.{name}")

    def fitted(arguments: Json, context: ToolContext) -> Json:
        return with_real_names(fit_arguments(spec, arguments), context.environment)

    def run(arguments: Json, context: ToolContext) -> ToolResult:
        result: ToolResult = module().run(fitted(arguments, context), context)
        return result

    def question(arguments: Json, context: ToolContext) -> Question | None:
        ask = getattr(module(), "question", None)
        return ask(fitted(arguments, context), context) if ask else None

    return Tool(spec, run, question, name in _PARALLEL, _KINDS.get(name, "other"))
