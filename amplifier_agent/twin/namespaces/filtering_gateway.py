"""The gateway of a sandbox that may reach only certain hosts.

Each allowed name resolves, inside, to a placeholder address of its own. So the address of a
redirected connection tells which name was meant, for any protocol and with no TLS interception.
"""

import ipaddress
import os
import re
import socket
import ssl
import threading
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import SplitResult, unquote

import h11

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.network_policy import (
    NetworkConfigError,
    TrustStore,
    parse_proxy,
    port_of,
    proxy_for,
)
from amplifier_agent.twin import egress
from amplifier_agent.twin.allowed_hosts import AllowedHost, is_address
from amplifier_agent.twin.builds import basic_auth
from amplifier_agent.twin.machine import Machine
from amplifier_agent.twin.namespaces import dns, gateway
from amplifier_agent.twin.namespaces.machine import NETWORK_LOG, NamespaceMachine
from amplifier_agent.twin.proxy.connection import Headers, HttpConnection, replacing
from amplifier_agent.twin.proxy.forward import forward
from amplifier_agent.twin.sockets import accept_forever, splice
from amplifier_agent.twin.twins import run_helper

_PLACEHOLDERS = ipaddress.IPv4Network("198.18.0.0/15")  # Reserved for benchmarks, so not routed.
_MAX_LOG_BYTES = 1 << 20
_HTTP_PORT = 80


def main(argv: list[str]) -> int:
    return run_helper(argv, _start)


def _start(machine: Machine, config: dict[str, Any]) -> None:
    assert isinstance(machine, NamespaceMachine)
    allowed = [AllowedHost(*entry) for entry in config["allowed"]]
    hosts = HostFilter(allowed, config["env"], machine.record.path(NETWORK_LOG))
    loopback = {(_loopback_address(e.host), e.port): e.host for e in allowed if e.is_loopback}
    for (address, port), host in loopback.items():
        accept_forever(machine.listen(port, address), partial(hosts.forward, host, port))
    gateway.redirect_outbound(machine, True, hosts.forward_redirected)
    gateway.serve_dns(machine, hosts.look_up)


def _loopback_address(host: str) -> str:
    return "127.0.0.1" if host == "localhost" else host


