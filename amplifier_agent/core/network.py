"""The one set-up of trust and proxies for all outbound HTTP."""

import os
import socket
import ssl
import threading
import time
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import httpx

from amplifier_agent import __version__
from amplifier_agent.core.program import read_data

USER_AGENT = f"amplifier-agent/{__version__}"

# Python builds from conda, uv and python.org look for the system's store in the wrong place.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
# A tool may run for minutes between two requests; httpx would drop the connection after 5 s.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=180)
_DRAIN_SECONDS = 0.5
_SOCKET_OPTIONS = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]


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


def is_web_address(text: str) -> bool:
    """httpx also accepts a URL without a host, and a port that the resolver would wrap around."""
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text)
        return url.scheme in ("http", "https") and bool(url.host) and 0 <= (url.port or 0) < 65_536
    return False


def shown_url(url: object) -> str:
    """A URL without the parts that may hold a secret."""
    scheme, slashes, rest = str(url).partition("?")[0].rpartition("://")
    return scheme + slashes + rest.rpartition("@")[2]


class Network(httpx.BaseTransport):
    """Picks the proxy for each request, and loads certificates only when TLS is used.

    Requests to a model use it directly: they need none of a client's cookies and redirects,
    which are slow to import. All others go through `core.http.HttpClient`.
    """

    def __init__(self, env: Mapping[str, str]) -> None:
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._env = env
        self._pools: dict[tuple[str | None, bool], httpx.HTTPTransport] = {}
        self._trust: ssl.SSLContext | None = None
        self._bundles_loaded = False
        self._draining: dict[httpx.Response, socket.socket] = {}
        self._watching = False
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

    def abort(self) -> None:
        """Make every request in flight fail at once."""
        for sock in list(self._sockets):
            shut_down(sock)

    def drain(self, response: httpx.Response, rest: Iterable[bytes]) -> None:
        """Read to the end, which frees the connection for the next request, but never wait long."""
        if response.is_closed:
            return
        sock = response.extensions["network_stream"].get_extra_info("socket")
        with self._lock:
            self._draining[response] = sock
            if not self._watching:  # A timer for each response would slow every step.
                self._watching = True
                threading.Thread(target=self._watch_drains, daemon=True).start()
        try:
            with suppress(httpx.HTTPError):
                for _ in rest:
                    pass
        finally:
            del self._draining[response]

    def _watch_drains(self) -> None:
        while True:
            with self._lock:
                earlier = self._draining.copy()
            time.sleep(_DRAIN_SECONDS)
            with self._lock:
                for response in earlier.keys() & self._draining.copy():
                    shut_down(earlier[response])
                if not self._draining:
                    self._watching = False
                    return

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()

    def _note_socket(self, step: str, info: Mapping[str, Any]) -> None:
        if step.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._sockets.add(info["return_value"].get_extra_info("socket"))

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
