"""Git's wildcards as regular expressions that never backtrack far."""

import re
from itertools import count

MAX_ALTERNATIVES = 256

POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t-\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
_NOTHING = "(?!)"
_group_numbers = count()


class TooManyAlternatives(ValueError):
    """A glob's braces expand to more patterns than the limit."""


def translate(pattern: str, literal_too: bool = False) -> str:
    """For `fullmatch` on a relative path. With `literal_too`, `[id]` also matches "[id]"."""
    stretches = [""]  # What lies between one `**/` and the next.
    *folders, name = _components(pattern)
    for folder in folders:
        if _is_globstar(folder):
            stretches.append("")
        else:
            stretches[-1] += _name(folder, literal_too) + "/"
    if _is_globstar(name):
        stretches.append("[^/]+")
    else:
        stretches[-1] += _name(name, literal_too)
    return _joined(stretches, "(?:[^/]+/)*")


def _components(pattern: str) -> list[list[tuple[str, str]]]:
    """For each name in the path, its wildcards and characters: as written, and translated."""
    components: list[list[tuple[str, str]]] = [[]]
    at = 0
    while at < len(pattern):
        start, character = at, pattern[at]
        at += 1 + (character == "\\")
        if character == "[":
            regex, at = _bracket(pattern, at)
        elif character == "\\":
            regex = re.escape(pattern[at - 1 : at]) or _NOTHING
        else:
            regex = {"*": "*", "?": "[^/]"}.get(character) or re.escape(character)
        if regex == "/":
            components.append([])
        else:
            components[-1].append((pattern[start:at], regex))
    return components


def _is_globstar(tokens: list[tuple[str, str]]) -> bool:
    return len(tokens) > 1 and all(regex == "*" for _, regex in tokens)


def _name(tokens: list[tuple[str, str]], literal_too: bool) -> str:
    stretches = [""]
    for _, regex in tokens:
        if regex == "*":
            stretches.append("")
        else:
            stretches[-1] += regex
    written = "".join(text for text, _ in tokens)
    regex = _joined(stretches, "[^/]*")
    return f"(?:{regex}|{re.escape(written)})" if literal_too and "[" in written else regex


def _joined(stretches: list[str], gap: str) -> str:
    """The earliest place for a middle stretch is always the best, so no other is tried."""
    regex = stretches[0]
    for stretch in filter(None, stretches[1:-1]):
        group = f"g{next(_group_numbers)}"
        regex += f"(?=(?P<{group}>{gap}?{stretch}))(?P={group})"  # An atomic group, for 3.10.
    return regex + gap + stretches[-1] if len(stretches) > 1 else regex


def _bracket(pattern: str, at: int) -> tuple[str, int]:
    """The set whose `[` is just before `at`, and where it ends. A broken one matches nothing."""
    negated = pattern[at : at + 1] in ("!", "^")
    first = at = at + negated
    members, low = "", ""
    while at < len(pattern):
        if pattern[at] == "]" and at > first:
            return f"(?!/)[{'^' * negated}{members}]", at + 1
        if named := re.compile(r"\[:([^]]{0,20}):]").match(pattern, at):
            if named[1] not in POSIX_CLASSES:
                break
            members, low, at = members + POSIX_CLASSES[named[1]], "", named.end()
            continue
        is_range = bool(low) and pattern[at] == "-" and pattern[at + 1 : at + 2] != "]"
        at += is_range
        at += pattern[at : at + 1] == "\\"
        character = pattern[at : at + 1]
        if not is_range:
            members += re.escape(character)
        elif low <= character:
            members += f"-{re.escape(character)}"
        low, at = "" if is_range else character, at + 1
    return _NOTHING, len(pattern)


class Glob:
    """A pattern of a model's, which may also have `{a,b}`."""

    def __init__(self, pattern: str, names_anywhere: bool = False) -> None:
        choices = [choice.removeprefix("./") for choice in _expand(pattern)]
        if names_anywhere:
            choices = [choice if "/" in choice else f"**/{choice}" for choice in choices]
        self.matches = re.compile("|".join(translate(one, True) for one in choices)).fullmatch
        # How many folders down a match can lie, and what it can start with.
        self._depth = None if "**" in "/".join(choices) else max(c.count("/") for c in choices)
        self._starts = {re.split(r"[*?[\\]", choice)[0] for choice in choices}

    def may_match_in(self, folder: str) -> bool:
        """False if nothing below `folder`, which ends with a slash, can match."""
        if self._depth is not None and folder.count("/") > self._depth:
            return False
        return any(folder.startswith(start) or start.startswith(folder) for start in self._starts)


def _expand(pattern: str) -> list[str]:
    done: list[str] = []
    waiting = [pattern]
    while waiting:
        choice = waiting.pop()
        if braces := re.search(r"(?<!\\)\{([^{},]*,[^{}]*)\}", choice):
            before, after = choice[: braces.start()], choice[braces.end() :]
            waiting += (before + option + after for option in braces[1].split(","))
        else:
            done.append(choice)
        if len(done) + len(waiting) > MAX_ALTERNATIVES:
            raise TooManyAlternatives(
                f"The braces give over {MAX_ALTERNATIVES} patterns. Use fewer."
            )
    return list(dict.fromkeys(done))
