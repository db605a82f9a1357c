"""Telling a process from a later one that was given the same pid."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

_HAS_PROC = os.path.exists("/proc/self/stat")


def process_start(pid: int) -> str | None:
    """When the process began, in a form that no change of the clock moves. None if it has ended."""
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
    listing = subprocess.run(argv, capture_output=True, env={"TZ": "UTC", "LC_ALL": "C"})
    return listing.stdout.decode(errors="replace").strip()
