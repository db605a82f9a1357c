"""The files of a folder that a search looks at, in the order of their names."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from amplifier_agent.core.gitignore import Rules, ignored_names, is_ignored, rules_in

# Picks from the names in a folder, whose path is relative to the searched one.
Selector = Callable[[str, list[str]], Iterable[str]]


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
        self._cwd = os.path.join(cwd, "")
        self.prefix = self.folder.removeprefix(self._cwd)  # Goes before a name that is shown.
        self.saw_gitignore = False
        self.unreadable: list[str] = []

    def folders(
        self,
        select: Selector | None = None,
        depth: int | None = None,
        links: bool = False,
    ) -> Iterator[Folder]:
        """Every folder that is not ignored, by name, each before its subfolders."""
        if self.only_file:
            yield Folder(self.folder, [self.only_file])
            return
        stack = [(self.folder, self._rules_from_above(), 0)]
        while stack:
            path, rules, level = stack.pop()
            files, subfolders, others = self._list(path, links)
            is_repository = ".git" in subfolders or ".git" in files or ".git" in others
            if is_repository or ".gitignore" in files:
                self.saw_gitignore |= ".gitignore" in files
                rules = rules_in(path, rules, is_repository)
            skipped = self._skipped(path, files, subfolders, rules)
            if subfolders and level != depth:
                entered = sorted(set(subfolders) - skipped, reverse=True)
                stack += [(f"{path}{name}/", rules, level + 1) for name in entered]
            if select and len(selected := list(select(self.name(path), files))) < len(files):
                skipped |= set(files).difference(selected)
            if left_out := skipped.intersection(files):
                files = [name for name in files if name not in left_out]
            yield Folder(path, files, left_out)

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
            self.unreadable.append(folder.removeprefix(self._cwd) or ".")
        return files, subfolders, others

    def _skipped(
        self, folder: str, files: list[str], subfolders: list[str], rules: list[Rules]
    ) -> set[str]:
        skipped = {".git"}
        if rules:
            skipped |= ignored_names(rules, folder, files, subfolders)
        for regex in self._unsearchable:
            skipped.update(name for name in files + subfolders if regex.fullmatch(folder + name))
        return skipped

    def _rules_from_above(self) -> list[Rules]:
        """From the top of the repository down or, without one, from the working directory."""
        names = self.folder.split("/")[:-1]
        chain = ["/".join(names[: n + 1]) + "/" for n in range(len(names))]
        tops = [n for n, folder in enumerate(chain) if os.path.lexists(f"{folder}.git")]
        if not tops and self._cwd not in chain:
            return []
        top = tops[-1] if tops else chain.index(self._cwd)
        rules: list[Rules] = []
        for n in range(top, len(chain) - 1):
            self.saw_gitignore |= os.path.isfile(f"{chain[n]}.gitignore")
            rules = rules_in(chain[n], rules, n in tops)
            if is_ignored(rules, chain[n + 1][:-1], names[n + 1], True):
                rules = []  # An ignored folder that is named explicitly is searched.
        return rules
