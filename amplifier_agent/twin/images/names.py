"""The names of container images."""

import os
import re
from typing import NamedTuple

DOCKER_HUB = "docker.io"
HUB_ALIASES = (DOCKER_HUB, "index.docker.io", "registry-1.docker.io")
REGISTRY_PREFIX = "docker://"
FILE_PREFIXES = ("oci:", "oci-archive:", "docker-archive:")
DIGEST = "sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}"

_HOST = r"(?:\[[0-9a-f:]+\]|[a-z0-9][a-z0-9.-]*)(?::[0-9]{1,5})?"
_WORD = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REPOSITORY = rf"(?a)({_WORD}(?:/{_WORD})*)(?::(\w[\w.-]{{0,127}}))?(?:@({DIGEST}))?"
_ARCHIVE_MEMBER = r"blobs|(index|manifest)\.json|oci-layout|repositories|(sha256:)?[0-9a-f]{64}.*"


class RegistryImage(NamedTuple):
    host: str
    repository: str
    version: str  # A tag or a digest.

    def __str__(self) -> str:
        return f"{self.host}/{self.repository}{'@' if ':' in self.version else ':'}{self.version}"


class LocalImage(NamedTuple):
    path: str  # An OCI layout, or an archive.
    tag: str = ""

    def __str__(self) -> str:
        return f"{self.path}:{self.tag}" if self.tag else self.path


ImageName = RegistryImage | LocalImage


def parse_registry_name(text: str) -> RegistryImage | None:
    """As `docker pull` reads it. None if it is invalid."""
    host, slash, rest = text.partition("/")
    host = host.lower()
    if not (slash and ("." in host or ":" in host or host == "localhost")):
        host, rest = DOCKER_HUB, text
    if len(text) > 600 or not re.fullmatch(_HOST, host):
        return None
    if not (found := re.fullmatch(_REPOSITORY, rest)):
        return None
    repository, tag, digest = found.groups()
    if host in HUB_ALIASES:
        host, repository = DOCKER_HUB, repository if "/" in repository else f"library/{repository}"
    return RegistryImage(host, repository, digest or tag or "latest")


def is_path(text: str) -> bool:
    return text.startswith(("/", ".", "~")) or bool(re.search(r"\.(tar(\.\w+)?|t[gx]z)$|/$", text))


def absolute_path(text: str, folder: str) -> str:
    return os.path.realpath(os.path.join(folder, os.path.expanduser(text)))


def with_prefix(text: str) -> str:
    """`text` in a form that cannot be taken for an Incus image."""
    is_clear = text.startswith((REGISTRY_PREFIX, *FILE_PREFIXES)) or is_path(text)
    return text if is_clear else REGISTRY_PREFIX + text


def parse_name(text: str, folder: str) -> ImageName | None:
    """None if it is invalid, or a path that holds no container image."""
    if text.startswith(FILE_PREFIXES):
        path, _, tag = text.partition(":")[2].partition(":")
        path = absolute_path(path, folder)
        return LocalImage(path, tag) if os.path.isfile(path) or holds_image(path) else None
    if is_path(text):
        return LocalImage(path) if holds_image(path := absolute_path(text, folder)) else None
    return parse_registry_name(text.removeprefix(REGISTRY_PREFIX))


def holds_image(path: str) -> bool:
    """An archive is told from a root file system's by its first name, as it may be huge."""
    if not os.path.isfile(path):
        return os.path.isfile(f"{path}/index.json") and os.path.isdir(f"{path}/blobs")
    import tarfile
    import zlib

    try:
        with tarfile.open(path) as archive:
            names = (os.path.normpath(member.name).partition("/")[0] for member in archive)
            first = next((name for name in names if name != "."), "")
    except (tarfile.TarError, EOFError, zlib.error):
        return False
    return bool(re.fullmatch(_ARCHIVE_MEMBER, first))
