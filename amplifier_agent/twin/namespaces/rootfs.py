"""Building a twin's file system from a `Layout`, and moving this process into it."""

import os
import subprocess
from contextlib import suppress

from amplifier_agent.core.errors import AgentError
from amplifier_agent.twin.namespaces import ids, linux
from amplifier_agent.twin.namespaces.layout import HOST, Layout, Mount, changes_folder
from amplifier_agent.twin.namespaces.overlays import SystemView, overlay, read_only_overlay

MAX_SHARED_MEMORY = 1 << 30
SYSTEM_FOLDERS = ("usr", "etc", "var", "opt", "bin", "sbin", "lib", "lib32", "lib64", "nix")
_EMPTY_FOLDERS = {"/home": 0o755, "/root": 0o700, "/run": 0o755, "/srv": 0o755, "/tmp": 0o1777}
_DEVICES = ("full", "null", "random", "tty", "urandom", "zero")
_DEVICE_LINKS = {"fd": "/proc/self/fd", "ptmx": "pts/ptmx"} | {
    name: f"/proc/self/fd/{fd}" for fd, name in enumerate(("stdin", "stdout", "stderr"))
}
# The kernel lets uid 0 change the whole machine through these, whatever its capabilities.
_KERNEL_SETTINGS = ("acpi", "bus", "driver", "fs", "irq", "scsi", "sys", "sysrq-trigger")
_NO_SUID_DEV_EXEC = linux.NO_SETUID | linux.NO_DEVICES | linux.NO_EXEC


def enter(folder: str, layout: Layout, rootless: bool, has_subids: bool) -> None:
    """The caller is the first process of new mount and process namespaces.

    Every mount is private to them, so none shows on the host and all vanish with the twin.
    """
    try:
        linux.mount("none", "/", None, linux.RECURSIVE | linux.PRIVATE)
    except PermissionError as error:  # A security profile may allow namespaces but no mounts.
        raise ids.namespace_error(error) from error
    root = _assemble(folder, layout, rootless, has_subids)
    # From here on symlinks resolve inside the twin; the host's root is at a random name.
    host = f"/.host-{os.urandom(8).hex()}"
    os.mkdir(root + host)
    linux.pivot_root(root, root + host)
    os.chdir("/")
    for path, mode in _EMPTY_FOLDERS.items():
        if not os.path.lexists(path):
            os.mkdir(path)
            os.chmod(path, mode)
    if not os.access("/root", os.W_OK | os.X_OK):  # Without root, in a system that root owns.
        _hide("/root", f"{host}{folder}/layers/home")
    _mount_kernel_folders(host, layout.limits.memory)
    for number, mount in sorted(enumerate(layout.mounts), key=lambda m: m[1].path.count("/")):
        _add_mount(mount, host, host + folder, number, layout, rootless)
    linux.detach(host)
    os.rmdir(host)


def _assemble(folder: str, layout: Layout, rootless: bool, has_subids: bool) -> str:
    root = f"{folder}/root"
    if os.path.isfile(layout.image) and layout.image != HOST:
        root = _unpack(layout.image, root, has_subids)
    linux.mount(root, root, None, linux.BIND)
    if not rootless:  # An image may hold device files.
        linux.mount("none", root, None, linux.REMOUNT | linux.BIND | linux.NO_DEVICES)
    hidden = [mount.path for mount in layout.mounts if mount.kind == "hidden"]
    view = SystemView(root, f"{folder}/layers", rootless, hidden)
    if layout.image == HOST:
        for name in SYSTEM_FOLDERS:
            view.add(f"/{name}", f"/{name}")
    elif layout.is_container_image:
        view.add_owned_root(layout.image)
    elif os.path.isdir(layout.image):
        view.add(layout.image, "/")
    return root


