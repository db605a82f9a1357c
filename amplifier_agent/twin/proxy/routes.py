"""Parsing a request's URL, and deciding where it goes."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple
from urllib.parse import unquote

from amplifier_agent.twin.proxy import index

_AUTHORITY = re.compile(r"(?:([A-Za-z0-9._-]{1,253})|\[([0-9A-Fa-f:.]{2,45})\])(?::([0-9]{1,5}))?")
_URL = re.compile(r"(https?|wss?)://(?:[^/?#@]*@)?([^/?#]*)(.*)", re.IGNORECASE | re.ASCII)


class BadUrl(ValueError):
    pass


class Address(NamedTuple):
    secure: bool
    host: str
    port: int
    path: str  # With the query.

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == (443 if self.secure else 80) else f"{host}:{self.port}"


def parse_authority(text: str, secure: bool, path: str = "") -> Address:
    found = _AUTHORITY.fullmatch(text)
    if not found or not 0 < (port := int(found[3] or (443 if secure else 80))) < 65536:
        raise BadUrl("the host or the port is malformed")
    return Address(secure, (found[1] or found[2]).lower().removesuffix("."), port, path)


def parse_url(text: str) -> Address:
    if not (found := _URL.fullmatch(text)):
        raise BadUrl("a proxy needs a whole http:// URL")
    return parse_authority(found[2], found[1].lower() in ("https", "wss"), found[3])


class RewriteRule(NamedTuple):
    host: str
    path: str  # Empty for all of the host.
    target: str
    at_boundary: bool

    def remainder(self, path: str) -> str | None:
        """What follows the match, if `path` matches this rule."""
        if not path.startswith(self.path):
            return None
        rest = path[len(self.path.removesuffix("/")) :]
        return rest if not self.at_boundary or rest[:1] in "/.?#" else None


class Route(NamedTuple):
    kind: Literal["mock", "rule", "index", "unchanged"]
    address: Address
    rule: RewriteRule | None = None


def is_host_name(text: str) -> bool:
    return len(text) < 254 and bool(re.fullmatch(r"[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*", text))


class Routes:
    def __init__(
        self, mocks: Mapping[str, int], rules: Sequence[RewriteRule], packages: Sequence[str]
    ) -> None:
        """`mocks` gives the port on the host for each domain."""
        self._mocks = mocks
        self._rules = sorted(rules, key=lambda rule: -len(rule.path))
        self._packages = {index.project_name(name) for name in packages}
        self.hosts = {*mocks, *(rule.host for rule in rules), *(index.HOSTS if packages else ())}

    def find(self, asked: Address) -> Route:
        if port := self._mocks.get(asked.host):
            return Route("mock", Address(False, "127.0.0.1", port, asked.path))
        for rule in self._rules:
            if rule.host == asked.host and (rest := rule.remainder(asked.path)) is not None:
                return Route("rule", _append(parse_url(rule.target), rest), rule)
        if asked.host in index.HOSTS and index.requested_project(asked.path) in self._packages:
            return Route("index", asked)
        return Route("unchanged", asked)


def _append(target: Address, rest: str) -> Address:
    # The request will carry the user's token, which is meant for the target and not its parents.
    if ".." in re.split(r"[/\\]", unquote(rest.partition("?")[0])):
        raise BadUrl("a rewritten path may not contain `..`")
    start = target.path.removesuffix("/") if rest.startswith("/") else target.path
    return target._replace(path="/" + (start + rest).removeprefix("/"))
