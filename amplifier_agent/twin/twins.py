"""A twin's life cycle: create, find, describe and destroy."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from amplifier_agent.core.errors import AgentError
from amplifier_agent.twin import records
from amplifier_agent.twin.machine import Machine, not_running
from amplifier_agent.twin.records import INCUS, LANDLOCK, NAMESPACES, Env, TwinRecord

Report = Callable[[str], object]
STARTING = "twin_starting"


def quiet(message: str) -> None:
    """The `Report` of a caller that wants no progress and no warnings."""


def machine_for(record: TwinRecord, env: Env) -> Machine:
    if record.backend == LANDLOCK:
        from amplifier_agent.twin.landlock import LandlockMachine

        return LandlockMachine(record, env)
    if record.backend == NAMESPACES:
        from amplifier_agent.twin.namespaces.machine import NamespaceMachine

        return NamespaceMachine(record, env)
    from amplifier_agent.twin.incus.machine import IncusMachine

    return IncusMachine(record, env)


@contextmanager
def launching(machine: Machine, report: Report = quiet) -> Iterator[None]:
    """Wraps a launch, and destroys the twin if the launch fails."""
    with records.claim(machine.record):
        try:
            records.save(machine.record)
            yield
            machine.publish()
            machine.update_record(launched=True)
        except BaseException:
            try:
                destroy(machine, report)
            except (AgentError, OSError) as error:
                reason = AgentError.wrap(error).message
                report(f"Warning: {machine.record.id} was not removed; run `destroy`. {reason}")
            raise


def run_helper(argv: list[str], set_up: Callable[[Machine, Any], object]) -> int:
    """The `main` of a helper. `set_up` starts its threads, which run as long as the twin does."""
    from amplifier_agent.twin import daemons

    try:
        record = records.load(argv[0])
        assert record
        machine = machine_for(record, os.environ)
        set_up(machine, json.load(sys.stdin))
    except Exception as error:
        daemons.report_startup(error)
        return 1
    daemons.report_startup(None)
    machine.wait_until_stopped()
    daemons.kill_all(record)
    return 0


def find(twin_id: str, env: Env) -> Machine:
    if records.is_valid_id(twin_id):
        if record := records.load(os.path.join(records.twins_folder(env), twin_id)):
            return machine_for(record, env)
        from amplifier_agent.twin.incus.machine import tagged_twins

        # The Incus twins of other users and other tools have no folder here.
        for machine in tagged_twins(env, quiet, twin_id):
            return machine
    raise AgentError("twin_not_found", f"Environment not found: {twin_id}")


def find_running(twin_id: str, env: Env) -> Machine:
    machine = find(twin_id, env)
    if machine.state() != "running":
        raise not_running(twin_id)
    return machine


def find_launched(twin_id: str, env: Env) -> Machine:
    """A running twin whose launch has finished. Until then its record has no readiness checks."""
    machine = find(twin_id, env)
    status = _status_of_launch(machine)
    if status == "starting":
        raise AgentError(STARTING, f"The launch of {twin_id} is in progress.")
    if status == "failed":
        message = f"The launch of {twin_id} was interrupted."
        raise AgentError("twin_not_running", message, "Destroy it and launch it again.")
    if machine.state() != "running":
        raise not_running(twin_id)
    return machine


def list_all(env: Env, report: Report = quiet) -> list[dict[str, Any]]:
    from amplifier_agent.twin.incus.machine import tagged_twins

    found: dict[str, Machine] = {twin.record.id: twin for twin in tagged_twins(env, report)}
    for twin_id in records.stored_ids(env):
        try:
            record = records.load(os.path.join(records.twins_folder(env), twin_id))
        except AgentError as error:
            report(f"Warning: {error.message}")
            continue
        if record and record.backend == INCUS and twin_id in found:
            found[twin_id].record = record
        elif record:
            found[twin_id] = machine_for(record, env)
    return sorted(map(describe, found.values()), key=lambda row: (row["created_at"], row["id"]))


def describe(machine: Machine) -> dict[str, Any]:
    status = _status_of_launch(machine) or _state(machine)
    record = machine.record
    row: dict[str, Any] = {
        "id": record.id,
        "profile": record.profile,
        "status": status,
        "created_at": record.created_at,
        "backend": record.backend,
    }
    if record.image:
        row["image"] = {key: record.image.get(key) for key in ("name", "id", "working_dir", "user")}
    if record.hostname:
        row["hostname"] = record.hostname
    if record.ports:
        row["access"] = [_access(port, record.hostname) for port in record.ports]
    return row


def _status_of_launch(machine: Machine) -> str | None:
    """None once the launch has succeeded."""
    if not machine.record.launched:
        if records.is_launching(machine.record):
            return "starting"
        # It may have ended since the record was read.
        machine.record = records.load(machine.record.folder) or machine.record
    return None if machine.record.launched else "failed"


def _state(machine: Machine) -> str:
    try:
        return machine.state()
    except AgentError:  # Its daemon is down.
        return "unknown"


def url_host(port: dict[str, Any]) -> str:
    """The host name to use in the URL of a forwarded port."""
    bind = port.get("bind", "127.0.0.1")
    return "localhost" if bind in ("127.0.0.1", "0.0.0.0") else str(bind)


def _access(port: dict[str, Any], hostname: str) -> dict[str, str]:
    rest = f":{port['host']}{port.get('path') or '/'}"
    entry = {
        "label": port.get("label") or f"port {port['host']}",
        "url": f"http://{url_host(port)}{rest}",
    }
    return entry | {"mdns_url": f"http://{hostname}{rest}"} if hostname else entry


def destroy(machine: Machine, report: Report = quiet) -> None:
    """Remove a twin, even after a partial launch or a partial `destroy`."""
    from amplifier_agent.twin import daemons
    from amplifier_agent.twin.folders import remove_tree

    record = machine.record
    machine.stop()
    daemons.kill_all(record)
    if record.uses_docker:
        from amplifier_agent.twin.docker import remove_containers

        remove_containers(record.id, machine.env, report if record.folder else quiet)
    machine.remove()
    if record.folder:
        remove_tree(record.folder)
