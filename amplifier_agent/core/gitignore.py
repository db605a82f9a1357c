"""What .gitignore files exclude."""

import os
import re
import stat
from itertools import groupby

from amplifier_agent.core.wildcards import translate

MAX_IGNORE_BYTES = 1 << 20


class _Patterns:
    """Tells whether any of its patterns matches. Most are a name or an ending, which are quick."""

    def __init__(self, patterns: list[str]) -> None:
        self._names: set[str] = set()
        endings, of_names, of_paths = [], [], []
        for pattern in patterns:
            if "/" in pattern:
                of_paths.append(translate(pattern.removeprefix("/")))
            elif re.search(r"[*?[\\]", pattern.removeprefix("*")):
                of_names.append(translate(pattern))
            elif pattern.startswith("*"):
                endings.append(pattern[1:])
            else:
                self._names.add(pattern)
        self._endings = tuple(endings)
        self._of_names = re.compile("|".join(of_names)) if of_names else None
        self._of_paths = re.compile("|".join(of_paths)) if of_paths else None

    def match(self, path: str, name: str) -> object:
        return (
            name in self._names
            or name.endswith(self._endings)
            or (self._of_names and self._of_names.fullmatch(name))
            or (self._of_paths and self._of_paths.fullmatch(path))
        )


class Rules:
    """One file of patterns, for what lies in `folder`, which ends with a slash."""

    def __init__(self, text: str, folder: str) -> None:
        self._skip = len(folder)
        lines = (_trimmed(line) for line in text.removeprefix("\ufeff").split("\n"))
        rules = [line for line in lines if line and not line.startswith("#")]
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
            if for_all.match(path, name) or (is_folder and for_folders.match(path, name)):
                return verdict
        return None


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
