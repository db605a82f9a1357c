"""Running a profile's `update` block in a twin that exists."""

import os
import tempfile
from typing import Any

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.user_yaml import MAX_BYTES
from amplifier_agent.twin import furnishing, profiles
from amplifier_agent.twin.building import gather_wheels
from amplifier_agent.twin.creation import admit_host_ports, amend
from amplifier_agent.twin.documents import File
from amplifier_agent.twin.machine import Machine
from amplifier_agent.twin.profiles.faking import read_packages
from amplifier_agent.twin.profiles.reading import read_update
from amplifier_agent.twin.twins import Report, quiet
from amplifier_agent.twin.variables import (
    Variables,
    conceal,
    concealing,
    host_ports,
    secrets_among,
    seen_from_twin,
)


def update(machine: Machine, variables: Variables, report: Report = quiet) -> dict[str, Any]:
    record, secrets = machine.record, [*machine.record.secrets, *secrets_among(variables)]

    def say(text: str) -> None:
        report(conceal(text, secrets))

    with concealing(secrets):
        snapshot = _snapshot(machine, say)
        inside = seen_from_twin(variables, machine.host_address())
        if not (block := read_update(snapshot.root(inside, say))):
            raise AgentError("twin_invalid", f"The profile {record.profile} has no `update` block.")
        refreshed = block.refresh_pypi and _refresh_wheels(
            machine, snapshot, variables, secrets, say
        )
        amend(machine, secrets=sorted(set(filter(None, secrets))))
        if record.folder:
            # From the host's copy: a twin that could name ports could open them for itself.
            texts = _as_launched(machine, snapshot).document.spellings.values()
            admit_host_ports(machine, host_ports(texts, variables))
        furnishing.run_commands(machine, block.commands, say)
    return {
        "id": record.id,
        "profile": record.profile,
        "status": "updated",
        "pypi_refreshed": refreshed,
        "cmds_run": len(block.commands),
    }


def _snapshot(machine: Machine, report: Report) -> File:
    argv = ["head", "-c", str(MAX_BYTES + 1), furnishing.SNAPSHOT]
    outcome = machine.run(argv, cwd="/", timeout=120)
    if outcome.status == 0:
        return File.parse(furnishing.SNAPSHOT, outcome.stdout.data())
    report(f"Warning: the twin has no {furnishing.SNAPSHOT}, so the host's profile is used.")
    return _as_launched(machine, None)


def _as_launched(machine: Machine, otherwise: File | None) -> File:
    record = machine.record
    if record.folder and os.path.exists(path := record.path("profile.yaml")):
        return File.read(path)
    return otherwise or profiles.find(record.profile)[0]


def _refresh_wheels(
    machine: Machine, snapshot: File, variables: Variables, secrets: list[str], report: Report
) -> bool:
    # Builds run on the host, so whatever runs in the twin must have no say in them.
    root = _as_launched(machine, snapshot).root(variables, quiet)
    if not (packages := read_packages(root, machine.record.profile_folder or os.getcwd())):
        return False
    secrets += [package.checkout.token for package in packages if package.checkout]
    with tempfile.TemporaryDirectory(dir=machine.record.folder or None) as scratch:
        wheels = gather_wheels(packages, scratch, machine.env, report)
        report("Replacing the twin's wheels")
        furnishing.replace_wheels(machine, wheels)
    return True
