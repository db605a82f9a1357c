"""Accepting connections, and splicing two together."""

import errno
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.pipes import ready

MAX_CONNECTIONS = 256  # For each listener. Further ones are queued.
_CHUNK = 1 << 16


def accept_forever(listener: socket.socket, handle: Callable[[socket.socket], object]) -> None:
    """In the background, give each connection a thread, and close it afterwards."""
    slots = threading.Semaphore(MAX_CONNECTIONS)

    def handle_client(client: socket.socket) -> None:
        try:
            with suppress(OSError, AgentError), client:
                set_nodelay(client)
                handle(client)
        finally:
            slots.release()

    def accept() -> None:
        while slots.acquire():
            try:
                client, _ = listener.accept()
                threading.Thread(target=handle_client, args=[client], daemon=True).start()
            except (OSError, RuntimeError):  # Out of descriptors or threads, for now.
                slots.release()
                time.sleep(0.1)

    threading.Thread(target=accept, daemon=True).start()


def listen_on_host(address: str, port: int) -> socket.socket:
    try:
        return socket.create_server((address, port), backlog=128)
    except OSError as error:
        reason = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        message = f"Cannot listen on port {port} of {address}: {reason}."
        raise AgentError("twin_failed", message, "Choose another port in the profile.") from error


def splice(one: socket.socket, other: socket.socket) -> None:
    """Copy bytes both ways until both sides close. One thread: TLS sockets are not thread-safe."""
    flows = [_Flow(one, other), _Flow(other, one)]
    for end in (one, other):
        end.setblocking(False)
        set_nodelay(end)
    while flows := [flow for flow in flows if not flow.ended]:
        waits: dict[int, int] = {}
        blocked = [wait for flow in flows if (wait := flow.step())]
        for fd, event in blocked:
            waits[fd] = waits.get(fd, 0) | event
        if len(blocked) == len(flows):
            ready(waits, None)


def set_nodelay(connection: socket.socket) -> None:
    with suppress(OSError):  # A Unix socket has no such option.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class _Flow:
    def __init__(self, source: socket.socket, sink: socket.socket) -> None:
        self._source, self._sink = source, sink
        self._pending = b""
        self.ended = False

    def step(self) -> tuple[int, int] | None:
        """Move some bytes, or say which descriptor and event to wait for."""
        end, event = (
            (self._sink, select.POLLOUT) if self._pending else (self._source, select.POLLIN)
        )
        try:
            if self._pending:
                self._pending = self._pending[end.send(self._pending) :]
            elif data := end.recv(_CHUNK):
                self._pending = data
            else:
                self._finish()
        except BlockingIOError:
            return end.fileno(), event
        except ssl.SSLWantReadError:
            return end.fileno(), select.POLLIN
        except ssl.SSLWantWriteError:
            return end.fileno(), select.POLLOUT
        except OSError:  # The other direction may still hold an error reply to deliver.
            self._finish()
        return None

    def _finish(self) -> None:
        self.ended = True
        with suppress(OSError):
            # Not the TLS socket's own method, after which it would read undecrypted bytes.
            socket.socket.shutdown(self._sink, socket.SHUT_WR)
