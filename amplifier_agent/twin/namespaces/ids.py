"""Becoming root in a user namespace, with the user's subordinate ids where there are any."""

import errno
import os
import pwd
import shutil
import signal
import subprocess
from contextlib import suppress

from amplifier_agent.core.errors import AgentError
from amplifier_agent.twin.namespaces import linux
from amplifier_agent.twin.namespaces.layout import NO_NAMESPACES, own_ids

_IN_A_CONTAINER = "start the container with the right to create namespaces and mounts"
_SETTINGS = (
    "allow user namespaces: sysctl user.max_user_namespaces=15000, and where they exist "
    "kernel.unprivileged_userns_clone=1 and kernel.apparmor_restrict_unprivileged_userns=0"
)
_STARTED_AS_ROOT = os.geteuid() == 0  # In a new user namespace, anyone looks like root.


def namespace_error(error: OSError) -> AgentError:
    if error.errno == errno.ENOSPC:
        cause = "they are disabled or at their limit"
        remedy = "Raise the user.max_*_namespaces settings with sysctl."
    elif _STARTED_AS_ROOT:
        cause = "this is root without CAP_SYS_ADMIN, or a seccomp or AppArmor profile forbids it"
        remedy = f"If this is a container, {_IN_A_CONTAINER}."
    else:
        cause, remedy = str(error.strerror), f"Either {_SETTINGS}; or {_IN_A_CONTAINER}."
    message = f"{NO_NAMESPACES} ({cause})."
    return AgentError("twin_unavailable", message, remedy)


def become_root() -> bool:
    """Enter a new user namespace as its root. Returns whether it has other users too."""
    uid, gid = os.geteuid(), os.getegid()
    mapper = _start_mapper(uid, gid)
    try:
        linux.unshare(linux.NEW_USERS)
        if mapper:
            mapper.communicate(b"\n")
        if not own_ids("uid"):
            _write("/proc/self/uid_map", f"0 {uid} 1")
        if not own_ids("gid"):
            _write("/proc/self/setgroups", "deny")
            _write("/proc/self/gid_map", f"0 {gid} 1")
    except OSError as error:
        raise namespace_error(error) from error
    return mapper is not None and mapper.returncode == 0


def nested_namespace(uid: int, gid: int) -> int:
    """A descriptor of a user namespace below ours, in which our root has these ids.

    A program that starts there is not root, and so has no capabilities.
    """
    if not (pid := os.fork()):
        try:
            linux.unshare(linux.NEW_USERS)
            os.kill(os.getpid(), signal.SIGSTOP)
        except OSError as error:
            os._exit(error.errno or errno.EPERM)
        os._exit(errno.EINTR)
    if not os.WIFSTOPPED(status := os.waitpid(pid, os.WUNTRACED)[1]):
        number = os.WEXITSTATUS(status)
        raise namespace_error(OSError(number, os.strerror(number)))
    try:
        _write(f"/proc/{pid}/uid_map", f"{uid} 0 1")
        _write(f"/proc/{pid}/gid_map", f"{gid} 0 1")
        return os.open(f"/proc/{pid}/ns/user", os.O_RDONLY)
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _start_mapper(uid: int, gid: int) -> "subprocess.Popen[bytes] | None":
    """A shell that stays outside the namespace, where the setuid mapping programs work."""
    users, groups = _subordinate("/etc/subuid", uid), _subordinate("/etc/subgid", uid)
    if not (users and groups):
        return None
    script = (
        f"read _ && newuidmap {os.getpid()} 0 {uid} 1 1 {users} "
        f"&& newgidmap {os.getpid()} 0 {gid} 1 1 {groups}"
    )
    return subprocess.Popen(["/bin/sh", "-c", script], stdin=subprocess.PIPE)


def planned_mapping() -> str:
    """A text that differs whenever `become_root` would map a twin's ids differently."""
    if not (uid := os.geteuid()):
        return "root"
    ranges = [_subordinate(table, uid) for table in ("/etc/subuid", "/etc/subgid")]
    return f"{uid} {os.getegid()} {ranges if shutil.which('newuidmap') else ''}"


def _subordinate(table: str, uid: int) -> str | None:
    """The start and the length of the user's first range."""
    names = [str(uid)]
    with suppress(KeyError):
        names.append(pwd.getpwuid(uid).pw_name)
    with suppress(OSError):
        for line in _read(table).splitlines():
            name, *numbers = line.strip().split(":")
            if name in names and len(numbers) == 2 and all(map(str.isdigit, numbers)):
                return " ".join(numbers)
    return None


def _read(path: str) -> str:
    with open(path, errors="replace") as file:
        return file.read()


def _write(path: str, text: str) -> None:
    with open(path, "w") as file:
        file.write(text)


def main(argv: list[str]) -> int:
    """Run a command as the root of such a namespace."""
    become_root()
    os.execvp(argv[0], argv)
