"""Setting up a twin's network over netlink, since `ip` and `nft` may be missing.

The twin has no device but its loopback. One nftables rule redirects its outbound TCP connections
to a listener of the gateway, which connects from the host.
"""

import os
import socket
import struct

HOST_ADDRESS, RESOLVER, TWIN_ADDRESS = "10.0.2.2", "127.0.0.53", "10.0.2.15"

_ROUTING, _NETFILTER = 0, 12
_NEW_LINK, _NEW_ADDRESS, _NEW_ROUTE = 16, 20, 24
_BATCH_BEGIN, _BATCH_END, _NEW_TABLE, _NEW_CHAIN, _NEW_RULE = 16, 17, 0xA00, 0xA03, 0xA06
_REQUEST, _ACKNOWLEDGE, _CREATE = 1, 4, 0x400
_LOOPBACK = 1
_EQUAL, _UNEQUAL = 0, 1


def bring_up_loopback() -> None:
    up = struct.pack("BxHiII", socket.AF_UNSPEC, 0, _LOOPBACK, 1, 1)
    _request(_ROUTING, [_message(_NEW_LINK, up, _ACKNOWLEDGE)], 1)


def redirect_connections(port: int, external: bool) -> None:
    """Send connections for the host's address, or for every other machine too, to `port`."""
    _add_redirect(port)
    own = socket.inet_aton(TWIN_ADDRESS)
    address = struct.pack("BBBBI", socket.AF_INET, 32, 0, 0, _LOOPBACK) + _field(2, own)
    # In the main table, of link scope, unicast; then the device and the source address.
    route = struct.pack("8BI", socket.AF_INET, 0 if external else 32, 0, 0, 254, 3, 253, 1, 0)
    route += _field(4, struct.pack("I", _LOOPBACK)) + _field(7, own)
    if not external:
        route += _field(1, socket.inet_aton(HOST_ADDRESS))
    _request(_ROUTING, [_message(_NEW_ADDRESS, address), _message(_NEW_ROUTE, route)], 2)


def _add_redirect(port: int) -> None:
    """In nft terms: in a nat chain on output, `tcp`, not to ourselves, `redirect to :port`."""
    steps = [
        *_header_is(9, _EQUAL, bytes([socket.IPPROTO_TCP])),
        *_header_is(16, _UNEQUAL, bytes([127])),
        *_header_is(16, _UNEQUAL, socket.inet_aton(TWIN_ADDRESS)),
        _expression("immediate", _number(1, 1), _nest(2, _field(1, port.to_bytes(2, "big")))),
        _expression("redir", _number(1, 1)),
    ]
    table = struct.pack("!BBH", socket.AF_INET, 0, 0) + _field(1, b"twin\0")
    on_output = _nest(4, _number(1, 3), _number(2, -100))
    edge = struct.pack("!BBH", socket.AF_UNSPEC, 0, 10)
    batch = [
        _message(_BATCH_BEGIN, edge, 0),
        _message(_NEW_TABLE, table),
        _message(_NEW_CHAIN, table + _field(3, b"out\0") + on_output + _field(7, b"nat\0")),
        _message(_NEW_RULE, table + _field(2, b"out\0") + _nest(4, *steps)),
        _message(_BATCH_END, edge, 0),
    ]
    _request(_NETFILTER, batch, 3)


def _header_is(offset: int, relation: int, value: bytes) -> list[bytes]:
    """Load bytes of the IP header into register 1, and compare them."""
    load = _expression(
        "payload", _number(1, 1), _number(2, 1), _number(3, offset), _number(4, len(value))
    )
    return [
        load,
        _expression("cmp", _number(1, 1), _number(2, relation), _nest(3, _field(1, value))),
    ]


def _expression(name: str, *fields: bytes) -> bytes:
    return _nest(1, _field(1, name.encode() + b"\0"), _nest(2, *fields))


def _field(kind: int, data: bytes) -> bytes:
    return struct.pack("HH", len(data) + 4, kind) + data + bytes(-len(data) % 4)


def _nest(kind: int, *fields: bytes) -> bytes:
    return _field(kind | 0x8000, b"".join(fields))


def _number(kind: int, value: int) -> bytes:
    return _field(kind, struct.pack("!i", value))


def _message(kind: int, body: bytes, flags: int = _ACKNOWLEDGE | _CREATE) -> bytes:
    return struct.pack("IHHII", len(body) + 16, kind, _REQUEST | flags, 0, 0) + body


def _request(protocol: int, messages: list[bytes], replies: int) -> None:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol) as kernel:
        kernel.settimeout(10)
        kernel.send(b"".join(messages))
        for _ in range(replies):
            if error := -struct.unpack_from("i", kernel.recv(1 << 16), 16)[0]:
                raise OSError(error, os.strerror(error))
