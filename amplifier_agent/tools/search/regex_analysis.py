"""Cheaper tests that every line which matches a regular expression also passes.

Only `re`'s own parser is sure to read a pattern as `re` does. It is private, though, so any
exception from it means "no such test", which costs nothing but speed.
"""

from __future__ import annotations

import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MIN_LENGTH = 2
_MAX_CHOICES = 50
_MAX_COUNT = 20  # Of a repetition that rg is asked to count.
_MAX_CHARACTER_COUNT = 1000  # The same, where one character is repeated.
_REPEATS = ("MAX_REPEAT", "MIN_REPEAT", "POSSESSIVE_REPEAT")
_ONE_CHARACTER = ("LITERAL", "NOT_LITERAL", "ANY", "IN")
_LINE_START, _LINE_END = r"^(?:\xef\xbb\xbf)?", r"\r?$"  # We do not see a BOM or a CR.
_NON_ASCII = r"\x80-\xff"
# To Python, these are further cases of ASCII letters.
_OTHER_CASES = {"i": "\u0130\u0131", "k": "\u212a", "s": "\u017f"}


def _internal(name: str, before_3_11: str) -> Any:
    return sys.modules[name if sys.version_info >= (3, 11) else before_3_11]  # `re` loads it.


def required_literals(regex: re.Pattern[str]) -> list[str]:
    """Texts of which a match contains at least one. Empty if none is selective enough."""
    try:
        items = _internal("re._parser", "sre_parse").parse(regex.pattern)
        return _of_sequence(items, bool(regex.flags & re.IGNORECASE))
    except Exception:
        return []


def ripgrep_pattern(regex: re.Pattern[str], multiline: bool) -> str:
    """A pattern on bytes that matches each line which `regex` does, and perhaps more; or ""."""
    source = "|".join(map(re.escape, required_literals(regex))) if multiline else regex.pattern
    try:
        pattern = _translate(_internal("re._parser", "sre_parse").parse(source), regex.flags)
    except Exception:
        return ""
    head, line_end, tail = pattern.partition(_LINE_END)  # No line starts after the CR that it took.
    return pattern and f"(?-u){head}{line_end}{tail.replace(_LINE_START, '')}"


def _of_sequence(items: Any, ignore_case: bool) -> list[str]:
    candidates, run = [], ""
    for operation, value in items:
        kind = operation.name
        if kind == "LITERAL" and chr(value).isprintable() and (value < 128 or not ignore_case):
            run += chr(value)
            continue
        candidates.append([run])
        run = ""
        if kind == "SUBPATTERN" and not value[1]:  # A group that adds no flags.
            candidates.append(_of_sequence(value[3], ignore_case))
        elif kind in _REPEATS and value[0]:
            candidates.append(_of_sequence(value[2], ignore_case))
        elif kind == "BRANCH":
            branches = [_of_sequence(branch, ignore_case) for branch in value[1]]
            if all(branches):
                candidates.append([text for branch in branches for text in branch])
    best = max([*candidates, [run]], key=_selectivity)
    return best if _selectivity(best) >= _MIN_LENGTH else []


def _selectivity(choices: list[str]) -> int:
    return min(map(len, choices)) if 0 < len(choices) <= _MAX_CHOICES else 0


def _translate(items: Any, flags: int) -> str:
    pieces = []
    for index, (operation, value) in enumerate(items):
        kind = operation.name
        if kind in _ONE_CHARACTER:
            pieces.append(_character(items[index : index + 1], flags))
        elif kind == "SUBPATTERN":
            pieces.append(_translate(value[3], (flags | value[1]) & ~value[2]))
        elif kind == "BRANCH":
            branches = [_translate(branch, flags) for branch in value[1]]
            pieces.append(f"(?:{'|'.join(branches)})" if all(branches) else _optional(branches))
        elif kind in _REPEATS:
            pieces.append(_repetition(value[2], value[0], value[1], flags))
        elif kind == "AT":
            pieces.append(_anchor(value.name, items[max(index - 1, 0) : index + 2], flags))
        elif kind not in ("ASSERT", "ASSERT_NOT"):  # A backreference, for example.
            pieces.append(".*")
    return "".join(pieces)


def _repetition(items: Any, least: int, most: int, flags: int) -> str:
    body = _translate(items, flags)
    if most <= _MAX_COUNT:
        return body and f"(?:{body}){{{least},{most}}}"
    if len(items) == 1 and items[0][0].name in _ONE_CHARACTER:
        # With no upper bound, bytes can be counted for characters, which is cheap for rg.
        body = _character(items, flags, wide="")
        return body and f"(?:{body}){{{min(least, _MAX_CHARACTER_COUNT)},}}"
    return body and f"(?:{body}){{{min(least, _MAX_COUNT)},}}"


def _optional(branches: list[str]) -> str:
    return f"(?:{'|'.join(filter(None, branches))})?" if any(branches) else ""


def _anchor(name: str, neighbors: Any, flags: int) -> str:
    if name.startswith("AT_BEGINNING"):
        return _LINE_START
    if name.startswith("AT_END"):
        return _LINE_END
    # Beside an ASCII letter, a word boundary in Unicode is one in ASCII too.
    letters = (chr(value) for operation, value in neighbors if operation.name == "LITERAL")
    unsure = _OTHER_CASES if flags & re.IGNORECASE else ()
    is_sure = any(c.isascii() and c.isalnum() and c.lower() not in unsure for c in letters)
    return r"\b" if name == "AT_BOUNDARY" and is_sure else ""


def _character(item: Any, flags: int, wide: str = "{1,4}") -> str:
    """Exact for ASCII. Beyond it, most classes are widened to any character."""
    ((operation, value),) = item
    ignore_case = flags & re.IGNORECASE
    if operation.name == "LITERAL" and not ignore_case and chr(value) != "\n":
        return _escaped(chr(value))
    matches = _internal("re._compiler", "sre_compile").compile(item, flags).match
    members = "".join(c for c in map(chr, range(128)) if c != "\n" and matches(c))
    if operation.name == "LITERAL" and value > 127 and not members:
        cases = chr(value).lower() + chr(value).upper()
        if cases == chr(value) * 2:
            return _escaped(chr(value))
        if len(cases) == 2:  # rg adds the rarer cases, such as a final sigma.
            return f"(?iu)[{_code_points(chr(value) + cases)}](?-iu)"
    choices = [f"[{_escaped(members)}]"] if members else []
    parts = value if operation.name == "IN" else item
    if all(
        kind.name in ("LITERAL", "RANGE") and (part if kind.name == "LITERAL" else part[1]) < 128
        for kind, part in parts
    ):
        if others := "".join(_OTHER_CASES.get(c, "") for c in members if ignore_case):
            # As one class and in no group, so that rg still finds the literal text in the pattern.
            return f"(?u)[{_code_points(members + others)}](?-u)"
    else:
        choices.append(f"[{_NON_ASCII}]{wide}")
    # A needless group would keep rg from finding the literal text in the pattern.
    return f"(?:{'|'.join(choices)})" if len(choices) > 1 else "".join(choices)


def _code_points(text: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)


def _escaped(text: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in text.encode(errors="surrogateescape"))
