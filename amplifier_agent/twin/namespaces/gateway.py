"""The host process that provides a twin's network: it forwards ports in, and connections out."""

import socket
import struct
import threading
from collections.abc import Callable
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
    redirect_outbound(machine, record.external, partial(_forward_out, machine))
    if record.external:
        serve_dns(machine, dns.look_up_on_host)


def _forward_in(machine: Machine, port: int, client: socket.socket) -> None:
    with machine.connect(port) as server:
        splice(client, server)


def _forward_out(machine: Machine, client: socket.socket) -> None:
    try:
        server = egress.connect_for(machine.record, *original_destination(client))
    except OSError:
        reset(client)
        return
    with server:
        splice(client, server)


def redirect_outbound(
    machine: NamespaceMachine, external: bool, handle: Callable[[socket.socket], object]
) -> None:
    """Handle the twin's connections to the host, and with `external` those to other machines."""
    listener = machine.listen(0)
    try:
        machine.call({"do": "route", "port": listener.getsockname()[1], "external": external})
    except OSError as error:
        raise AgentError(
            "twin_unavailable",
            f"The kernel cannot redirect the twin's connections ({error.strerror}).",
            "Load its modules with `modprobe -a nf_tables nft_chain_nat nft_redir`.",
        ) from error
    accept_forever(listener, handle)


def original_destination(client: socket.socket) -> tuple[str, int]:
    wanted = client.getsockopt(socket.SOL_IP, _ORIGINAL_DESTINATION, 16)
    port, address = struct.unpack_from("!2xH4s", wanted)
    return socket.inet_ntoa(address), port


def reset(client: socket.socket) -> None:
    """The connection is already accepted, so a reset on close is the nearest thing to a refusal."""
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def serve_dns(machine: NamespaceMachine, look_up: dns.LookUp) -> None:
    resolver = machine.socket_inside(kind=socket.SOCK_DGRAM)
    resolver.bind((netlink.RESOLVER, 53))

    def serve() -> None:
        while True:
            with suppress(OSError, ValueError):
                query, client = resolver.recvfrom(512)
                resolver.sendto(dns.answer(query, look_up), client)

    for _ in range(_RESOLVERS):
        threading.Thread(target=serve, daemon=True).start()
