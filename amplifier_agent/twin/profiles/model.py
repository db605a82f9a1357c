"""A checked profile, with its variables filled in."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from amplifier_agent.twin.documents import Node
from amplifier_agent.twin.proxy.routes import Rule
from amplifier_agent.twin.transfer import Options


class Command(NamedTuple):
    text: str
    shown: str  # As in the file, so with no variable's value.


class Copy(NamedTuple):
    source: str
    dest: str
    options: Options


class Rewrites(NamedTuple):
    rules: Sequence[Rule]
    username: str
    token: str
    uv_fast_path: bool


class Checkout(NamedTuple):
    repo: str
    ref: str = ""  # Empty for the repository's default.
    username: str = ""
    token: str = ""


class Package(NamedTuple):
    name: str
    pattern: str  # Of its wheel; inside the checkout, if there is one.
    checkout: Checkout | None = None
    build: str = ""


class Mock(NamedTuple):
    source: str
    settings: dict[str, str]
    place: Node


class Update(NamedTuple):
    commands: Sequence[Command]
    refresh_pypi: bool


class Profile(NamedTuple):
    name: str
    backend: str
    image: str
    config: dict[str, str]
    rewrites: Rewrites
    packages: Sequence[Package]
    external: bool
    passed_names: Sequence[str]
    copies: Sequence[Copy]
    setup: Sequence[Command]
    hostname: str | None  # Empty for the twin's id, and None without an `access` block.
    ports: Sequence[dict[str, Any]]
    readiness: Sequence[dict[str, Any]]
    mocks: Sequence[Mock]
