"""A validated profile, with its variables substituted."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from amplifier_agent.twin.documents import YamlNode
from amplifier_agent.twin.images.names import ImageName
from amplifier_agent.twin.limits import Limits
from amplifier_agent.twin.proxy.routes import RewriteRule
from amplifier_agent.twin.transfer import TransferOptions


class SetupCommand(NamedTuple):
    text: str
    shown: str  # As written in the file, before variables are substituted.


class FileCopy(NamedTuple):
    source: str
    dest: str
    options: TransferOptions


class Rewrites(NamedTuple):
    rules: Sequence[RewriteRule]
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
    node: YamlNode


class UpdateBlock(NamedTuple):
    commands: Sequence[SetupCommand]
    refresh_pypi: bool


class Profile(NamedTuple):
    name: str
    backend: str
    image: str | ImageName  # Text for `host`, a root file system or an Incus image.
    config: dict[str, str]
    rewrites: Rewrites
    packages: Sequence[Package]
    external: bool
    passed_names: Sequence[str]
    copies: Sequence[FileCopy]
    setup: Sequence[SetupCommand]
    hostname: str | None  # Empty for the twin's id, and None without an `access` block.
    ports: Sequence[dict[str, Any]]
    readiness: Sequence[dict[str, Any]]
    mocks: Sequence[Mock]
    limits: Limits
