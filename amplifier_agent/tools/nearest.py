"""Showing a model the part of a file that it probably meant to quote."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from amplifier_agent.core.text import excerpt

# The work is a few passes over the file, however long the quotation and the file's lines are.
_PROBES = 48
_HITS_PER_PROBE = 300
_SHOWN_LINES = 24
_NAMED_LINES = 10


def occurrences(text: str, part: str, step: int = 1) -> Iterator[int]:
    """Where `part` starts, with at least `step` from one place to the next."""
    at = text.find(part)
    while at >= 0:
        yield at
        at = text.find(part, at + step)


def describe_lines(text: str, places: Iterable[int]) -> str:
    """Such as "lines 3, 17"."""
    first = list(islice(places, _NAMED_LINES + 1))
    numbers = dict.fromkeys(str(text.count("\n", 0, at) + 1) for at in first[:_NAMED_LINES])
    more = " and later" if len(first) > _NAMED_LINES else ""
    return f"{'lines' if len(numbers) > 1 else 'line'} {', '.join(numbers)}{more}"


def nearest_text(text: str, quoted: str) -> str:
    """Advice for a quotation that is not in `text`."""
    if not (span := _likeliest_span(text, quoted)):
        return "Nothing in the file is like it. Read the file again."
    start, end = span
    lines = text[text.rfind("\n", 0, start) + 1 :].split("\n", quoted.count("\n") * 2 + 2)
    lines = lines[: min(len(lines) - 1, text.count("\n", start, end) + 2) or 1]
    same_words = "".join(quoted.split()) in "".join("\n".join(lines)[: 1 << 20].split())
    # Of a long quotation, show the part where it first goes wrong.
    known = set(quoted.split("\n"))
    wrong = next((n for n, line in enumerate(lines) if n and line not in known), 0)
    skipped = max(min(wrong - 3, len(lines) - _SHOWN_LINES), 0)
    column = start - text.rfind("\n", 0, start) - 1
    first = text.count("\n", 0, start) + 1
    rows = [
        f"{first + n}\t{excerpt(lines[n], 0 if n else column)}"
        for n in range(skipped, min(len(lines), skipped + _SHOWN_LINES))
    ]
    remark = ", which differs only in whitespace" if same_words else ""
    return "\n".join([f"The nearest text{remark}:", *rows])


def _likeliest_span(text: str, quoted: str) -> tuple[int, int] | None:
    """Short pieces of the quotation vote for where it starts. Rare ones count for more."""
    pieces = list(islice(re.finditer(r"\w{1,5}|[^\w\s]{1,5}", quoted), 20_000))
    probes = pieces[:: len(pieces) // _PROBES + 1]
    votes: list[tuple[int, int, int]] = []
    weights = []
    for number, probe in enumerate(probes):
        hits = list(islice(occurrences(text, probe[0]), _HITS_PER_PROBE))
        weights.append(len(probe[0]) / (len(hits) or 1) ** 0.5)
        votes += ((at - probe.start(), number, at) for at in hits)
    votes.sort()
    slack = 16 + len(quoted) // 3
    voters: Counter[int] = Counter()
    best, score, left = (0.0, 0, 0), 0.0, 0
    for right, (start, number, _) in enumerate(votes):
        score += 0 if voters[number] else weights[number]
        voters[number] += 1
        while votes[left][0] < start - slack:
            leaving = votes[left][1]
            voters[leaving] -= 1
            score -= 0 if voters[leaving] else weights[leaving]
            left += 1
        if score > best[0] + 1e-9:
            best = (score, left, right + 1)
    winners = votes[best[1] : best[2]]
    if not winners:
        return None
    anchor = max(winners, key=lambda vote: weights[vote[1]])
    found = {number for _, number, _ in winners}
    if sum(len(probes[n][0]) for n in found) < 3 and len(quoted) > 3:
        return None
    # Count back in lines, since indentation is what most often differs.
    start = anchor[2]
    for _ in range(quoted.count("\n", 0, probes[anchor[1]].start())):
        start = max(text.rfind("\n", 0, start), 0)
    end = start
    for _ in range(quoted.count("\n")):
        end = text.find("\n", end) + 1 or end
    return start, end
