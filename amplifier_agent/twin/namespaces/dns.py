"""Answering a twin's DNS queries through the host's resolver. A twin has IPv4 only."""

import socket
import struct
from collections.abc import Callable

_ADDRESS = 1
FOUND, TRY_LATER, NO_SUCH_NAME = 0, 2, 3
_RECURSIVE_REPLY = 0x8180
_HEADER = 12
_MAX_ADDRESSES = 12  # More might not fit in a datagram.


LookUp = Callable[[bytes], tuple[int, list[str]]]  # From a name to a reply code and addresses.


def look_up_on_host(name: bytes) -> tuple[int, list[str]]:
    try:
        found = socket.getaddrinfo(name, None, socket.AF_INET, socket.SOCK_STREAM)
    except socket.gaierror as error:
        return TRY_LATER if error.errno == socket.EAI_AGAIN else NO_SUCH_NAME, []
    return FOUND, [str(entry[4][0]) for entry in found[:_MAX_ADDRESSES]]


def answer(query: bytes, look_up: LookUp = look_up_on_host) -> bytes:
    """The reply to a query. Raises `ValueError` if it is malformed."""
    labels, at = [], _HEADER
    while at < len(query) and (size := query[at]):
        labels.append(query[at + 1 : at + 1 + size])
        at += 1 + size
    if at + 5 > len(query):
        raise ValueError("the question is truncated")
    wants_address = int.from_bytes(query[at + 1 : at + 3], "big") == _ADDRESS
    code, addresses = look_up(b".".join(labels)) if wants_address else (FOUND, [])
    header = query[:2] + struct.pack("!5H", _RECURSIVE_REPLY | code, 1, len(addresses), 0, 0)
    # The name is a pointer to the question's; then type, class, TTL, and length.
    record = struct.pack("!3HIH", 0xC000 | _HEADER, _ADDRESS, 1, 30, 4)
    found = b"".join(record + socket.inet_aton(address) for address in addresses)
    return header + query[_HEADER : at + 5] + found
