"""Git URLs among the host config's skills, and the cached commit that each is pinned to."""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import load_file
from amplifier_agent.core.paths import agent_home

PIN_FILE = "pin.json"
PIN_FORMAT = 1

_ENTRY = re.compile(
    r"""(?:git\+)?
    (?: (?P<scheme>https?)://(?:(?P<login>[^/\s]*)@)?(?P<host>(?:[\w.-]+|\[[\w:]+\])(?::\d+)?)(?=/)
      | (?P<start>(?:ssh|git)://(?:\w[\w.-]*@)?\w[\w.-]*(?::\d+)?(?=/) | file:// | git@\w[\w.-]*:) )
    (?P<path>[^@\#?\0-\x1f]+)
    (?:@(?P<ref>\w[\w./+-]*))?
    (?:\#subdirectory=(?P<folder>[^\0-\x1f]*))?""",
    re.VERBOSE | re.IGNORECASE,
)


class SkillRepository(NamedTuple):
    url: str  # Without the login.
    ref: str  # Empty: the default branch.
    subdirectory: str
    login: str  # USER[:PASSWORD], as written in the URL.

    @staticmethod
    def parse(entry: str) -> "SkillRepository":
        """The error does not repeat the entry, in which a password could be anywhere."""
        found = _ENTRY.fullmatch(entry.strip())
        parts = [p for p in ((found and found["folder"]) or "").split("/") if p not in ("", ".")]
        if not found or ".." in parts:
            raise AgentError(
                "config_invalid_type",
                "In the host config, a git URL in skills.skills cannot be read.",
                "Write it as git+https://HOST/PATH[@REF][#subdirectory=FOLDER], with %2F for any "
                "slash in a password. The other schemes are http, ssh, git and file.",
            )
        start = found["start"] or f"{found['scheme'].lower()}://{found['host']}"
        url = start + found["path"].rstrip("/")
        return SkillRepository(url, found["ref"] or "", "/".join(parts), found["login"] or "")

    @property
    def label(self) -> str:
        ref = f"@{self.ref}" if self.ref else ""
        return self.url + ref + (f"#subdirectory={self.subdirectory}" if self.subdirectory else "")

    def cache_folder(self, env: Mapping[str, str]) -> str:
        """It holds the pin, and a folder of files that is named after the commit."""
        key = hashlib.sha256(self.label.encode(errors="replace")).hexdigest()[:16]
        return f"{agent_home(env)}/cache/skills/{key}"

    def pinned_commit(self, env: Mapping[str, str]) -> str:
        """Empty if it has not been fetched, or the cache is damaged."""
        folder = self.cache_folder(env)
        with suppress(OSError, ValueError, KeyError, TypeError):
            pin = load_file(f"{folder}/{PIN_FILE}")
            is_known = pin["format"] == PIN_FORMAT and re.fullmatch("[0-9a-f]+", pin["commit"])
            if is_known and os.path.isdir(f"{folder}/{pin['commit']}"):
                return str(pin["commit"])
        return ""


def fetched_folder(entry: str, env: Mapping[str, str]) -> str:
    """Raises `AgentError` if there is none. Nothing is downloaded here."""
    repository = SkillRepository.parse(entry)
    if not (commit := repository.pinned_commit(env)):
        raise AgentError(
            "runtime",
            f"The skills of {repository.label} have not been fetched.",
            "Run `amplifier-agent prepare --config FILE` with this host config.",
        )
    return f"{repository.cache_folder(env)}/{commit}"
