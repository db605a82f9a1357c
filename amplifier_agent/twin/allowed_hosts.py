"""The hosts that a sandbox may reach, as `--allow-host` names them."""

import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple

from amplifier_agent.core.errors import AgentError

_PATTERN = re.compile(r"((?:\*\.)?[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*)\.?(?::([0-9]{1,5}))?")


class AllowedHost(NamedTuple):
    host: str  # A name, `*.` and a domain, or an IPv4 address.
    port: int  # 0 for all.

    @property
    def is_loopback(self) -> bool:
        return self.host == "localhost" or (is_address(self.host) and self.host.startswith("127."))

    def matches(self, host: str, port: int | None) -> bool:
        """A `port` of None stands for any."""
        named = host.endswith(self.host[1:]) if self.host[0] == "*" else host == self.host
        return named and (port is None or self.port in (0, port))


def is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def parse_allowed_hosts(texts: Iterable[str]) -> list[AllowedHost]:
    return list(dict.fromkeys(map(_parse, texts)))


def _parse(text: str) -> AllowedHost:
    found = _PATTERN.fullmatch(text.strip().lower())
    if not found or not 0 < int(found[2] or 1) < 65536:
        raise AgentError(
            "config_invalid_type",
            f"--allow-host cannot use {text.rpartition('@')[2][:100]!r}.",
            "Give HOST or HOST:PORT with no scheme or path, such as a.example or *.b.example:443. "
            "An address must be IPv4.",
        )
    allowed = AllowedHost(found[1], int(found[2] or 0))
    if allowed.is_loopback and not allowed.port:
        message = f"--allow-host {allowed.host} needs a port: the sandbox has its own loopback."
        raise AgentError("config_invalid_type", message, f"Write {allowed.host}:PORT.")
    return allowed
