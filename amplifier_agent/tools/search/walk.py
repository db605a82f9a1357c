"""The files of a folder that a search looks at, in the order of their names."""

import os
from collections.abc import Iterator
from operator import attrgetter

from amplifier_agent.core.gitignore import Rules, is_ignored, rules_in


class FileWalker:
    """Never follows a link, so it never leaves `root`."""

    def __init__(self, root: str, cwd: str) -> None:
        self.only_file = "" if os.path.isdir(root) else os.path.basename(root)
        self.folder = os.path.join(os.path.dirname(root) if self.only_file else root, "")
        self._cwd = os.path.join(cwd, "")
        self.prefix = self.folder.removeprefix(self._cwd)  # Goes before a name that is shown.
        self.ignored = 0
        self.unreadable: list[str] = []

    def files(self, depth: int | None = None, links: bool = False) -> Iterator[str]:
        """Paths relative to `folder`."""
        if self.only_file:
            yield self.only_file
            return
        skip = len(self.folder)
        stack = [self._enter(self.folder, self._rules_from_above())]
        while stack:
            entries, rules = stack[-1]
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                if entry.name == ".git":
                    continue
                if rules and is_ignored(rules, entry.path, entry.name, is_folder):
                    self.ignored += 1
                elif is_folder:
                    if depth is None or len(stack) <= depth:
                        stack.append(self._enter(f"{entry.path}/", rules))
                        break
                elif entry.is_file(follow_symlinks=False) or (links and entry.is_symlink()):
                    yield entry.path[skip:]
            else:
                stack.pop()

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
            rules = rules_in(folder, rules, ".git" in names)
        return iter(entries), rules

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
            rules = rules_in(chain[n], rules, n in tops)
            if is_ignored(rules, chain[n + 1][:-1], names[n + 1], True):
                rules = []  # An ignored folder that is named explicitly is searched.
        return rules
