"""How a tool call, its output and its diffs are described to the editor."""

import os
import re
from collections.abc import Collection, Iterable

from amplifier_agent.core.diff import line_edits
from amplifier_agent.core.events import FileChange
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Image, ToolCall
from amplifier_agent.core.text import fenced, one_line, printable, truncate_middle, without_colors
from amplifier_agent.environments.base import is_inside
from amplifier_agent.tools import apply_patch
from amplifier_agent.tools.changes import diff_of
from amplifier_agent.tools.registry import SPECS, built_in, call_summary
from amplifier_agent.tools.text_file import is_binary

MAX_DIFF_BYTES = 2 << 20  # Both versions of a file. A larger change is shown as a unified diff.
MAX_OUTPUT_CHARACTERS = 30_000
_KINDS = {"grep": "search", "glob": "search", "delegate": "think", "mode": "switch_mode"}


class ProjectFolder:
    """Tools resolve links, while the editor knows files by the path that it opened."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.real_path = os.path.realpath(path)

    def editor_path(self, path: str) -> str:
        if is_inside(path, self.real_path):
            path = os.path.relpath(path, self.real_path)
        return os.path.normpath(os.path.join(self.path, path))


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def image_block(image: Image) -> Json:
    return {"type": "image", "mimeType": image.media_type, "data": image.data}


def code_content(text: str, language: str = "text") -> list[Json]:
    """Editors render Markdown, and this must stay text."""
    block = text_block(fenced(printable(text), language))
    return [{"type": "content", "content": block}] if text.strip() else []


def output_content(text: str, images: Iterable[Image] = ()) -> list[Json]:
    shown = code_content(truncate_middle(without_colors(text), MAX_OUTPUT_CHARACTERS))
    return shown + [{"type": "content", "content": image_block(image)} for image in images]


def literal(title: str) -> str:
    """Zed reads a title as Markdown, unless it is a command's. Others show it as it is."""
    if not re.search(r"[*`~\\[<]|&\S+;|\b_|_\b", title):
        return title
    ticks = "`" * (1 + max(map(len, re.findall("`+", title)), default=0))
    return f"{ticks} {title} {ticks}" if "`" in title else f"`{title}`"


def describe_call(call: ToolCall, folder: ProjectFolder, agent: str = "") -> Json:
    default_kind = built_in(call.name).kind if call.name in SPECS else "other"
    summary = one_line(call_summary(call), 200)
    title = summary or call.name if call.name == "bash" else f"{call.name} {literal(summary)}"
    paths = [call.arguments.get("file_path") or call.arguments.get("path")]
    if call.name == "apply_patch":
        paths = [*apply_patch.paths(call.arguments)]
    offset = call.arguments.get("offset") if call.name == "read_file" else None
    line = {"line": offset} if type(offset) is int and 0 < offset < 1 << 31 else {}
    return {
        "title": one_line(f"({agent}) {title}" if agent else title, 400),
        "kind": _KINDS.get(call.name, default_kind),
        "rawInput": call.arguments,
        "locations": [
            {"path": folder.editor_path(path), **line}
            for path in paths
            if call.name in SPECS and isinstance(path, str)
        ],
    }


def describe_changes(
    changes: Collection[FileChange], folder: ProjectFolder, is_titled: bool = True
) -> Json:
    """A call's `content` and `locations`. `is_titled` if its title names a single file."""
    content, locations = list[Json](), list[Json]()
    for change in changes:
        path, old, new = folder.editor_path(change.path), change.before, change.after
        if not fits_diff_view(change):
            diff = "Binary content" if is_binary(old or new or b"") else diff_of(change)
            content += code_content(f"{path}\n{diff}", "diff")
            locations.append({"path": path})
            continue
        before, after = ((data or b"").decode(errors="backslashreplace") for data in (old, new))
        # Zed shows no diff's path, and a deleted file would look like one that is emptied.
        note = _line_endings_note(before, after)
        if note or new is None or len(changes) > 1 or not is_titled:
            verb = "Delete" if new is None else "Create" if old is None else "Change"
            content += code_content(f"{verb} {path.removeprefix(f'{folder.path}/')}{note}")
        before, after = map(_with_lf, (before, after))  # Or Zed marks every line as changed.
        old_text = None if old is None else before
        content.append({"type": "diff", "path": path, "oldText": old_text, "newText": after})
        if new is not None and (edits := line_edits(before.split("\n"), after.split("\n"))):
            locations.append({"path": path, "line": edits[0].start + 1})
    return {"content": content, "locations": locations}


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n")


def _line_endings_note(before: str, after: str) -> str:
    is_converted = "\n" in before and "\n" in after and ("\r\n" in before) != ("\r\n" in after)
    is_all = before != after and _with_lf(before) == _with_lf(after)
    return " (its line endings change)" if is_converted or is_all else ""


def fits_diff_view(change: FileChange) -> bool:
    versions = change.before or b"", change.after or b""
    return sum(map(len, versions)) <= MAX_DIFF_BYTES and not any(map(is_binary, versions))


def requested_changes(call: ToolCall, folder: ProjectFolder) -> list[Json]:
    """For a replay. The files' versions are not stored, so this shows what the call asked for."""
    texts = {name: value for name, value in call.arguments.items() if isinstance(value, str)}
    new = texts.get("new_string", texts.get("content"))
    if call.name in ("edit_file", "write_file") and "file_path" in texts and new is not None:
        path = folder.editor_path(texts["file_path"])
        return [{"type": "diff", "path": path, "oldText": texts.get("old_string"), "newText": new}]
    return code_content(texts.get("diff", ""), "diff") if call.name == "apply_patch" else []
