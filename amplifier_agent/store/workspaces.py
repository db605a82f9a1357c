"""The names under which sessions are filed."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.paths import state_folder

WORKSPACE_VARIABLE = "AMPLIFIER_AGENT_WORKSPACE"
MAX_NAME_BYTES = 255


def workspace_name(flag: str | None, cwd: str, env: Mapping[str, str]) -> str:
    """The name that was asked for, else one made from the working directory."""
    if name := (flag or "").strip() or env.get(WORKSPACE_VARIABLE, "").strip():
        if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,63}", name):
            raise AgentError(
                "argv_workspace_invalid",
                f"{name!r} is not a valid workspace name.",
                "Use 1 to 64 lower-case letters, digits and hyphens, with no hyphen first.",
            )
        return name
    name = os.path.realpath(cwd).replace("/", "-").replace("\\", "-").replace(":", "")
    if len(raw := os.fsencode(name)) > MAX_NAME_BYTES:
        import hashlib

        return f"{raw[:200].decode(errors='ignore')}-{hashlib.sha256(raw).hexdigest()[:16]}"
    return name


def workspaces_folder(env: Mapping[str, str]) -> str:
    return f"{state_folder(env)}/workspaces"


def session_folder(workspace: str, session_id: str, env: Mapping[str, str]) -> str:
    check_session_id(session_id)
    return f"{workspaces_folder(env)}/{workspace}/sessions/{session_id}"


def check_session_id(session_id: str) -> None:
    plain = session_id.strip(". ") and session_id.isprintable() and not set(session_id) & set("/\\")
    if not plain or len(session_id.encode()) > MAX_NAME_BYTES:
        raise AgentError(
            "invalid_session",
            f"{session_id[:300]!r} is not a valid session id.",
            f"Use a plain file name of at most {MAX_NAME_BYTES} bytes, without slashes.",
        )


def find_session(workspace: str, session_id: str, env: Mapping[str, str]) -> str | None:
    """The folder of a stored conversation: in `workspace`, else the newest in any other."""
    own = session_folder(workspace, session_id, env)
    if last_changed(own) is not None:
        return own
    root = workspaces_folder(env)
    found = []
    for name in os.listdir(root) if os.path.isdir(root) else ():
        folder = session_folder(name, session_id, env)
        if (changed := last_changed(folder)) is not None:
            found.append((changed, folder))
    return max(found)[1] if found else None


def mark_changed(folder: str) -> None:
    with suppress(OSError):
        os.utime(f"{folder}/transcript.jsonl", ns=(now := time.time_ns(), now))


def last_changed(folder: str) -> float | None:
    """None if the folder holds no conversation. The log can restore a missing transcript."""
    for name in ("transcript.jsonl", "log.ndjson"):
        with suppress(OSError):
            return os.stat(f"{folder}/{name}").st_mtime
    return None
