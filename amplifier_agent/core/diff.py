"""Diffs and three-way merges of lines, in close to linear time.

`difflib` takes quadratic time on repetitive files. This is Myers' algorithm with a work limit.
Past the limit, the text is split at lines that occur exactly once in each version.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

CONTEXT_LINES = 3
_STEPS_PER_LINE = 20
_MAX_EXTRA_STEPS = 300_000
_MAX_SPLITS = 2

Lines = Sequence[str]
Pairs = list[tuple[int, int]]  # The indexes of a line in the old and the new version.


class LineEdit(NamedTuple):
    """`old[start:end]` is replaced by `lines`."""

    start: int
    end: int
    lines: Lines


def line_edits(old: Lines, new: Lines) -> list[LineEdit]:
    edits, i, j = [], 0, 0
    for next_i, next_j in [*_common_lines(old, new, _MAX_SPLITS), (len(old), len(new))]:
        if next_i > i or next_j > j:
            edits.append(LineEdit(i, next_i, new[j:next_j]))
        i, j = next_i + 1, next_j + 1
    return edits


def hunks(old: Lines, new: Lines) -> list[str]:
    """The lines of a unified diff, without the two that name the file."""
    groups: list[list[LineEdit]] = []
    for edit in line_edits(old, new):
        if not groups or edit.start - groups[-1][-1].end > 2 * CONTEXT_LINES:
            groups.append([])
        groups[-1].append(edit)
    rows, shift = [], 0
    for group in groups:
        first = max(group[0].start - CONTEXT_LINES, 0)
        last = min(group[-1].end + CONTEXT_LINES, len(old))
        growth = sum(len(edit.lines) - (edit.end - edit.start) for edit in group)
        size = last - first
        rows.append(f"@@ -{_range(first, size)} +{_range(first + shift, size + growth)} @@")
        for start, end, lines in [*group, LineEdit(last, last, ())]:
            rows += (f" {line}" for line in old[first:start])
            rows += (f"-{line}" for line in old[start:end])
            rows += (f"+{line}" for line in lines)
            first = end
        shift += growth
    return rows


def merge_lines(base: Lines, first: Lines, second: Lines) -> list[str | tuple[Lines, Lines]]:
    """Both sets of edits to `base`. Where they overlap and differ, a pair of the two versions.

    Edits of adjacent lines do not overlap. Two insertions at one place do.
    """
    sides = (first, second)
    edits = sorted(
        ((edit, side) for side in (0, 1) for edit in line_edits(base, sides[side])),
        key=lambda item: item[0][:2],
    )
    regions: list[tuple[int, int, tuple[list[LineEdit], list[LineEdit]]]] = []
    for edit, side in edits:
        start, end = edit[:2]
        by_side: tuple[list[LineEdit], list[LineEdit]] = ([], [])
        if regions and (start < regions[-1][1] or (start, end) == regions[-1][:2]):
            start, previous_end, by_side = regions.pop()
            end = max(end, previous_end)
        by_side[side].append(edit)
        regions.append((start, end, by_side))
    merged: list[str | tuple[Lines, Lines]] = []
    done = 0
    for start, end, by_side in regions:
        merged += base[done:start]
        one, other = (_edited(base, start, end, own) for own in by_side)
        if all(by_side) and one != other:
            merged.append((one, other))
        else:
            merged += one if by_side[0] else other
        done = end
    return [*merged, *base[done:]]


def _edited(base: Lines, start: int, end: int, edits: list[LineEdit]) -> list[str]:
    lines: list[str] = []
    for edit in edits:
        lines += (*base[start : edit.start], *edit.lines)
        start = edit.end
    return [*lines, *base[start:end]]


def _range(start: int, size: int) -> str:
    if size == 1:
        return str(start + 1)
    return f"{start + 1 if size else start},{size}"


def _common_lines(old: Lines, new: Lines, splits: int) -> Pairs:
    shortest = min(len(old), len(new))
    head = next((n for n in range(shortest) if old[n] != new[n]), shortest)
    tail = next((n for n in range(shortest - head) if old[~n] != new[~n]), shortest - head)
    old_end, new_end = len(old) - tail, len(new) - tail
    # A line that only one version has cannot match, and leaving it out shortens the search.
    shared = set(old[head:old_end]).intersection(new[head:new_end])
    old_at = [n for n in range(head, old_end) if old[n] in shared]
    new_at = [n for n in range(head, new_end) if new[n] in shared]
    a, b = [old[n] for n in old_at], [new[n] for n in new_at]
    middle = _myers(a, b)
    if middle is None:
        middle = _split_at_unique_lines(a, b, splits - 1) if splits else []
    return [
        *((n, n) for n in range(head)),
        *((old_at[i], new_at[j]) for i, j in middle),
        *((old_end + n, new_end + n) for n in range(tail)),
    ]


def _myers(old: Lines, new: Lines) -> Pairs | None:
    """A longest common subsequence, or None past the work limit."""
    size = len(old) + len(new) + 1
    steps = size + min(_STEPS_PER_LINE * size, _MAX_EXTRA_STEPS)
    # For each diagonal: the furthest index in `old`, and the runs of equal lines on the way there.
    furthest: dict[int, tuple[int, _Run | None]] = {1: (0, None)}
    for distance in range(size):
        for k in range(-distance, distance + 1, 2):
            inserts = k == -distance or (k != distance and furthest[k - 1][0] < furthest[k + 1][0])
            i, run = furthest[k + 1 if inserts else k - 1]
            start = i = i if inserts else i + 1
            while i < len(old) and i - k < len(new) and old[i] == new[i - k]:
                i += 1
            run = _Run(start, i, k, run) if i > start else run
            furthest[k] = i, run
            if i >= len(old) and i - k >= len(new):
                return _pairs(run)
            if (steps := steps - 1 - (i - start)) < 0:
                return None
    return None


class _Run(NamedTuple):
    start: int
    end: int
    diagonal: int
    previous: "_Run | None"


def _pairs(run: _Run | None) -> Pairs:
    pairs: Pairs = []
    while run:
        pairs += ((i, i - run.diagonal) for i in reversed(range(run.start, run.end)))
        run = run.previous
    return pairs[::-1]


def _split_at_unique_lines(old: Lines, new: Lines, splits: int) -> Pairs:
    in_old, in_new = Counter(old), Counter(new)
    unique = {line: j for j, line in enumerate(new) if in_old[line] == in_new[line] == 1}
    # The longest increasing subsequence of their positions in `new`.
    ends: list[int] = []
    runs: list[_Run] = []
    for i, j in ((i, unique[line]) for i, line in enumerate(old) if line in unique):
        n = bisect_left(ends, j)
        ends[n : n + 1], runs[n : n + 1] = [j], [_Run(i, i + 1, i - j, runs[n - 1] if n else None)]
    pairs: Pairs = []
    i = j = 0
    for next_i, next_j in [*_pairs(runs[-1]), (len(old), len(new))] if runs else ():
        gap = _common_lines(old[i:next_i], new[j:next_j], splits)
        pairs += (*((i + a, j + b) for a, b in gap), (next_i, next_j))
        i, j = next_i + 1, next_j + 1
    return pairs[:-1]
