"""The host process that provides a twin's network: it forwards ports in, and connections out."""

import socket
import struct
import threading
from contextlib import suppress
from functools import partial

from amplifier_agent.core.errors import AgentError
from amplifier_agent.twin import egress
from amplifier_agent.twin.machine import Machine
from amplifier_agent.twin.namespaces import dns, netlink
from amplifier_agent.twin.namespaces.machine import NamespaceMachine
from amplifier_agent.twin.sockets import accept_forever, listen_on_host, splice
from amplifier_agent.twin.twins import run_helper

_ORIGINAL_DESTINATION = 80
_RESOLVERS = 8


def main(argv: list[str]) -> int:
    return run_helper(argv, _start)


def _start(machine: Machine, _: None) -> None:
    assert isinstance(machine, NamespaceMachine)
    record = machine.record
    for port in record.ports:
        listener = listen_on_host(port["bind"], port["host"])
        accept_forever(listener, partial(_forward_in, machine, port["container"]))
    listener = machine.listen(0)
    try:
        machine.call(
            {"do": "route", "port": listener.getsockname()[1], "external": record.external}
        )
    except OSError as error:
        raise AgentError(
            "twin_unavailable",
            f"The kernel cannot redirect the twin's connections ({error.strerror}).",
            "Load its modules with `modprobe -a nf_tables nft_chain_nat nft_redir`.",
        ) from error
    accept_forever(listener, partial(_forward_out, machine))
    if record.external:
        resolver = machine.socket_inside(kind=socket.SOCK_DGRAM)
        resolver.bind((netlink.RESOLVER, 53))
        for _number in range(_RESOLVERS):
            threading.Thread(target=_resolve_forever, args=[resolver], daemon=True).start()


def _forward_in(machine: Machine, port: int, client: socket.socket) -> None:
    with machine.connect(port) as server:
        splice(client, server)


def _forward_out(machine: Machine, client: socket.socket) -> None:
    wanted = client.getsockopt(socket.SOL_IP, _ORIGINAL_DESTINATION, 16)
    port, address = struct.unpack_from("!2xH4s", wanted)
    try:
        server = egress.connect_for(machine.record, socket.inet_ntoa(address), port)
    except OSError:
        # The connection is already accepted, so a reset is the nearest thing to a refusal.
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return
    with server:
        splice(client, server)


def _resolve_forever(resolver: socket.socket) -> None:
    while True:
        with suppress(OSError, ValueError):
            query, client = resolver.recvfrom(512)
            resolver.sendto(dns.answer(query), client)
