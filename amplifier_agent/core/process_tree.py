"""Finding and killing everything that a command started, without a process group of its own.

Hosts cancel a turn by signalling our group, so children have to stay in it. Each child gets a
job id in its environment instead, which its descendants inherit, orphans and daemons included.
"""

import os
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

JOB_VARIABLE = "AMPLIFIER_AGENT_JOB"
GRACE_SECONDS = 1.0


class _Process(NamedTuple):
    pid: int
    parent: int
    has_job_id: bool


def kill_tree(job_id: str, roots: Iterable[int] = (), grace: float = GRACE_SECONDS) -> None:
    """Kill the processes that have `job_id`, the `roots`, and all their descendants."""
    members = _members(job_id, set(roots))
    _signal(members, signal.SIGTERM)
    kill_at = time.monotonic() + grace
    # Rescanning catches processes forked in the meantime. A process in an uninterruptible
    # wait never goes away, hence the second deadline.
    while members and time.monotonic() < kill_at + 2:
        time.sleep(0.005)
        members = _members(job_id, members)
        if time.monotonic() >= kill_at:
            _signal(members, signal.SIGKILL)


def descendants(pid: int) -> set[int]:
    return _members("", {pid}) - {pid}


def _signal(pids: set[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _members(job_id: str, roots: set[int]) -> set[int]:
    children: dict[int, list[int]] = {}
    pending = []
    table = _from_proc if os.path.exists("/proc/self/stat") else _from_ps
    for process in table(job_id.encode()):
        children.setdefault(process.parent, []).append(process.pid)
        if process.has_job_id or process.pid in roots:
            pending.append(process.pid)
    found = set()
    while pending:
        found.add(pid := pending.pop())
        pending += children.pop(pid, [])
    return found - {os.getpid()}


def _from_proc(job_id: bytes) -> Iterator[_Process]:
    for name in filter(str.isdigit, os.listdir("/proc")):
        fields = _read(f"/proc/{name}/stat").rpartition(b") ")[2].split()
        if fields and fields[0] != b"Z":
            kernel_thread = fields[20] == b"0"
            has_environ = bool(job_id) and not kernel_thread
            has_job_id = has_environ and job_id in _read(f"/proc/{name}/environ")
            yield _Process(int(name), int(fields[1]), has_job_id)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:  # It has ended, or is another user's.
        return b""


def _from_ps(job_id: bytes) -> Iterator[_Process]:
    """For macOS, where `ps -E` appends each environment to its command."""
    with suppress(OSError):
        argv = ["/bin/ps", "-axEww", "-o", "pid=,ppid=,state=,command="]
        for line in subprocess.run(argv, capture_output=True).stdout.splitlines():
            fields = line.split(None, 3)
            if len(fields) == 4 and fields[0].isdigit() and not fields[2].startswith(b"Z"):
                yield _Process(int(fields[0]), int(fields[1]), job_id in fields[3])


def main(argv: list[str]) -> int:
    """What the watchdog of `core.processes` runs when its owner has been killed."""
    kill_tree(argv[0], grace=0)
    return 0
