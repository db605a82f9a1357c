"""Finding the files of skills, commands and agents in their folders."""

import os
from collections.abc import Callable, Iterable, Iterator

from amplifier_agent.bundle.locations import SearchRoot, require_inside

MAX_DEPTH = 4  # Of folders under a root.

OnSkip = Callable[[str, Exception], None]


def find_markdown(
    roots: Iterable[SearchRoot], skip: OnSkip, only_name: str = ""
) -> Iterator[tuple[SearchRoot, str]]:
    """Every `.md` file or, with `only_name`, the topmost files of that name in any letter case."""
    seen: set[tuple[int, int]] = set()

    def search(root: SearchRoot, folder: str, depth: int) -> Iterator[str]:
        try:
            identity = os.stat(folder)
            if (identity.st_dev, identity.st_ino) in seen:
                return
            if folder == root.path or os.path.islink(folder):  # Otherwise its parent was checked.
                require_inside(folder, root.project)
            seen.add((identity.st_dev, identity.st_ino))
            names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
        except (OSError, ValueError) as error:
            skip(folder, error)
            return
        if only_name:
            files = [name for name in names if name.lower() == only_name][:1]
        else:
            files = [name for name in names if name.lower().endswith(".md")]
        for name in files:
            try:
                if os.path.islink(f"{folder}/{name}"):
                    require_inside(f"{folder}/{name}", root.project)
            except ValueError as error:
                skip(f"{folder}/{name}", error)
            else:
                yield f"{folder}/{name}"
        for name in names if depth and not (only_name and files) else ():
            if name not in files and os.path.isdir(f"{folder}/{name}"):
                yield from search(root, f"{folder}/{name}", depth - 1)

    for root in roots:
        yield from ((root, path) for path in search(root, root.path, MAX_DEPTH))
