"""Copy-on-write and read-only views of the host's folders."""

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

from amplifier_agent.core.errors import AgentError
from amplifier_agent.twin.namespaces import linux
from amplifier_agent.twin.namespaces.layout import mount_points

# Without root, the system's folders and files have unmapped owners, so the twin could change
# none of them. These are recreated in the upper layer with the twin's root as owner: folders down
# to the given depth, and the files that a launch or `useradd` rewrites.
_WRITABLE_FOLDERS = {
    "/etc": 2,
    "/opt": 0,
    "/root": 0,
    "/srv": 0,
    "/tmp": 0,
    "/usr/local": 2,
    "/var": 1,
}
_WRITABLE_FILES = (
    "/etc/group",
    "/etc/gshadow",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/passwd",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/resolv.conf",
    "/etc/shadow",
    "/etc/ssl/certs/ca-certificates.crt",
)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def overlay(lower: str, target: str, layer: str, options: str) -> None:
    """Mount `lower` at `target`, and keep the changes in `layer`/upper."""
    upper, work = f"{layer}/upper", f"{layer}/work"
    os.makedirs(upper, exist_ok=True)
    os.mkdir(work)
    original = os.stat(lower)
    os.chmod(upper, stat.S_IMODE(original.st_mode))
    with suppress(OSError):  # The owner is not mapped in the twin.
        os.chown(upper, original.st_uid, original.st_gid)
    # `volatile` avoids syncing the whole disk when the twin ends.
    template = f"lowerdir={{}},upperdir={{}},workdir={{}},volatile,{options}"
    _mount_overlay(target, 0, template, lower, upper, work)


def read_only_overlay(lower: str, target: str, empty: str) -> None:
    """Unlike a bind mount, this gives no access to the servers behind sockets in the folder."""
    os.makedirs(empty)
    _mount_overlay(target, linux.READ_ONLY, "lowerdir={}:{}", lower, empty)


def _mount_overlay(target: str, flags: int, template: str, *folders: str) -> None:
    with ExitStack() as stack:
        # Naming folders by descriptor keeps their commas and colons out of the options.
        fds = [os.open(folder, os.O_PATH) for folder in folders]
        for fd in fds:
            stack.callback(os.close, fd)
        options = template.format(*(f"/proc/self/fd/{fd}" for fd in fds))
        try:
            linux.mount("overlay", target, "overlay", flags | linux.NO_DEVICES, options)
        except OSError as error:
            raise AgentError(
                "twin_unavailable",
                f"Could not mount an overlay at {target} ({error.strerror}).",
                "Twins need Linux 5.11 or later, and AMPLIFIER_AGENT_HOME on a local file system "
                "such as ext4, xfs, btrfs or tmpfs (not NFS, and not a container's own overlay).",
            ) from error


class SystemView:
    """Fills a new root with copy-on-write views of a system's folders."""

    def __init__(self, root: str, layers: str, rootless: bool, hidden: Sequence[str]) -> None:
        self._root, self._layers, self._rootless, self._hidden = root, layers, rootless, hidden
        self._count = 0
        self._mount_points = mount_points()
        self._options = "userxattr" if rootless else "redirect_dir=on"

    def add_owned_root(self, source: str) -> None:
        """A whole system whose owners are all mapped in the twin, with no mounts below it."""
        overlay(source, self._root, f"{self._layers}/system", self._options)

    def add(self, source: str, inside: str) -> None:
        """Mount the host's `source` at the twin's path `inside`."""
        target = self._root + inside.rstrip("/")
        if os.path.islink(source) and inside not in _WRITABLE_FILES:
            os.symlink(os.readlink(source), target)
        elif os.path.isfile(source):
            _copy(source, target)
        elif os.path.isdir(source):
            os.makedirs(target, exist_ok=True)
            if source not in self._hidden:
                self._add_folder(source, inside, target)

    def _add_folder(self, source: str, inside: str, target: str) -> None:
        below = (point for point in self._mount_points if point != source and point != self._root)
        if not any(
            is_within(point, source) and not is_within(point, self._root) for point in below
        ):
            self._overlay(source, inside, target)
            return
        # An overlay stops at mount points, and without root it refuses a folder that has any.
        with suppress(PermissionError):
            for name in os.listdir(source):
                self.add(f"{source}/{name}", os.path.join(inside, name))
        os.chmod(target, stat.S_IMODE(os.stat(source).st_mode))

    def _overlay(self, source: str, inside: str, target: str) -> None:
        self._count += 1
        layer = f"{self._layers}/system-{self._count}"
        if self._rootless:
            _make_writable(source, inside, f"{layer}/upper")
        try:
            overlay(source, target, layer, self._options)
        except AgentError:
            if inside.count("/") == 1:
                raise
            # Nested mounts such as /var/lib/lxcfs cannot be overlaid and stay empty.


def _make_writable(source: str, inside: str, upper: str) -> None:
    for path, depth in _WRITABLE_FOLDERS.items():
        if is_within(path, inside):
            relative = os.path.relpath(path, inside)
            for folder in _folders(source, relative, depth):
                os.makedirs(f"{upper}/{folder}", exist_ok=True)
                os.chmod(f"{upper}/{folder}", stat.S_IMODE(os.stat(f"{source}/{folder}").st_mode))
    for path in _WRITABLE_FILES:
        relative = os.path.relpath(path, inside)
        if is_within(path, inside) and os.path.lexists(original := f"{source}/{relative}"):
            os.makedirs(os.path.dirname(f"{upper}/{relative}"), exist_ok=True)
            _copy("/dev/null" if os.path.islink(original) else original, f"{upper}/{relative}")


def _folders(top: str, relative: str, depth: int) -> Iterator[str]:
    path = os.path.normpath(f"{top}/{relative}")
    if os.path.isdir(path) and not os.path.islink(path) and os.access(path, os.R_OK | os.X_OK):
        yield relative
        for entry in os.scandir(path) if depth else ():
            if entry.is_dir(follow_symlinks=False):
                yield from _folders(top, f"{relative}/{entry.name}", depth - 1)


def _copy(source: str, target: str) -> None:
    """An unreadable file is copied as an empty one."""
    mode = stat.S_IMODE(os.stat(source).st_mode) & 0o775
    with open(os.open(target, os.O_WRONLY | os.O_CREAT, mode), "wb") as copy:
        try:
            with open(source, "rb") as original:
                while data := original.read(1 << 20):
                    copy.write(data)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM):
                raise
