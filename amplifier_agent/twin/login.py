"""A login shell in a twin with the caller's folder, user and variables."""

import os
import posixpath
import shlex
from collections.abc import Mapping

from amplifier_agent.core.errors import AgentError
from amplifier_agent.twin.machine import HOME, Machine

# Arguments: the folder, UID:GROUP or nothing, and the user's name if su can stand for that.
# Prints the program that changes the user, then the path at which it saved its input.
_SAVE_SETTINGS = """
[ -d "$1" ] || { echo "the twin has no folder $1" >&2; exit 1; }
if [ ! "$2" ]; then echo none
elif chroot --userspec="$2" --skip-chdir / true; then echo chroot
elif [ "$3" ] && su -s /bin/sh -c true "$3" </dev/null >&2; then echo su
else
    echo "Changing the user takes GNU chroot or su, and a twin with more than one user." >&2
    exit 1
fi
file=$(mktemp -p /dev/shm 2>/dev/null || mktemp)
cat > "$file"
[ ! "$2" ] || chown "$2" "$file"
echo "$file"
"""
BEST_SHELL = '"$(command -v bash || echo sh)"'


def prepare_login(
    machine: Machine, command: str, cwd: str, user: str, variables: Mapping[str, str]
) -> list[str]:
    """The argv that runs `command`, once. An empty `cwd` is the user's home.

    The values go through a private file, which the shell reads after its login files and
    removes: Incus would put them in an argv, and /etc/profile would replace PATH.
    """
    name, home, owner = _account(machine, user) if user else ("root", HOME, "")
    cwd = posixpath.join(home, cwd)
    lines = [f"export {key}={shlex.quote(value)}\n" for key, value in variables.items()]
    settings = os.fsencode("".join([f"cd {shlex.quote(cwd)} || exit 126\n", *lines]))
    settings = b'rm -f "$1"; shift\n' + settings
    args = cwd, owner, "" if ":" in user or name.isdigit() else name
    saved = machine.script("start the command", _SAVE_SETTINGS, *args, stdin=settings)
    switch, path = saved.splitlines()
    flags = ["-lc", f'. "$1"; {command}', "bash", path]
    if not owner:
        return ["bash", *flags]
    identity = shlex.join([f"HOME={home}", f"USER={name}", f"LOGNAME={name}"])
    login = f"export {identity}; exec {BEST_SHELL} {shlex.join(flags)}"
    if switch == "su":  # As in BusyBox.
        return ["su", "-s", "/bin/sh", "-c", login, name]
    return ["chroot", f"--userspec={owner}", "--skip-chdir", "/", "sh", "-c", login]


def _account(machine: Machine, user: str) -> tuple[str, str, str]:
    """The name, home and `UID:GROUP` of `USER[:GROUP]`. The last is empty for plain root."""
    user, _, group = user.partition(":")
    if user in ("root", "0") and group in ("", "root", "0"):
        return "root", HOME, ""
    for line in machine.script("read the twin's users", "cat /etc/passwd").splitlines():
        name, _, uid, gid, _, home, *_ = line.split(":") + [""] * 5
        if user in (name, uid):
            return name, home or "/", f"{uid}:{group or gid}"
    if not user.isdigit():
        raise AgentError("twin_invalid", f"The twin has no user {user}.", "Give a name or an id.")
    return user, "/", f"{user}:{group or 0}"  # As in Docker.
