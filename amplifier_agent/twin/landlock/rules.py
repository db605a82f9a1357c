"""Restricting this process's access to files with Landlock."""

import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress

from amplifier_agent.core.errors import AgentError
from amplifier_agent.twin.namespaces import linux, seccomp
from amplifier_agent.twin.namespaces.overlays import is_within
from amplifier_agent.twin.namespaces.rootfs import SYSTEM_FOLDERS

MIN_ABI = 3  # Before it, any file that can be read can also be truncated.
SIGNALS_ABI = 6
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_GET_VERSION, _PATH_BENEATH, _SCOPE_SOCKETS_AND_SIGNALS = 1, 1, 3
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_MAKE_DEVICES = 1 << 6 | 1 << 11
_ALL = (1 << 15) - 1  # The rights of MIN_ABI.
_READ = _EXECUTE | _READ_FILE | _READ_FOLDER
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_DEVICES = ("/dev/full", "/dev/null", "/dev/random", "/dev/urandom", "/dev/zero")
_PASSWORD_FILES = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-")


def abi_version() -> int:
    """Raises `AgentError` if this machine cannot run a Landlock sandbox."""
    try:
        version = linux.syscall(_CREATE_RULESET, None, 0, _GET_VERSION)
    except OSError as error:
        problem = f"Landlock is not available here ({error.strerror})."
    else:
        if version >= MIN_ABI and seccomp.is_supported():
            return version
        problem = f"Landlock ABI {version} on {os.uname().machine} is not supported."
    remedy = (
        "It needs Linux 6.2 or later on x86-64 or arm64, with landlock among the kernel's LSMs."
    )
    raise AgentError("twin_unavailable", problem, remedy)


def restrict(writable: Sequence[str], readable: Sequence[str], hidden: Sequence[str]) -> None:
    """For this process and its descendants. It needs `no_new_privs`."""
    scoped = _SCOPE_SOCKETS_AND_SIGNALS if abi_version() >= SIGNALS_ABI else 0
    attributes = struct.pack("QQQ", _ALL, 0, scoped)
    ruleset = linux.syscall(_CREATE_RULESET, attributes, len(attributes), 0)
    try:
        for path in writable:
            _allow(ruleset, path, _ALL & ~_MAKE_DEVICES)
        system = [f"/{name}" for name in (*SYSTEM_FOLDERS, "proc", "sys", "etc/resolv.conf")]
        excluded = [*hidden, *_PASSWORD_FILES]
        rules = dict.fromkeys(_DEVICES, _FOR_FILES)
        for path in map(os.path.realpath, system):
            if not any(is_within(path, other) for other in excluded):
                rules.update(_read_rules(path, excluded))
        for path in readable:
            rules.update(_read_rules(path, [other for other in excluded if other != path]))
        for path, rights in rules.items():
            with suppress(FileNotFoundError, PermissionError):
                _allow(ruleset, path, rights)
        linux.syscall(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _read_rules(path: str, excluded: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Landlock cannot deny, so a folder with an excluded path in it is allowed entry by entry."""
    if path in excluded or os.path.islink(path):
        return
    if not any(is_within(other, path) for other in excluded):
        yield path, _READ
        return
    yield path, _READ_FOLDER
    with suppress(OSError):
        for name in os.listdir(path):
            yield from _read_rules(os.path.join(path, name), excluded)


def _allow(ruleset: int, path: str, rights: int) -> None:
    fd = os.open(path, os.O_PATH)
    try:
        if rights := rights if os.path.isdir(path) else rights & _FOR_FILES:
            linux.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, fd), 0)
    finally:
        os.close(fd)
