"""The system calls that Python 3.10 lacks."""

import ctypes
import os
from collections.abc import Container, Iterable, Sequence

NEW_MOUNTS, NEW_HOSTNAME, NEW_IPC = 0x20000, 0x4000000, 0x8000000
NEW_USERS, NEW_PIDS, NEW_NETWORK = 0x10000000, 0x20000000, 0x40000000
READ_ONLY, NO_SETUID, NO_DEVICES, NO_EXEC = 1, 2, 4, 8
REMOUNT, BIND, RECURSIVE, PRIVATE = 0x20, 0x1000, 0x4000, 0x40000

_PARENT_DEATH_SIGNAL, _DUMPABLE, _DROP_FROM_BOUNDING_SET = 1, 4, 24
_SET_SECCOMP, _NO_NEW_PRIVILEGES, _SECCOMP_FILTER = 22, 38, 2
_CHILD_SUBREAPER = 36
_DETACH = 2
_libc = ctypes.CDLL(None, use_errno=True)


def _call(name: str, about: str, *arguments: object) -> int:
    args = [os.fsencode(word) if isinstance(word, str) else word for word in arguments]
    if (result := int(getattr(_libc, name)(*args))) < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), f"{name} {about}".strip())
    return result


def syscall(number: int, *arguments: object) -> int:
    longs = (ctypes.c_long(word) if isinstance(word, int) else word for word in arguments)
    return _call("syscall", str(number), ctypes.c_long(number), *longs)


def unshare(flags: int) -> None:
    _call("unshare", "", flags)


def enter_user_namespace(fd: int) -> None:
    _call("setns", "", fd, NEW_USERS)


def mount(source: str, target: str, kind: str | None, flags: int = 0, options: str = "") -> None:
    _call("mount", target, source, target, kind, ctypes.c_ulong(flags), options or None)


def bind(source: str, target: str, flags: int) -> None:
    mount(source, target, None, BIND)
    # A user namespace may not clear the flags that the original mount has.
    kept = os.statvfs(target).f_flag & (NO_SETUID | NO_DEVICES | NO_EXEC)
    mount("none", target, None, REMOUNT | BIND | flags | kept)


def bind_read_only(source: str, target: str) -> None:
    bind(source, target, READ_ONLY)


def detach(target: str) -> None:
    _call("umount2", target, target, _DETACH)


def pivot_root(new: str, old: str) -> None:
    _call("pivot_root", new, new, old)


def _prctl(option: int, value: int, address: int = 0) -> None:
    _call("prctl", str(option), option, *map(ctypes.c_ulong, (value, address, 0, 0)))


def set_parent_death_signal(number: int) -> None:
    _prctl(_PARENT_DEATH_SIGNAL, number)


def forbid_new_privileges() -> None:
    """From here on, setuid bits and file capabilities have no effect."""
    _prctl(_NO_NEW_PRIVILEGES, 1)


class _FilterProgram(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def filter_pointer(instructions: Sequence[bytes]) -> object:
    return ctypes.pointer(_FilterProgram(len(instructions), b"".join(instructions)))


def set_seccomp_filter(instructions: Sequence[bytes]) -> None:
    program = _FilterProgram(len(instructions), b"".join(instructions))
    _prctl(_SET_SECCOMP, _SECCOMP_FILTER, ctypes.addressof(program))


def adopt_orphans() -> None:
    _prctl(_CHILD_SUBREAPER, 1)


def sync_file_system(folder: str) -> None:
    fd = os.open(folder, os.O_RDONLY)
    try:
        _call("syncfs", folder, fd)
    finally:
        os.close(fd)


def keep_capabilities(capabilities: Iterable[int]) -> None:
    """For this thread. Under `no_new_privs` not even root regains others. Each must be below 32."""
    header, sets = _capabilities()
    kept = sets[1] & sum(1 << capability for capability in capabilities)
    _call("capset", "", header, (ctypes.c_uint32 * 6)(kept, kept))


def forbid_tracing() -> None:
    _prctl(_DUMPABLE, 0)


def _capabilities() -> "tuple[ctypes.Array[ctypes.c_uint32], ctypes.Array[ctypes.c_uint32]]":
    """A header for `capset`, and the effective, permitted and inheritable sets, low words first."""
    header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    _call("capget", "", header, sets)
    return header, sets


def limit_child_capabilities(capabilities: Container[int]) -> None:
    """Programs that we start get only these. We keep ours, so that they cannot ptrace us."""
    with open("/proc/sys/kernel/cap_last_cap", "rb") as file:
        last = int(file.read())
    for capability in range(last + 1):
        if capability not in capabilities:
            _prctl(_DROP_FROM_BOUNDING_SET, capability)
    header, sets = _capabilities()
    sets[2] = sets[5] = 0  # The inheritable set would bypass the bounding set.
    _call("capset", "", header, sets)
    _prctl(_DUMPABLE, 0)
