"""The search for lines."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import compress

from amplifier_agent.core.text import excerpt
from amplifier_agent.core.wildcards import POSIX_CLASSES
from amplifier_agent.tools.search.blocks import (
    BLOCK_BYTES,
    MAX_LINE_BYTES,
    Block,
    all_blocks,
    blocks_around,
)
from amplifier_agent.tools.search.prefilter import candidates
from amplifier_agent.tools.search.regex_analysis import required_literals
from amplifier_agent.tools.search.report import InvalidQuery, ReportFull, SearchReport
from amplifier_agent.tools.search.selection import GlobSelection, type_glob
from amplifier_agent.tools.search.walk import FileWalker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amplifier_agent.core.jsonio import Json


def search_contents(query: "Json", walk: FileWalker, report: SearchReport) -> None:
    # A process that outlived an update sends queries without the newer keys.
    multiline, context = query.get("multiline", False), int(query["context"])
    regex = _compiled(query["pattern"], query["ignore_case"], multiline)
    before, after = query.get("before", context), query.get("after", context)
    finder = _Finder(regex, multiline, before, after, report)
    show = {"content": finder.show_lines, "count": finder.show_count}.get(
        query["mode"], finder.show_name
    )
    globs = list(filter(None, (type_glob(query.get("type", "")), query["glob"])))
    folders = walk.folders([GlobSelection(glob, walk) for glob in globs])
    block_bytes = MAX_LINE_BYTES if multiline else BLOCK_BYTES

    def read(path: str, numbers: list[int] | None = None) -> Iterator[Block]:
        if numbers and not multiline:
            return blocks_around(path, numbers, before, after)
        return all_blocks(path, block_bytes, skip_binary=not walk.only_file)

    found = candidates(folders, regex, multiline, lambda path: finder.has_match(read(path)))
    try:
        with closing(found):
            for path, numbers in [(query["root"], None)] if walk.only_file else found:
                shown = walk.prefix + walk.name(path)
                try:
                    show(read(path, numbers), shown)
                except OSError:
                    report.unreadable.append(shown)
    except ReportFull:
        report.is_full = True
        more = ", or raise head_limit" if report.results == report.limit else ""
        report.note(f"More follows these {report.results:,}. Narrow pattern, path or glob{more}.")
        return
    if globs and not (walk.found_files or walk.only_file):
        report.rows.append("No file fits that glob or type. A glob is like *.{js,ts} or src/**.")
    elif not report.results:
        report.rows.append(f"No matches.{_hint(query['pattern'], multiline)}")


def _compiled(pattern: str, ignore_case: bool, multiline: bool) -> re.Pattern[str]:
    # Models know grep's [[:space:]], which Python would silently take for something else.
    known = re.sub(r"(?<=.)\[:(\w+):]", lambda name: POSIX_CLASSES.get(name[1], name[0]), pattern)
    try:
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
    if re.search(r"\\x[89a-f][0-9a-f]", pattern):
        return r" Use a dot for a byte that is shown like \xe9."
    return ""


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
        literals = required_literals(regex)
        self._may_match = _search_for_any(literals, bool(regex.flags & re.IGNORECASE))
        self._line_filter = self._may_match if literals else regex.search
        self._before, self._after = before, after
        self._report = report

    def has_match(self, blocks: Iterator[Block]) -> bool:
        return any(True for _ in self._all_matches(blocks))

    def show_name(self, blocks: Iterator[Block], shown: str) -> None:
        if self.has_match(blocks):
            self._report.add(shown)

    def show_count(self, blocks: Iterator[Block], shown: str) -> None:
        if count := sum(1 for _ in self._all_matches(blocks)):
            self._report.add(f"{shown}:{count}")

    def show_lines(self, blocks: Iterator[Block], shown: str) -> None:
        report = self._report
        last_shown = after_until = 0
        earlier: list[str] = []  # The lines just before the block.

        def add_context(numbers: range) -> None:
            for number in numbers:
                line = lines[number - first] if number >= first else earlier[number - first]
                report.add(f"{shown}-{number}-{excerpt(line)}", is_result=False)

        for first, block in blocks:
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
            if not block.endswith("\n"):  # The next block continues this very long line.
                last_shown = min(last_shown, first + block.count("\n") - 1)
                after_until, earlier = 0, []

    def _all_matches(self, blocks: Iterator[Block]) -> Iterator[tuple[int, int]]:
        for _, block in blocks:
            if self._may_match(block):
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
