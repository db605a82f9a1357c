"""API key check. Any accepted client can run commands on this host."""

import hmac
import ipaddress
import re
from email.message import Message as Headers

from amplifier_agent.server.errors import HttpError
from amplifier_agent.server.settings import DEFAULT_KEY

_HOST = re.compile(r"(?:\[(?P<bracketed>[^\]]+)\]|(?P<plain>[^:]+))(?::\d*)?")


def check_access(headers: Headers, key: str) -> None:
    scheme, _, offered = headers.get("Authorization", "").strip().partition(" ")
    matches = hmac.compare_digest(offered.strip().encode(), key.encode())
    if scheme.lower() != "bearer" or not matches:
        message = "Send the server's API key in the header `Authorization: Bearer KEY`."
        raise HttpError(401, "invalid_api_key", message, {"WWW-Authenticate": "Bearer"})
    # The default key is public, so guard against DNS rebinding from a web page.
    if key == DEFAULT_KEY and not _names_loopback(headers.get("Host", "")):
        message = "With the default key the Host must be localhost. Start the server with your own."
        raise HttpError(403, "host_not_allowed", message)


def is_loopback_address(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def _names_loopback(host: str) -> bool:
    found = _HOST.fullmatch(host.strip().lower())
    name = (found["bracketed"] or found["plain"]).removesuffix(".") if found else ""
    return name.rpartition(".")[2] == "localhost" or is_loopback_address(name)
