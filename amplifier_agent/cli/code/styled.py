"""Measuring and wrapping styled text. A row is a line whose only escape codes are our styles."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from wcwidth import iter_graphemes, wcswidth

from amplifier_agent.cli.code.screen import paint
from amplifier_agent.core.text import printable

Span = tuple[str, str]  # Text without control characters, and the names of its styles.


def width_of(text: str) -> int:
    return len(text) if text.isascii() else max(wcswidth(text), 0)


def plain(text: str) -> str:
    """Untrusted text, made safe to measure and to show."""
    return printable(text).expandtabs(4)


def fit(text: str, columns: int) -> str:
    """The start of untrusted `text`, on one line of at most `columns`."""
    line = plain(text[: 8 * columns]).replace("\n", " ")
    if len(text) <= 8 * columns and width_of(line) <= columns:
        return line
    return next(_split(line, columns - 1, columns - 1)) + "…"


def wrap(spans: Iterable[Span], columns: int) -> list[list[Span]]:
    """Break at newlines and between words. Only a word that is longer than a row is split."""
    rows: list[list[Span]] = [[]]
    used, columns = 0, max(columns, 2)
    pieces = ((p, style) for text, style in spans for p in re.findall(r"\n| +|[^ \n]+", text))
    gap: list[Span] = []
    for kind, group in groupby(pieces, lambda span: span[0][0] if span[0][0] in " \n" else ""):
        run = list(group)
        if kind == "\n":
            rows += ([] for _ in run)
            used, gap = 0, []
        elif kind == " ":
            gap = run
        else:
            before, size = span_width(gap), span_width(run)
            if used + before + size <= columns or (size > columns > used + before + 2):
                rows[-1] += gap
                used += before
            elif used:
                rows.append([])
                used = 0
            for text, style in run:
                for number, part in enumerate(_split(text, columns - used, columns)):
                    if number:
                        rows.append([])
                        used = 0
                    rows[-1].append((part, style))
                    used += width_of(part)
            gap = []
    return rows


def span_width(spans: Iterable[Span]) -> int:
    return sum(width_of(text) for text, _ in spans)


def as_row(spans: Iterable[Span], colour: bool) -> str:
    runs = groupby(spans, lambda span: span[1] if colour else "")
    return "".join(paint("".join(text for text, _ in run), style) for style, run in runs)


def _split(text: str, first: int, others: int) -> Iterator[str]:
    """Into parts of these widths, between whole characters."""
    if width_of(text) <= first:
        yield text
        return
    part, room = "", first
    for character in text if text.isascii() else iter_graphemes(text):
        if (size := width_of(character)) > room:
            yield part
            part, room = "", others
        part += character
        room -= size
    yield part
