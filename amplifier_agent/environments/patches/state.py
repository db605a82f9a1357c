"""What is at a path, and how that changes."""

from collections.abc import Sequence
from typing import Literal, NamedTuple


class State(NamedTuple):
    """Where there is nothing, the state is None. "unknown" matches no file."""

    kind: Literal["file", "link", "folder", "special", "unknown"]
    mode: int = 0  # Without the set-id bits, which must not leave a sandbox.
    content: str = ""  # A file's SHA-256, or a link's target.


# The original of a file that a person changed before we had looked at it.
UNKNOWN = State("unknown")


class Change(NamedTuple):
    path: str  # From the project's root.
    before: State | None
    after: State | None

    @property
    def is_only_a_folder(self) -> bool:
        return all(not state or is_folder(state) for state in (self.before, self.after))

    def reversed(self) -> "Change":
        return Change(self.path, self.after, self.before)


def is_folder(state: State | None) -> bool:
    return state is not None and state.kind == "folder"


def may_come_back(path: str) -> bool:
    """Hooks and settings under .git would run code on the user's machine."""
    return not {"", ".", "..", ".git"}.intersection(path.lower().split("/"))


def name_some(paths: Sequence[str], most: int = 50) -> str:
    return ", ".join(paths[:most]) + f" and {len(paths) - most:,} more" * (len(paths) > most)