class HostFilter:
    """`env` has the user's proxy and certificate variables."""

    def __init__(self, allowed: list[AllowedHost], env: dict[str, str], log: str) -> None:
        self._allowed, self._env, self._trust = allowed, env, TrustStore(env)
        self._log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._addresses: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._lock = threading.Lock()
        try:
            for scheme in ("http", "https"):
                self._proxy(f"{scheme}://host.invalid")
        except NetworkConfigError as error:
            message = f"--allow-host cannot work: {error}."
            raise AgentError("config_invalid_type", message, "Correct the variable.") from None

    def look_up(self, query: bytes) -> tuple[int, list[str]]:
        """No query leaves this machine, so DNS is no way out either."""
        name = query.decode("ascii", "replace").lower()
        if not re.fullmatch(r"[a-z0-9_.-]{1,253}", name):
            return dns.NO_SUCH_NAME, []
        if not self._allows(name, None):
            self._record(name, f"was refused. The user can allow it with --allow-host {name}")
            return dns.NO_SUCH_NAME, []
        with self._lock:
            if name not in self._addresses:
                if len(self._addresses) + 2 >= _PLACEHOLDERS.num_addresses:
                    return dns.TRY_LATER, []
                self._addresses[name] = str(_PLACEHOLDERS[len(self._addresses) + 1])
                self._names[self._addresses[name]] = name
            return dns.FOUND, [self._addresses[name]]

    def forward_redirected(self, client: socket.socket) -> None:
        address, port = gateway.original_destination(client)
        self.forward(self._names.get(address, address), port, client)

    def forward(self, host: str, port: int, client: socket.socket) -> None:
        target = f"{host}:{port}"
        if not self._allows(host, port):
            self._record(target, f"was refused. The user can allow it with --allow-host {target}")
            gateway.reset(client)
            return
        try:
            proxy = self._proxy(f"{'http' if port == _HTTP_PORT else 'https'}://{target}")
            addresses = self._resolve(host, port, must_resolve=not proxy)
            if proxy and port == _HTTP_PORT:  # Proxies usually refuse CONNECT to this port.
                self._forward_http(client, host, proxy)
            elif proxy:
                self._tunnel(client, target, proxy)
            else:
                with _connect_to_any(addresses, port) as server:
                    splice(client, server)
        except (OSError, UnicodeError, h11.ProtocolError) as error:
            outcome = "was refused" if isinstance(error, PermissionError) else "is unreachable"
            self._record(target, f"{outcome}: {error}")
            gateway.reset(client)

    def _allows(self, host: str, port: int | None) -> bool:
        return any(entry.matches(host, port) for entry in self._allowed)

    def _resolve(self, host: str, port: int, must_resolve: bool) -> list[str]:
        """Behind a proxy, this machine may be unable to resolve the name."""
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except socket.gaierror:
            if must_resolve:
                raise
            return []
        addresses = [str(entry[4][0]) for entry in found]
        if host == "localhost" or is_address(host):
            return addresses
        usable = [a for a in addresses if not egress.is_local(a) or self._is_named(a, port)]
        if not usable or (not must_resolve and usable != addresses):
            local = next(address for address in addresses if address not in usable)
            flag = f"--allow-host {'localhost' if ':' in local else local}:{port}"
            raise PermissionError(f"it resolves to {local}. The user can allow that with {flag}")
        return usable

    def _is_named(self, address: str, port: int) -> bool:
        is_localhost = address in ("127.0.0.1", "::1")
        return self._allows(address, port) or (is_localhost and self._allows("localhost", port))

    def _proxy(self, url: str) -> SplitResult | None:
        return parse_proxy(proxy) if (proxy := proxy_for(url, self._env)) else None

    def _connect_to_proxy(self, proxy: SplitResult) -> socket.socket:
        connection = egress.connect(proxy.hostname or "", port_of(proxy))
        if proxy.scheme != "https":
            return connection
        with suppress(NetworkConfigError):
            if not self._trust.has_bundles:
                self._trust.load_bundles()
            return self._trust.context().wrap_socket(connection, server_hostname=proxy.hostname)
        raise ssl.SSLError("SSL_CERT_FILE has no readable certificate")

    def _tunnel(self, client: socket.socket, target: str, proxy: SplitResult) -> None:
        with self._connect_to_proxy(proxy) as connection:
            server = HttpConnection(connection, h11.CLIENT)
            headers = [(b"Host", target.encode()), *_credentials(proxy)]
            server.send(h11.Request(method="CONNECT", target=target, headers=headers))
            server.send(h11.EndOfMessage())
            if (status := server.read_response().status_code) // 100 != 2:
                raise ConnectionRefusedError(f"this machine's proxy answered {status}")
            server.splice(client)

    def _forward_http(self, connection: socket.socket, host: str, proxy: SplitResult) -> None:
        """The URL is built from the allowed name, whatever the request says of its host."""
        client, reusable = HttpConnection(connection, h11.SERVER), True
        while reusable:
            try:
                request = client.read_request()
            except (OSError, h11.ProtocolError):
                return
            if not request.target.startswith(b"/") or request.method == b"CONNECT":
                raise ConnectionRefusedError("the request's target is not a path")
            headers = replacing(request.headers.raw_items(), b"Host", host)
            url = f"http://{host}".encode() + request.target
            request = h11.Request(method=request.method, target=url, headers=headers)
            with self._connect_to_proxy(proxy) as upstream:
                server = HttpConnection(upstream, h11.CLIENT)
                reusable = forward(request, client, server, proxy_headers=_credentials(proxy))

    def _record(self, target: str, outcome: str) -> None:
        if os.fstat(self._log).st_size < _MAX_LOG_BYTES:
            os.write(self._log, f"{target} {outcome}\n".encode(errors="replace"))


def _credentials(proxy: SplitResult) -> Headers:
    if not proxy.username:
        return []
    login = basic_auth(unquote(proxy.username), unquote(proxy.password or ""))
    return [(b"Proxy-Authorization", login.encode())]


def _connect_to_any(addresses: list[str], port: int) -> socket.socket:
    for address in addresses[:-1]:
        with suppress(OSError):
            return egress.connect(address, port)
    return egress.connect(addresses[-1], port)
