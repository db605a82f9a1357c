"""Keeping a model's requests off this machine and its private networks."""

import socket
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx

from amplifier_agent.core.booleans import parse_bool
from amplifier_agent.tools.base import ToolError

ALLOW_VARIABLE = "AMPLIFIER_AGENT_WEB_ALLOW_PRIVATE"

Address = IPv4Address | IPv6Address

# `is_global` lets these pass, on some versions of Python or on all. The second is Azure's host.
_NOT_PUBLIC = [ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32")]
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_LOCAL_DOMAINS = (".localhost", ".local", ".internal", ".lan", ".home.arpa")


def is_public(address: Address) -> bool:
    if isinstance(address, IPv4Address):
        special = address.is_multicast or any(address in network for network in _NOT_PUBLIC)
        return address.is_global and not special
    if address in _NAT64:
        return is_public(IPv4Address(address.packed[-4:]))
    if inner := address.ipv4_mapped or address.sixtofour:
        return is_public(inner)
    return address in _GLOBAL_UNICAST and address.is_global


class AddressGuard:
    def __init__(self, env: Mapping[str, str], *also_allowed: str) -> None:
        allowed = env.get(ALLOW_VARIABLE, "").lower().replace(",", " ").split()
        self._allowed = {*allowed, *also_allowed}
        self._allows_all = any(parse_bool(word) or word in ("all", "*") for word in allowed)
        self._networks = []
        for entry in allowed:
            with suppress(ValueError):  # It is a name.
                self._networks.append(ip_network(entry, strict=False))

    def addresses(self, url: httpx.URL, has_proxy: bool) -> list[str]:
        """Where `url` may be reached. Connect to these: a second look-up could answer otherwise.

        Behind a proxy, public names often resolve only there. For such a name the list is empty.
        """
        host = url.raw_host.decode()
        try:
            found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        except socket.gaierror as error:
            if not has_proxy:
                raise ToolError(f"Cannot find the host {url.host}: {error.strerror}.") from None
            name = host.rstrip(".")
            if ("." not in name or name.endswith(_LOCAL_DOMAINS)) and not self._allows(url):
                raise _refusal(url, "is a name on a private network") from None
            return []
        addresses = list(dict.fromkeys(str(info[4][0]) for info in found))
        for address in map(ip_address, addresses):
            listed = any(address in network for network in self._networks)
            if not (is_public(address) or listed or self._allows(url)):
                raise _refusal(url, f"is at {address}, which is not a public address")
        return addresses

    def _allows(self, url: httpx.URL) -> bool:
        return self._allows_all or bool(self._allowed & {url.host, host_and_port(url)})


def host_and_port(url: httpx.URL) -> str:
    host = f"[{url.host}]" if ":" in url.host else url.host
    return f"{host}:{url.port or (443 if url.scheme == 'https' else 80)}"


def _refusal(url: httpx.URL, reason: str) -> ToolError:
    return ToolError(
        f"Refused: {url.host} {reason}. "
        f"The user can allow it with {ALLOW_VARIABLE}={host_and_port(url)}."
    )
