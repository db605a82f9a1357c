"""The proxy's process: it takes a twin's requests and finds each its server."""

import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from amplifier_agent.twin import egress
from amplifier_agent.twin.machine import Machine
from amplifier_agent.twin.proxy import index
from amplifier_agent.twin.proxy.forward import carry
from amplifier_agent.twin.proxy.messages import (
    Address,
    BadMessage,
    Request,
    parse_authority,
    parse_request,
    parse_url,
)
from amplifier_agent.twin.proxy.routes import RewriteRule, Route, Routes
from amplifier_agent.twin.proxy.streams import Stream
from amplifier_agent.twin.sockets import accept_forever
from amplifier_agent.twin.twins import run_helper

_IDLE_SECONDS = 120
_TLS_HELLO = b"\x16"


class _Refusal(Exception):
    """A status and its reason."""


def main(argv: list[str]) -> int:
    return run_helper(argv, _open)


def _open(machine: Machine, config: dict[str, Any]) -> None:
    proxy, (proxy_port, index_port) = Proxy(machine, config), config["ports"]
    accept_forever(machine.listen(proxy_port), proxy.handle_client)
    if config["packages"]:
        accept_forever(machine.listen(index_port), proxy.handle_index_client)


class Proxy:
    def __init__(self, machine: Machine, config: dict[str, Any]) -> None:
        self._machine = machine
        rules = [RewriteRule(*rule) for rule in config["rules"]]
        self._routes = Routes(config["mocks"], rules, config["packages"])
        self._logins: dict[str, str] = config["logins"]
        self._as_server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._as_server.load_cert_chain(*config["identity"])
        self._as_server.set_alpn_protocols(["http/1.1"])

    @cached_property
    def _as_client(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    def handle_index_client(self, connection: socket.socket) -> None:
        with _answering(client := Stream(connection)):
            request = _next_request(client)
            index.serve(self._machine, client, request.method, request.target)

    def handle_client(self, connection: socket.socket, tunnel: Address | None = None) -> None:
        """Answer a client's requests. Inside a `tunnel` they name a path alone."""
        with _answering(client := Stream(connection)):
            while (request := _next_request(client)).method != "CONNECT" or tunnel:
                if tunnel and request.target.startswith("/"):
                    asked = tunnel._replace(path=request.target)
                else:
                    asked = parse_url(request.target)
                    asked = asked._replace(path="/" + asked.path.removeprefix("/"))
                if not self._answer(client, request, asked):
                    return
            self._tunnel(client, parse_authority(request.target, secure=True))

    def _tunnel(self, client: Stream, wanted: Address) -> None:
        established = b"HTTP/1.1 200 Connection established\r\n\r\n"
        if wanted.host not in self._routes.hosts:
            with self._connect(Route("unchanged", wanted._replace(secure=False))) as server:
                client.send(established)
                client.join(Stream(server))
            return
        client.send(established)
        if client.socket.recv(1, socket.MSG_PEEK) != _TLS_HELLO:  # As for ws://.
            self.handle_client(client.socket, wanted._replace(secure=False))
            return
        with self._as_server.wrap_socket(client.socket, server_side=True) as secured:
            self.handle_client(secured, wanted)
            secured.settimeout(1)
            secured.unwrap()  # Says that the end is no cut, on which GnuTLS insists.

    def _answer(self, client: Stream, request: Request, asked: Address) -> bool:
        """Returns whether the client's connection can take another request."""
        route = self._routes.find(asked)
        if route.kind == "index":
            index.serve(self._machine, client, request.method, asked.path)
            return False
        headers = request.headers
        if route.rule or not headers.all("host"):
            headers = headers.plus("Host", self._as_its_server_knows_it(route, asked).authority)
        if route.rule and (login := self._logins[route.rule.target]):
            headers = headers.plus("Authorization", login)
        request = request._replace(target=route.address.path, headers=headers)
        with self._connect(route) as server:
            return carry(
                request, client, Stream(server), asked.host if route.kind == "mock" else ""
            )

    def _as_its_server_knows_it(self, route: Route, asked: Address) -> Address:
        if not route.rule:
            return asked
        on_host = route.address.host == self._machine.record.host_address
        return route.address._replace(host="localhost") if on_host else route.address

    def _connect(self, route: Route) -> socket.socket:
        secure, host, port, _ = self._as_its_server_knows_it(route, route.address)
        try:
            server = self._dialer(route)(port)
            return self._as_client.wrap_socket(server, server_hostname=host) if secure else server
        except (OSError, UnicodeError) as error:
            status = 403 if isinstance(error, PermissionError) else 502
            raise _Refusal(status, f"cannot reach {route.address.authority}: {error}") from error

    def _dialer(self, route: Route) -> Callable[[int], socket.socket]:
        record, host = self._machine.record, route.address.host
        if route.kind == "unchanged":
            return lambda port: egress.connect_for(record, host, port)
        # The rest was named by the profile, and so is allowed.
        if route.kind == "mock" or host == record.host_address:
            return egress.connect_to_host
        if host in ("localhost", "127.0.0.1", "::1"):
            return self._machine.connect
        return lambda port: egress.connect(host, port)


def _next_request(client: Stream) -> Request:
    client.socket.settimeout(_IDLE_SECONDS)
    head = client.head()
    client.socket.settimeout(None)
    return parse_request(head)


@contextmanager
def _answering(client: Stream) -> Iterator[None]:
    try:
        yield
    except (BadMessage, _Refusal) as error:
        status, reason = error.args if isinstance(error, _Refusal) else (400, error)
        client.reply(status, f"twin proxy: {reason}\n")
        # Closing on unread bytes would send a reset, which can overtake the reply.
        with suppress(OSError):
            client.socket.settimeout(0.2)
            for _ in range(64):
                if not client.socket.recv(1 << 16):
                    break
