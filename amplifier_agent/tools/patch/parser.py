"""Reading the diff of one file, in OpenAI's V4A form or as a unified diff."""

import re
from dataclasses import dataclass, field

from amplifier_agent.tools.base import ToolError
from amplifier_agent.tools.text_file import BOM, normalize_text

MAX_HUNKS = 1000

_RANGES = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,\d+)? @@")
_FILE = re.compile(r"\*\*\* (?:Update|Add|Delete) File:|diff -|Index: ")
_WRAPPING = re.compile(r"\*\*\* (?:Begin|End) Patch\s*$|```")
_GIT_HEADER = re.compile(r"index \w+\.\.|(?:new|old|deleted) (?:file )?mode |={10}")
_MOVE = re.compile(r"\*\*\* Move to:|rename from ")
_ONE_FILE = "The diff covers more than one file. Make one call for each."


@dataclass
class Hunk:
    anchors: list[str] = field(default_factory=list)  # V4A: lines that come before it, in order.
    start: int | None = None  # Unified: how many lines the header puts before it,
    length: int = 0  # and how many old lines it gives the hunk.
    rows: list[tuple[str, str]] = field(default_factory=list)  # " ", "-" or "+", and a line.
    at_end: bool = False
    final_newline: bool | None = None  # None: as the file has it.

    def side(self, sign: str) -> list[str]:
        """The old lines for "-", the new ones for "+"."""
        return [line for mark, line in self.rows if mark in (" ", sign)]


def parse(diff: str) -> list[Hunk]:
    """Raises `ToolError`. A model's line counts are often wrong, so they only break ties."""
    lines = normalize_text(diff).strip("\n").split("\n")
    hunks = [Hunk()]
    files = blanks = 0
    numbered = iter(enumerate(lines))
    for index, line in numbered:
        hunk = hunks[-1]
        started = bool(hunk.rows) or len(hunks) > 1
        if not line:  # Empty context that lost its space, if more of the hunk follows.
            blanks += bool(hunk.rows)
            continue
        if _names_files(lines[index : index + 3], hunk):
            if started:
                raise ToolError(_ONE_FILE)
            next(numbered)
        elif line[0] in " -+":
            hunk.rows += [(" ", "")] * blanks + [(line[0], line[1:].removeprefix(BOM))]
        elif line.startswith("@@"):
            if hunk.rows:
                hunks.append(Hunk())
            if len(hunks) > MAX_HUNKS:
                raise ToolError(f"The diff has over {MAX_HUNKS:,} hunks. Send it in parts.")
            _read_header(line, hunks[-1])
        elif line.startswith("\\ ") and hunk.rows:  # "\ No newline at end of file"
            hunk.at_end = True
            hunk.final_newline = hunk.rows[-1][0] == "-" and hunk.final_newline is not False
        elif line.rstrip() == "*** End of File":
            hunk.at_end = True
        elif _FILE.match(line):
            files += 1
            if started or files > 1:
                raise ToolError(_ONE_FILE)
        elif _MOVE.match(line):
            raise ToolError("apply_patch does not move files. Move it with bash, then patch it.")
        elif not _WRAPPING.match(line) and (started or not _GIT_HEADER.match(line)):
            raise ToolError(
                f"Line {index + 1} of the diff must start with a space, -, + or @@: {line[:200]}"
            )
        blanks = 0
    return [hunk for hunk in hunks if hunk.rows]


def _names_files(lines: list[str], hunk: Hunk) -> bool:
    """Whether these are the `---` and `+++` lines, rather than a change of "-- a" to "++ b"."""
    if len(lines) < 2 or not (lines[0].startswith("--- ") and lines[1].startswith("+++ ")):
        return False
    if not hunk.rows and not hunk.anchors and hunk.start is None:
        return True
    return lines[-1].startswith("@@") and len(hunk.side("-")) + 1 != hunk.length


def _read_header(line: str, hunk: Hunk) -> None:
    if ranges := _RANGES.match(line):
        hunk.length = int(ranges[2] or 1)
        hunk.start = max(int(ranges[1]) - bool(hunk.length), 0)
    elif anchor := line[2:].strip().removesuffix("@@").strip(" ."):
        hunk.anchors.append(anchor)
