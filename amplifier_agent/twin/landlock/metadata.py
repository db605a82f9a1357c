"""Keeping changes of modes, owners, times and extended attributes within the writable folders.

Landlock does not cover these calls, so seccomp hands them to the supervisor. It opens the file,
checks where that is, and makes the change through the same descriptor. The command's own call never
continues, so swapping a link or rewriting the path in memory gains nothing.
"""

import ctypes
import errno
import fcntl
import os
import re
import select
import stat
import struct
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from amplifier_agent.twin.namespaces import linux, seccomp
from amplifier_agent.twin.namespaces.overlays import is_within

_RECEIVE, _SEND, _IS_VALID = 0xC0502100, 0xC0182101, 0x40082102
_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_CWD, _NO_FOLLOW, _EMPTY_PATH = -100, 0x100, 0x1000
_MAX_PATH, _MAX_ATTRIBUTE = 4096, 1 << 16
_OWN_PROCESS = re.compile(rb"/proc/(?:thread-)?self/+|/dev/(?=fd/)")


class _Syscall(NamedTuple):
    x86_64: int
    aarch64: int | None
    change: str
    # How the first arguments name the file: "path", "link" (not followed), "fd" or "at" (both).
    file: str
    flags_at: int | None = None


_CALLS = (
    _Syscall(90, None, "mode", "path"),
    _Syscall(91, 52, "mode", "fd"),
    _Syscall(268, 53, "mode", "at"),
    _Syscall(452, 452, "mode", "at", 3),
    _Syscall(92, None, "owner", "path"),
    _Syscall(93, 55, "owner", "fd"),
    _Syscall(94, None, "owner", "link"),
    _Syscall(260, 54, "owner", "at", 4),
    _Syscall(132, None, "time in seconds", "path"),
    _Syscall(235, None, "time in microseconds", "path"),
    _Syscall(261, None, "time in microseconds", "at"),
    _Syscall(280, 88, "time in nanoseconds", "at", 3),
    _Syscall(188, 5, "set attribute", "path"),
    _Syscall(189, 6, "set attribute", "link"),
    _Syscall(190, 7, "set attribute", "fd"),
    _Syscall(197, 14, "remove attribute", "path"),
    _Syscall(198, 15, "remove attribute", "link"),
    _Syscall(199, 16, "remove attribute", "fd"),
)
_UTIMENSAT = {"x86_64": 280, "aarch64": 88}
# The same calls of 32-bit programs, which are refused everywhere.
_COMPAT = (15, 16, 30, 94, 95, 182, 198, 207, 212, 226, 227, 228, 235, 236, 237, 412, 452)
_COMPAT_CALLS = {
    "x86_64": (*_COMPAT, 271, 298, 299, 306, 320),
    "aarch64": (*_COMPAT, 269, 325, 326, 333, 348),
}


def _native_calls() -> dict[int, _Syscall]:
    machine = os.uname().machine
    return {number: call for call in _CALLS if (number := getattr(call, machine)) is not None}


def intercept() -> int:
    """For this process and its descendants. Returns the descriptor that `serve` needs."""
    return seccomp.intercept(list(_native_calls()), _COMPAT_CALLS[os.uname().machine])


def serve(listener: int, writable: Sequence[str]) -> None:
    """Until no process is left. The calling thread must have only the commands' privileges."""
    calls, folders = _native_calls(), [os.path.realpath(path) for path in writable]
    (poller := select.poll()).register(listener, select.POLLIN)
    while poller.poll()[0][1] & select.POLLIN:
        with suppress(FileNotFoundError, InterruptedError):  # The caller got a signal.
            fcntl.ioctl(listener, _RECEIVE, request := bytearray(_REQUEST.size))
            key, thread, _, number, _, _, *arguments = _REQUEST.unpack(request)
            try:
                with ExitStack() as stack:
                    caller = _Caller(thread, stack)
                    fcntl.ioctl(listener, _IS_VALID, request[:8])  # The id was not reused.
                    _perform(calls[number], arguments, caller, folders)
                code = 0
            except OSError as error:
                code = error.errno or errno.EPERM
            fcntl.ioctl(listener, _SEND, _RESPONSE.pack(key, 0, -code, 0))


