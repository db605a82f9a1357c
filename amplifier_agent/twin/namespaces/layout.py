"""The description of a namespace twin: its file system, network and limits."""

import os
import pwd
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from amplifier_agent.core.paths import agent_home, user_home
from amplifier_agent.twin.limits import NO_LIMITS, Limits
from amplifier_agent.twin.records import Env

HOST = "host"
NO_NAMESPACES = "This system does not let this user create namespaces"

# User data and container storage inside the system folders.
_PRIVATE = (
    "/etc/ssl/private",
    "/var/home",
    "/var/lib/containerd",
    "/var/lib/containers",
    "/var/lib/docker",
    "/var/lib/incus",
    "/var/mail",
    "/var/spool/cron",
    "/var/tmp",
)
# Some accounts have one of these as their home. Hiding it would hide the programs.
_SYSTEM = ("/", "/bin", "/etc", "/sbin", "/usr", "/usr/bin", "/usr/local", "/usr/sbin", "/var")


class Mount(NamedTuple):
    """A path in the twin, and how the host's files appear there. Paths contain no symlinks.

    Deeper paths are mounted over shallower ones, and at one path the later mount wins.
    A "writable" mount is a bind mount: the twin changes the host folder itself.
    """

    path: str
    kind: Literal["hidden", "read-only", "copy-on-write", "writable"]
    source: str = ""  # The host path, if it differs from `path`.


class Layout(NamedTuple):
    image: str  # HOST, or the absolute path of a root file system or its tarball.
    mounts: Sequence[Mount] = ()
    own_network: bool = True  # Otherwise the twin shares the host's, loopback included.
    limits: Limits = NO_LIMITS
    # No setuid programs and no new namespaces. A profile's twin may need `sudo` or a browser.
    restricted: bool = False
    is_container_image: bool = False  # Then its files already have the twin's own ids.


def hidden_homes(env: Env) -> list[Mount]:
    """What a view of the host hides: users' homes, wherever they are, and our own state."""
    people = (u for u in pwd.getpwall() if u.pw_uid in (0, os.getuid()) or 1000 <= u.pw_uid < 65534)
    paths = {user_home(env), agent_home(env), *(user.pw_dir for user in people), *_PRIVATE}
    paths.update(f"/etc/ssh/ssh_host_{kind}_key" for kind in ("dsa", "ecdsa", "ed25519", "rsa"))
    real = {os.path.realpath(path) for path in paths if os.path.isabs(path)}
    return [Mount(path, "hidden") for path in sorted(real.difference(_SYSTEM))]


def mount_points() -> list[str]:
    with open("/proc/self/mounts", "rb") as table:
        points = [line.split(b" ")[1] for line in table]
    return [
        os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), point))
        for point in points
    ]


def changes_folder(twin_folder: str, layout: Layout, path: str) -> str:
    """The overlay upper layer that holds the changes under a copy-on-write mount.

    A deleted name is a character device 0:0. A folder that replaces the original, instead of
    adding to it, has the attribute `trusted.overlay.opaque` (without root, `user.overlay.opaque`).
    """
    number = [(mount.path, mount.kind) for mount in layout.mounts].index((path, "copy-on-write"))
    return os.path.join(twin_folder, "layers", f"mount-{number}", "upper")


def is_real_root() -> bool:
    """Whether overlays are mounted by the real root, which a container's root may not be."""
    return os.geteuid() == 0 and own_ids("uid") == [range(2**32 - 1)]


def own_ids(kind: Literal["uid", "gid"]) -> list[range]:
    with open(f"/proc/self/{kind}_map") as file:
        return parse_id_map(file.read())


def parse_id_map(text: str) -> list[range]:
    """The ids that exist in a user namespace, from its uid_map or gid_map."""
    rows = (map(int, line.split()) for line in text.splitlines())
    return [range(first, first + count) for first, _, count in rows]
