"""Ruling out files quickly: with `rg` if it is installed, else on several cores.

Both only name files that have no match. Every other file is searched here as usual, so results do
not depend on how `rg` reads .gitignore, on its version, or on whether it works at all.
"""

import os
import re
import signal
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import IO

from amplifier_agent.tools.search.regex_analysis import ripgrep_pattern
from amplifier_agent.tools.search.walk import FileWalker, WalkedFile

_MIN_FILES = 200  # Fewer are read sooner than another process starts.
_WALK_AHEAD_FILES = 200_000
_BATCH_FILES = 1000
_MAX_WORKERS = 8
_RG_OPTIONS = """--no-config --files-without-match --null --encoding=none --no-mmap --hidden
--no-require-git --no-ignore-global --no-ignore-dot --case-sensitive""".split()  # noqa: SIM905


def find_ripgrep() -> str | None:
    # A relative folder in PATH would run a program from the project, which nobody approved.
    paths = (f"{folder}/rg" for folder in os.get_exec_path() if folder.startswith("/"))
    return next((path for path in paths if os.access(path, os.X_OK)), None)


def candidates(
    walk: FileWalker,
    files: Iterator[WalkedFile],
    regex: re.Pattern[str],
    has_match: Callable[[str], bool],
    *,
    multiline: bool,
    glob: str,
    seconds: float,
) -> Generator[WalkedFile, None, None]:
    """`files` in order, less some that have no match. Close it, to stop what it started."""
    first = list(islice(files, _MIN_FILES))
    if len(first) < _MIN_FILES:
        yield from first
    elif (program := find_ripgrep()) and (pattern := ripgrep_pattern(regex, multiline)):
        # Other globs may mean something else to rg, which would leave us more files to read.
        only = [f"--glob={glob}"] if re.fullmatch(r"[\w*.{},-]+", glob) else []
        argv = [program, *_RG_OPTIONS, *only, "--glob=!.git", "-e", pattern, "--", walk.folder]
        yield from _with_ripgrep(argv, walk, chain(first, files), time.monotonic() + seconds / 2)
    else:
        yield from first
        yield from _with_workers(walk, files, has_match)


def _with_ripgrep(
    argv: list[str], walk: FileWalker, files: Iterator[WalkedFile], deadline: float
) -> Iterator[WalkedFile]:
    """We walk the tree while it searches. Its output goes to a file, so it never waits for us."""
    walked: list[WalkedFile] = []
    cleared: set[str] = set()
    with suppress(OSError), _scratch_file() as output:
        redirections = [
            (os.POSIX_SPAWN_DUP2, output.fileno(), 1),
            (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
        ]
        pid = os.posix_spawn(argv[0], argv, os.environ, file_actions=redirections)
        try:
            # rg would read a .gitignore that links to a device until memory runs out.
            while len(walked) < _WALK_AHEAD_FILES and not walk.saw_special_gitignore:
                if not (more := list(islice(files, _MIN_FILES))):
                    break
                walked += more
            while pid and time.monotonic() < deadline and not walk.saw_special_gitignore:
                if os.waitpid(pid, os.WNOHANG)[0]:
                    pid = 0
                else:
                    time.sleep(0.002)
        finally:
            if pid:
                _kill(pid)
        output.seek(0)
        cleared = set(os.fsdecode(output.read()).split("\0")[:-1])
    return (file for file in chain(walked, files) if file[0] not in cleared)


def _scratch_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # Importing tempfile would slow every search down.
        return open(os.memfd_create("rg"), "w+b")
    import tempfile

    return tempfile.TemporaryFile()


def _with_workers(
    walk: FileWalker, files: Iterator[WalkedFile], has_match: Callable[[str], bool]
) -> Iterator[WalkedFile]:
    """A forked process for each batch writes a byte for each file: 0 if it is ruled out."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    running: deque[tuple[int, IO[bytes], list[WalkedFile]]] = deque()

    def is_candidate(file: WalkedFile) -> bool:
        try:
            return walk.includes(file) and has_match(file[0])
        except OSError:
            return True

    def finish_oldest() -> Iterator[WalkedFile]:
        pid, pipe, batch = running[0]
        with pipe:
            flags = pipe.read().ljust(len(batch), b"\1")
        running.popleft()
        os.waitpid(pid, 0)
        return (file for file, flag in zip(batch, flags, strict=True) if flag)

    batch: list[WalkedFile] = []
    try:
        while cores > 1 and len(batch := list(islice(files, _BATCH_FILES))) >= _MIN_FILES:
            if len(running) > min(cores, _MAX_WORKERS):
                yield from finish_oldest()
            reader, writer = os.pipe()
            try:
                if not (pid := os.fork()):
                    try:
                        os.write(writer, bytes(map(is_candidate, batch)))
                    finally:
                        os._exit(0)
            except OSError:  # A limit on processes. The rest is searched here.
                os.close(reader)
                break
            finally:
                os.close(writer)
            running.append((pid, open(reader, "rb"), batch))  # noqa: SIM115
        while running:
            yield from finish_oldest()
        yield from chain(batch, files)
    finally:
        for pid, _, _ in running:
            _kill(pid)


def _kill(pid: int) -> None:
    with suppress(ProcessLookupError, ChildProcessError):
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
