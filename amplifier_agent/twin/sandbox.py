"""A twin of this machine with no profile and no services, for callers with mounts of their own."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from amplifier_agent.twin.allowed_hosts import AllowedHost
from amplifier_agent.twin.limits import NO_LIMITS, Limits
from amplifier_agent.twin.namespaces.layout import HOST, Layout, Mount, hidden_homes
from amplifier_agent.twin.namespaces.machine import NamespaceMachine, require_linux
from amplifier_agent.twin.records import NAMESPACES, Env, new_record
from amplifier_agent.twin.twins import launching

if TYPE_CHECKING:
    from amplifier_agent.twin.landlock import LandlockMachine


def launch_sandbox(
    env: Env,
    mounts: Sequence[Mount] = (),
    *,
    share_network: bool = False,
    allowed_hosts: Sequence[AllowedHost] = (),
    limits: Limits = NO_LIMITS,
    label: str = "sandbox",
) -> NamespaceMachine:
    """Start a view of this machine without homes, keys or network, with `mounts` on top.

    It stops when the calling process ends, and is listed under `label` until `twins.destroy`.
    """
    require_linux()
    machine = NamespaceMachine(new_record(None, NAMESPACES, label, env), env)
    with launching(machine):
        machine.boot(Layout(HOST, [*hidden_homes(env), *mounts], not share_network, limits, True))
        machine.tie_to_this_process()
        if allowed_hosts:
            machine.allow_hosts(allowed_hosts)
    return machine


def start_landlock_sandbox(
    machine: "LandlockMachine",
    writable: Sequence[str] = (),
    readable: Sequence[str] = (),
    share_network: bool = False,
    limits: Limits = NO_LIMITS,
) -> None:
    """The same without namespaces. Commands change the `writable` host folders themselves."""
    require_linux()
    with launching(machine):
        machine.confine(writable, readable, share_network, limits)
        machine.tie_to_this_process()
