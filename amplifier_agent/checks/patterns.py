"""Translating a JSON Schema's pattern, which is an ECMAScript regular expression, for `re`."""

import re
import sys
import unicodedata
from functools import cache
from itertools import groupby

Ranges = list[tuple[int, int]]  # Of code points, inclusive and in order.

_TOKEN = re.compile(
    r"""\\[pP]\{[^}]*\} | \\u\{[0-9A-Fa-f]+\} | \\c[A-Za-z] | \\k<\w+>
      | \\u[dD][89abAB][0-9A-Fa-f]{2}\\u[dD][c-fC-F][0-9A-Fa-f]{2}
      | \\u[0-9A-Fa-f]{4} | \\x[0-9A-Fa-f]{2} | \\. | .""",
    re.VERBOSE | re.DOTALL,
)
_SET = re.compile(r"\[(\^?)((?:[^]\\]|\\.)*)\]", re.DOTALL)
_SPACES = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"
_CLASSES: dict[str, Ranges] = {
    "d": [(0x30, 0x39)],
    "w": [(0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)],
    "s": sorted([(0x2000, 0x200A), *((ord(space), ord(space)) for space in _SPACES)]),
}
_CATEGORY_NAMES = {
    "Letter": "L",
    "Lowercase_Letter": "Ll",
    "Uppercase_Letter": "Lu",
    "Mark": "M",
    "Number": "N",
    "Decimal_Number": "Nd",
    "digit": "Nd",
    "Punctuation": "P",
    "Symbol": "S",
    "Separator": "Z",
}
_OUTSIDE_SETS = {"$": r"\Z", ".": r"[^\n\r\u2028\u2029]", r"\b": r"(?a:\b)", r"\B": r"(?a:\B)"}


def to_python_pattern(pattern: str) -> str:
    """Raises `ValueError` if it is invalid, or has no equivalent."""
    parts, at = [], 0
    while at < len(pattern):
        if found := _SET.match(pattern, at):
            parts.append(_translate_set(found[2], is_negated=bool(found[1])))
        elif found := re.compile(r"\(\?<(?![=!])").match(pattern, at):
            parts.append("(?P<")
        elif found := _TOKEN.match(pattern, at):
            members = _members(token := found[0])
            parts.append(f"[{members}]" if members else _OUTSIDE_SETS.get(token) or _literal(token))
        at = found.end() if found else len(pattern)
    try:
        return re.compile("".join(parts)).pattern
    except re.error as error:
        raise ValueError(error.msg) from None


def _translate_set(body: str, is_negated: bool) -> str:
    if not body:
        return "(?s:.)" if is_negated else "(?!)"
    tokens, parts = _TOKEN.findall(body), []
    for index, token in enumerate(tokens):
        if token == "-":  # Beside a class, as in [\w-.], it is no range.
            neighbours = tokens[max(index - 1, 0) : index + 2]
            parts.append(r"\-" if any(map(_members, neighbours)) else "-")
        else:
            parts.append(
                _members(token) or (_escaped(ord(token)) if len(token) == 1 else _literal(token))
            )
    return f"[{'^' if is_negated else ''}{''.join(parts)}]"


def _literal(token: str) -> str:
    if token.startswith(r"\u{"):
        return _escaped(int(token[3:-1], 16))
    if token.startswith(r"\u") and len(token) == 12:  # A surrogate pair.
        return _escaped(ord(bytes.fromhex(token.replace(r"\u", "")).decode("utf-16-be")))
    if token.startswith(r"\c") and len(token) == 3:
        return _escaped(ord(token[2]) % 32)
    if token.startswith(r"\k<"):
        return f"(?P={token[3:-1]})"
    return _escaped(ord("$")) if token == r"\$" else token  # The validator rewrites any $.


def _members(token: str) -> str:
    """For a class such as `\\w` or `\\p{L}`, its ranges as they are written inside a set."""
    if token[:3] in (r"\p{", r"\P{"):
        ranges = _property(token[3:-1])
    elif len(token) == 2 and token[1].lower() in _CLASSES:
        ranges = _CLASSES[token[1].lower()]
    else:
        return ""
    if token[1].isupper():
        starts, ends = [0, *(end + 1 for _, end in ranges)], [start - 1 for start, _ in ranges]
        gaps = zip(starts, [*ends, sys.maxunicode], strict=True)
        ranges = [(start, end) for start, end in gaps if start <= end]
    return "".join(f"{_escaped(start)}-{_escaped(end)}" for start, end in ranges)


def _property(name: str) -> Ranges:
    category = name.removeprefix("General_Category=").removeprefix("gc=")
    category = _CATEGORY_NAMES.get(category, category)
    if name == "ASCII":
        return [(0, 0x7F)]
    if ranges := [(start, end) for own, start, end in _categories() if category in (own, own[0])]:
        return ranges
    raise ValueError(f"\\p{{{name}}} is not supported; use a general category, such as \\p{{L}}")


@cache
def _categories() -> list[tuple[str, int, int]]:
    runs, start = [], 0
    for category, run in groupby(map(unicodedata.category, map(chr, range(sys.maxunicode + 1)))):
        length = len(list(run))
        runs.append((category, start, start + length - 1))
        start += length
    return runs


def _escaped(code: int) -> str:
    return f"\\U{code:08x}"
