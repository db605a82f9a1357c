"""The host process that lets Incus twins reach servers that listen on the host's loopback alone.

It listens at the same ports of the bridge, and turns away all but the twins that were given them.
"""

import os
import socket
from contextlib import suppress
from functools import partial

from amplifier_agent.twin import daemons, outside, records
from amplifier_agent.twin.machine import Machine
from amplifier_agent.twin.records import Record
from amplifier_agent.twin.sockets import accept_forever, splice


def main(argv: list[str]) -> int:
    return daemons.serve(argv, _open)


def _open(machine: Machine, ports: list[int]) -> None:
    record = machine.record
    for port in filter(_is_taken_on_loopback, ports):
        with suppress(OSError):  # Then the server listens on the bridge itself.
            # Several twins may name one port, so any of their relays serves them all.
            listener = socket.create_server((record.host_address, port), reuse_port=True)
            accept_forever(listener, partial(_carry, record, port))


def _is_taken_on_loopback(port: int) -> bool:
    """Holding a free port on the bridge would keep a later server from listening everywhere."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return True
    return False


def _carry(record: Record, port: int, client: socket.socket) -> None:
    asker, folder = client.getpeername()[0], os.path.dirname(record.folder)
    twins = (records.load(os.path.join(folder, name)) for name in os.listdir(folder))
    if any(twin and twin.address == asker and twin.admits(port) for twin in twins):
        with outside.dial_host(port) as server:
            splice(client, server)
