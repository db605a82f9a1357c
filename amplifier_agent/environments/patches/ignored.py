"""Which paths git ignores, by the project's own rules and not by any that a model wrote."""

import os
import subprocess
from collections.abc import Collection, Mapping
from functools import cache


def not_ignored(paths: Collection[str], project: str, env: Mapping[str, str]) -> list[str]:
    """All of them, where git cannot tell."""

    def ask(*arguments: str, text: str = "") -> set[str]:
        argv = ["git", "-C", project, *arguments]
        ran = subprocess.run(argv, input=os.fsencode(text), capture_output=True, env=env)
        if ran.returncode > 1:
            raise OSError(ran.stderr)
        return {path.removeprefix("./") for path in os.fsdecode(ran.stdout).split("\0") if path}

    @cache
    def is_plain(folder: str) -> bool:
        return os.path.realpath(folder) == folder

    # git gives up at a path behind a link and, unless it leaves the index alone, in a submodule.
    listed = "".join(f"./{p}\0" for p in paths if is_plain(os.path.dirname(f"{project}/{p}")))
    try:
        ignored = (
            ask("check-ignore", "--no-index", "-z", "--stdin", text=listed) if listed else set()
        )
        if ignored:
            ignored -= ask("ls-files", "-z", "--recurse-submodules")
    except OSError:
        ignored = set()
    return sorted(set(paths) - ignored)