class _Caller:
    """The memory and files of a thread that waits in a call. `stack` closes what is opened."""

    def __init__(self, thread: int, stack: ExitStack) -> None:
        self._stack = stack
        self._process = self._open(f"/proc/{thread}", os.O_PATH, None)

    def _open(self, path: str | bytes, flags: int, folder: int | None) -> int:
        self._stack.callback(os.close, fd := os.open(path, flags, dir_fd=folder))
        return fd

    def _read_up_to(self, address: int, size: int) -> bytes:
        memory = self._open("mem", os.O_RDONLY, self._process)
        try:
            return os.pread(memory, size, address)
        except (OSError, OverflowError):
            raise OSError(errno.EFAULT, "") from None

    def read(self, address: int, size: int) -> bytes:
        if len(data := self._read_up_to(address, size) if size else b"") < size:
            raise OSError(errno.EFAULT, "")
        return data

    def string(self, address: int) -> bytes:
        text, end, _ = self._read_up_to(address, _MAX_PATH).partition(b"\0")
        if not end:
            raise OSError(errno.ENAMETOOLONG, "")
        return text

    def descriptor(self, number: int) -> int:
        try:
            return self._open("cwd" if number == _CWD else f"fd/{number}", os.O_PATH, self._process)
        except FileNotFoundError:
            raise OSError(errno.EBADF, "") from None

    def resolve(self, folder: int, path: bytes, flags: int) -> int:
        if not path and flags & _EMPTY_PATH:
            return self.descriptor(folder)
        how = os.O_PATH | (os.O_NOFOLLOW if flags & _NO_FOLLOW else 0)
        if own := _OWN_PROCESS.match(path):  # libc changes an open file's mode by such a path.
            return self._open(path[own.end() :], how, self._process)
        return self._open(path, how, None if path.startswith(b"/") else self.descriptor(folder))


def _perform(call: _Syscall, arguments: list[int], caller: _Caller, folders: list[str]) -> None:
    first, is_time = _int(arguments[0]), call.change.startswith("time")
    flags = _int(arguments[call.flags_at]) if call.flags_at else 0
    if flags & ~(_NO_FOLLOW | _EMPTY_PATH):
        raise OSError(errno.EINVAL, "")
    if call.file == "fd" or (call.file == "at" and is_time and not arguments[1]):
        if first < 0:
            raise OSError(errno.EBADF, "")
        fd = caller.descriptor(first)
    elif call.file == "at":
        fd = caller.resolve(first, caller.string(arguments[1]), flags)
    else:
        flags = _NO_FOLLOW if call.file == "link" else 0
        fd = caller.resolve(_CWD, caller.string(arguments[0]), flags)
    change = _read_change(call.change, arguments[2 if call.file == "at" else 1 :], caller)
    if _is_inside(link := f"/proc/self/fd/{fd}", folders):
        change(link)
    elif not (is_time and stat.S_ISCHR(os.fstat(fd).st_mode)):  # Scripts do `touch /dev/null`.
        raise OSError(errno.EPERM, "")


def _is_inside(link: str, folders: list[str]) -> bool:
    """Landlock keeps a command from moving a file into these folders, or out of them."""
    path, found = os.readlink(link), os.stat(link)
    if not any(is_within(path, folder) for folder in folders):
        return False
    # Through /proc, a file of another mount namespace could show the same path.
    return not found.st_nlink or os.path.samestat(found, os.lstat(path))


def _read_change(change: str, values: list[int], caller: _Caller) -> Callable[[str], object]:
    if change == "mode":
        return lambda path: os.chmod(path, values[0] & 0o7777)
    if change == "owner":
        user, group = (-1 if _int(n) == -1 else n & 0xFFFFFFFF for n in values[:2])
        return lambda path: os.chown(path, user, group)
    if change == "remove attribute":
        return lambda path: os.removexattr(path, caller.string(values[0]))
    if change == "set attribute":
        if values[2] > _MAX_ATTRIBUTE:
            raise OSError(errno.E2BIG, "")
        name, value = caller.string(values[0]), caller.read(values[1], values[2])
        return lambda path: os.setxattr(path, name, value, _int(values[3]))
    times = _read_times(change, values[0], caller) if values[0] else None
    return lambda path: linux.syscall(_UTIMENSAT[os.uname().machine], _CWD, path, times, 0)


def _read_times(change: str, address: int, caller: _Caller) -> bytes:
    """As `utimensat` takes them."""
    if change == "time in seconds":
        return struct.pack("q8xq8x", *struct.unpack("2q", caller.read(address, 16)))
    times = list(struct.unpack("4q", caller.read(address, 32)))
    if change == "time in microseconds":
        if not all(0 <= fraction < 1_000_000 for fraction in times[1::2]):
            raise OSError(errno.EINVAL, "")
        times[1::2] = (fraction * 1000 for fraction in times[1::2])
    return struct.pack("4q", *times)


def _int(register: int) -> int:
    return ctypes.c_int(register).value
