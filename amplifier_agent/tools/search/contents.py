"""The search for lines."""

import os
import re
import warnings
from collections import deque
from collections.abc import Iterator
from typing import Any

from amplifier_agent.core.text import excerpt
from amplifier_agent.core.wildcards import POSIX_CLASSES, Glob
from amplifier_agent.tools.search.literals import required_literals
from amplifier_agent.tools.search.report import InvalidQuery, ReportFull, SearchReport
from amplifier_agent.tools.search.ripgrep import narrowed
from amplifier_agent.tools.search.walk import FileWalker

MAX_LINE_BYTES = 16 << 20  # A longer line is searched in pieces.
_FIRST_BYTES = 8192
_BLOCK_BYTES = 1 << 18


def search_contents(query: dict[str, Any], walk: FileWalker, report: SearchReport) -> None:
    regex = _compiled(query["pattern"], query["ignore_case"])
    ignore_case = bool(regex.flags & re.IGNORECASE)
    literals = required_literals(regex.pattern, ignore_case)
    finder = _Finder(regex, literals, query["context"], report)
    show = {"content": finder.show_lines, "count": finder.show_count}.get(
        query["mode"], finder.show_name
    )
    try:
        for name in narrowed(
            _matching_files(walk, query["glob"]), walk.folder, literals, ignore_case
        ):
            try:
                show(walk.folder + name, walk.prefix + name)
            except OSError:
                walk.unreadable.append(walk.prefix + name)
    except ReportFull:
        more = ", or raise head_limit" if report.results == report.limit else ""
        report.note(f"More follows these {report.results:,}. Narrow pattern, path or glob{more}.")
        return
    if not report.results:
        report.rows.append(f"No matches.{_hint(query['pattern'])}")


def _compiled(pattern: str, ignore_case: bool) -> re.Pattern[str]:
    # Models know grep's [[:space:]], which Python would silently take for something else.
    known = re.sub(r"(?<=.)\[:(\w+):]", lambda name: POSIX_CLASSES.get(name[1], name[0]), pattern)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return re.compile(known, re.IGNORECASE if ignore_case else 0)
    except (re.error, RecursionError, OverflowError, ValueError) as error:
        raise InvalidQuery(
            f"The pattern is not a Python regular expression: {error}. "
            "Put a backslash before ( ) [ { . * + ? to find the character itself."
        ) from None


def _hint(pattern: str) -> str:
    if "\\|" in pattern:
        return r" For alternatives write a|b; \| finds a bar."
    return " Lines are searched one at a time." if "\n" in pattern or "\\n" in pattern else ""


def _matching_files(walk: FileWalker, pattern: str) -> Iterator[str]:
    if not pattern or walk.only_file:
        return walk.files()
    unwanted = pattern.startswith("!")
    pattern = pattern[unwanted:]
    if "," in pattern and "{" not in pattern:
        pattern = "{" + pattern.replace(", ", ",") + "}"
    matches = Glob(pattern, names_anywhere=True).matches
    # Models write it from the searched folder or from the working directory.
    return (
        name
        for name in walk.files()
        if bool(matches(name) or (walk.prefix and matches(walk.prefix + name))) != unwanted
    )


def _blocks(path: str) -> Iterator[str]:
    """A text file's whole lines, some at a time, with LF endings. Nothing for a binary."""
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        data = os.read(fd, _FIRST_BYTES)
        if b"\0" in data:
            return
        data = data.removeprefix(b"\xef\xbb\xbf")
        while data:
            more = os.read(fd, _BLOCK_BYTES)
            end = data.rfind(b"\n") + 1
            if not more or (not end and len(data) > MAX_LINE_BYTES):
                end = len(data)
            if end:
                yield data[:end].decode(errors="surrogateescape").replace("\r\n", "\n")
            data = data[end:] + more
    finally:
        os.close(fd)


class _Finder:
    def __init__(
        self, regex: re.Pattern[str], literals: list[str], context: int, report: SearchReport
    ) -> None:
        self._search = regex.search
        flags = regex.flags & re.IGNORECASE
        self._may_match = re.compile("|".join(map(re.escape, literals)), flags).search
        self._context = context
        self._report = report

    def show_name(self, path: str, shown: str) -> None:
        if any(self._counts(path)):
            self._report.add(shown)

    def show_count(self, path: str, shown: str) -> None:
        if count := sum(self._counts(path)):
            self._report.add(f"{shown}:{count}")

    def _counts(self, path: str) -> Iterator[int]:
        for block in filter(self._may_match, _blocks(path)):
            yield sum(1 for _ in filter(self._search, block.removesuffix("\n").split("\n")))

    def show_lines(self, path: str, shown: str) -> None:
        context, report = self._context, self._report
        before: deque[tuple[int, str]] = deque(maxlen=context)
        first, after_left, last_shown = 1, 0, -1
        for block in _blocks(path):
            start, first = first, first + block.count("\n")
            if not after_left and not self._may_match(block):
                if context:
                    tail = block.removesuffix("\n").rsplit("\n", context)[-context:]
                    before.extend(enumerate(tail, first - len(tail)))
                continue
            for number, line in enumerate(block.removesuffix("\n").split("\n"), start):
                if match := self._search(line):
                    if report.results == report.limit:
                        raise ReportFull
                    if context and report.rows and number - len(before) != last_shown + 1:
                        report.add("--", is_result=False)
                    for earlier, text in before:
                        report.add(f"{shown}-{earlier}-{excerpt(text)}", is_result=False)
                    before.clear()
                    report.add(f"{shown}:{number}:{excerpt(line, match.start())}")
                    after_left, last_shown = context, number
                elif after_left:
                    report.add(f"{shown}-{number}-{excerpt(line)}", is_result=False)
                    after_left, last_shown = after_left - 1, number
                elif context:
                    before.append((number, line))
