"""The proxy's process: it accepts a twin's requests and routes them."""

import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import h11

from amplifier_agent.twin import egress
from amplifier_agent.twin.machine import Machine
from amplifier_agent.twin.proxy import index
from amplifier_agent.twin.proxy.connection import HttpConnection, replacing
from amplifier_agent.twin.proxy.forward import forward
from amplifier_agent.twin.proxy.routes import (
    Address,
    BadUrl,
    RewriteRule,
    Route,
    Routes,
    parse_authority,
    parse_url,
)
from amplifier_agent.twin.sockets import accept_forever, set_nodelay
from amplifier_agent.twin.twins import run_helper

_IDLE_SECONDS = 120
_TLS_HELLO = b"\x16"


class _ErrorReply(Exception):
    """Its arguments are the status and the reason."""


def main(argv: list[str]) -> int:
    return run_helper(argv, _start)


def _start(machine: Machine, config: dict[str, Any]) -> None:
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
        self._server_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._server_tls.load_cert_chain(*config["identity"])
        self._server_tls.set_alpn_protocols(["http/1.1"])

    @cached_property
    def _client_tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    def handle_index_client(self, connection: socket.socket) -> None:
        with _replying_to_errors(client := HttpConnection(connection, h11.SERVER)):
            request = _next_request(client)
            index.serve(self._machine, client, request.target.decode())

    def handle_client(self, connection: socket.socket, tunnel: Address | None = None) -> None:
        """Answer a client's requests. Inside a `tunnel` their target is only a path."""
        with _replying_to_errors(client := HttpConnection(connection, h11.SERVER)):
            while (request := _next_request(client)).method != b"CONNECT" or tunnel:
                target = request.target.decode()
                if tunnel and target.startswith("/"):
                    requested = tunnel._replace(path=target)
                else:
                    requested = parse_url(target)
                    requested = requested._replace(path="/" + requested.path.removeprefix("/"))
                if not self._handle_request(client, request, requested):
                    return
            self._tunnel(client, parse_authority(request.target.decode(), secure=True))

    def _tunnel(self, client: HttpConnection, wanted: Address) -> None:
        if wanted.host not in self._routes.hosts:
            with self._connect(Route("unchanged", wanted._replace(secure=False))) as server:
                client.accept_tunnel()
                client.splice(server)
            return
        client.accept_tunnel()
        if client.socket.recv(1, socket.MSG_PEEK) != _TLS_HELLO:  # As for ws://.
            self.handle_client(client.socket, wanted._replace(secure=False))
            return
        with self._server_tls.wrap_socket(client.socket, server_side=True) as secured:
            self.handle_client(secured, wanted)
            secured.settimeout(1)
            secured.unwrap()  # Sends close_notify, which GnuTLS requires.

    def _handle_request(
        self, client: HttpConnection, request: h11.Request, requested: Address
    ) -> bool:
        """Returns whether the client's connection can take another request."""
        route = self._routes.find(requested)
        if route.kind == "index":
            index.serve(self._machine, client, requested.path)
            return False
        headers = request.headers.raw_items()
        if route.rule or b"host" not in dict(request.headers):
            headers = replacing(headers, b"Host", self._server_address(route, requested).authority)
        if route.rule and (login := self._logins[route.rule.target]):
            headers = replacing(headers, b"Authorization", login)
        request = h11.Request(method=request.method, target=route.address.path, headers=headers)
        with self._connect(route) as server:
            mocked = requested.host if route.kind == "mock" else ""
            return forward(request, client, HttpConnection(server, h11.CLIENT), mocked)

    def _server_address(self, route: Route, requested: Address) -> Address:
        if not route.rule:
            return requested
        on_host = route.address.host == self._machine.record.host_address
        return route.address._replace(host="localhost") if on_host else route.address

    def _connect(self, route: Route) -> socket.socket:
        secure, host, port, _ = self._server_address(route, route.address)
        try:
            server = self._connector(route)(port)
            set_nodelay(server)
            return self._client_tls.wrap_socket(server, server_hostname=host) if secure else server
        except (OSError, UnicodeError) as error:
            status = 403 if isinstance(error, PermissionError) else 502
            raise _ErrorReply(status, f"cannot reach {route.address.authority}: {error}") from error

    def _connector(self, route: Route) -> Callable[[int], socket.socket]:
        record, host = self._machine.record, route.address.host
        if route.kind == "unchanged":
            return lambda port: egress.connect_for(record, host, port)
        # The rest was named by the profile, and so is allowed.
        if route.kind == "mock" or host == record.host_address:
            return egress.connect_to_host
        if host in ("localhost", "127.0.0.1", "::1"):
            return self._machine.connect
        return lambda port: egress.connect(host, port)


def _next_request(client: HttpConnection) -> h11.Request:
    client.socket.settimeout(_IDLE_SECONDS)
    request = client.read_request()
    client.socket.settimeout(None)
    return request


@contextmanager
def _replying_to_errors(client: HttpConnection) -> Iterator[None]:
    try:
        yield
    except (h11.ProtocolError, BadUrl, _ErrorReply) as error:
        status, reason = error.args if isinstance(error, _ErrorReply) else (400, error)
        client.reply(status, f"twin proxy: {reason}\n")
        # Closing on unread bytes would send a reset, which can overtake the reply.
        with suppress(OSError):
            client.socket.settimeout(0.2)
            for _ in range(64):
                if not client.socket.recv(1 << 16):
                    break
