"""`read_file`: a page of a text file, an image, or a folder's names."""

from collections.abc import Iterator

from amplifier_agent.core.images import MAX_IMAGE_BYTES, image_type, to_image
from amplifier_agent.core.jsonio import Json
from amplifier_agent.tools.arguments import define_tool, integer, string, tool_spec
from amplifier_agent.tools.base import (
    Question,
    ToolContext,
    ToolError,
    ToolResult,
    question_to_read,
)
from amplifier_agent.tools.text_file import BOM, is_binary

PAGE_LINES = 2000
PAGE_CHARACTERS = 50_000
LINE_BYTES = 2000
MAX_NAMES = 500
_CHUNK = 1 << 20

SPEC = tool_spec(
    "read_file",
    "Read a text file with line numbers, view an image, or list a folder.",
    required={"file_path": string()},
    optional={"offset": integer("First line, from 1"), "limit": integer("Lines")},
)


def question(arguments: Json, context: ToolContext) -> Question | None:
    return question_to_read("read_file", arguments["file_path"], context.environment)


def run(arguments: Json, context: ToolContext) -> ToolResult:
    path, environment = arguments["file_path"], context.environment
    if not (entry := environment.info(path)):
        raise ToolError(f"There is no file {path}. Use glob to look for it.")
    if entry.kind == "folder":
        names = environment.names(path)
        more = [f"[{len(names) - MAX_NAMES:,} more; use glob.]"] if len(names) > MAX_NAMES else []
        return ToolResult("\n".join([f"{path} is a folder:", *names[:MAX_NAMES], *more]))
    if entry.kind == "other":
        raise ToolError(f"{path} is a device, pipe or socket, not a file.")
    start = environment.read(path, 0, 8192)
    if image_type(start):
        try:
            image = to_image(environment.read(path, 0, MAX_IMAGE_BYTES + 1))
        except ValueError as error:
            raise ToolError(f"Cannot show {path}: {error}.") from None
        return ToolResult(f"{path} ({image.media_type}, {entry.size:,} bytes)", images=(image,))
    if is_binary(start):
        raise ToolError(f"{path} is binary or UTF-16 ({entry.size:,} bytes). Inspect it with bash.")
    if not start:
        return ToolResult(f"{path} is empty.")
    first = max(arguments.get("offset", 1), 1)
    limit = min(max(arguments.get("limit", 0), 0) or PAGE_LINES, PAGE_LINES)
    return ToolResult(_page(path, first, limit, context))


def _page(path: str, first: int, limit: int, context: ToolContext) -> str:
    rows: list[str] = []
    room = PAGE_CHARACTERS
    for number, line in enumerate(_lines(path, first - 1, context), first):
        if len(rows) == limit or room < 0:
            rows.append(f"[More follows. Continue with offset={number}.]")
            break
        text = line[:LINE_BYTES].decode(errors="backslashreplace").removesuffix("\r")
        note = " [... line truncated; read the rest with bash]" if len(line) > LINE_BYTES else ""
        rows.append(f"{number}\t{text.removeprefix(BOM)}{note}")
        room -= len(rows[-1])
    if not rows:
        raise ToolError(f"{path} has fewer than {first} lines. Use a smaller offset.")
    return "\n".join(rows)


def _lines(path: str, skip: int, context: ToolContext) -> Iterator[bytes]:
    """The lines after the first `skip`. A very long one is truncated, past `LINE_BYTES`."""
    offset, unfinished = 0, b""
    while chunk := context.environment.read(path, offset, _CHUNK):
        context.cancel.check()
        offset += len(chunk)
        if skip > (count := chunk.count(b"\n")):
            skip -= count
            continue
        *whole, unfinished = (unfinished + chunk).split(b"\n")[skip:]
        skip, unfinished = 0, unfinished[: LINE_BYTES + 1]
        yield from whole
    if unfinished:
        yield unfinished


TOOL = define_tool(SPEC, run, question, kind="read", parallel=True)
