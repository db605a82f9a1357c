"""The search for lines."""

import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import compress
from typing import Any

from amplifier_agent.core.text import excerpt
from amplifier_agent.core.wildcards import POSIX_CLASSES, Glob
from amplifier_agent.tools.search.prefilter import candidates
from amplifier_agent.tools.search.regex_analysis import required_literals
from amplifier_agent.tools.search.report import InvalidQuery, ReportFull, SearchReport
from amplifier_agent.tools.search.walk import FileWalker, WalkedFile

MAX_LINE_BYTES = 16 << 20  # A longer line is searched in pieces.
_FIRST_BYTES = 8192
_BLOCK_BYTES = 1 << 18
_TYPES = {
    "c": "c,h",
    "cpp c++": "cc,cpp,cxx,h,hh,hpp,hxx",
    "csharp": "cs",
    "css": "css,scss",
    "elixir": "ex,exs",
    "haskell": "hs",
    "html": "htm,html",
    "js javascript": "cjs,js,jsx,mjs,vue",
    "kotlin": "kt,kts",
    "md markdown": "markdown,md,mdx",
    "perl": "pl,pm",
    "protobuf": "proto",
    "py python": "py,pyi",
    "ruby": "gemspec,rake,rb",
    "rust": "rs",
    "sh bash shell": "bash,sh,zsh",
    "ts typescript": "cts,mts,ts,tsx",
    "yaml yml": "yaml,yml",
}


def search_contents(query: dict[str, Any], walk: FileWalker, report: SearchReport) -> None:
    # A process that outlived an update sends queries without the newer keys.
    multiline, context = query.get("multiline", False), query["context"]
    regex = _compiled(query["pattern"], query["ignore_case"], multiline)
    around = query.get("before", context), query.get("after", context)
    finder = _Finder(regex, multiline, *around, report)
    show = {"content": finder.show_lines, "count": finder.show_count}.get(
        query["mode"], finder.show_name
    )
    type_glob = _type_glob(query.get("type", ""))
    files = _matching(_matching(walk.files(), walk, type_glob), walk, query["glob"])
    options = {
        "multiline": multiline,
        "glob": type_glob or query["glob"],
        "seconds": query["seconds"],
    }
    try:
        with closing(candidates(walk, files, regex, finder.has_match, **options)) as remaining:
            for path, _ in filter(walk.includes, remaining):
                shown = walk.prefix + walk.name(path)
                try:
                    show(path, shown)
                except OSError:
                    report.unreadable.append(shown)
    except ReportFull:
        report.is_full = True
        more = ", or raise head_limit" if report.results == report.limit else ""
        report.note(f"More follows these {report.results:,}. Narrow pattern, path or glob{more}.")
        return
    if not report.results:
        report.rows.append(f"No matches.{_hint(query['pattern'], multiline)}")


def _compiled(pattern: str, ignore_case: bool, multiline: bool) -> re.Pattern[str]:
    # Models know grep's [[:space:]], which Python would silently take for something else.
    known = re.sub(r"(?<=.)\[:(\w+):]", lambda name: POSIX_CLASSES.get(name[1], name[0]), pattern)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            flags = re.MULTILINE | re.DOTALL if multiline else 0
            return re.compile(known, flags | (re.IGNORECASE if ignore_case else 0))
    except (re.error, RecursionError, OverflowError, ValueError) as error:
        raise InvalidQuery(
            f"The pattern is not a Python regular expression: {error}. "
            "Put a backslash before ( ) [ { . * + ? to find the character itself."
        ) from None


def _hint(pattern: str, multiline: bool) -> str:
    if "\\|" in pattern:
        return r" For alternatives write a|b; \| finds a bar."
    if not multiline and ("\n" in pattern or "\\n" in pattern):
        return " Lines are searched one at a time, unless multiline is set."
    return ""


def _type_glob(name: str) -> str:
    """A type that is not listed is taken as an extension."""
    name = name.strip().lstrip("*.").lower()
    extensions = next((row for key, row in _TYPES.items() if name in key.split()), name)
    return f"*.{{{extensions}}}" if "," in extensions else extensions and f"*.{extensions}"


def _matching(files: Iterator[WalkedFile], walk: FileWalker, pattern: str) -> Iterator[WalkedFile]:
    if not pattern or walk.only_file:
        return files
    unwanted = pattern.startswith("!")
    pattern = pattern[unwanted:]
    if "," in pattern and "{" not in pattern:
        pattern = "{" + pattern.replace(", ", ",") + "}"
    matches = Glob(pattern, names_anywhere=True).matches

    def is_wanted(file: WalkedFile) -> bool:
        # Models write it from the searched folder or from the working directory.
        name = walk.name(file[0])
        return bool(matches(name) or (walk.prefix and matches(walk.prefix + name))) != unwanted

    return filter(is_wanted, files)


