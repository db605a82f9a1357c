"""`edit_file`: replace exact text."""

import re

from amplifier_agent.core.jsonio import Json
from amplifier_agent.tools.arguments import boolean, define_tool, string, tool_spec
from amplifier_agent.tools.base import Question, ToolContext, ToolError, ToolResult
from amplifier_agent.tools.changes import MAX_EDIT_BYTES, FileEdit, apply_edits, question_to_change
from amplifier_agent.tools.nearest import describe_lines, nearest_text, occurrences
from amplifier_agent.tools.text_file import Splice, TextFile, normalize_text, require_text

MAX_REPLACEMENTS = 100_000

SPEC = tool_spec(
    "edit_file",
    "Replace exact text in a file. old_string must occur once, unless replace_all is set.",
    required={"file_path": string(), "old_string": string(), "new_string": string()},
    optional={"replace_all": boolean()},
)


def question(arguments: Json, context: ToolContext) -> Question:
    return question_to_change("edit_file", [Replacement(arguments).as_edit()], context)


def run(arguments: Json, context: ToolContext) -> ToolResult:
    replacement = Replacement(arguments)
    result = apply_edits([replacement.as_edit()], context)
    return result._replace(text=f"{result.text} {replacement.report}".rstrip())


class Replacement:
    """A `Rewrite` that reports what it replaced."""

    def __init__(self, arguments: Json) -> None:
        self.path: str = arguments["file_path"]
        self.report = ""
        self._old, self._new = (
            normalize_text(arguments["old_string"]),
            normalize_text(arguments["new_string"]),
        )
        self._replace_all = arguments.get("replace_all", False)

    def as_edit(self) -> FileEdit:
        # replace_all could reach into lines that someone else added.
        return FileEdit(self.path, self, lambda data: not self._replace_all, bool(self._old))

    def __call__(self, data: bytes | None) -> bytes:
        file = TextFile(require_text(self.path, data or b""))
        old, new = self._old, self._new
        if old == new:
            raise ToolError("old_string and new_string are the same, so nothing would change.")
        file.reject_mixed_encoding(new)
        if not old:
            if file.text:
                raise ToolError("old_string is empty. Quote the text to replace or to add to.")
            return file.spliced([Splice(0, 0, new)])
        if file.unescaped(old) == old or old not in file.text:
            old, new = file.unescaped(old), file.unescaped(new)
        count = self._count(file.text, old, new)
        where = describe_lines(file.text, occurrences(file.text, old, len(old)))
        self.report = f"Replaced {count:,} occurrence{'s' if count > 1 else ''}, at {where}."
        offsets = occurrences(file.text, old, len(old))
        return file.spliced(Splice(at, at + len(old), new) for at in offsets)

    def _count(self, text: str, old: str, new: str) -> int:
        if not (count := text.count(old)):
            raise ToolError(f"old_string is not in {self.path}. {_advice(text, old, new)}")
        # `count` skips a second match that overlaps the first.
        if not self._replace_all and text.find(old, text.index(old) + 1) >= 0:
            raise ToolError(
                f"old_string is in {self.path} {max(count, 2):,} times, at "
                f"{describe_lines(text, occurrences(text, old))}. "
                "Quote more of the text around the one you mean, or set replace_all."
            )
        if count > MAX_REPLACEMENTS or count * (len(new) - len(old)) > MAX_EDIT_BYTES:
            raise ToolError(
                f"An edit may replace {MAX_REPLACEMENTS:,} occurrences and add "
                f"{MAX_EDIT_BYTES >> 20} MiB. Make this one with bash."
            )
        return count


def _advice(text: str, old: str, new: str) -> str:
    bare = re.sub(r"(?m)^ *\d+\t", "", old)
    if bare.strip() and bare != old and bare in text:
        return "Leave out the line numbers that read_file puts before each line."
    if len(new.strip()) >= 10 and text.count(new) == 1:
        where = describe_lines(text, [text.index(new)])
        return f"new_string is there already, at {where}. {nearest_text(text, old)}"
    return nearest_text(text, old)


TOOL = define_tool(SPEC, run, question, kind="edit")
