"""Tests whether each backend works on this machine."""

from collections.abc import Callable
from typing import NamedTuple

from amplifier_agent.core.errors import AgentError
from amplifier_agent.twin.records import INCUS, NAMESPACES, Env


class Availability(NamedTuple):
    backend: str
    works: bool
    detail: str  # A sentence or two: how it works, or the cause and the remedy.


def check_backends(env: Env) -> list[Availability]:
    return [_check(NAMESPACES, _try_namespaces, env), _check(INCUS, _try_incus, env)]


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


def _try_incus(env: Env) -> str:
    from amplifier_agent.twin.incus.client import instances

    instances(env, "name=dtu")
    return "The daemon answers."
