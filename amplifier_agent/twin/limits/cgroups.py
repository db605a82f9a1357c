"""Control groups for a twin's commands. They are created below our own, so outer limits apply."""

import errno
import os
import time
from collections.abc import Iterable
from contextlib import suppress

from amplifier_agent.twin.limits import Limits

_PREFIX = "amplifier-agent-"
# With cgroup v2, a group that has processes cannot give controllers to its children.
_OWN_LEAF = "amplifier-agent.main"
_CONTROLLERS = {"memory": "memory", "processes": "pids"}
_EVENTS = {
    "memory": (("memory.events", "memory.oom_control"), "oom_kill"),
    "processes": (("pids.events",), "max"),
}

Cgroups = dict[str, str]  # The group's folder, by the name of the limit that it enforces.


def plan(limits: Limits) -> Cgroups:
    """The groups that `create` should try. They are recorded first, so that none is ever lost."""
    name = _PREFIX + os.urandom(8).hex()
    parents = {limit: _parent(c) for limit, c in _CONTROLLERS.items() if getattr(limits, limit)}
    return {limit: f"{parent}/{name}" for limit, parent in parents.items() if parent}


def create(planned: Cgroups, limits: Limits) -> Cgroups:
    """Returns those that work."""
    created = {}
    for limit, folder in planned.items():
        with suppress(OSError):
            _enable(os.path.dirname(folder), _CONTROLLERS[limit])
            os.makedirs(folder, exist_ok=True)
            if limit == "processes":
                _write(f"{folder}/pids.max", limits.processes)
            else:
                _limit_memory(folder, limits.memory)
            created[limit] = folder
    return created


def hits(limit: str, folder: str) -> int:
    """How often the kernel has enforced the limit."""
    files, key = _EVENTS[limit]
    words = [word for name in files for word in _read(f"{folder}/{name}").split()]
    return int(words[words.index(key) + 1]) if key in words else 0


def remove(folders: Iterable[str]) -> None:
    """Their processes must have been killed. The kernel may need a moment to finish them."""
    deadline = time.monotonic() + 5
    for folder in folders:
        while os.path.basename(folder).startswith(_PREFIX):
            try:
                os.rmdir(folder)
            except OSError as error:
                if error.errno != errno.EBUSY or time.monotonic() > deadline:
                    break
                time.sleep(0.01)


def _parent(controller: str) -> str | None:
    """Our own group's folder in the hierarchy that has this controller."""
    memberships = [line.split(":", 2) for line in _read("/proc/self/cgroup").splitlines()]
    for line in _read("/proc/self/mountinfo").splitlines():
        mount, _, details = line.partition(" - ")
        (root, point), kind, options = mount.split()[3:5], details.split()[0], details.split()[-1]
        if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
            wanted = "" if kind == "cgroup2" else controller
            own = next((path for _, names, path in memberships if wanted in names.split(",")), "/")
            folder = os.path.normpath(f"{point}/{os.path.relpath(own, root)}")
            folder = folder.removesuffix(f"/{_OWN_LEAF}")
            offered = kind == "cgroup" or controller in _read(f"{folder}/cgroup.controllers")
            if offered and folder.startswith(point) and os.access(folder, os.W_OK):
                return folder
    return None


def _enable(parent: str, controller: str) -> None:
    """For cgroup v2. It fails if the group has processes other than ours."""
    control = f"{parent}/cgroup.subtree_control"
    if not os.path.exists(control) or controller in _read(control).split():
        return
    if os.path.exists(f"{parent}/cgroup.type"):  # The root group has none, and needs no leaf.
        members = _read(f"{parent}/cgroup.procs").split()
        if not all(map(_is_ours, members)):
            raise OSError(errno.EBUSY, "other programs share this cgroup")
        os.makedirs(f"{parent}/{_OWN_LEAF}", exist_ok=True)
        for pid in members:
            _write(f"{parent}/{_OWN_LEAF}/cgroup.procs", pid)
    _write(control, f"+{controller}")


def _is_ours(pid: str) -> bool:
    while pid != str(os.getpid()):
        if not (fields := _read(f"/proc/{pid}/stat").rpartition(") ")[2].split()):
            return False
        pid = fields[1]
    return True


def _limit_memory(folder: str, size: int) -> None:
    if os.path.exists(f"{folder}/memory.max"):
        _write(f"{folder}/memory.max", size)
        swap_file, swap_size = "memory.swap.max", 0
    else:
        _write(f"{folder}/memory.limit_in_bytes", size)
        swap_file, swap_size = "memory.memsw.limit_in_bytes", size
    with suppress(FileNotFoundError):  # The kernel does not account for swap.
        _write(f"{folder}/{swap_file}", swap_size)


def _read(path: str) -> str:
    with suppress(OSError), open(path, errors="surrogateescape") as file:
        return file.read()
    return ""


def _write(path: str, value: object) -> None:
    with open(os.open(path, os.O_WRONLY), "wb", buffering=0) as file:
        file.write(str(value).encode())
