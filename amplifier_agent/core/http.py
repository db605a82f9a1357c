"""The httpx client for all outbound HTTP other than model requests."""

import socket
import ssl
import threading
import weakref
from collections.abc import Mapping
from typing import Any

import httpx

from amplifier_agent.core.network import USER_AGENT, shut_down
from amplifier_agent.core.network_policy import (
    NetworkConfigError,
    TrustStore,
    parse_proxy,
    proxy_for,
)

# A tool may run for minutes between two requests; httpx would drop the connection after 5 s.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=180)
_SOCKET_OPTIONS = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]


class HttpClient(httpx.Client):
    """An httpx client that takes its settings from `env`, and that another thread can abort."""

    def __init__(self, env: Mapping[str, str], timeout: float = 30) -> None:
        transport, headers = _PolicyTransport(env), {"user-agent": USER_AGENT}
        super().__init__(transport=transport, trust_env=False, timeout=timeout, headers=headers)
        self.abort = transport.abort


class _PolicyTransport(httpx.BaseTransport):
    """Picks the proxy for each request, and loads certificates only when TLS is used."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._trust = TrustStore(env)
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._pools: dict[tuple[str | None, bool], httpx.HTTPTransport] = {}
        self._lock = threading.Lock()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.extensions["trace"] = self._track_socket
        try:
            pool = self._pool(request.url)
        except NetworkConfigError as error:
            raise httpx.UnsupportedProtocol(str(error)) from None
        had_bundles = self._trust.has_bundles
        try:
            return pool.handle_request(request)
        except httpx.ConnectError as error:
            if had_bundles or "CERTIFICATE_VERIFY_FAILED" not in str(error):
                raise
            self._trust.load_bundles()
            return pool.handle_request(request)

    def abort(self) -> None:
        """Make every request in flight fail at once."""
        for sock in list(self._sockets):
            shut_down(sock)

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()

    def _track_socket(self, step: str, info: Mapping[str, Any]) -> None:
        if step.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._sockets.add(info["return_value"].get_extra_info("socket"))

    def _pool(self, url: httpx.URL) -> httpx.HTTPTransport:
        proxy = proxy_for(url, self._env)
        proxy_tls = proxy is not None and parse_proxy(proxy).scheme == "https"
        tls = url.scheme == "https" or proxy_tls
        with self._lock:
            if (proxy, tls) not in self._pools:
                trust = self._trust.context() if tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
                proxy_trust = trust if proxy_tls else None
                self._pools[proxy, tls] = httpx.HTTPTransport(
                    verify=trust,
                    limits=_LIMITS,
                    proxy=httpx.Proxy(proxy, ssl_context=proxy_trust) if proxy else None,
                    socket_options=_SOCKET_OPTIONS,
                )
            return self._pools[proxy, tls]
