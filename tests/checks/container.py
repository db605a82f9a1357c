"""An imitation of a default Docker container: its capabilities, and its ban on namespaces.

As a program, it applies both to itself and runs its arguments. It must work on its own.
"""

import ctypes
import errno
import os
import struct
import sys

# chown, dac_override, fowner, fsetid, kill, setgid, setuid, setpcap, net_bind_service, net_raw,
# sys_chroot, mknod, audit_write and setfcap.
CAPABILITIES = (0, 1, 3, 4, 5, 6, 7, 8, 10, 13, 18, 27, 29, 31)
# clone; then unshare, setns, mount, umount2, pivot_root, add_key, request_key and keyctl.
CALLS = {
    "x86_64": (56, 272, 308, 165, 166, 155, 248, 249, 250),
    "aarch64": (220, 97, 268, 40, 39, 41, 217, 218, 219),
}
CLONE3, NEW_NAMESPACES = 435, 0x7E020000


def enter():
    libc = ctypes.CDLL(None)

    def prctl(*words):
        return libc.prctl(*map(ctypes.c_ulong, (*words, 0, 0, 0, 0)[:5]))

    def op(code, value, if_true=0, if_false=0):
        return struct.pack("HBBI", code, if_true, if_false, value)

    def refuse(error):
        return op(0x06, 0x50000 | error)

    clone, *refused = CALLS[os.uname().machine]
    program = [op(0x20, 0), op(0x15, CLONE3, 0, 1), refuse(errno.ENOSYS)]
    for number in refused:
        program += [op(0x15, number, 0, 1), refuse(errno.EPERM)]
    program += [op(0x15, clone, 0, 3), op(0x20, 16), op(0x45, NEW_NAMESPACES, 0, 1)]
    program += [refuse(errno.EPERM), op(0x06, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    if os.geteuid():
        assert prctl(38, 1) == 0
    assert prctl(22, 2, ctypes.addressof(header)) == 0
    for capability in set(range(64)).difference(CAPABILITIES):
        prctl(24, capability)


if __name__ == "__main__":
    enter()
    os.execv(sys.argv[1], sys.argv[1:])
