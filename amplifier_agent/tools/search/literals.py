"""Plain text that every match of a regular expression holds, to rule files out quickly."""

import sys
from importlib import import_module
from typing import Any

_MIN_LENGTH = 2
_MAX_CHOICES = 50


def required_literals(pattern: str, ignore_case: bool) -> list[str]:
    """Texts of which a matching line has at least one. Empty if there are none worth a look."""
    try:
        # Only `re`'s own parser is sure to read a pattern as `re` does. It is private, though,
        # and a Python that changes it must cost no more than speed.
        parser = import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
        return _of_sequence(parser.parse(pattern), ignore_case)
    except Exception:
        return []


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
        elif kind in ("MAX_REPEAT", "MIN_REPEAT") and value[0]:
            candidates.append(_of_sequence(value[2], ignore_case))
        elif kind == "BRANCH":
            branches = [_of_sequence(branch, ignore_case) for branch in value[1]]
            if all(branches):
                candidates.append([text for branch in branches for text in branch])
    best = max([*candidates, [run]], key=_selectivity)
    return best if _selectivity(best) >= _MIN_LENGTH else []


def _selectivity(choices: list[str]) -> int:
    return min(map(len, choices)) if 0 < len(choices) <= _MAX_CHOICES else 0
