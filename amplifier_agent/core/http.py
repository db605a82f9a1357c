"""The one set-up of trust and proxies for all outbound HTTP."""

import os
import socket
import ssl
import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import httpx

from amplifier_agent import __version__
from amplifier_agent.core.program import read_data

# Python builds from conda, uv and python.org look for the system's store in the wrong place.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
# A tool may run for minutes between two requests; httpx would drop the connection after 5 s.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=180)
_SOCKET_OPTIONS = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]


class HttpClient(httpx.Client):
    """An httpx client that takes its settings from `env`, and that another thread can abort."""

    def __init__(self, env: Mapping[str, str], timeout: float = 30) -> None:
        self._router = _Router(env)
        headers = {"user-agent": f"amplifier-agent/{__version__}"}
        super().__init__(transport=self._router, trust_env=False, timeout=timeout, headers=headers)

    def abort(self) -> None:
        """Make every request in flight fail at once."""
        for sock in list(self._router.sockets):
            shut_down(sock)


def shut_down(sock: socket.socket) -> None:
    """Wake a thread that is blocked on `sock`; closing it would not."""
    with suppress(OSError):
        socket.socket.shutdown(sock, socket.SHUT_RDWR)


def is_loopback(host: str) -> bool:
    import ipaddress

    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def proxy_for(url: httpx.URL, env: Mapping[str, str]) -> str | None:
    def setting(name: str) -> str:
        return (env.get(f"{name}_proxy") or env.get(f"{name.upper()}_PROXY") or "").strip()

    proxy = setting(url.scheme) or setting("all")
    if not proxy or is_loopback(url.host):
        return None
    import urllib.request

    bypass = vars(urllib.request)["proxy_bypass_environment"]
    if bypass(url.netloc.decode(), {"no": setting("no")}):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def shown_url(url: object) -> str:
    """A URL without the parts that may hold a secret."""
    scheme, slashes, rest = str(url).partition("?")[0].rpartition("://")
    return scheme + slashes + rest.rpartition("@")[2]


class _Router(httpx.BaseTransport):
    """Picks the proxy for each request, and loads certificates only when TLS is used."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._env = env
        self._pools: dict[tuple[str | None, bool], httpx.HTTPTransport] = {}
        self._trust: ssl.SSLContext | None = None
        self._bundles_loaded = False
        self._lock = threading.Lock()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.extensions["trace"] = self._note_socket
        pool = self._pool(request.url)
        trusted_all = self._bundles_loaded
        try:
            return pool.handle_request(request)
        except httpx.ConnectError as error:
            if trusted_all or not self._trust or "CERTIFICATE_VERIFY_FAILED" not in str(error):
                raise
            self._load_bundles(self._trust)
            return pool.handle_request(request)

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()

    def _note_socket(self, step: str, info: Mapping[str, Any]) -> None:
        if step.endswith(("connect_tcp.complete", "start_tls.complete")):
            self.sockets.add(info["return_value"].get_extra_info("socket"))

    def _pool(self, url: httpx.URL) -> httpx.HTTPTransport:
        proxy = proxy_for(url, self._env)
        tls = url.scheme == "https" or (proxy or "").startswith("https:")
        with self._lock:
            if (proxy, tls) not in self._pools:
                trust = self._trusted() if tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
                self._pools[proxy, tls] = httpx.HTTPTransport(
                    verify=trust,
                    limits=_LIMITS,
                    proxy=_proxy(proxy, trust) if proxy else None,
                    socket_options=_SOCKET_OPTIONS,
                )
            return self._pools[proxy, tls]

    def _trusted(self) -> ssl.SSLContext:
        """The system's authorities, and those of SSL_CERT_FILE and SSL_CERT_DIR besides.

        Parsing the system's bundle takes 30 ms. A folder of hashed certificates is read on
        demand, so the bundle is loaded only where that folder is empty or turns out not to do.
        """
        if not self._trust:
            trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            named = self._env.get("SSL_CERT_DIR", "").split(os.pathsep)
            system = [ssl.get_default_verify_paths().openssl_capath, "/etc/ssl/certs"]
            folders = [path for path in dict.fromkeys(named + system) if os.path.isdir(path)]
            for folder in folders:
                trust.load_verify_locations(capath=folder)
            own = self._env.get("SSL_CERT_FILE")
            if own and own not in _SYSTEM_BUNDLES:
                try:
                    trust.load_verify_locations(own)
                except OSError as error:
                    problem = f"SSL_CERT_FILE names {own}, which holds no readable certificate"
                    raise httpx.UnsupportedProtocol(problem) from error
            if not own and not any(n.endswith(".0") for f in folders for n in os.listdir(f)):
                self._load_bundles(trust)
            self._trust = trust
        return self._trust

    def _load_bundles(self, trust: ssl.SSLContext) -> None:
        candidates = (ssl.get_default_verify_paths().openssl_cafile, *_SYSTEM_BUNDLES)
        bundles = {os.path.realpath(path) for path in candidates if os.path.isfile(path)}
        for bundle in bundles:
            with suppress(OSError):
                trust.load_verify_locations(bundle)
        if not bundles:  # A bare image.
            certificates = read_data("cacert.pem", package="certifi")
            trust.load_verify_locations(cadata=certificates.decode("ascii", "ignore"))
        self._bundles_loaded = True


def _proxy(address: str, trust: ssl.SSLContext) -> httpx.Proxy:
    if address.startswith(("http://", "https://")):
        with suppress(httpx.InvalidURL):
            return httpx.Proxy(address, ssl_context=trust if address[4] == "s" else None)
    raise httpx.UnsupportedProtocol(
        f"the proxy {shown_url(address)} is not an http:// or https:// address"
    )
