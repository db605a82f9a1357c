"""Enforcing a twin's limits, in its init and in the supervisor that watches from outside."""

import os
import resource
import select
import signal
import socket
import stat
import time
from collections.abc import Iterable
from contextlib import suppress

from amplifier_agent.core.process_tree import descendants
from amplifier_agent.twin.limits import Limits, cgroups
from amplifier_agent.twin.limits.cgroups import Cgroups
from amplifier_agent.twin.namespaces import control

_INTERVAL_SECONDS = 0.2
_CONSEQUENCES = {
    "memory": "A process was killed or refused memory.",
    "processes": "All running commands were killed.",
    "disk": "Commands are killed if they write more, so delete files first.",
}


class CommandLimits:
    """What each command applies to itself before it starts. Init stays outside, and survives."""

    def __init__(self, limits: Limits, groups: Cgroups) -> None:
        self.fds = [os.open(f"{group}/cgroup.procs", os.O_WRONLY) for group in {*groups.values()}]
        self._rlimits = {resource.RLIMIT_FSIZE: limits.disk}
        if "memory" not in groups:  # RLIMIT_AS would stop Java and Node from starting.
            self._rlimits[resource.RLIMIT_DATA] = limits.memory
        if limits.processes and "processes" not in groups:  # Init and the supervisor count too.
            self._rlimits[resource.RLIMIT_NPROC] = limits.processes + 2

    def apply(self) -> None:
        for fd in self.fds:
            os.write(fd, b"0")
        for kind, wanted in self._rlimits.items():
            if wanted:
                current = (n for n in resource.getrlimit(kind) if n != resource.RLIM_INFINITY)
                lowest = min([wanted, *current])
                resource.setrlimit(kind, (lowest, lowest))


class Monitor:
    """`measured` are the host folders that the twin can write to. They may be renamed later."""

    def __init__(
        self, folder: str, limits: Limits, groups: Cgroups, measured: Iterable[str]
    ) -> None:
        self._folder, self._limits, self._groups = folder, limits, groups
        self._measured = [os.open(path, os.O_RDONLY) for path in measured] if limits.disk else []
        self._listener = socket.socket(socket.AF_UNIX)
        control.at_socket(folder, self._listener.bind, control.MONITOR)
        self._listener.listen(128)
        self._kernel_hits = dict.fromkeys(groups, 0)
        self._unreported: set[str] = set()
        self._disk_at_launch: int | None = None
        self._disk_used = 0
        self._next_disk_check = 0.0

    def close(self) -> None:
        self._listener.close()
        for fd in self._measured:
            os.close(fd)

    def watch(self, init: int) -> None:
        """Until init exits. The first client, which is the launch, sets the disk's baseline."""
        while not os.waitpid(init, os.WNOHANG)[0]:
            with suppress(OSError):
                if select.select([self._listener], [], [], _INTERVAL_SECONDS)[0]:
                    self._report(init)
                elif self._disk_at_launch is not None:
                    self._check(init)
        cgroups.remove(self._groups.values())

    def _report(self, init: int) -> None:
        with self._listener.accept()[0] as client:
            client.settimeout(10)
            suspected = control.receive(client)[0]["suspected"]
            self._next_disk_check = 0
            self._check(init)
            notes = [
                f"The limit of {phrase} was reached. {_CONSEQUENCES[name]}"
                for name, phrase in self._limits.describe().items()
                if name in self._unreported or (name in suspected and name not in self._groups)
            ]
            self._unreported.clear()
            control.send(client, {"notes": notes})

    def _check(self, init: int) -> None:
        limits, reached = self._limits, set()
        for name, group in self._groups.items():
            if (count := cgroups.hits(name, group)) > self._kernel_hits[name]:
                self._kernel_hits[name] = count
                reached.add(name)
        if limits.memory and "memory" not in self._groups and self._kill_for_memory(init):
            reached.add("memory")
        counts_processes = limits.processes and "processes" not in self._groups
        if counts_processes and sum(map(_threads, descendants(init))) >= limits.processes:
            reached.add("processes")
        if self._disk_grew_past_limit():
            reached.add("disk")
        self._unreported |= reached
        if reached - {"memory"}:  # Leftover processes would keep any new command from forking.
            control.request(self._folder, {"do": "kill-all"})

    def _kill_for_memory(self, init: int) -> bool:
        """An rlimit covers one process, and no shared memory. This covers the total."""
        used = {pid: _memory(pid) for pid in descendants(init)}
        if is_over := sum(used.values()) > self._limits.memory:
            os.kill(max(used, key=used.__getitem__), signal.SIGKILL)
        return is_over

    def _disk_grew_past_limit(self) -> bool:
        """A command that only deletes or reads may run while the twin is over the limit."""
        if (started := time.monotonic()) < self._next_disk_check:
            return False
        total = _disk_usage(self._measured)
        self._next_disk_check = started + 5 * (time.monotonic() - started)
        if self._disk_at_launch is None:
            self._disk_at_launch = total
        before, self._disk_used = self._disk_used, total - self._disk_at_launch
        return self._disk_used > max(before, self._limits.disk)


def _threads(pid: int) -> int:
    with suppress(OSError):
        return len(os.listdir(f"/proc/{pid}/task"))
    return 0


def _memory(pid: int) -> int:
    with suppress(OSError), open(f"/proc/{pid}/smaps_rollup", "rb") as file:
        wanted = (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")
        return sum(int(line.split()[1]) << 10 for line in file if line.startswith(wanted))
    return 0


def _disk_usage(folders: list[int]) -> int:
    """Files come and go meanwhile, so errors are skipped."""
    sizes: dict[tuple[int, int], int] = {}
    waiting = [f"/proc/self/fd/{fd}" for fd in folders]
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    found = entry.stat(follow_symlinks=False)
                    sizes[found.st_dev, found.st_ino] = found.st_blocks * 512
                    if stat.S_ISDIR(found.st_mode):
                        waiting.append(entry.path)
    return sum(sizes.values())
