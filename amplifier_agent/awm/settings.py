"""Where the project is, and what the environment and its `.env` file say about it."""

import os
import re
import sys
from collections.abc import Mapping

from amplifier_agent.awm import paths
from amplifier_agent.awm.errors import INVALID_INPUT, AwmError
from amplifier_agent.awm.payloads import PROJECT_ID
from amplifier_agent.awm.values import now, omit_empty
from amplifier_agent.core.booleans import parse_bool
from amplifier_agent.core.jsonio import Json, dumps

OUTSIDE_VARIABLE = "AWM_ALLOW_OUTSIDE_PATHS"

_LEVELS = ("debug", "info", "warn", "error")
_HARNESSES = {
    "CLAUDECODE": "claude-code",
    "CLAUDE_CODE_ENTRYPOINT": "claude-code",
    "CODEX_SANDBOX": "codex",
    "OPENCODE": "opencode",
}
_ASSIGNMENT = re.compile(
    r"""\s*(?:export\s+)?(AWM_\w+)\s*=(?:\s*"([^"]*)"|\s*'([^']*)'|(.*?))(?:\s#.*|\s*)"""
)


class AwmSettings:
    def __init__(self, env: Mapping[str, str], start: str | None = None) -> None:
        start = os.path.abspath(start or env.get("AWM_PROJECT_ROOT", "").strip() or ".")
        if not os.path.isdir(start):
            raise AwmError(INVALID_INPUT, f"The project root {start} is not a folder.")
        self.env = env
        self.repository = _enclosing_repository(start)
        self.root = self.repository or start
        self.from_file: dict[str, str] = {}
        if self.may_access(".env"):
            self.from_file = _read_dotenv(os.path.join(self.root, ".env"))
        else:
            self.log("warn", "dotenv_ignored", reason=_outside_message(".env"))
        self.database = self.configured_database = os.path.normpath(
            os.path.join(self.root, self.get("AWM_SQLITE_PATH") or paths.DATABASE)
        )
        imported = paths.imported_database(self.database)
        if os.path.isfile(imported) and not os.path.islink(imported):
            self.database = imported

    def get(self, name: str) -> str:
        return self.env.get(name, "").strip() or self.from_file.get(name, "").strip()

    def enabled(self, name: str) -> bool:
        return bool(parse_bool(self.get(name)))

    def may_access(self, path: str) -> bool:
        """Whether a path that the project's own files chose, by name or by a link, may be used.

        A model can write those files, so they must not lead out of the project or into `.git`.
        """
        if parse_bool(self.env.get(OUTSIDE_VARIABLE)):  # Never from `.env`.
            return True
        root = os.path.realpath(self.root)
        parts = os.path.relpath(os.path.realpath(os.path.join(root, path)), root).split("/")
        return parts[0] != ".." and ".git" not in map(str.lower, parts)

    def require_access(self, path: str) -> str:
        """The absolute path, if `may_access` allows it."""
        if not self.may_access(path):
            raise AwmError(INVALID_INPUT, _outside_message(path))
        return os.path.join(self.root, path)

    def check_database_path(self) -> None:
        used = {self.database, self.configured_database}
        if self.env.get("AWM_SQLITE_PATH", "").strip() or all(map(self.may_access, used)):
            return
        named = self.get("AWM_SQLITE_PATH")
        subject = f"AWM_SQLITE_PATH in .env, {named}," if named else paths.DATABASE
        advice = "To keep the database there, set AWM_SQLITE_PATH in the environment."
        raise AwmError(INVALID_INPUT, _outside_message(subject, advice))

    @property
    def project_id(self) -> str:
        if named := self.get("AWM_PROJECT_ID"):
            if not re.fullmatch(PROJECT_ID.pattern, named):
                raise AwmError(INVALID_INPUT, f"AWM_PROJECT_ID must match {PROJECT_ID.pattern}.")
            return named
        name = re.sub(r"[^A-Za-z0-9._-]+", "-", os.path.basename(self.root)).strip("._-")[:64]
        return name if len(name) > 1 else f"project-{name}".rstrip("-")

    def actor(self) -> Json:
        """The harness, model and session that the environment names."""
        detected = next((name for key, name in _HARNESSES.items() if self.env.get(key)), "")
        return omit_empty(
            harness=self.get("AWM_ACTOR_HARNESS") or detected,
            model=self.get("AWM_ACTOR_MODEL"),
            session_id=self.get("AWM_ACTOR_SESSION"),
        )

    def log(self, level: str, event: str, **fields: object) -> None:
        least = self.get("AWM_LOG_LEVEL").lower()
        sink = self.get("AWM_LOG_SINK").lower()
        shown = _LEVELS[_LEVELS.index(least if least in _LEVELS else "warn") :]
        if level in shown and sink != "discard":
            line = dumps({"time": now(), "level": level, "event": event, **fields})
            print(line, file=sys.stdout if sink == "stdout" else sys.stderr, flush=True)


def _outside_message(subject: str, advice: str = "") -> str:
    advice = advice or f"If you set that up, set {OUTSIDE_VARIABLE}=true in the environment."
    return f"{subject} leads outside the project or into .git, so it is not used. {advice}"


def _enclosing_repository(folder: str) -> str | None:
    while not os.path.exists(os.path.join(folder, ".git")):  # A file in worktrees and submodules.
        if folder == (folder := os.path.dirname(folder)):
            return None
    return folder


def _read_dotenv(path: str) -> dict[str, str]:
    """Only our own variables: the rest of the file is the project's secrets."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):  # Often a virtual environment.
        return {}
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        lines = (line.strip() for line in file if "\0" not in line)
        matches = filter(None, map(_ASSIGNMENT.fullmatch, lines))
        return {found[1]: found[2] or found[3] or found[4] or "" for found in matches}
