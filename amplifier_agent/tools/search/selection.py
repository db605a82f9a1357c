"""Which files a glob or a type selects."""

from collections.abc import Iterable
from itertools import filterfalse

from amplifier_agent.core.wildcards import Glob
from amplifier_agent.tools.search.walk import FileWalker, Selection

_TYPES = {
    "c": "c,h",
    "cpp c++": "cc,cpp,cxx,h,hh,hpp,hxx",
    "csharp": "cs",
    "css": "css,scss",
    "elixir": "ex,exs",
    "haskell": "hs",
    "html": "htm,html",
    "js javascript": "cjs,js,jsx,mjs,vue",
    "kotlin": "kt,kts",
    "md markdown": "markdown,md,mdx",
    "perl": "pl,pm",
    "protobuf": "proto",
    "py python": "py,pyi",
    "ruby": "gemspec,rake,rb",
    "rust": "rs",
    "sh bash shell": "bash,sh,zsh",
    "ts typescript": "cts,mts,ts,tsx",
    "yaml yml": "yaml,yml",
}


def type_glob(name: str) -> str:
    """A type that is not listed is taken as an extension."""
    name = name.strip().lstrip("*.").lower()
    extensions = next((row for key, row in _TYPES.items() if name in key.split()), name)
    return f"*.{{{extensions}}}" if "," in extensions else extensions and f"*.{extensions}"


class PathSelection(Selection):
    """The pattern of the `glob` tool, which is matched with the whole relative path."""

    def __init__(self, pattern: str) -> None:
        self._glob = Glob(pattern)

    def names(self, folder: str, names: Iterable[str]) -> Iterable[str]:
        return [name for name in names if self._glob.matches(folder + name)]

    def enters(self, folder: str) -> bool:
        return self._glob.may_match_in(folder)


class GlobSelection(Selection):
    """The `glob` of a `grep`, in any of the ways that models write one for rg."""

    def __init__(self, pattern: str, walk: FileWalker) -> None:
        self._excludes = pattern.startswith("!")
        self._prefix = walk.prefix
        pattern = pattern.removeprefix("!")
        is_anchored = pattern.startswith("/")
        if is_anchored:
            pattern = pattern.removeprefix(walk.folder).removeprefix(walk.cwd).removeprefix("/")
        if "," in pattern and "{" not in pattern:
            pattern = "{" + pattern.replace(", ", ",") + "}"
        if pattern.endswith("/"):
            pattern = f"{pattern}**" if is_anchored or "/" in pattern[:-1] else f"**/{pattern}**"
        self._takes_folders = pattern.endswith("/**")
        self._by_name = not is_anchored and "/" not in pattern.removeprefix("**/")
        if self._by_name:  # Quicker than a match of the whole path.
            self._glob = Glob(pattern.removeprefix("**/"))
        else:
            self._glob = Glob(pattern, names_anywhere=not is_anchored)

    def names(self, folder: str, names: Iterable[str]) -> Iterable[str]:
        keep = filterfalse if self._excludes else filter
        if self._by_name:
            return keep(self._glob.matches, names)
        return keep(lambda name: self._matches(folder + name), names)

    def enters(self, folder: str) -> bool:
        if self._excludes:
            return not self._matches(f"{folder}any" if self._takes_folders else folder[:-1])
        return self._by_name or any(map(self._glob.may_match_in, (folder, self._prefix + folder)))

    def _matches(self, path: str) -> object:
        matches = self._glob.matches
        if self._by_name:
            return matches(path.rpartition("/")[2])
        # It is written from the searched folder or from the working directory.
        return matches(path) or (self._prefix and matches(self._prefix + path))
