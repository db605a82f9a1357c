"""Shortening a command's output to its start, the lines that look like failures, and its end."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from functools import lru_cache
from itertools import takewhile

from amplifier_agent.core.text import excerpt, without_colors

MAX_CHARACTERS = 24_000
_HEAD_CHARACTERS = 600
_TAIL_CHARACTERS = 2000
_CONTEXT_CHARACTERS = 5000
_LINES_BEFORE, _LINES_AFTER = 4, 12
_GAP_CHARACTERS = 36  # About the length of the note that stands for omitted lines.

_FAILURE = re.compile(
    r"(?<![\w/.-])(?i:fail(?:s|ed|ures?|ing)?|errors?|exception|traceback|panic(?:ked)?|fatal"
    r"|assertion|aborted|killed|not ok|not found|no such file|timed out|permission denied"
    r"|segmentation fault|undefined reference)(?![\w/-]|\.\w)"
    r"|[a-z](?:Error|Exception)\b|\bERR!|[✗✘✕✖×●]|^E {2,}\S"  # noqa: RUF001
    r"|^ {0,20}\d+\) \S"  # Mocha's, RSpec's and PHPUnit's numbered failures.
    r"|^[^\s:]{1,300}\.\w+:\d+:\d+: "  # A compiler's or a linter's finding.
)
# The name of a test that passed may well contain "error".
_SUCCESS = re.compile(r"^\s{0,20}(?:ok\b|[✓✔√]|--- PASS|PASS\b|=== RUN)|\bPASSED\b|\.\.\. ok$")
_ZERO_COUNT = re.compile(r"(?i)\b(?:0|no) (?:fail|error)\w*|\b(?:fail\w{0,4}|errors?)[:=] ?0\b")


def failure_excerpt(output: str, limit: int = MAX_CHARACTERS) -> str:
    """About `limit` characters at most, and far fewer where little failed.

    Every failure line takes precedence over the lines around any of them. Gaps are marked with
    their line numbers, so that the rest can be read from a log of `output`.
    """
    lines = without_colors(output).removesuffix("\n").split("\n")
    kept: dict[int, str] = {}

    def keep(rows: Iterable[tuple[int, str]], room: int) -> int:
        """Returns the number of characters used."""
        used = 0
        for number, text in rows:
            if number not in kept:
                isolated = number - 1 not in kept and number + 1 not in kept
                size = len(text) + 1 + (_GAP_CHARACTERS if isolated else 0)
                if used + size > room:
                    break
                kept[number] = text
                used += size
        return used

    columns = map(lru_cache(_failure_column), lines)  # A flood is mostly the same few lines.
    failures = {number: column for number, column in enumerate(columns) if column >= 0}

    def shown(numbers: Iterable[int]) -> Iterable[tuple[int, str]]:
        return ((n, excerpt(lines[n], failures.get(n, 0))) for n in numbers)

    last = len(lines) - 1
    room = limit - keep([(last, excerpt(lines[last], failures.get(last, len(lines[last]))))], limit)
    room -= keep(shown(range(last, -1, -1)), min(_TAIL_CHARACTERS, limit // 4))
    room -= keep(shown(range(last)), min(_HEAD_CHARACTERS, limit // 8))
    room -= keep(shown(failures), room)
    context = (near for number in failures for near in _context(lines, number))
    keep(shown(context), min(_CONTEXT_CHARACTERS, room))
    rows, start, failed = [], 0, list(failures)
    for number in (*sorted(kept), len(lines)):
        if number > start:
            missed = bisect_left(failed, number) - bisect_left(failed, start)
            rows.append(_gap(start + 1, number, missed))
        if number in kept:
            rows.append(kept[number])
        start = number + 1
    return "\n".join(rows)


def _failure_column(line: str) -> int:
    """Where the line says that something failed, or -1."""
    if not (found := _FAILURE.search(line)) or _SUCCESS.search(line.rstrip()):
        return -1
    return found.start() if _FAILURE.search(_ZERO_COUNT.sub("", line)) else -1


def _context(lines: list[str], number: int) -> list[int]:
    """The lines around a failure, up to the nearest that report a success."""

    def belongs(near: int) -> bool:
        return 0 <= near < len(lines) and not _SUCCESS.search(lines[near].rstrip())

    after = takewhile(belongs, range(number + 1, number + 1 + _LINES_AFTER))
    return [*after, *takewhile(belongs, range(number - 1, number - 1 - _LINES_BEFORE, -1))]


def _gap(first: int, last: int, missed: int) -> str:
    span = f"lines {first}-{last}" if last > first else f"line {first}"
    return f"[... {span} omitted{f'; {missed:,} look like failures' if missed else ''} ...]"
