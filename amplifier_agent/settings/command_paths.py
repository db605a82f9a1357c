"""The files that a command's arguments may name, after `cd`, braces and wildcards."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from amplifier_agent.settings.rules import Folders
from amplifier_agent.settings.shell import Word

MAX_PATHS = 20_000
MAX_FOLDERS = 200
MAX_BRACE_FORMS = 200

_BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}")
_FOLDER_VARIABLE = re.compile(r"\$(PWD|HOME)\b|\$\{(PWD|HOME)\}|~(?=/|$)")


class TooManyPaths(Exception):
    pass


def possible_paths(words: Sequence[Word], entered: Sequence[Word], folders: Folders) -> list[str]:
    """Absolute paths on this machine. Any `cd` may fail or be undone, so every folder counts."""
    if not words:
        return []
    starts, latest = {folders.cwd}, [folders.cwd]
    for target in entered:
        # A folder that the command has yet to create counts only as the latest one.
        latest = _expand_all([target], {folders.cwd, *latest[-2:]}, folders.home)
        starts.update(latest, filter(os.path.isdir, _expand_all([target], starts, folders.home)))
        if len(starts) > MAX_FOLDERS:
            raise TooManyPaths
    return _expand_all(words, starts, folders.home)


def _expand_all(words: Sequence[Word], starts: set[str], home: str) -> list[str]:
    paths = (path for word in words for start in starts for path in _expand(word, start, home))
    if len(found := list(islice(paths, MAX_PATHS + 1))) > MAX_PATHS:
        raise TooManyPaths
    return sorted(set(map(os.path.normpath, found)), key=len)


def _expand(word: Word, start: str, home: str) -> Iterator[str]:
    for text in _without_braces(word.text) if word.has_expansion else [word.text]:
        folder, rest = start, text.replace("\0", "")
        if found := _FOLDER_VARIABLE.match(rest):
            folder, rest = start if "PWD" in found[0] else home, rest[found.end() :].lstrip("/")
        yield os.path.join(folder, rest)
        if word.has_wildcard:
            yield from glob.iglob(os.path.join(glob.escape(folder), rest.replace("[^", "[!")))


def _without_braces(text: str) -> Iterator[str]:
    pending = [text]
    for _ in range(MAX_BRACE_FORMS):
        if found := _BRACES.search(text := pending.pop()):
            choices = found[1].split(",")[: MAX_BRACE_FORMS + 1]
            pending += (text[: found.start()] + one + text[found.end() :] for one in choices)
        else:
            yield text
        if not pending:
            return
    raise TooManyPaths
