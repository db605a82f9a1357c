"""The state of a path, and a change from one state to another."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

# Running Python's tools fills these. They are no part of the work, and are rebuilt when needed.
CACHES = ("__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache")


class State(NamedTuple):
    """A path that does not exist has the state None."""

    kind: Literal["file", "link", "folder", "special", "unknown"]
    mode: int = 0  # Without the set-id bits, which must not leave a sandbox.
    content: str = ""  # A file's digest, or a link's target.


# A file that cannot be read, or an original that the user overwrote before it was stored.
UNKNOWN = State("unknown")


class Change(NamedTuple):
    path: str  # Relative to the project's root.
    before: State | None
    after: State | None

    @property
    def is_only_a_folder(self) -> bool:
        _, before, after = self
        return (not after or is_folder(after)) and (not before or is_folder(before))

    def reversed(self) -> "Change":
        return Change(self.path, self.after, self.before)


def is_folder(state: State | None) -> bool:
    return state is not None and state.kind == "folder"


def is_file(state: State | None) -> bool:
    return state is not None and state.kind == "file"


def in_tree_order(changes: Iterable[Change]) -> list[Change]:
    """Each folder is followed directly by its contents."""
    return sorted(changes, key=lambda change: change.path.replace("/", "\0"))


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def ancestors(path: str) -> Iterator[str]:
    """From the parent upward, without the root."""
    while path := parent_of(path):
        yield path


def may_come_back(path: str) -> bool:
    """False for a path that leaves the project, or is in .git, whose files can run programs."""
    framed = f"/{path.lower()}/"
    return not ("//" in framed or "/./" in framed or "/../" in framed or "/.git/" in framed)


def cache_parent(path: str) -> str | None:
    """If `path` is in a Python tool's cache, the folder that holds that cache."""
    if "cache" in path:
        for depth, name in enumerate(names := path.split("/")):
            if name in CACHES:
                return "/".join(names[:depth])
    return None


def name_some(paths: Sequence[str], most: int = 50) -> str:
    more = f" and {len(paths) - most:,} more" if len(paths) > most else ""
    return ", ".join(paths[:most]) + more
