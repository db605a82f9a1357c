"""Tests whether each backend works on this machine."""

import os
from collections.abc import Callable
from typing import NamedTuple

from amplifier_agent.core.errors import AgentError
from amplifier_agent.twin.records import INCUS, LANDLOCK, NAMESPACES, Env, new_record


class Availability(NamedTuple):
    backend: str
    works: bool
    detail: str  # A sentence or two: how it works, or the cause and the remedy.


def check_backends(env: Env) -> list[Availability]:
    return [_check(NAMESPACES, _try_namespaces, env), _check(INCUS, _try_incus, env)]


def check_sandboxes(env: Env) -> list[Availability]:
    """What `check_backends` does not cover: the other kind of sandbox, and resource limits."""
    return [_check(LANDLOCK, _try_landlock, env), _check("limits", _try_limits, env)]


def _check(backend: str, attempt: Callable[[Env], str], env: Env) -> Availability:
    try:
        return Availability(backend, True, attempt(env))
    except (AgentError, OSError) as error:
        failure = AgentError.wrap(error)
        detail = f"{failure.message} {failure.remediation or ''}"
        return Availability(backend, False, " ".join(detail.split()))


def _try_namespaces(env: Env) -> str:
    from amplifier_agent.twin.sandbox import launch_sandbox
    from amplifier_agent.twin.twins import destroy

    machine = launch_sandbox(env, label="trial")
    try:
        ranges = machine.ids("uid")
    finally:
        destroy(machine)
    if ranges == [range(1)]:
        return "Twins have one user only. For more, install uidmap and get a range in /etc/subuid."
    return "A test twin started."


def _try_landlock(env: Env) -> str:
    from amplifier_agent.twin.landlock import LandlockMachine
    from amplifier_agent.twin.sandbox import start_landlock_sandbox
    from amplifier_agent.twin.twins import destroy

    start_landlock_sandbox(
        machine := LandlockMachine(new_record(None, LANDLOCK, "trial", env), env)
    )
    try:
        machine.script("run a command under Landlock", "true")
    finally:
        destroy(machine)
    return "`--sandbox --isolation landlock` works."


def _try_limits(env: Env) -> str:
    from amplifier_agent.twin.limits import MIN_MEMORY, MIN_PROCESSES, Limits, cgroups
    from amplifier_agent.twin.namespaces.machine import require_linux

    require_linux()
    planned = cgroups.plan(limits := Limits(MIN_MEMORY, MIN_PROCESSES))
    try:
        groups = cgroups.create(planned, limits)
    finally:
        cgroups.remove(planned.values())
    memory = "a cgroup" if "memory" in groups else "an rlimit and measuring"
    without_cgroup = (
        "an rlimit, with namespaces only" if os.geteuid() else "nothing (it is refused)"
    )
    processes = "a cgroup" if "processes" in groups else without_cgroup
    return f"--max-memory uses {memory}, and --max-processes uses {processes}."


def _try_incus(env: Env) -> str:
    from amplifier_agent.twin.incus.client import instances

    instances(env, "name=dtu")
    return "The daemon answers."
