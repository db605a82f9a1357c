"""The host process that lets Incus twins reach servers that listen on the host's loopback only.

It listens at the same ports of the bridge, and accepts only twins that are allowed those ports.
"""

import os
import socket
from contextlib import suppress
from functools import partial

from amplifier_agent.twin import egress, records
from amplifier_agent.twin.machine import Machine
from amplifier_agent.twin.records import TwinRecord
from amplifier_agent.twin.sockets import accept_forever, splice
from amplifier_agent.twin.twins import run_helper


def main(argv: list[str]) -> int:
    return run_helper(argv, _start)


def _start(machine: Machine, ports: list[int]) -> None:
    record = machine.record
    for port in filter(_is_taken_on_loopback, ports):
        with suppress(OSError):  # Then the server listens on the bridge itself.
            # Several twins may name one port, so any of their relays serves them all.
            listener = socket.create_server((record.host_address, port), reuse_port=True)
            accept_forever(listener, partial(_forward, record, port))


def _is_taken_on_loopback(port: int) -> bool:
    """Holding a free port on the bridge would keep a later server from listening everywhere."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return True
    return False


def _forward(record: TwinRecord, port: int, client: socket.socket) -> None:
    peer, folder = client.getpeername()[0], os.path.dirname(record.folder)
    twins = (records.load(os.path.join(folder, name)) for name in os.listdir(folder))
    if any(twin and twin.address == peer and twin.allows_host_port(port) for twin in twins):
        with egress.connect_to_host(port) as server:
            splice(client, server)
