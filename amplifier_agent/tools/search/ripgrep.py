"""Asking `rg` which lines may match.

Our walk chooses its folders and files, since it understands some lines of a .gitignore
differently from git. Its pattern matches at least the lines that the real one does, and those lines
are then tested here. If it fails, its files are searched without it. So it changes no result.
"""

import os
import re
import signal
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from io import BufferedRandom
from itertools import pairwise

from amplifier_agent.tools.search.walk import Folder

# The first run is short, so that rg starts early, and a search with many matches ends early.
_FIRST_RUN_FILES = 1000
_MAX_RUN_FILES = 8000
_MAX_RUNS = 3
_FEW_FILES = 4  # rg opens that many by name sooner than it lists their folder.
_MAX_NAMED_FILES = 2000  # Of one folder, so that a command line stays within the system's limit.
_MAX_LINES = 100  # Of one file. With that many, the whole file is searched here.
_MAX_NEEDLESS_BYTES = 1 << 18  # Of a folder's unwanted files, where rg is given the whole folder.
_OPTIONS = f"""--no-config --no-ignore --hidden --max-depth=1 --encoding=none --no-mmap --null
--heading --with-filename --line-number --max-columns=1 --max-count={_MAX_LINES} --stats
""".split()


def find_ripgrep() -> str | None:
    # A relative folder in PATH would run a program from the project, which nobody approved.
    paths = (f"{folder}/rg" for folder in os.get_exec_path() if folder.startswith("/"))
    return next((path for path in paths if os.access(path, os.X_OK)), None)


def filter_folders(
    program: str, pattern: str, folders: Iterator[Folder], line_numbers: dict[str, list[int]]
) -> Generator[Folder, None, None]:
    """`folders`, less the files that have no match. The walk continues while rg runs.

    `line_numbers` gets the only lines that can match, for each file where they are known.
    """
    argv = [program, *_OPTIONS, "-e", pattern, "--"]
    runs: deque[_RipgrepRun] = deque()
    size = _FIRST_RUN_FILES
    try:
        while (batch := _take(folders, size)) or runs:
            if batch:
                runs.append(_RipgrepRun(argv, batch))
                size = min(size * 2, _MAX_RUN_FILES)
            if not batch or len(runs) == _MAX_RUNS:
                yield from runs[0].remaining(line_numbers)
                runs.popleft().close()
    finally:
        for run in runs:
            run.close()


def kill_child(pid: int) -> None:
    with suppress(ProcessLookupError, ChildProcessError):
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _take(folders: Iterator[Folder], files: int) -> list[Folder]:
    batch = []
    while files > 0 and (folder := next(folders, None)):
        batch.append(folder)
        files -= len(folder.names) + len(folder.left_out)
    return batch


class _RipgrepRun:
    """One rg process. Its output goes to a file, so it never waits for us."""

    def __init__(self, argv: list[str], folders: list[Folder]) -> None:
        self._folders = folders
        self._pid = 0
        self._output: BufferedRandom | None = None
        with suppress(OSError):
            self._cwd = os.path.join(os.getcwd(), "")
            if paths := [path for folder in folders for path in self._paths(folder)]:
                self._output = _scratch_file()
                redirections = [
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                    (os.POSIX_SPAWN_DUP2, self._output.fileno(), 1),
                    (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
                ]
                self._pid = os.posix_spawn(
                    argv[0], argv + paths, os.environ, file_actions=redirections, setsigmask=()
                )

    def remaining(self, line_numbers: dict[str, list[int]]) -> Iterator[Folder]:
        if (reported := self._wait()) is None:
            yield from self._folders
            return
        for folder in self._folders:
            found = reported.get(self._short(folder), {})
            # A path with a newline could not be told from the rest of the output.
            if "\n" in folder.path or "\n" in "".join(folder.names):
                yield folder
            elif found and (names := [name for name in folder.names if name in found]):
                for name in names:
                    numbers = re.findall(r"(?m)^(\d+):", found[name])
                    if len(numbers) < _MAX_LINES:
                        line_numbers[folder.path + name] = sorted(set(map(int, numbers)))
                yield Folder(folder.path, names)
        yield Folder(self._folders[-1].path, [])  # Files that sort before it need wait no longer.

    def close(self) -> None:
        if self._pid:
            kill_child(self._pid)
        if self._output:
            self._output.close()

    def _short(self, folder: Folder) -> str:
        """A relative path is quicker to open."""
        is_inside = folder.path.startswith(self._cwd)
        return f"./{folder.path[len(self._cwd) :]}" if is_inside else folder.path

    def _paths(self, folder: Folder) -> list[str]:
        path = self._short(folder)
        if "\n" in path or not folder.names:
            return []
        return [path] if _is_quicker_whole(folder) else [path + name for name in folder.names]

    def _wait(self) -> dict[str, dict[str, str]] | None:
        """What rg printed for each file, by folder and name. None unless it searched them all."""
        if not (self._pid and self._output):
            return None
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        self._pid = 0
        self._output.seek(0)
        pieces = os.fsdecode(self._output.read()).split("\0")
        # A wrapper that cannot find rg may exit with 1 too, but prints no statistics.
        if status not in (0, 1) or " files searched\n" not in pieces[-1]:
            return None
        reported: dict[str, dict[str, str]] = {}
        for before, lines in pairwise(pieces):
            folder, _, name = before.rpartition("\n")[2].rpartition("/")
            reported.setdefault(f"{folder}/", {})[name] = lines
        return reported


def _is_quicker_whole(folder: Folder) -> bool:
    """rg is slower to open a file that is named, but would read the folder's other files too."""
    if len(folder.names) <= _FEW_FILES:
        return False
    if not folder.left_out or len(folder.names) > _MAX_NAMED_FILES:
        return True
    if len(folder.left_out) * 4 > len(folder.names):
        return False
    return sum(os.lstat(folder.path + n).st_size for n in folder.left_out) < _MAX_NEEDLESS_BYTES


def _scratch_file() -> BufferedRandom:
    if hasattr(os, "memfd_create"):  # Importing tempfile would slow every search down.
        return open(os.memfd_create("rg"), "w+b")
    import tempfile

    return tempfile.TemporaryFile()