def _blocks(path: str, size: int) -> Iterator[str]:
    """A text file's whole lines, some at a time, with LF endings. Nothing for a binary."""
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        data = os.read(fd, _FIRST_BYTES)
        if b"\0" in data:
            return
        data = data.removeprefix(b"\xef\xbb\xbf") + os.read(fd, size)
        while data:
            more = os.read(fd, size)
            end = data.rfind(b"\n") + 1
            if not more or (not end and len(data) > MAX_LINE_BYTES):
                end = len(data)
            if end:
                yield data[:end].decode(errors="surrogateescape").replace("\r\n", "\n")
            data = data[end:] + more
    finally:
        os.close(fd)


def _search_for_any(literals: list[str], ignore_case: bool) -> Callable[[str], object]:
    pattern = "|".join(map(re.escape, literals))
    if not (literals and ignore_case):
        return re.compile(pattern).search
    # `re` is slow to ignore case. These literals are ASCII, where lower case is all there is to it.
    quick, exact = re.compile(pattern.lower()).search, re.compile(pattern, re.IGNORECASE).search
    return lambda text: quick(text.lower()) if text.isascii() else exact(text)


class _Finder:
    def __init__(
        self, regex: re.Pattern[str], multiline: bool, before: int, after: int, report: SearchReport
    ) -> None:
        self._regex, self._multiline = regex, multiline
        self._block_bytes = MAX_LINE_BYTES if multiline else _BLOCK_BYTES
        literals = required_literals(regex)
        self._may_match = _search_for_any(literals, bool(regex.flags & re.IGNORECASE))
        self._line_filter = self._may_match if literals else regex.search
        self._before, self._after = before, after
        self._report = report

    def has_match(self, path: str) -> bool:
        return any(True for _ in self._all_matches(path))

    def show_name(self, path: str, shown: str) -> None:
        if self.has_match(path):
            self._report.add(shown)

    def show_count(self, path: str, shown: str) -> None:
        if count := sum(1 for _ in self._all_matches(path)):
            self._report.add(f"{shown}:{count}")

    def show_lines(self, path: str, shown: str) -> None:
        report = self._report
        first = 1  # The number of the block's first line.
        last_shown = after_until = 0
        earlier: list[str] = []  # The lines just before the block.

        def add_context(numbers: range) -> None:
            for number in numbers:
                line = lines[number - first] if number >= first else earlier[number - first]
                report.add(f"{shown}-{number}-{excerpt(line)}", is_result=False)

        for block in _blocks(path, self._block_bytes):
            may_match = self._may_match(block)
            lines = _lines(block) if may_match or self._before or self._after else []
            for index, column in self._matches(block, lines) if may_match else ():
                number = first + index
                add_context(trailing := range(last_shown + 1, min(after_until + 1, number)))
                if report.results == report.limit:
                    raise ReportFull
                last_shown += len(trailing)
                start = max(number - self._before, last_shown + 1, first - len(earlier))
                is_adjacent = last_shown and start == last_shown + 1
                if (self._before or self._after) and report.rows and not is_adjacent:
                    report.add("--", is_result=False)
                add_context(range(start, number))
                report.add(f"{shown}:{number}:{excerpt(lines[index], column)}")
                last_shown, after_until = number, number + self._after
            add_context(trailing := range(last_shown + 1, min(after_until + 1, first + len(lines))))
            last_shown += len(trailing)
            earlier = (earlier + lines)[-self._before :] if self._before else []
            first += block.count("\n")
            if not block.endswith("\n"):  # The next block continues this very long line.
                last_shown, after_until, earlier = min(last_shown, first - 1), 0, []

    def _all_matches(self, path: str) -> Iterator[tuple[int, int]]:
        for block in filter(self._may_match, _blocks(path, self._block_bytes)):
            yield from self._matches(block, _lines(block))

    def _matches(self, block: str, lines: list[str]) -> Iterator[tuple[int, int]]:
        """The index of each line that is part of a match, and the column where that starts."""
        if not self._multiline:
            for index, line in compress(enumerate(lines), map(self._line_filter, lines)):
                if match := self._regex.search(line):
                    yield index, match.start()
            return
        index = position = unreported = 0
        for match in self._regex.finditer(block):
            index += block.count("\n", position, match.start())
            position = match.start()
            end = min(index + match[0].count("\n", 0, -1) + 1, len(lines))
            for line_index in range(max(index, unreported), end):
                is_first = line_index == index
                yield line_index, position - block.rfind("\n", 0, position) - 1 if is_first else 0
            unreported = max(end, unreported)


def _lines(block: str) -> list[str]:
    return block.removesuffix("\n").split("\n")
