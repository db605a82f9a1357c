"""`edit_file`: replace exact text."""

from amplifier_agent.core.jsonio import Json
from amplifier_agent.tools.base import Context, Question, ToolError, ToolResult
from amplifier_agent.tools.changes import Rewrite, as_bytes, carry_out, question_to_change


def question(arguments: Json, context: Context) -> Question:
    return question_to_change("edit_file", arguments["file_path"], _rewrite(arguments), context)


def run(arguments: Json, context: Context) -> ToolResult:
    return carry_out(arguments["file_path"], _rewrite(arguments), context)


def _rewrite(arguments: Json) -> Rewrite:
    path = arguments["file_path"]
    old, new = as_bytes(arguments["old_string"]), as_bytes(arguments["new_string"])

    def rewrite(data: bytes | None) -> bytes:
        if data is None:
            raise ToolError(f"There is no file {path}. Create it with write_file.")
        count = data.count(old) if old else 0
        if not count:
            raise ToolError(f"old_string is not in {path}. Read the file again.")
        if count > 1 and not arguments.get("replace_all"):
            raise ToolError(f"old_string is in {path} {count} times. Quote more, or replace_all.")
        return data.replace(old, new)

    return rewrite
