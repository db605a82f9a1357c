"""`apply_patch`: create, update or delete files, all of them or none."""

import re
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.text import well_formed
from amplifier_agent.tools.arguments import choice, define_tool, fit_arguments, string, tool_spec
from amplifier_agent.tools.base import Question, ToolContext, ToolError, ToolResult
from amplifier_agent.tools.changes import FileEdit, apply_edits, question_to_change
from amplifier_agent.tools.text_file import TextFile, require_text

if TYPE_CHECKING:
    from amplifier_agent.tools.patch.parser import FileDiff, Hunk

SPEC = tool_spec(
    "apply_patch",
    "Create, update or delete files, all or none. A diff has hunks that start with @@, of lines "
    "that start with a space (context), - or +. For one file give type and path; for several, "
    "start each with *** Update File: PATH (or Add, Delete).",
    required={},
    optional={
        "type": choice("create_file", "update_file", "delete_file"),
        "path": string(),
        "diff": string(),
    },
)


def paths(arguments: Json) -> list[str]:
    """The files that a call would change, given the model's arguments. Empty if it is invalid."""
    with suppress(ToolError):
        return [edit.path for edit in file_edits(fit_arguments(SPEC, arguments))]
    return []


def question(arguments: Json, context: ToolContext) -> Question:
    return question_to_change("apply_patch", file_edits(arguments), context)


def run(arguments: Json, context: ToolContext) -> ToolResult:
    return apply_edits(file_edits(arguments), context)


def file_edits(arguments: Json) -> list[FileEdit]:
    from amplifier_agent.tools.patch.parser import parse

    path, action, diff = arguments.get("path"), arguments.get("type"), arguments.get("diff", "")
    is_diff = re.match(r"\s*(\+|@@|\*\*\* |diff -|--- |```diff)", diff)
    if path and not is_diff and action == "create_file":  # `diff` is the content itself.
        return [FileEdit(path, partial(_create, path, well_formed(diff).encode()))]
    files = parse(diff if is_diff or action != "delete_file" else "")
    first = files[0]
    # `path` takes precedence over the name in a header, unless the two disagree on the action too.
    names_another = path and first.path not in ("", path) and len(files) == 1
    if names_another and action not in (None, first.action):
        raise ToolError(f"path is {path}, but the diff is for {first.path}. Name only one file.")
    if len(files) == 1 or not first.path:
        first.path, first.action = path or first.path, action or first.action
    if not all(file.path for file in files):
        raise ToolError("Give path, or start each file's diff with *** Update File: PATH.")
    return list(map(_edit, files))


def _edit(file: "FileDiff") -> FileEdit:
    if file.action == "delete_file":
        return FileEdit(file.path, lambda data: None, must_exist=True)
    rows = [row for hunk in file.hunks for row in hunk.rows]
    if file.action == "create_file":
        if any(mark != "+" and line for mark, line in rows):
            raise ToolError("In the diff of a new file, every line starts with +.")
        text = "".join(f"{line}\n" for _, line in rows)
        text = text[:-1] if file.hunks and file.hunks[-1].final_newline is False else text
        return FileEdit(file.path, partial(_create, file.path, text.encode()))
    if all(mark == " " for mark, _ in rows):
        raise ToolError(f"The diff of {file.path} changes nothing: no line starts with - or +.")
    return FileEdit(
        file.path,
        partial(_update, file),
        keeps_changes=partial(_removes_only_quoted_lines, file.hunks),
        must_exist=True,
        note=partial(_indentation_warning, file.hunks),
    )


def _create(path: str, content: bytes, data: bytes | None) -> bytes:
    if data:
        raise ToolError(f"{path} exists. Use update_file, or replace it with write_file.")
    return content


def _update(file: "FileDiff", data: bytes | None) -> bytes:
    from amplifier_agent.tools.patch.applying import patched

    return patched(require_text(file.path, data or b""), file.hunks)


def _removes_only_quoted_lines(hunks: "list[Hunk]", data: bytes) -> bool:
    """A line that matches only loosely may have been reindented by someone else."""
    file = TextFile(data)
    removed = (line for hunk in hunks for mark, line in hunk.rows if mark == "-")
    return set(map(file.unescaped, removed)) <= set(file.text.split("\n"))


def _indentation_warning(hunks: "list[Hunk]", data: bytes) -> str:
    file = TextFile(data)
    quoted = file.unescaped("\n".join(line for hunk in hunks for line in hunk.side("-")))
    lines = {line.rstrip() for line in quoted.split("\n")} - {""}
    if lines.difference(map(str.rstrip, file.text.split("\n"))):
        return "The diff is indented differently from the file, so check the new lines."
    return ""


TOOL = define_tool(SPEC, run, question, kind="edit")
