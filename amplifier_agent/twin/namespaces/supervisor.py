"""The host process that creates a twin's namespaces. The twin lives exactly as long as it does."""

import contextlib
import json
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from types import FunctionType, ModuleType
from typing import Any

from amplifier_agent.twin.daemons import report_startup
from amplifier_agent.twin.limits import Limits
from amplifier_agent.twin.limits.cgroups import Cgroups
from amplifier_agent.twin.limits.monitor import CommandLimits, Monitor
from amplifier_agent.twin.namespaces import control, ids, linux, netlink, rootfs, seccomp
from amplifier_agent.twin.namespaces.init import Init
from amplifier_agent.twin.namespaces.layout import HOST, Layout, Mount, is_real_root

# What package managers and servers need: chown, dac_override, fowner, fsetid, kill, setgid,
# setuid, setpcap, net_bind_service, sys_chroot, audit_write and setfcap. Mounting is not allowed.
_CAPABILITIES = (0, 1, 3, 4, 5, 6, 7, 8, 10, 18, 29, 31)
_RAW_SOCKETS = 13
_DEFAULTS: list[Any] = [(), False, {}, False]


def main(argv: list[str]) -> int:
    folder = argv[0]
    sent = json.load(sys.stdin)
    sent += _DEFAULTS[len(sent) - 3 :]  # A launch by an earlier release sends three or six.
    image, mounts, own_network, limits, restricted, groups, is_container_image = sent
    mounts = [Mount(*mount) for mount in mounts]
    layout = Layout(image, mounts, own_network, Limits(*limits), restricted, is_container_image)
    os.umask(0o022)
    try:
        command_limits = CommandLimits(layout.limits, groups)
        uid, gid = os.geteuid(), os.getegid()
        rootless = uid != 0
        has_subids = ids.become_root() if rootless else True
        for name in ("root", "layers"):
            os.mkdir(f"{folder}/{name}")
        writable = [mount.source or mount.path for mount in mounts if mount.kind == "writable"]
        _unshare(linux.NEW_PIDS)
        measured = [f"{folder}/root", f"{folder}/layers", *writable]
        if not fork_init(folder, layout.limits, groups, measured, _reap_at_sigterm):
            return 0
        listener = _enter_twin(folder, layout, rootless or not is_real_root(), has_subids)
        # Made before any command runs, because a command could ptrace the process that makes it.
        users = [ids.nested_namespace(uid, gid)] if rootless and restricted else []
        _restrict(layout)
        listener.listen(128)
    except Exception as error:
        report_startup(error)
        return 1

    def confine(as_user: bool) -> None:
        command_limits.apply()
        if as_user and users:
            linux.enter_user_namespace(users[0])
        if restricted and seccomp.is_supported():
            seccomp.install(seccomp.NAMESPACES)

    report_startup(None)
    detach_from_host([listener.fileno(), *command_limits.fds, *users])
    Init(listener, confine).serve()
    return 0


def fork_init(
    folder: str,
    limits: Limits,
    groups: Cgroups,
    measured: list[str],
    in_parent: Callable[[int], object],
) -> bool:
    """True in the child. The parent enforces the limits, and returns once the child has exited."""
    preload_late_imports(contextlib, json, json.decoder, json.encoder, os, signal, socket)
    monitor = Monitor(folder, limits, groups, measured) if any(limits) else None
    lifeline, held = os.pipe()  # Not a pidfd, which conda's builds of Python lack.
    if child := os.fork():
        os.dup2(2, 1)
        in_parent(child)
        if monitor:
            monitor.watch(child)
        else:
            os.waitpid(child, 0)
        return False
    if monitor:
        monitor.close()
    linux.set_parent_death_signal(signal.SIGKILL)
    os.close(held)
    if select.select([lifeline], [], [], 0)[0]:  # The parent died before the prctl.
        os._exit(1)
    os.close(lifeline)
    return True


def _reap_at_sigterm(init: int) -> None:
    """Dying first would orphan it, and a container's first process may never reap an orphan."""

    def stop(number: int, frame: object) -> None:
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(init, signal.SIGKILL)
            os.waitpid(init, 0)
        os._exit(0)

    signal.signal(signal.SIGTERM, stop)


