"""What .gitignore files exclude."""

import os
import re
import stat
from itertools import chain, groupby

from amplifier_agent.core.wildcards import translate

MAX_IGNORE_BYTES = 1 << 20
_SPECIAL = frozenset("*?[\\")


class _Patterns:
    """Tells whether any of its patterns matches. A name, a path or an ending is quick."""

    def __init__(self, patterns: list[str]) -> None:
        self._names: set[str] = set()
        self._paths: set[str] = set()
        self._of_names: list[str] = []
        self._of_paths: list[str] = []
        endings = []
        for pattern in patterns:
            if "/" in pattern and _SPECIAL.isdisjoint(pattern):
                self._paths.add(pattern.removeprefix("/"))
            elif "/" in pattern:
                self._of_paths.append(pattern.removeprefix("/"))
            elif not _SPECIAL.isdisjoint(pattern.removeprefix("*")):
                self._of_names.append(pattern)
            elif pattern.startswith("*"):
                endings.append(pattern[1:])
            else:
                self._names.add(pattern)
        self._endings = tuple(endings)
        # Slow to compile. `cached_property` has a lock before 3.12, and a search runs in a fork.
        self._regexes: list[re.Pattern[str] | None] = []

    def match(self, path: str, name: str) -> object:
        if name in self._names or path in self._paths or name.endswith(self._endings):
            return True
        if not self._regexes:
            sources = ("|".join(map(translate, some)) for some in (self._of_names, self._of_paths))
            self._regexes = [re.compile(source) if source else None for source in sources]
        of_names, of_paths = self._regexes
        return (of_names and of_names.fullmatch(name)) or (of_paths and of_paths.fullmatch(path))


class Rules:
    """One file of patterns, for what lies in `folder`, which ends with a slash."""

    def __init__(self, text: str, folder: str) -> None:
        self._skip = len(folder)
        lines = (_trimmed(line) for line in text.removeprefix("\ufeff").split("\n"))
        rules = [line for line in lines if line and not line.startswith("#")]
        excluding = [rule.rstrip("/") for rule in rules if not rule.startswith("!")]
        self.quick_filter = _QuickFilter(excluding, self._skip)
        # The last rule that matches decides, so neighbours with one verdict are tried as one.
        self._runs = []
        for keeps, run in groupby(reversed(rules), lambda rule: rule.startswith("!")):
            patterns = [rule[keeps:] for rule in run]
            for_files = _Patterns([one for one in patterns if not one.endswith("/")])
            for_folders = _Patterns([one[:-1] for one in patterns if one.endswith("/")])
            self._runs.append((not keeps, for_files, for_folders))

    def excludes(self, path: str, name: str, is_folder: bool) -> bool | None:
        """None where no rule speaks of it."""
        path = path[self._skip :]
        for verdict, for_all, for_folders in self._runs:
            if (is_folder and for_folders.match(path, name)) or for_all.match(path, name):
                return verdict
        return None


class _QuickFilter:
    """Picks from a folder's names the few that patterns may match, by the plain text in them."""

    def __init__(self, patterns: list[str], skip: int) -> None:
        self._skip = skip
        self._names: set[str] = set()
        self._extensions: set[str] = set()
        self._fragments: set[str] = set()  # Of a path that has a slash at each end.
        for pattern in chain.from_iterable(map(_with_stars_only, patterns)):
            names = pattern.split("/")
            stem, _, extension = names[-1].rpartition(".")
            if "*" not in names[-1]:
                self._names.add(names[-1])
            elif stem == "*" and "*" not in extension:
                self._extensions.add(extension)
            else:
                pieces = (piece for name in names if name for piece in f"/{name}/".split("*"))
                self._fragments.add(max(pieces, key=len))

    def pick(self, folder: str, names: list[str]) -> list[str]:
        whole, extensions = self._names, self._extensions
        picked = [name for name in names if name in whole or name.rpartition(".")[2] in extensions]
        start = folder[self._skip - 1 :]
        text = f"{start}{'/'.join(names)}/"
        for fragment in self._fragments:
            if fragment in text:
                picked += [name for name in names if fragment in f"{start}{name}/"]
        return picked


def _with_stars_only(pattern: str) -> list[str]:
    """The pattern with stars for other wildcards, and for all that follows an unusual set."""
    if _SPECIAL.isdisjoint(pattern.replace("*", "")):
        return [pattern]
    choices = [pattern]
    # A small set is expanded, or all that is left of `*.py[co]` would be ".py".
    if small_set := re.fullmatch(r"([^[\\]*)\[(\w{1,8})](.*)", pattern):
        choices = [small_set[1] + member + small_set[3] for member in small_set[2]]
    return [re.sub(r"\?|\\.?|\[.*", "*", choice) for choice in choices]


def _trimmed(line: str) -> str:
    line = line.removesuffix("\r")
    bare = line.rstrip(" ")
    escaped = (len(bare) - len(bare.rstrip("\\"))) % 2
    return line[: len(bare) + escaped]


def is_ignored(rules: list[Rules], path: str, name: str, is_folder: bool) -> bool:
    for file in rules:
        if (verdict := file.excludes(path, name, is_folder)) is not None:
            return verdict
    return False


def ignored_names(
    rules: list[Rules], folder: str, files: list[str], folders: list[str]
) -> set[str]:
    """`is_ignored` for all that is in one folder, and much quicker."""
    names = files + folders
    picked: set[str] = set()
    for file in rules:
        picked.update(file.quick_filter.pick(folder, names))
    if not picked:
        return picked
    subfolders = picked.intersection(folders)
    return {name for name in picked if is_ignored(rules, folder + name, name, name in subfolders)}


def rules_in(folder: str, outer: list[Rules], is_repository: bool) -> list[Rules]:
    """The rules that hold in `folder`, the strongest first."""
    if is_repository:
        outer = [Rules(text, folder)] if (text := _read(_exclude_file(folder))) else []
    return [Rules(text, folder), *outer] if (text := _read(f"{folder}.gitignore")) else outer


def _exclude_file(folder: str) -> str:
    git = f"{folder}.git"
    if pointer := _read(git):  # A worktree or a submodule.
        git = os.path.join(folder, pointer.removeprefix("gitdir:").strip())
        git = os.path.join(git, _read(f"{git}/commondir").strip())
    return f"{git}/info/exclude"


def _read(path: str) -> str:
    """Like git, this follows no link."""
    try:
        found = os.lstat(path)
        if not stat.S_ISREG(found.st_mode) or found.st_size > MAX_IGNORE_BYTES:
            return ""
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except (OSError, ValueError):
        return ""
