"""The messages between a twin's init and its clients: JSON with descriptors, on a Unix socket."""

import json
import os
import socket
from collections.abc import Callable, Sequence
from typing import Any

INIT, MONITOR = "control", "monitor"  # The sockets in a twin's folder.
_REPLY_SECONDS = 20
_MAX_DESCRIPTORS = 8


def at_socket(folder: str, use: Callable[[str], None], name: str = INIT) -> None:
    """Call `bind` or `connect` with a short name, as a socket's path may have 107 bytes at most."""
    fd = os.open(folder, os.O_RDONLY)
    try:
        use(f"/proc/self/fd/{fd}/{name}")
    finally:
        os.close(fd)


def request(folder: str, message: dict[str, Any], name: str = INIT) -> dict[str, Any]:
    """Send one message and return the reply. An error reply is raised."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_REPLY_SECONDS)
        at_socket(folder, connection.connect, name)
        send(connection, message)
        reply = receive(connection)[0]
    if "errno" in reply:
        raise OSError(reply["errno"], os.strerror(reply["errno"]))
    return reply


def send(connection: socket.socket, message: dict[str, Any], fds: Sequence[int] = ()) -> None:
    body = json.dumps(message).encode()
    socket.send_fds(connection, [len(body).to_bytes(4, "big")], fds)
    connection.sendall(body)


def receive(connection: socket.socket) -> tuple[dict[str, Any], list[int]]:
    """The next message and its descriptors. Raises `ConnectionError` if the peer has closed."""
    space = socket.CMSG_SPACE(4 * _MAX_DESCRIPTORS)
    header, extras, _, _ = connection.recvmsg(4, space, socket.MSG_CMSG_CLOEXEC)
    fds = [fd for _, _, data in extras for fd in memoryview(data).cast("i")]
    size, body = int.from_bytes(header, "big"), b""
    while len(body) < size and (data := connection.recv(size - len(body))):
        body += data
    if not size or len(body) < size:
        for fd in fds:
            os.close(fd)
        raise ConnectionResetError("the peer closed the connection")
    return json.loads(body), fds
