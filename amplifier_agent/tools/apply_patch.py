"""`apply_patch`: create, update or delete one file."""

import re
from functools import partial

from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.text import well_formed
from amplifier_agent.tools.base import Question, ToolContext, ToolError, ToolResult
from amplifier_agent.tools.changes import Rewrite, carry_out, question_to_change
from amplifier_agent.tools.patch_format import parse
from amplifier_agent.tools.patching import patched
from amplifier_agent.tools.text_file import TextFile, require_text


def question(arguments: Json, context: ToolContext) -> Question:
    return question_to_change("apply_patch", arguments["path"], _rewrite(arguments), context)


def run(arguments: Json, context: ToolContext) -> ToolResult:
    result = carry_out(arguments["path"], _rewrite(arguments), context)
    before = result.change and result.change.before
    if before and arguments["type"] == "update_file" and _misindented(arguments["diff"], before):
        warning = "The diff is indented differently from the file, so check the new lines."
        return result._replace(text=f"{result.text} {warning}")
    return result


def _misindented(diff: str, data: bytes) -> bool:
    file = TextFile(data)
    quoted = file.meant("\n".join(line for hunk in parse(diff) for line in hunk.side("-")))
    lines = {line.rstrip() for line in quoted.split("\n")} - {""}
    return bool(lines.difference(map(str.rstrip, file.text.split("\n"))))


def _rewrite(arguments: Json) -> Rewrite:
    action = {"create_file": create, "update_file": update, "delete_file": delete}
    return partial(action[arguments["type"]], arguments["path"], arguments.get("diff", ""))


def create(path: str, diff: str, data: bytes | None) -> bytes:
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
    data = require_text(path, data)
    hunks = parse(diff)
    if all(mark == " " for hunk in hunks for mark, _ in hunk.rows):
        raise ToolError("The diff changes nothing: it has no line that starts with - or +.")
    return patched(data, hunks)


def delete(path: str, diff: str, data: bytes | None) -> None:
    if data is None:
        raise ToolError(f"There is no file {path} to delete.")
