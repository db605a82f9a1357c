"""`read_file`: a page of a text file, an image, or a folder's names."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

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
from amplifier_agent.tools.changes import MAX_EDIT_BYTES
from amplifier_agent.tools.read_tracking import NumberedLine, ReadTracker
from amplifier_agent.tools.similar_paths import missing_path_error
from amplifier_agent.tools.text_file import BOM, is_binary

PAGE_LINES = 2000
PAGE_CHARACTERS = 50_000
LINE_BYTES = 2000
MAX_NAMES = 500
_CHUNK = 1 << 20
_MIN_REPEAT_CHARACTERS = 500  # Less is simply shown again.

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
        ReadTracker(context.memory, environment.resolve(path)).mark_missing()
        raise missing_path_error(path, context)
    if entry.kind == "folder":
        names = environment.names(path)
        more = [f"[{len(names) - MAX_NAMES:,} more; use glob.]"] if len(names) > MAX_NAMES else []
        return ToolResult("\n".join([f"{path} is a folder:", *names[:MAX_NAMES], *more]))
    if entry.kind == "other":
        raise ToolError(f"{path} is a device, pipe or socket, not a file.")
    start = environment.read(path, 0, _CHUNK)
    if image_type(start):
        try:
            image = to_image(environment.read(path, 0, MAX_IMAGE_BYTES + 1))
        except ValueError as error:
            raise ToolError(f"Cannot show {path}: {error}.") from None
        return ToolResult(f"{path} ({image.media_type}, {entry.size:,} bytes)", images=(image,))
    if is_binary(start):
        raise ToolError(f"{path} is binary or UTF-16 ({entry.size:,} bytes). Inspect it with bash.")
    first = max(arguments.get("offset", 1), 1)
    limit = min(max(arguments.get("limit", 0), 0) or PAGE_LINES, PAGE_LINES)
    chunks = _chunks(path, start, context)
    # A file that tools can change is read whole, so that a later change to it can be detected.
    whole = list(islice(chunks, MAX_EDIT_BYTES // _CHUNK)) if entry.size <= MAX_EDIT_BYTES else []
    text, shown = _page(_lines(chain(whole, chunks), first), limit)
    if start and not text:
        raise ToolError(f"{path} has fewer than {first} lines. Use a smaller offset.")
    tracker = ReadTracker(context.memory, environment.resolve(path))
    # Asking again gets the text, in case the model cannot find it, or a hook replaced it.
    request = path, first, limit
    is_insisting = context.memory.pop("last unchanged read", None) == request
    if len(text) > _MIN_REPEAT_CHARACTERS and not is_insisting and tracker.has_seen(shown):
        context.memory["last unchanged read"] = request
        text = _unchanged(path, shown)
    tracker.mark_seen(shown)
    data = b"".join(whole)
    # Reading one part of a changed file again says nothing about the other parts.
    if whole and (not tracker.is_stale(data) or tracker.has_seen(_lines(whole, 1))):
        tracker.mark_current(data)
    return ToolResult(text or f"{path} is empty.")


def _page(lines: Iterator[NumberedLine], limit: int) -> tuple[str, list[NumberedLine]]:
    """The text for the model, and the lines that it shows."""
    rows: list[str] = []
    shown: list[NumberedLine] = []
    room = PAGE_CHARACTERS
    for number, line in lines:
        if line is not None:
            if len(rows) == limit or room < 0:
                rows.append(f"[More follows. Continue with offset={number}.]")
                break
            text = line[:LINE_BYTES].decode(errors="backslashreplace").removesuffix("\r")
            note = (
                " [... line truncated; read the rest with bash]" if len(line) > LINE_BYTES else ""
            )
            rows.append(f"{number}\t{text.removeprefix(BOM)}{note}")
            room -= len(rows[-1])
        shown.append((number, line))
    return "\n".join(rows), shown


def _unchanged(path: str, shown: list[NumberedLine]) -> str:
    (first, _), (last, line) = shown[0], shown[-1]
    span = f"Lines {first} to the end" if line is None else f"Lines {first}-{last}"
    return f"[{span} of {path} are unchanged since you read them above. Ask again to see them.]"


def _chunks(path: str, start: bytes, context: ToolContext) -> Iterator[bytes]:
    yield (chunk := start)
    offset = 0
    while len(chunk) == _CHUNK:
        context.cancel.check()
        offset += _CHUNK
        yield (chunk := context.environment.read(path, offset, _CHUNK))


def _lines(chunks: Iterable[bytes], first: int) -> Iterator[NumberedLine]:
    """From line `first` to the end of the file. A long one is truncated just past `LINE_BYTES`."""
    skip, number, unfinished = first - 1, first, b""
    for chunk in chunks:
        if skip > (count := chunk.count(b"\n")):
            skip -= count
            continue
        *complete, unfinished = (unfinished + chunk).split(b"\n")[skip:]
        skip, unfinished = 0, unfinished[: LINE_BYTES + 1]
        yield from enumerate((line[: LINE_BYTES + 1] for line in complete), number)
        number += len(complete)
    if unfinished:
        yield number, unfinished
        number += 1
    yield number, None


TOOL = define_tool(SPEC, run, question, kind="read", parallel=True)
