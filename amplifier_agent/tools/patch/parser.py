"""Parsing a diff of one or more files, in OpenAI's V4A form or as a unified diff."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

from amplifier_agent.tools.base import ToolError
from amplifier_agent.tools.text_file import BOM, normalize_text

MAX_HUNKS = 1000

_RANGES = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,\d+)? @@")
_FILE = re.compile(r"\*\*\* (?:Update|Add|Delete) File:|diff -|Index: ")
_WRAPPING = re.compile(r"\*\*\* (?:Begin|End) Patch\s*$|```")
_GIT_HEADER = re.compile(r"index \w+\.\.|(?:new|old|deleted) (?:file )?mode |={10}")
_MOVE = re.compile(r"\*\*\* Move to:|rename from |similarity index ")
_NO_FILE = "/dev/null"
_ACTIONS = {"Add": "create_file", "Update": "update_file", "Delete": "delete_file"}
_ACTIONS |= {"new": "create_file", "deleted": "delete_file"}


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


@dataclass
class FileDiff:
    path: str = ""  # Empty if the diff does not name the file.
    action: str = "update_file"
    hunks: list[Hunk] = field(default_factory=list)


def parse(diff: str) -> list[FileDiff]:
    """At least one file. A model's line counts are often wrong, so they only break ties."""
    lines = normalize_text(diff).strip("\n").split("\n")
    files = [FileDiff(hunks=[Hunk()])]
    blanks = hunk_count = 0
    headers: set[str] = set()  # The kinds of header line that the current file has had.
    numbered = iter(enumerate(lines))
    for index, line in numbered:
        file, hunk = files[-1], files[-1].hunks[-1]
        started = bool(hunk.rows) or len(file.hunks) > 1
        if not line:  # Empty context that lost its space, if more of the hunk follows.
            blanks += bool(hunk.rows)
            continue
        is_pair = _names_files(lines[index : index + 3], hunk)
        if is_pair or _FILE.match(line):
            kind = "pair" if is_pair else "title"
            if started or kind in headers or (headers and not is_pair):
                files.append(file := FileDiff(hunks=[Hunk()]))
                headers = set()
            headers.add(kind)
            if is_pair:
                _read_names(line, next(numbered)[1], file)
            else:
                _read_title(line, file)
        elif line[0] in " -+":
            hunk.rows += [(" ", "")] * blanks + [(line[0], line[1:].removeprefix(BOM))]
        elif line.startswith("@@"):
            if hunk.rows:
                file.hunks.append(Hunk())
                hunk_count += 1
            _read_header(line, file.hunks[-1])
        elif line.startswith("\\ ") and hunk.rows:  # "\ No newline at end of file"
            hunk.at_end = True
            hunk.final_newline = hunk.rows[-1][0] == "-" and hunk.final_newline is not False
        elif line.rstrip() == "*** End of File":
            hunk.at_end = True
        elif _MOVE.match(line):
            raise ToolError("apply_patch does not move files. Move it with bash, then patch it.")
        elif not started and _GIT_HEADER.match(line):
            file.action = _ACTIONS.get(line.partition(" file mode")[0], file.action)
        elif not _WRAPPING.match(line):
            raise ToolError(
                f"Line {index + 1} of the diff must start with a space, -, + or @@: {line[:200]}"
            )
        if hunk_count + len(files) > MAX_HUNKS:
            raise ToolError(f"The diff has over {MAX_HUNKS:,} hunks. Send it in parts.")
        blanks = 0
    for file in files:
        file.hunks = [hunk for hunk in file.hunks if hunk.rows]
    return files


def _read_title(line: str, file: FileDiff) -> None:
    if title := re.match(r"\*\*\* (\w+) File:(.*)", line):
        file.action, file.path = _ACTIONS[title[1]], title[2].strip()
    elif line.startswith("diff --git "):  # The only name of an empty file. It is there twice.
        names = line.removeprefix("diff --git ")
        file.path = _unquoted(names[len(names) // 2 + 1 :]).removeprefix("b/")


def _read_names(old_line: str, new_line: str, file: FileDiff) -> None:
    old, new = (_unquoted(line[4:].partition("\t")[0].strip()) for line in (old_line, new_line))
    if old.startswith(("a/", _NO_FILE)) and new.startswith(("b/", _NO_FILE)):
        old, new = old.removeprefix("a/"), new.removeprefix("b/")
    if _NO_FILE in (old, new):
        file.action = "create_file" if old == _NO_FILE else "delete_file"
    file.path = old if new == _NO_FILE else new


def _unquoted(name: str) -> str:
    """Git quotes a name that is not ASCII, and escapes its bytes as C does."""
    if len(name) > 1 and name[0] == name[-1] == '"':
        with suppress(UnicodeError):
            escaped = name[1:-1].encode().decode("unicode_escape")
            return escaped.encode("latin-1").decode(errors="surrogateescape")
    return name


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
