"""`apply_patch`: create, update or delete one file."""

import re
from functools import partial

from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.text import well_formed
from amplifier_agent.tools.arguments import choice, define_tool, string, tool_spec
from amplifier_agent.tools.base import Question, ToolContext, ToolError, ToolResult
from amplifier_agent.tools.changes import FileEdit, apply_change, question_to_change
from amplifier_agent.tools.text_file import TextFile, require_text

SPEC = tool_spec(
    "apply_patch",
    "Create, update or delete one file. A diff has hunks that start with @@, of lines that "
    "start with a space (context), - or +.",
    required={"type": choice("create_file", "update_file", "delete_file"), "path": string()},
    optional={"diff": string()},
)


def question(arguments: Json, context: ToolContext) -> Question:
    return question_to_change("apply_patch", _edit(arguments), context)


def run(arguments: Json, context: ToolContext) -> ToolResult:
    result = apply_change(_edit(arguments), context)
    before = result.change and result.change.before
    if before and arguments["type"] == "update_file" and _misindented(arguments["diff"], before):
        warning = "The diff is indented differently from the file, so check the new lines."
        return result._replace(text=f"{result.text} {warning}")
    return result


def _misindented(diff: str, data: bytes) -> bool:
    from amplifier_agent.tools.patch.parser import parse

    file = TextFile(data)
    quoted = file.unescaped("\n".join(line for hunk in parse(diff) for line in hunk.side("-")))
    lines = {line.rstrip() for line in quoted.split("\n")} - {""}
    return bool(lines.difference(map(str.rstrip, file.text.split("\n"))))


def _edit(arguments: Json) -> FileEdit:
    path, diff = arguments["path"], arguments.get("diff", "")
    if arguments["type"] == "create_file":
        return FileEdit(path, partial(create, path, diff))
    if arguments["type"] == "delete_file":
        return FileEdit(path, lambda data: None, must_exist=True)
    keeps_changes = partial(_removes_only_quoted_lines, diff)
    return FileEdit(path, partial(update, path, diff), keeps_changes, must_exist=True)


def _removes_only_quoted_lines(diff: str, data: bytes) -> bool:
    """A line that matches only loosely may have been reindented by someone else."""
    from amplifier_agent.tools.patch.parser import parse

    file = TextFile(data)
    removed = (line for hunk in parse(diff) for mark, line in hunk.rows if mark == "-")
    return set(map(file.unescaped, removed)) <= set(file.text.split("\n"))


def create(path: str, diff: str, data: bytes | None) -> bytes:
    from amplifier_agent.tools.patch.parser import parse

    if data:
        raise ToolError(f"{path} exists. Use update_file, or replace it with write_file.")
    if not re.match(r"\s*(\+|@@|\*\*\* |diff -|--- |```diff)", diff):
        return well_formed(diff).encode()  # The content itself.
    hunks = parse(diff)
    rows = [row for hunk in hunks for row in hunk.rows]
    if any(mark != "+" and line for mark, line in rows):
        raise ToolError("In the diff of a new file, every line starts with +.")
    text = "".join(f"{line}\n" for _, line in rows)
    return (text[:-1] if hunks and hunks[-1].final_newline is False else text).encode()


def update(path: str, diff: str, data: bytes | None) -> bytes:
    from amplifier_agent.tools.patch.applying import patched
    from amplifier_agent.tools.patch.parser import parse

    data = require_text(path, data or b"")
    hunks = parse(diff)
    if all(mark == " " for hunk in hunks for mark, _ in hunk.rows):
        raise ToolError("The diff changes nothing: it has no line that starts with - or +.")
    return patched(data, hunks)


TOOL = define_tool(SPEC, run, question, kind="edit")