def _unpack(tarball: str, target: str, has_subids: bool) -> str:
    owners = "--same-owner" if has_subids else "--no-same-owner"
    devices = [f"--exclude={top}dev/*" for top in ("", "./", "rootfs/", "./rootfs/")]
    argv = ["tar", "-xpf", tarball, "-C", target, "--numeric-owner", owners, "--anchored", *devices]
    result = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True)
    if result.returncode:
        reason = result.stderr[:500].decode(errors="replace").strip()
        raise AgentError("twin_failed", f"Could not unpack {tarball}: {reason}")
    names = set(os.listdir(target))
    if names & {"manifest.json", "oci-layout"} and not names & {"bin", "usr"}:
        message = f"{tarball} is a container image, in an archive that cannot be read directly."
        raise AgentError("twin_failed", message, "Decompress it, or compress it with gzip.")
    nested = f"{target}/rootfs"  # As in an image for Incus.
    if os.path.exists(f"{target}/metadata.yaml") and not os.path.islink(nested):
        return nested
    return target


def _mount_kernel_folders(host: str, memory_limit: int) -> None:
    for path in ("/proc", "/sys", "/dev"):
        if os.path.islink(path):
            os.unlink(path)
        os.makedirs(path, exist_ok=True)
    linux.mount("proc", "/proc", "proc", _NO_SUID_DEV_EXEC)
    for path in filter(os.path.exists, (f"/proc/{name}" for name in _KERNEL_SETTINGS)):
        linux.bind_read_only(path, path)
    with suppress(PermissionError):  # Only the owner of the network may mount it.
        linux.mount("sysfs", "/sys", "sysfs", _NO_SUID_DEV_EXEC | linux.READ_ONLY)
    # It holds /dev/shm. Filling that must leave memory for the command that empties it.
    size = min(MAX_SHARED_MEMORY, memory_limit // 2 or MAX_SHARED_MEMORY)
    options = f"mode=755,size={size},nr_inodes={max(size >> 14, 1024)}"
    linux.mount("tmpfs", "/dev", "tmpfs", linux.NO_SETUID, options)
    for name in _DEVICES:
        _touch(f"/dev/{name}")
        linux.bind_read_only(f"{host}/dev/{name}", f"/dev/{name}")
    if os.path.exists("/proc/keys"):  # It lists the names of the user's keys.
        linux.bind_read_only("/dev/null", "/proc/keys")
    for name, target in _DEVICE_LINKS.items():
        os.symlink(target, f"/dev/{name}")
    os.mkdir("/dev/pts")
    linux.mount("devpts", "/dev/pts", "devpts", 0, "newinstance,ptmxmode=666,mode=620")
    os.mkdir("/dev/shm")
    os.chmod("/dev/shm", 0o1777)


def _add_mount(
    mount: Mount, host: str, folder: str, number: int, layout: Layout, rootless: bool
) -> None:
    source, layer = host + (mount.source or mount.path), f"{folder}/layers/mount-{number}"
    if mount.kind == "hidden":
        _hide(mount.path, layer)
    elif not os.path.exists(source):
        raise AgentError("twin_invalid", f"Cannot mount {mount.path} in the twin: no such path.")
    elif mount.kind == "copy-on-write":
        os.makedirs(mount.path, exist_ok=True)
        # With these options the upper layer holds whole files under their own names.
        options = "userxattr" if rootless else "redirect_dir=off,metacopy=off,index=off"
        overlay(
            source, mount.path, os.path.dirname(changes_folder(folder, layout, mount.path)), options
        )
    elif mount.kind == "writable":
        os.makedirs(mount.path, exist_ok=True)
        linux.bind(source, mount.path, linux.NO_DEVICES)
    elif os.path.isdir(source):
        os.makedirs(mount.path, exist_ok=True)
        read_only_overlay(source, mount.path, layer)
    else:
        os.makedirs(os.path.dirname(mount.path), exist_ok=True)
        _touch(mount.path)
        linux.bind_read_only(source, mount.path)


def _hide(path: str, layer: str) -> None:
    if os.path.isfile(path):
        linux.bind_read_only("/dev/null", path)
    elif os.path.isdir(path) and (not os.access(path, os.R_OK | os.W_OK) or os.listdir(path)):
        os.makedirs(layer)
        os.chmod(layer, os.stat(path).st_mode & 0o1777)
        linux.mount(layer, path, None, linux.BIND)


def _touch(path: str) -> None:
    if not os.path.exists(path):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT))
