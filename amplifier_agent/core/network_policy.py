"""Which proxy a request uses and which certificates it trusts, for all outbound HTTP."""

import os
import ssl
import threading
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from amplifier_agent.core.program import read_data

# Python builds from conda, uv and python.org look for the system's store in the wrong place.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_OTHER_TOOLS_BUNDLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


class NetworkConfigError(Exception):
    """An address, a proxy variable or a certificate variable cannot be used."""


def shown_url(url: object) -> str:
    """A URL without the parts that may hold a secret."""
    scheme, slashes, rest = str(url).partition("?")[0].rpartition("://")
    return scheme + slashes + rest.rpartition("@")[2]


def parse_url(url: str) -> SplitResult:
    """Raises `NetworkConfigError` unless it is HTTP or HTTPS, with a host and a valid port."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        raise NetworkConfigError(f"{shown_url(url)} has an invalid host or port") from None
    raise NetworkConfigError(f"{shown_url(url)} is not an http:// or https:// address")


def port_of(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def proxy_for(url: object, env: Mapping[str, str]) -> str | None:
    """The proxy's URL, or None to connect directly. Loopback is never proxied."""

    def setting(name: str) -> str:
        return (env.get(f"{name}_proxy") or env.get(f"{name.upper()}_PROXY") or "").strip()

    parts = urlsplit(str(url))
    if not (proxy := setting(parts.scheme) or setting("all")):
        return None
    direct = f"localhost 127.0.0.0/8 0.0.0.0 ::1 :: {setting('no')}".replace(",", " ")
    if any(_matches(entry, parts) for entry in direct.lower().split()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def parse_proxy(proxy: str) -> SplitResult:
    try:
        return parse_url(proxy)
    except NetworkConfigError as error:
        raise NetworkConfigError(f"the proxy {error}") from None


def _matches(entry: str, url: SplitResult) -> bool:
    """An entry of NO_PROXY is `*`, an address, a CIDR range, or a domain with an optional port."""
    import ipaddress

    host = url.hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    name = entry.lstrip("*.")
    with suppress(ValueError):
        with_port = f"[{host}]:{port_of(url)}" if ":" in host else f"{host}:{port_of(url)}"
        if f".{with_port}".endswith(f".{name}"):
            return True
    return entry == "*" or f".{host}".endswith(f".{name}")


class TrustStore:
    """The system's certificate authorities, plus those that the environment names.

    Parsing the system's bundle takes 30 ms, while a folder of hashed certificates is read on
    demand. So bundles are loaded only where there is no such folder, or after a failed check.
    """

    def __init__(self, env: Mapping[str, str]) -> None:
        self.has_bundles = False
        self._env = env
        self._context: ssl.SSLContext | None = None
        self._lock = threading.Lock()

    def context(self) -> ssl.SSLContext:
        with self._lock:
            self._context = self._context or self._create()
            return self._context

    def load_bundles(self) -> None:
        self._load_bundles(self.context())

    def _create(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_alpn_protocols(["http/1.1"])
        named = self._env.get("SSL_CERT_DIR", "").split(os.pathsep)
        system = [ssl.get_default_verify_paths().openssl_capath, "/etc/ssl/certs"]
        folders = [path for path in dict.fromkeys(named + system) if os.path.isdir(path)]
        for folder in folders:
            context.load_verify_locations(capath=folder)
        own = self._env.get("SSL_CERT_FILE")
        if own and own not in _SYSTEM_BUNDLES:
            try:
                context.load_verify_locations(own)
            except OSError as error:
                problem = f"SSL_CERT_FILE names {own}, which holds no readable certificate"
                raise NetworkConfigError(problem) from error
        if not own and not any(n.endswith(".0") for f in folders for n in os.listdir(f)):
            self._load_bundles(context)
        return context

    def _load_bundles(self, context: ssl.SSLContext) -> None:
        candidates = (ssl.get_default_verify_paths().openssl_cafile, *_SYSTEM_BUNDLES)
        system = {os.path.realpath(path) for path in candidates if os.path.isfile(path)}
        # Another tool's variable may be stale, which is no reason to fail.
        for bundle in (*system, *filter(None, map(self._env.get, _OTHER_TOOLS_BUNDLES))):
            with suppress(OSError):
                context.load_verify_locations(bundle)
        if not system:  # A bare image.
            certificates = read_data("cacert.pem", package="certifi")
            context.load_verify_locations(cadata=certificates.decode("ascii", "ignore"))
        self.has_bundles = True
