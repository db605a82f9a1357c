"""The files of a folder that a search looks at, in the order of their names."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import attrgetter

from amplifier_agent.core.gitignore import Rules, is_ignored, rules_in

WalkedFile = tuple[str, list[Rules]]  # An absolute path, and the rules of its folder.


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
        self.saw_special_gitignore = False  # One that is not a regular file.
        self.unreadable: list[str] = []

    def files(self, depth: int | None = None, links: bool = False) -> Iterator[WalkedFile]:
        """The files outside ignored folders. `includes` has yet to check each one."""
        if self.only_file:
            yield self.folder + self.only_file, []
            return
        stack = [self._enter(self.folder, self._rules_from_above())]
        while stack:
            entries, rules = stack[-1]
            for entry in entries:
                if entry.is_file(follow_symlinks=False) or (links and entry.is_symlink()):
                    yield entry.path, rules
                elif (
                    entry.is_dir(follow_symlinks=False)
                    and (depth is None or len(stack) <= depth)
                    and self.includes((entry.path, rules), is_folder=True)
                ):
                    stack.append(self._enter(f"{entry.path}/", rules))
                    break
            else:
                stack.pop()

    def includes(self, file: WalkedFile, is_folder: bool = False) -> bool:
        """Separate from `files`, since most files can be ruled out more cheaply."""
        path, rules = file
        if any(regex.fullmatch(path) for regex in self._unsearchable):
            return False
        name = path.rpartition("/")[2]
        return bool(self.only_file) or not (
            name == ".git" or is_ignored(rules, path, name, is_folder)
        )

    def name(self, path: str) -> str:
        """Relative to `folder`."""
        return path[len(self.folder) :]

    def _enter(
        self, folder: str, rules: list[Rules]
    ) -> "tuple[Iterator[os.DirEntry[str]], list[Rules]]":
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=attrgetter("name"))
        except OSError:
            self.unreadable.append(folder.removeprefix(self._cwd) or ".")
            entries = []
        names = {entry.name for entry in entries}
        if ".git" in names or ".gitignore" in names:
            rules = self._rules_in(folder, rules, ".git" in names)
        return iter(entries), rules

    def _rules_in(self, folder: str, outer: list[Rules], is_repository: bool) -> list[Rules]:
        with suppress(OSError):
            is_regular = stat.S_ISREG(os.lstat(f"{folder}.gitignore").st_mode)
            self.saw_gitignore |= is_regular
            self.saw_special_gitignore |= not is_regular
        return rules_in(folder, outer, is_repository)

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
            rules = self._rules_in(chain[n], rules, n in tops)
            if is_ignored(rules, chain[n + 1][:-1], names[n + 1], True):
                rules = []  # An ignored folder that is named explicitly is searched.
        return rules
