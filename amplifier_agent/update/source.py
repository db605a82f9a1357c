"""Where other versions of this program come from."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from amplifier_agent.core.commands import CommandError
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.git import run_git
from amplifier_agent.core.jsonio import load_file

REPO_VARIABLE = "AMPLIFIER_AGENT_REPO"
RELEASES_VARIABLE = "AMPLIFIER_AGENT_RELEASES"
STAMP = "update/repository.txt"  # `build.py` adds it to the package inside the built file.

_RECORD_FORMAT = 1
_GITHUB = re.compile(r"(?:[a-z+]+://)?(?:[^/@]*@)?github\.com[:/]([^/]+/[^/]+?)(?:\.git)?/?")


class Source(NamedTuple):
    """Each is a URL, which may hold a password, or a path, or empty."""

    repository: str = ""
    mirror: str = ""

    @property
    def releases(self) -> str:
        """The URL or folder that holds `download/TAG/FILE` and `latest/download/FILE`."""
        if not self.mirror and (github := _GITHUB.fullmatch(self.repository)):
            return f"https://github.com/{github[1]}/releases"
        return self.mirror.rstrip("/")

    def page(self, ref: str) -> str:
        """The release's web page."""
        if not self.releases:
            return without_credentials(self.repository)
        return f"{without_credentials(self.releases)}/{'download' if self.mirror else 'tag'}/{ref}"

    def overridden(self, env: Mapping[str, str]) -> "Source":
        repository, mirror = (_location(env.get(v, "")) for v in (REPO_VARIABLE, RELEASES_VARIABLE))
        if repository and without_credentials(repository) != without_credentials(self.repository):
            return Source(repository, mirror)  # The recorded mirror is another repository's.
        return Source(repository or self.repository, mirror or self.mirror)

    def require_repository(self) -> str:
        if not self.repository:
            raise AgentError(
                "runtime",
                "No repository is known for this copy.",
                f"Set {REPO_VARIABLE} to its git URL or path.",
            )
        return self.repository


def without_credentials(url: str) -> str:
    """`url` without its password. Over HTTP the user's name goes too: it is often a token."""
    return re.sub(r"^([a-z+]+://[^/:]*):[^/]*@", r"\1@", re.sub(r"^(https?://)[^/]*@", r"\1", url))


def remote_of(folder: str) -> str:
    """The repository that a checkout was cloned from, if any."""
    if os.path.exists(f"{folder}/.git"):
        with suppress(CommandError):
            query = ["config", "--get", "remote.origin.url"]
            found = run_git(query, cwd=folder, env=os.environ, timeout=60)
            return os.fsdecode(found.stdout.data()).strip()
    return ""


def read_record(path: str) -> Source | None:
    """What `install.sh` recorded beside the command."""
    remedy = f"Run install.sh again, or remove the file and set {REPO_VARIABLE}."
    try:
        record = load_file(path)
        if record["format"] != _RECORD_FORMAT:
            raise AgentError("runtime", f"A newer version wrote {path}.", remedy)
        return Source(str(record["repository"]), str(record["releases"]))
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise AgentError("runtime", f"{path} is damaged.", remedy) from error


def _location(setting: str) -> str:
    setting = os.path.expanduser(setting.strip())
    return os.path.abspath(setting) if os.path.isdir(setting) else setting
