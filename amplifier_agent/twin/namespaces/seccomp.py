"""Seccomp filters that refuse system calls which ordinary builds do not need."""

import errno
import os
import socket
import struct
from collections.abc import Sequence
from typing import NamedTuple

from amplifier_agent.twin.namespaces import linux

# By audit architecture. The second of each pair runs the machine's 32-bit programs.
_X86_64, _I386, _AARCH64, _ARM = 0xC000003E, 0x40000003, 0xC00000B7, 0x40000028
_ARCHITECTURES = {"x86_64": (_X86_64, _I386), "aarch64": (_AARCH64, _ARM)}
_COLUMNS = (_X86_64, _I386, _AARCH64, _ARM)
_NUMBERS = {
    "add_key": (248, 286, 217, 309),
    "request_key": (249, 287, 218, 310),
    "keyctl": (250, 288, 219, 311),
    "clone": (56, 120, 220, 120),
    "clone3": (435, 435, 435, 435),
    "unshare": (272, 310, 97, 337),
    "setns": (308, 346, 268, 375),
    "socket": (41, 359, 198, 281),
    "socketpair": (53, 360, 199, 288),
    "socketcall": (None, 102, None, None),
    "io_uring_setup": (425, 425, 425, 425),
    "ioctl": (16, 54, 29, 54),
    "seccomp": (317, 354, 277, 383),
    "setxattrat": (463, 463, 463, 463),
    "removexattrat": (466, 466, 466, 466),
    "file_setattr": (469, 469, 469, 469),
}
_X32_CALLS = 0x40000000
_NEW_NAMESPACES = 0x7E020000
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_ALLOW, _FAIL, _NOTIFY = 0x7FFF0000, 0x50000, 0x7FC00000
_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 8, 32
_JOIN_SESSION_KEYRING = 1


class Denial(NamedTuple):
    """With a `mask`, the call is still allowed if `argument & mask` is one of `allowed`.

    With `refused`, it fails only for those values of the argument.
    """

    call: str
    error: int = errno.EPERM
    argument: int = 0
    mask: int = 0
    allowed: Sequence[int] = (0,)
    refused: Sequence[int] = ()


KEYRINGS = [Denial("add_key"), Denial("request_key"), Denial("keyctl")]
NAMESPACES = [
    Denial("unshare", mask=_NEW_NAMESPACES),
    Denial("clone", mask=_NEW_NAMESPACES),
    Denial("clone3", errno.ENOSYS),  # Its flags are out of a filter's reach. libc then uses clone.
    Denial("setns"),
]
# The ways to change a file's metadata that are not intercepted. Programs fall back on older calls.
METADATA = [
    Denial("setxattrat", errno.ENOSYS),
    Denial("removexattrat", errno.ENOSYS),
    Denial("file_setattr", errno.ENOSYS),
    # What `chattr` uses, in its three forms, and turning on fs-verity.
    Denial("ioctl", argument=1, refused=(0x40086602, 0x40046602, 0x401C5820, 0x40806685)),
    Denial("seccomp", argument=1, mask=_NEW_LISTENER),  # A later listener would take precedence.
]


def sockets(network: bool) -> list[Denial]:
    """No Unix socket that could be pointed at a server, and without `network` no socket at all."""
    families = (socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK) if network else ()
    connected = (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
    return [
        Denial("socket", errno.EACCES, mask=0xFFFFFFFF, allowed=families),
        Denial("socketpair", errno.EACCES, argument=1, mask=0xF, allowed=connected),
        Denial("socketcall", errno.ENOSYS),
        Denial("io_uring_setup", errno.ENOSYS),  # A ring can create sockets too.
    ]


def is_supported() -> bool:
    return os.uname().machine in _ARCHITECTURES and struct.calcsize("P") == 8


def leave_session_keyring() -> None:
    """If this fails, as it does under Docker, the `KEYRINGS` filter still hides the old one."""
    number = _NUMBERS["keyctl"][_COLUMNS.index(_ARCHITECTURES[os.uname().machine][0])]
    assert number
    try:
        linux.syscall(number, _JOIN_SESSION_KEYRING, None)
    except OSError:
        return


def install(denials: Sequence[Denial]) -> None:
    """For this process and its descendants. It needs CAP_SYS_ADMIN or `no_new_privs`."""
    program = []
    for architecture in _ARCHITECTURES[os.uname().machine]:
        block = _rules(denials, _COLUMNS.index(architecture))
        program += [_op(_LOAD, _ARCHITECTURE_AT), _op(_IF_EQUAL, architecture, 0, len(block))]
        program += block
    linux.set_seccomp_filter([*program, _op(_RETURN, _FAIL | errno.ENOSYS)])


def intercept(numbers: Sequence[int], refused_32_bit: Sequence[int]) -> int:
    """Make these calls wait for an answer on the descriptor that is returned."""
    native, compat = _ARCHITECTURES[os.uname().machine]
    program = []
    for architecture, calls, action in (
        (native, numbers, _NOTIFY),
        (compat, refused_32_bit, _FAIL | errno.EPERM),
    ):
        block = [_op(_LOAD, _NUMBER_AT)]
        for call in calls:
            block += [_op(_IF_EQUAL, call, 0, 1), _op(_RETURN, action)]
        program += [_op(_LOAD, _ARCHITECTURE_AT), _op(_IF_EQUAL, architecture, 0, len(block) + 1)]
        program += [*block, _op(_RETURN, _ALLOW)]
    number = _NUMBERS["seccomp"][_COLUMNS.index(native)]
    assert number
    pointer = linux.filter_pointer([*program, _op(_RETURN, _FAIL | errno.ENOSYS)])
    return linux.syscall(number, _SET_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, pointer)


def _rules(denials: Sequence[Denial], column: int) -> list[bytes]:
    block = [_op(_LOAD, _NUMBER_AT)]
    if _COLUMNS[column] == _X86_64:  # The x32 ABI has the same calls under other numbers.
        block += [_op(_IF_AT_LEAST, _X32_CALLS, 0, 1), _op(_RETURN, _FAIL | errno.ENOSYS)]
    for denial in denials:
        if (number := _NUMBERS[denial.call][column]) is not None:
            steps = []
            if denial.mask:
                steps = [_op(_LOAD, _ARGUMENTS_AT + 8 * denial.argument), _op(_AND, denial.mask)]
                for value in denial.allowed:
                    steps += [_op(_IF_EQUAL, value, 0, 1), _op(_RETURN, _ALLOW)]
            if denial.refused:
                steps = [_op(_LOAD, _ARGUMENTS_AT + 8 * denial.argument)]
                for index, value in enumerate(denial.refused):
                    steps.append(_op(_IF_EQUAL, value, len(denial.refused) - index))
                steps.append(_op(_RETURN, _ALLOW))
            steps.append(_op(_RETURN, _FAIL | denial.error))
            block += [_op(_IF_EQUAL, number, 0, len(steps)), *steps]
    return [*block, _op(_RETURN, _ALLOW)]


def _op(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)
