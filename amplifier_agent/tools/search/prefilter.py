"""Ruling out files quickly: with `rg` if it is installed, else on several cores."""

import os
import re
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from io import BufferedReader
from itertools import chain, islice

from amplifier_agent.tools.search import ripgrep
from amplifier_agent.tools.search.regex_analysis import ripgrep_pattern
from amplifier_agent.tools.search.walk import Folder, sorted_paths

_MIN_FILES = 200  # Fewer are read sooner than another process starts.
_BATCH_FILES = 1000
_MAX_WORKERS = 8


def candidates(
    folders: Iterator[Folder],
    regex: re.Pattern[str],
    multiline: bool,
    has_match: Callable[[str], bool],
) -> Generator[tuple[str, list[int] | None], None, None]:
    """The files in order, less some that have no match. Close it, to stop what it started.

    With each come the numbers of the only lines that can match, if they are known.
    """
    if (program := ripgrep.find_ripgrep()) and (pattern := ripgrep_pattern(regex, multiline)):
        line_numbers: dict[str, list[int]] = {}
        with closing(ripgrep.filter_folders(program, pattern, folders, line_numbers)) as remaining:
            for path in sorted_paths(remaining):
                yield path, line_numbers.pop(path, None)
    else:
        with closing(_with_workers(sorted_paths(folders), has_match)) as paths:
            for path in paths:
                yield path, None


def _with_workers(
    files: Iterator[str], has_match: Callable[[str], bool]
) -> Generator[str, None, None]:
    """A forked process for each batch writes a byte for each file: 0 if it is ruled out."""
    yield from islice(files, _MIN_FILES)
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    running: deque[tuple[int, BufferedReader, list[str]]] = deque()

    def is_candidate(file: str) -> bool:
        try:
            return has_match(file)
        except OSError:
            return True

    def finish_oldest() -> Iterator[str]:
        pid, pipe, batch = running[0]
        with pipe:
            flags = pipe.read().ljust(len(batch), b"\1")
        running.popleft()
        os.waitpid(pid, 0)
        return (file for file, flag in zip(batch, flags, strict=True) if flag)

    batch: list[str] = []
    try:
        while cores > 1 and len(batch := list(islice(files, _BATCH_FILES))) >= _MIN_FILES:
            if len(running) > min(cores, _MAX_WORKERS):
                yield from finish_oldest()
            reader, writer = os.pipe()
            seconds_left = signal.getitimer(signal.ITIMER_REAL)[0]  # A fork inherits no timer.
            try:
                if not (pid := os.fork()):
                    try:
                        signal.setitimer(signal.ITIMER_REAL, seconds_left)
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
            ripgrep.kill_child(pid)
