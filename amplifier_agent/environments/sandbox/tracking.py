"""What both ways of following a twin's changes have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from amplifier_agent.environments.patches.blobs import Blobs
from amplifier_agent.environments.patches.state import Change, State, is_folder, may_come_back
from amplifier_agent.environments.patches.tree import Tree

# Running the checks fills these. They are no part of the work, and are made again at need.
_CACHES = ("__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache")


class ChangeTracker(ABC):
    """How the project in a twin differs from the one on this machine when the turn began."""

    def __init__(self, project: str) -> None:
        self.withheld: set[str] = set()  # Paths that never come back.
        self._project = Tree(project)
        self._blobs = Blobs("")
        self._originals: dict[str, State | None] = {}
        self._final: list[Change] | None = None

    def begin(self, blobs: Blobs) -> None:
        """Both versions of each changed file go into `blobs`."""
        self._blobs = blobs
        self._final = None

    def mark_applied(self) -> None:
        """The changes that `finish` returned are now in the project, and are changes no longer."""
        self._originals.update((change.path, change.after) for change in self._final or ())
        self._final = None

    def notice(self) -> None:  # noqa: B027
        """A tool may have changed something."""

    def so_far(self) -> list[Change]:
        return self._compare(last=False) if self._final is None else self._final

    def finish(self) -> list[Change]:
        self._final = self._compare(last=True)
        return self._final

    @abstractmethod
    def _compare(self, last: bool) -> list[Change]: ...

    def _differences(
        self, before: Mapping[str, State | None], after: Mapping[str, State | None]
    ) -> list[Change]:
        def is_cache(path: str) -> bool:
            """A cache goes with its folder, and otherwise stays as it is."""
            names = path.split("/")
            depth = next((n for n, name in enumerate(names) if name in _CACHES), None)
            parent = "/".join(names[: depth or 0])
            return depth is not None and (not parent or is_folder(after.get(parent)))

        def plain(state: State | None) -> State | None:
            return None if state and state.kind == "special" else state

        paths = sorted({*before, *after} - self.withheld, key=lambda path: path.split("/"))
        changes = (Change(path, plain(before.get(path)), plain(after.get(path))) for path in paths)
        return [c for c in changes if c.before != c.after and not is_cache(c.path)]


def is_tracked(path: str) -> bool:
    """Whether what a twin has at `path` is worth looking at."""
    return may_come_back(path) and not set(path.split("/")).intersection(_CACHES)
