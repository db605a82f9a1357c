"""Running a profile's `update` block in a twin that exists."""

import os
import tempfile
from typing import Any

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.user_yaml import MAX_BYTES
from amplifier_agent.twin import profiles, provision
from amplifier_agent.twin.builds import collect_wheels
from amplifier_agent.twin.documents import YamlFile
from amplifier_agent.twin.machine import Machine
from amplifier_agent.twin.profiles.overrides import read_packages
from amplifier_agent.twin.profiles.reading import read_update
from amplifier_agent.twin.twins import Report, quiet
from amplifier_agent.twin.variables import (
    Variables,
    find_secrets,
    host_ports,
    redact_secrets,
    redacting_errors,
    with_host_address,
)


def update(machine: Machine, variables: Variables, report: Report = quiet) -> dict[str, Any]:
    record, secrets = machine.record, [*machine.record.secrets, *find_secrets(variables)]

    def report_redacted(text: str) -> None:
        report(redact_secrets(text, secrets))

    with redacting_errors(secrets):
        snapshot = _snapshot(machine, report_redacted)
        inside = with_host_address(variables, machine.host_address())
        if not (block := read_update(snapshot.root(inside, report_redacted))):
            raise AgentError("twin_invalid", f"The profile {record.profile} has no `update` block.")
        refreshed = block.refresh_pypi and _refresh_wheels(
            machine, snapshot, variables, secrets, report_redacted
        )
        machine.update_record(secrets=sorted(set(filter(None, secrets))))
        if record.folder:
            # From the host's copy: a twin that could name ports could open them for itself.
            texts = _as_launched(machine, snapshot).document.spellings.values()
            machine.allow_host_ports(host_ports(texts, variables))
        provision.run_commands(machine, block.commands, report_redacted)
    return {
        "id": record.id,
        "profile": record.profile,
        "status": "updated",
        "pypi_refreshed": refreshed,
        "cmds_run": len(block.commands),
    }


def _snapshot(machine: Machine, report: Report) -> YamlFile:
    argv = ["head", "-c", str(MAX_BYTES + 1), provision.SNAPSHOT]
    result = machine.run(argv, cwd="/", timeout=120)
    if result.status == 0:
        return YamlFile.parse(provision.SNAPSHOT, result.stdout.data())
    report(f"Warning: the twin has no {provision.SNAPSHOT}, so the host's profile is used.")
    return _as_launched(machine, None)


def _as_launched(machine: Machine, otherwise: YamlFile | None) -> YamlFile:
    record = machine.record
    if record.folder and os.path.exists(path := record.path("profile.yaml")):
        return YamlFile.read(path)
    return otherwise or profiles.find(record.profile)[0]


def _refresh_wheels(
    machine: Machine, snapshot: YamlFile, variables: Variables, secrets: list[str], report: Report
) -> bool:
    # Builds run on the host, so nothing in the twin may influence them.
    root = _as_launched(machine, snapshot).root(variables, quiet)
    if not (packages := read_packages(root, machine.record.profile_folder or os.getcwd())):
        return False
    secrets += [package.checkout.token for package in packages if package.checkout]
    with tempfile.TemporaryDirectory(dir=machine.record.folder or None) as scratch:
        wheels = collect_wheels(packages, scratch, machine.env, report)
        report("Replacing the twin's wheels")
        provision.replace_wheels(machine, wheels)
    return True
