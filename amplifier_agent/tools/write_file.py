"""`write_file`: create or replace a file."""

from amplifier_agent.core.jsonio import Json
from amplifier_agent.tools.base import Context, Question, ToolResult
from amplifier_agent.tools.changes import as_bytes, carry_out, question_to_change


def question(arguments: Json, context: Context) -> Question:
    data = as_bytes(arguments["content"])
    return question_to_change("write_file", arguments["file_path"], lambda _: data, context)


def run(arguments: Json, context: Context) -> ToolResult:
    data = as_bytes(arguments["content"])
    return carry_out(arguments["file_path"], lambda _: data, context)
