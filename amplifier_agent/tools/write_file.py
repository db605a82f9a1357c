"""`write_file`: create or replace a file."""

from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.secrets import REDACTED
from amplifier_agent.core.text import well_formed
from amplifier_agent.tools.arguments import define_tool, string, tool_spec
from amplifier_agent.tools.base import Question, ToolContext, ToolError, ToolResult
from amplifier_agent.tools.changes import FileEdit, apply_edits, question_to_change
from amplifier_agent.tools.text_file import BOM, Splice, TextFile, is_binary

SPEC = tool_spec(
    "write_file",
    "Create a file or replace all of it. Folders are made as needed.",
    required={"file_path": string(), "content": string()},
)


def question(arguments: Json, context: ToolContext) -> Question:
    return question_to_change("write_file", [_edit(arguments)], context)


def run(arguments: Json, context: ToolContext) -> ToolResult:
    content = well_formed(arguments["content"])
    result = apply_edits([_edit(arguments)], context)
    if result.change and result.change.after != content.encode():
        return result._replace(text=f"{result.text} It keeps its line endings and encoding.")
    return result


def _edit(arguments: Json) -> FileEdit:
    content = well_formed(arguments["content"])

    def rewrite(data: bytes | None) -> bytes:
        if data and REDACTED in content and REDACTED.encode() not in data:
            raise ToolError(
                f"{REDACTED} replaces a key that you were not shown, and writing it would destroy "
                "that key. Change the other lines with edit_file."
            )
        # read_file shows neither CRLF nor a BOM, so content without them should not remove them.
        if not data or not content or is_binary(data) or "\r\n" in content or content[0] == BOM:
            return content.encode()
        file = TextFile(data)
        if (unescaped := file.unescaped(content)) != content:
            file.reject_mixed_encoding(content)
        return file.spliced([Splice(0, len(file.text), unescaped)])

    return FileEdit(arguments["file_path"], rewrite)


TOOL = define_tool(SPEC, run, question, kind="edit")
