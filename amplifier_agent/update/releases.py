"""Published releases, in GitHub's layout."""

import hashlib
import os
import re
from urllib.parse import unquote

import httpx

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.http import HttpClient
from amplifier_agent.update import git
from amplifier_agent.update.installation import NAME
from amplifier_agent.update.refs import as_ref, version_of
from amplifier_agent.update.source import RELEASES_VARIABLE, Source, without_credentials

MAX_BYTES = 64 << 20

_CHECKSUM = re.compile(rf"^([0-9a-fA-F]{{64}}) +\*?{NAME}\s*?$", re.MULTILINE)
_REMEDY = f"Check the network and {RELEASES_VARIABLE}, then try again."


def latest_tag(source: Source) -> str:
    """The tag of the latest release, or failing that the highest tag of the repository."""
    if not source.releases:
        return git.latest_tag(source.require_repository())
    try:
        return _published_tag(f"{source.releases}/latest/download/VERSION")
    except AgentError as first:
        if not source.repository:
            raise
        try:
            return git.latest_tag(source.repository)
        except AgentError as second:
            both = f"{first.message}\n{second.message}"
            raise AgentError("runtime", both, second.remediation or _REMEDY) from second


def download(source: Source, tag: str) -> bytes | None:
    """The release's file, checked against its SHA256SUMS. None where there is no such file."""
    folder = f"{source.releases}/download/{tag}"
    if not source.releases or (program := _fetch(f"{folder}/{NAME}")) is None:
        return None
    if not (listed := _CHECKSUM.search(_fetch_text(f"{folder}/SHA256SUMS"))):
        raise AgentError("runtime", f"The SHA256SUMS of {tag} holds no checksum for {NAME}.")
    if listed[1].lower() != hashlib.sha256(program).hexdigest():
        raise AgentError(
            "runtime",
            f"The checksum of {without_credentials(folder)}/{NAME} does not match its SHA256SUMS.",
            "Try again. If it fails again, tell whoever publishes the release.",
        )
    return program


def _published_tag(url: str) -> str:
    tag = as_ref(_fetch_text(url))
    if not tag or not version_of(tag):
        raise AgentError(
            "runtime", f"{without_credentials(url)} holds no version, such as v1.2.0.", _REMEDY
        )
    return tag


def _fetch_text(url: str) -> str:
    if (data := _fetch(url)) is None:
        raise AgentError("runtime", f"There is no {without_credentials(url)}.", _REMEDY)
    return data.decode("utf-8-sig", "replace")


def _fetch(url: str) -> bytes | None:
    try:
        data = _get(url) if url.startswith(("http://", "https://")) else _read(url)
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise _cannot_download(url, str(error) or type(error).__name__) from error
    if data and len(data) > MAX_BYTES:
        raise _cannot_download(url, f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    return data


def _get(url: str) -> bytes | None:
    with (
        HttpClient(os.environ) as client,
        client.stream("GET", url, follow_redirects=True) as reply,
    ):
        if reply.status_code == 404:
            return None
        if reply.status_code != 200:
            raise _cannot_download(url, f"the server answered {reply.status_code}")
        data = bytearray()
        for chunk in reply.iter_bytes():
            data += chunk
            if len(data) > MAX_BYTES:
                break
        return bytes(data)


def _read(location: str) -> bytes | None:
    path = unquote(location.removeprefix("file://")) if location.startswith("file://") else location
    try:
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        return None


def _cannot_download(url: str, reason: str) -> AgentError:
    return AgentError("runtime", f"Cannot download {without_credentials(url)}: {reason}.", _REMEDY)
