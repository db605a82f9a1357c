"""Finding where a diff's hunks belong in a file, and applying all of them or none."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import accumulate, groupby, islice, pairwise

from amplifier_agent.tools.base import ToolError
from amplifier_agent.tools.nearest import describe_lines, nearest_text, occurrences
from amplifier_agent.tools.patch.parser import Hunk
from amplifier_agent.tools.text_file import BOM, Splice, TextFile


def patched(data: bytes, hunks: list[Hunk]) -> bytes:
    """Raises `ToolError`."""
    file = TextFile(data)
    final_newline = file.text[-1:] in ("", "\n")
    if not final_newline:  # Give the last line an ending for now.
        ending = "\r\n" if data.endswith(b"\r") else file.ending_at(len(file.text))
        file = TextFile(data + ending.encode())
    file.reject_mixed_encoding("".join(line for hunk in hunks for line in hunk.side("+")))
    data = file.spliced(_splices(file, hunks))
    stated = [hunk.final_newline for hunk in hunks if hunk.final_newline is not None]
    if stated[-1] if stated else final_newline:
        return data
    return data[:-2] if data.endswith(b"\r\n") else data.removesuffix(b"\n")


def _splices(file: TextFile, hunks: list[Hunk]) -> list[Splice]:
    lines = _Lines(file.text)
    splices: list[Splice] = []
    cursor = drift = 0
    for number, hunk in enumerate(hunks, 1):
        old = file.unescaped("\n".join(hunk.side("-"))).split("\n") if hunk.side("-") else []
        try:
            at = lines.locate(hunk, old, cursor, drift)
            if number == 1:
                lines.require_unique_match(hunks, old)
        except ToolError as error:
            raise ToolError(f"Nothing was changed. Hunk {number} {error}") from None
        drift = drift if hunk.start is None else at - hunk.start
        # Context is not written back, so it keeps its bytes even where it matched loosely.
        for is_context, group in groupby(hunk.rows, lambda row: row[0] == " "):
            run = Hunk(rows=list(group))
            start, at = at, at + len(run.side("-"))
            if not is_context:
                new = file.unescaped("".join(f"{line}\n" for line in run.side("+")))
                splices.append(Splice(lines.offset(start), lines.offset(at), new))
        cursor = at
    splices.sort(key=lambda splice: splice[:2])
    if any(first.end > second.start for first, second in pairwise(splices)):
        raise ToolError("Nothing was changed. Two hunks change the same lines; make them one.")
    return splices


class _View:
    """A file's lines, normalized, joined so that `str.find` can look for a run of them."""

    def __init__(self, text: str, normalize: Callable[[str], str]) -> None:
        self._source, self._normalize = text, normalize

    @cached_property
    def text(self) -> str:
        return self.joined(self._source.split("\n")[:-1])

    @cached_property
    def starts(self) -> "array[int]":
        lengths = (len(line) + 1 for line in self.text.split("\n")[1:-1])
        return array("I", accumulate(lengths, initial=0))

    def joined(self, lines: list[str]) -> str:
        return "\n".join(["", *map(self._normalize, lines), ""])

    def after(self, lines: list[str], first: int) -> int | None:
        at = self.text.find(self.joined(lines), self.starts[first])
        return bisect_left(self.starts, at) if at >= 0 else None

    def around(self, lines: list[str], line: int) -> int | None:
        later = self.after(lines, line)
        if later == line:
            return later
        wanted = self.joined(lines)
        before = self.text[: self.starts[line] + len(wanted) - 1]
        # Unlike `rfind`, `find` takes linear time on any text.
        if (back := before[::-1].find(wanted[::-1])) < 0:
            return later
        earlier = bisect_left(self.starts, len(before) - back - len(wanted))
        return later if later is not None and later - line <= line - earlier else earlier


class _Lines:
    """Lines are counted from 0. An exact match is preferred to one that differs in whitespace."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._count = text.count("\n")
        self._exact = _View(text, lambda line: line.removeprefix(BOM))
        self._views = [self._exact, _View(text, str.rstrip), _View(text, str.strip)]
        self._offsets = _View(text, str) if BOM in text else self._exact

    def offset(self, line: int) -> int:
        return self._offsets.starts[line]

    def locate(self, hunk: Hunk, old: list[str], cursor: int, drift: int) -> int:
        for anchor in hunk.anchors:
            cursor = self._anchor(anchor, cursor)
        stated = None if hunk.start is None else min(max(hunk.start + drift, 0), self._count)
        if not old:
            unnumbered = cursor + 1 if hunk.anchors and not hunk.at_end else self._count
            return unnumbered if stated is None else stated
        for at in self._candidates(hunk, old, cursor, stated):
            if at is not None:
                return at
        under = f" after {hunk.anchors[-1][:200]!r}" if hunk.anchors else ""
        advice = nearest_text(self._text, "\n".join(old))
        raise ToolError(f"has context or - lines that are not in the file{under}. {advice}")

    def _candidates(
        self, hunk: Hunk, old: list[str], cursor: int, stated: int | None
    ) -> Iterator[int | None]:
        if hunk.at_end:
            yield from (view.after(old, max(self._count - len(old), 0)) for view in self._views)
        if hunk.final_newline is not None:
            return
        if stated is not None:
            yield from (view.around(old, stated) for view in self._views)
            return
        yield from (view.after(old, cursor) for view in self._views)
        if not hunk.anchors:  # The hunks may be out of order.
            yield from (view.after(old, 0) for view in self._views)

    def _anchor(self, anchor: str, cursor: int) -> int:
        """The line that `@@ anchor` names: all of it, or a part. Hunks may share one."""
        view = self._views[-1]
        for wanted in (f"\n{anchor}\n", anchor):
            if (at := view.text.find(wanted, view.starts[cursor])) >= 0:
                return bisect_right(view.starts, at) - 1
            if wanted in view.text:
                return max(cursor - 1, 0)
        advice = nearest_text(self._text, anchor)
        raise ToolError(f"has a line after @@ that is not in the file. {advice}")

    def require_unique_match(self, hunks: list[Hunk], old: list[str]) -> None:
        """Later hunks follow the one before, but the first is located by its own lines alone."""
        first = hunks[0]
        if first.anchors or first.at_end or first.start is not None or not old:
            return
        view = next(view for view in self._views if view.joined(old) in view.text)
        alike = sum(hunk.side("-") == first.side("-") for hunk in hunks)
        places = list(islice(occurrences(view.text, view.joined(old)), alike + 20))
        if len(places) > alike:
            where = describe_lines(view.text[1:], places)
            raise ToolError(f"matches at {where}. Add context, or name a line above it after @@.")
