"""Distinguishing a process from a later one that reuses its pid."""

import os
from contextlib import suppress
from pathlib import Path

from amplifier_agent.core.commands import run_command

_HAS_PROC = os.path.exists("/proc/self/stat")


def process_start(pid: int) -> str | None:
    """The process's start time, unaffected by clock changes. None if it has exited."""
    if not _HAS_PROC:
        state, _, start = _ps(pid, "state=,lstart=").partition(" ")
        return None if state[:1] in ("", "Z") else start.strip()
    fields = _read(f"/proc/{pid}/stat").rpartition(") ")[2].split()
    if not fields or (fields[0] == "Z" and fields[17] == "1"):  # Its last thread has gone too.
        return None
    return f"{_read('/proc/sys/kernel/random/boot_id').strip()}/{fields[19]}"


def command_line(pid: int) -> str:
    return _read(f"/proc/{pid}/cmdline").replace("\0", " ") if _HAS_PROC else _ps(pid, "command=")


def _read(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text(errors="replace")
    return ""


def _ps(pid: int, columns: str) -> str:
    argv = ["/bin/ps", "-ww", "-o", columns, "-p", str(pid)]
    env = {"TZ": "UTC", "LC_ALL": "C"}
    return (
        run_command(argv, env=env, timeout=30, check=False, supervise=False).stdout.text().strip()
    )
