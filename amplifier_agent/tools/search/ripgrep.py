"""Letting `rg` rule out files.

It has its own regular expressions and its own reading of .gitignore, so it is given neither: only
our list of files and some plain text to look for. The results cannot depend on whether it is there.
"""

import os
from collections.abc import Iterator
from itertools import islice

_MIN_FILES = 200  # Fewer are read sooner than `rg` starts.
_BATCH_FILES = 2000
_OPTIONS = ["--no-config", "--files-with-matches", "--null", "--text", "--encoding=none"]


def narrowed(
    names: Iterator[str], folder: str, literals: list[str], ignore_case: bool
) -> Iterator[str]:
    """`names` in order, less some that hold none of `literals`."""
    # A relative folder in PATH would run a program from the project, which nobody approved.
    places = (f"{place}/rg" for place in os.get_exec_path() if place.startswith("/"))
    program = next((path for path in places if os.access(path, os.X_OK)), None)
    if not program or not literals:
        yield from names
        return
    # Matching NUL too makes it leave a large binary at once.
    choices = [r"\x00", *("".join(_character(c, ignore_case) for c in one) for one in literals)]
    argv = [program, *_OPTIONS, "-i" if ignore_case else "-s", "-e", "|".join(choices), "--"]
    while batch := list(islice(names, _BATCH_FILES)):
        yield from batch if len(batch) < _MIN_FILES else _kept(argv, batch, folder)


def _character(character: str, ignore_case: bool) -> str:
    if ignore_case and character in "iI":
        return r"[i\x{130}\x{131}]"  # To Python, the Turkish letters are cases of i.
    return f"\\x{{{ord(character):x}}}"


def _kept(argv: list[str], names: list[str], folder: str) -> list[str]:
    import subprocess

    paths = [f"./{name}" for name in names]  # A file may be called "-".
    try:
        done = subprocess.run(
            argv + paths, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError:
        return names
    if done.returncode not in (0, 1) or done.stderr:
        return names
    found = set(os.fsdecode(done.stdout).split("\0"))
    return [path[2:] for path in paths if path in found]