def preload_late_imports(*modules: ModuleType) -> None:
    """Import what these modules' functions would import when called, as init can import nothing.

    Which imports the standard library defers changes with each Python release, so they are found
    by looking for module names in the functions' code.
    """
    for module in modules:
        for value in list(vars(module).values()):
            for member in vars(value).values() if isinstance(value, type) else [value]:
                if isinstance(member, FunctionType) and member.__globals__ is vars(module):
                    for name in member.__code__.co_names:
                        # Reading a global resolves a `lazy import` of Python 3.15.
                        if getattr(module, name, None) is None and name in sys.stdlib_module_names:
                            with suppress(ImportError):
                                __import__(name)


def _unshare(flags: int) -> None:
    try:
        linux.unshare(flags)
    except OSError as error:
        raise ids.namespace_error(error) from error


def _enter_twin(folder: str, layout: Layout, rootless: bool, has_subids: bool) -> socket.socket:
    network = linux.NEW_NETWORK if layout.own_network else 0
    listener = socket.socket(socket.AF_UNIX)
    control.at_socket(folder, listener.bind)
    _unshare(linux.NEW_MOUNTS | linux.NEW_HOSTNAME | linux.NEW_IPC | network)
    name = os.path.basename(folder)
    socket.sethostname(name)
    files = _network_files(name, layout)
    if layout.own_network:
        netlink.bring_up_loopback()
    if layout.is_container_image:  # A late import would run the image's code with our rights.
        sys.meta_path.clear()
    rootfs.enter(folder, layout, rootless, has_subids)
    if layout.image == HOST:
        files |= _locked_shadow_files()
    if layout.is_container_image and not has_subids and os.path.isdir("/etc/apt/apt.conf.d"):
        files["/etc/apt/apt.conf.d/00-single-user"] = 'APT::Sandbox::User "root";\n'
    os.makedirs("/etc", exist_ok=True)
    for path, text in files.items():
        _replace(path, text)
    return listener


def _restrict(layout: Layout) -> None:
    """Namespaces are refused later, in each command, which may first have to enter one."""
    raw_sockets = [_RAW_SOCKETS] if layout.own_network else []
    linux.limit_child_capabilities([*_CAPABILITIES, *raw_sockets])
    if layout.restricted:
        linux.forbid_new_privileges()
    if seccomp.is_supported():
        seccomp.leave_session_keyring()
        seccomp.install(seccomp.KEYRINGS)


def _network_files(name: str, layout: Layout) -> dict[str, str]:
    hosts, resolver = "127.0.0.1 localhost\n::1 localhost\n", f"nameserver {netlink.RESOLVER}\n"
    if not layout.own_network:
        hosts, resolver = _read("/etc/hosts"), _read("/etc/resolv.conf")
    hosts += f"\n127.0.1.1 {name}\n"
    return {"/etc/hostname": f"{name}\n", "/etc/hosts": hosts, "/etc/resolv.conf": resolver}


def _locked_shadow_files() -> dict[str, str]:
    """Shadow files that list the host's accounts, all locked."""
    tables = {
        "/etc/shadow": ("/etc/passwd", ":*:::::::\n"),
        "/etc/gshadow": ("/etc/group", ":*::\n"),
    }
    files = {}
    for path, (accounts, rest) in tables.items():
        if os.path.exists(path):
            files[path] = "".join(
                line.split(":")[0] + rest for line in _read(accounts).splitlines()
            )
        with suppress(OSError):  # The backup. If we cannot delete it, we cannot read it either.
            os.unlink(f"{path}-")
    return files


def _read(path: str) -> str:
    with suppress(FileNotFoundError), open(path, errors="surrogateescape") as file:
        return file.read()
    return ""


def _replace(path: str, text: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
    mode = 0o640 if path.endswith("shadow") else 0o644
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, mode), "w", errors="surrogateescape") as file:
        file.write(text)


def detach_from_host(kept: list[int]) -> None:
    """Close the host's descriptors, and never import from folders that the twin can write."""
    sys.meta_path.clear()
    null = os.open("/dev/null", os.O_RDWR)
    for fd in (0, 1, 2):
        os.dup2(null, fd)
    for below, above in pairwise(sorted([2, *kept, 1024])):
        os.closerange(below + 1, above)
