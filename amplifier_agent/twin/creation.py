"""The frame of every launch: a twin is either made whole or removed again."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from amplifier_agent.core.errors import AgentError
from amplifier_agent.twin import records, twins
from amplifier_agent.twin.machine import Machine
from amplifier_agent.twin.records import Env, Record


def new_record(name: str | None, backend: str, profile: str, env: Env) -> Record:
    twin_id = f"dtu-{os.urandom(4).hex()}" if name is None else name
    if not records.is_valid_id(twin_id):
        raise AgentError(
            "twin_invalid",
            f"{twin_id!r} cannot name a twin.",
            "Use at most 63 letters, digits and inner hyphens, and start with a letter.",
        )
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return Record(twin_id, os.path.join(records.twins_folder(env), twin_id), backend, profile, now)


@contextmanager
def launching(machine: Machine, report: twins.Report = twins.quiet) -> Iterator[None]:
    with records.claim(machine.record):
        try:
            records.save(machine.record)
            yield
            machine.publish()
            amend(machine, launched=True)
        except BaseException:
            try:
                twins.destroy(machine, report)
            except (AgentError, OSError) as error:
                reason = AgentError.wrap(error).message
                report(f"Warning: {machine.record.id} is left for `destroy`. {reason}")
            raise


def amend(machine: Machine, **fields: object) -> None:
    machine.record = machine.record._replace(**fields)  # type: ignore[arg-type]
    if machine.record.folder:
        records.save(machine.record)


def admit_host_ports(machine: Machine, ports: set[int]) -> None:
    known = set(machine.record.host_ports)
    if ports - known:
        amend(machine, host_ports=sorted(known | ports))
        machine.admit(sorted(ports - known))
