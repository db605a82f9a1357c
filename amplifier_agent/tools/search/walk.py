"""The files of a folder that a search looks at, in the order of their names."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence

from amplifier_agent.core.gitignore import Rules, ignored_names, is_ignored, rules_in


class Selection(ABC):
    """Narrows a walk. A `folder` is relative to the searched one, and ends with a slash."""

    @abstractmethod
    def names(self, folder: str, names: Iterable[str]) -> Iterable[str]:
        """The wanted ones of a folder's files."""

    @abstractmethod
    def enters(self, folder: str) -> bool:
        """Whether a wanted file may lie anywhere below."""


class Folder:
    """The files to search in one folder, but not in its subfolders."""

    def __init__(self, path: str, names: list[str], left_out: Collection[str] = ()) -> None:
        self.path = path  # Absolute, and ends with a slash.
        self.names = names  # In no order.
        self.left_out = left_out  # Its other files.


def sorted_paths(folders: Iterable[Folder]) -> Iterator[str]:
    """The files of folders that come in the walk's order, merged by name with the subfolders."""
    # With NUL for a slash, paths sort name by name.
    waiting: list[str] = []  # The next one is last.
    for folder in folders:
        start = folder.path.replace("/", "\0")
        while waiting and waiting[-1] < start:
            yield waiting.pop().replace("\0", "/")
        waiting += [start + name for name in sorted(folder.names, reverse=True)]
    yield from (path.replace("\0", "/") for path in reversed(waiting))


class FileWalker:
    """Never follows a link, so it never leaves `root`."""

    def __init__(self, root: str, cwd: str, unsearchable: Sequence[str] = ()) -> None:
        # If a pattern matches the root, the user has approved a search of it.
        regexes = map(re.compile, unsearchable)
        self._unsearchable = [regex for regex in regexes if not regex.fullmatch(root)]
        self.only_file = "" if os.path.isdir(root) else os.path.basename(root)
        self.folder = os.path.join(os.path.dirname(root) if self.only_file else root, "")
        self.cwd = os.path.join(cwd, "")
        self.prefix = self.folder.removeprefix(self.cwd)  # Goes before a name that is shown.
        self.found_files = self.skipped_ignored = self.skipped_unsearchable = False
        self.unreadable: list[str] = []

    def folders(self, selections: Sequence[Selection], links: bool = False) -> Iterator[Folder]:
        """Every folder that is not ignored, by name, each before its subfolders."""
        if self.only_file:
            yield Folder(self.folder, [self.only_file])
            return
        stack = [(self.folder, self._rules_from_above())]
        while stack:
            path, rules = stack.pop()
            files, subfolders, others = self._list(path, links)
            is_repository = ".git" in subfolders or ".git" in files or ".git" in others
            if is_repository or ".gitignore" in files:
                rules = rules_in(path, rules, is_repository)
            skipped = self._skipped(path, files, subfolders, rules)
            wanted = files if skipped.isdisjoint(files) else list(set(files) - skipped)
            entered = set(subfolders) - skipped
            for selection in selections:
                folder = self.name(path)
                wanted = list(selection.names(folder, wanted))
                entered = {name for name in entered if selection.enters(f"{folder}{name}/")}
            if entered:
                stack += [(f"{path}{name}/", rules) for name in sorted(entered, reverse=True)]
            self.found_files |= bool(wanted)
            yield Folder(path, wanted, set(files) - set(wanted) if len(wanted) < len(files) else ())

    def name(self, path: str) -> str:
        """Relative to `folder`."""
        return path[len(self.folder) :]

    def _list(self, folder: str, links: bool) -> tuple[list[str], list[str], list[str]]:
        """Files, subfolders, and the rest."""
        files, subfolders, others = [], [], []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_file(follow_symlinks=False) or (links and entry.is_symlink()):
                        files.append(entry.name)
                    elif entry.is_dir(follow_symlinks=False):
                        subfolders.append(entry.name)
                    else:
                        others.append(entry.name)
        except OSError:
            self.unreadable.append(folder.removeprefix(self.cwd) or ".")
        return files, subfolders, others

    def _skipped(
        self, folder: str, files: list[str], subfolders: list[str], rules: list[Rules]
    ) -> set[str]:
        skipped = {".git"}
        if rules and (ignored := ignored_names(rules, folder, files, subfolders) - skipped):
            self.skipped_ignored = True
            skipped |= ignored
        for regex in self._unsearchable:
            if denied := {name for name in files + subfolders if regex.fullmatch(folder + name)}:
                self.skipped_unsearchable = True
                skipped |= denied
        return skipped

    def _rules_from_above(self) -> list[Rules]:
        """From the top of the repository down or, without one, from the working directory."""
        names = self.folder.split("/")[:-1]
        chain = ["/".join(names[: n + 1]) + "/" for n in range(len(names))]
        tops = [n for n, folder in enumerate(chain) if os.path.lexists(f"{folder}.git")]
        if not tops and self.cwd not in chain:
            return []
        top = tops[-1] if tops else chain.index(self.cwd)
        rules: list[Rules] = []
        for n in range(top, len(chain) - 1):
            rules = rules_in(chain[n], rules, n in tops)
            if is_ignored(rules, chain[n + 1][:-1], names[n + 1], True):
                rules = []  # An ignored folder that is named explicitly is searched.
        return rules
