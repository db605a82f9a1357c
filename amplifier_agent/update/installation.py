"""How and from where this copy was installed, and locking and probing an installation."""

import fcntl
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import amplifier_agent
from amplifier_agent.core.commands import run_command
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import loads
from amplifier_agent.core.program import archive_path, read_data
from amplifier_agent.core.text import one_line
from amplifier_agent.update.source import STAMP, Source, read_record, remote_of

NAME = "amplifier-agent"


class Installation(NamedTuple):
    method: str  # zipapp, uv-tool, pipx, pip, editable or other
    path: str  # The built file, or the folder that holds the package.
    direct_url: dict[str, Any]  # What the installer was given, as PEP 610 records it.

    def source(self) -> Source:
        if self.method == "zipapp":
            recorded = read_record(sidecar_path(self.path, "source"))
            return recorded or Source(os.fsdecode(read_data(STAMP)))
        url = self.direct_url.get("url", "")
        if self.direct_url.get("vcs_info", {}).get("vcs") == "git":
            return Source(url)
        folder = unquote(urlsplit(url).path) if "dir_info" in self.direct_url else self.path
        return Source(remote_of(folder) or folder) if os.path.exists(f"{folder}/.git") else Source()


def sidecar_path(command: str, purpose: str) -> str:
    """The path of a hidden file that belongs to the built file `command`."""
    folder, name = os.path.split(command)
    return f"{folder}/.{name}.{purpose}"


def detect() -> Installation:
    if archive := archive_path():
        return Installation("zipapp", os.path.realpath(archive), {})
    folder = os.path.dirname(os.path.dirname(os.path.realpath(amplifier_agent.__file__)))
    for distribution in metadata.distributions(name=NAME):
        direct_url = json.loads(distribution.read_text("direct_url.json") or "{}")
        if direct_url.get("dir_info", {}).get("editable"):
            return Installation("editable", folder, direct_url)
        if os.path.realpath(str(distribution.locate_file(""))) == folder:
            return Installation(_method(distribution), folder, direct_url)
    return Installation("other", folder, {})


def _method(distribution: metadata.Distribution) -> str:
    for method, receipt in (("uv-tool", "uv-receipt.toml"), ("pipx", "pipx_metadata.json")):
        # Under another name, the environment is some other tool's, which depends on us.
        if os.path.exists(f"{sys.prefix}/{receipt}"):
            return method if os.path.basename(sys.prefix) == NAME else "other"
    return "pip" if (distribution.read_text("INSTALLER") or "").strip() == "pip" else "other"


@contextmanager
def update_lock(folder: str) -> Iterator[int]:
    """Lock the folder that an update writes to. A child given the descriptor shares the lock."""
    if not os.access(folder, os.W_OK):
        remedy = "Run the update as the user who installed it, or install into another folder."
        raise AgentError("runtime", f"Cannot write to {folder}: it is read-only for you.", remedy)
    fd = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            problem = f"Another update is running in {folder}."
            raise AgentError("runtime", problem, "Wait for it to end.") from None
        yield fd
    finally:
        os.close(fd)


def probe_version(command: Sequence[str], subject: str, cwd: str = "/") -> str:
    """The version that `command` reports, as a host would ask for it."""
    failure = f"{subject} does not start"
    argv = [*command, "version", "--json"]
    answer = run_command(argv, env=os.environ, timeout=60, cwd=cwd, failure=failure).stdout.text()
    try:
        return str(loads(answer)["version"])
    except (ValueError, KeyError, TypeError) as error:
        problem = f"{failure}: its answer to `version --json` is '{one_line(answer, 80)}'."
        raise AgentError("runtime", problem) from error
