"""The policy for outbound connections that a host process makes on a twin's behalf."""

import ipaddress
import socket
from contextlib import suppress

from amplifier_agent.twin import records
from amplifier_agent.twin.records import TwinRecord

CONNECT_SECONDS = 30


def connect_for(record: TwinRecord, host: str, port: int) -> socket.socket:
    """Connect for the twin. Raises `PermissionError` if its profile forbids that."""
    if host == record.host_address:
        # An update may have named more ports since this process started.
        if not (records.load(record.folder) or record).allows_host_port(port):
            raise PermissionError(f"no variable names port {port} of the host")
        return connect_to_host(port)
    if not record.external:
        raise PermissionError("the profile says `allow_external: false`")
    failure: OSError = PermissionError(f"{host} is the host itself")
    for *_, found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
        if not is_local(str(found[0])):
            try:
                return connect(str(found[0]), port)
            except OSError as error:
                failure = error
    raise failure


def connect_to_host(port: int) -> socket.socket:
    with suppress(ConnectionRefusedError):
        return connect("127.0.0.1", port)
    with suppress(OSError):
        return connect("::1", port)
    raise ConnectionRefusedError(f"nothing listens on port {port} of the host's loopback")


def connect(host: str, port: int) -> socket.socket:
    connection = socket.create_connection((host, port), CONNECT_SECONDS)
    connection.settimeout(None)
    return connection


def is_local(text: str) -> bool:
    """Loopback and link-local addresses, which a twin must not reach through the host."""
    address = ipaddress.ip_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified or address.is_link_local
