"""All stored sessions: listing, finding, copying and deleting them."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import sync_folder, write_atomic
from amplifier_agent.core.jsonio import dumps
from amplifier_agent.store import session
from amplifier_agent.store.workspaces import check_session_id, workspaces_folder

# The start of the first message's text, which is found without parsing a line of any length.
_OPENING = re.compile(rb'"(?:content|text)": ?"((?:[^"\\\n]+|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])*)')
_OPENING_BYTES = 700


class SessionInfo(NamedTuple):
    changed: float  # First, so that these sort by it.
    id: str
    workspace: str
    folder: str


def list_sessions(env: Mapping[str, str], workspace: str | None = None) -> list[SessionInfo]:
    """The newest first."""
    root, found = workspaces_folder(env), []
    for name in [workspace] if workspace else _names(root):
        for session_id in _names(f"{root}/{name}/sessions"):
            folder = f"{root}/{name}/sessions/{session_id}"
            try:
                changed = os.stat(f"{folder}/{session.TRANSCRIPT}").st_mtime
            except (FileNotFoundError, NotADirectoryError):
                continue
            found.append(SessionInfo(changed, session_id, name, folder))
    return sorted(found, reverse=True)


def find_session_info(
    wanted: str, among: list[SessionInfo], here: str, exact: bool = False
) -> SessionInfo:
    """By its id or the start of it. Of several with one id, that in the workspace `here`."""
    found = [stored for stored in among if stored.id == wanted]
    found = [stored for stored in found if stored.workspace == here] or found
    if wanted and not found and not exact:
        found = [stored for stored in among if stored.id.startswith(wanted)]
    if len(found) == 1:
        return found[0]
    if not found:
        problem = f"No session has the {'whole ' * exact}id {wanted!r}."
        raise AgentError("argv_session_unknown", problem, "See `amplifier-agent sessions list`.")
    names = ", ".join(f"{stored.id} (workspace {stored.workspace})" for stored in found[:5])
    raise AgentError(
        "argv_session_ambiguous",
        f"{wanted!r} fits {len(found)} sessions: {names}{', ...' * (len(found) > 5)}.",
        "Give more of the id, or start in its folder. `sessions` also takes --workspace=NAME.",
    )


def summary_of(stored: SessionInfo) -> tuple[str, str, str]:
    """Its folder of work, its model and its opening words. Each is empty if it is not known."""
    cwd = model = opening = ""
    with suppress(OSError, ValueError, AttributeError, RecursionError):
        cwd, model = _cwd_and_model(_head(f"{stored.folder}/{session.METADATA}", 65_536))
    with suppress(OSError, ValueError):
        head = _head(f"{stored.folder}/{session.TRANSCRIPT}", _OPENING_BYTES)
        if found := _OPENING.search(head):
            opening = found[1].decode(errors="ignore")
            if "\\" in opening:
                opening = json.loads(f'"{opening}"')
    return cwd, model, opening


@lru_cache  # A folder's sessions mostly have the very same metadata.
def _cwd_and_model(stored: bytes) -> tuple[str, str]:
    metadata = json.loads(stored.decode())
    return str(metadata.get("cwd", "")), str(metadata.get("model", ""))


def fork(stored: SessionInfo, new_id: str) -> None:
    """The copy appears whole or not at all."""
    import shutil
    import tempfile

    check_session_id(new_id)
    sessions = os.path.dirname(stored.folder)
    if os.path.lexists(f"{sessions}/{new_id}"):
        problem = f"There is a session {new_id} already."
        raise AgentError("argv_session_exists", problem, "Choose another id.")
    with (
        session.lock_session(stored.folder),
        tempfile.TemporaryDirectory(prefix=".fork-", dir=os.path.dirname(sessions)) as scratch,
    ):
        metadata = {**session.read_metadata(stored.folder), "forked_from": stored.id}
        os.mkdir(copy := f"{scratch}/copy", 0o700)
        for name in (session.TRANSCRIPT, session.COMPACTION, session.ASIDES):
            with suppress(FileNotFoundError), open(f"{stored.folder}/{name}", "rb") as file:
                write_atomic(f"{copy}/{name}", file.read())
        for name in ("agents", "patches"):
            if os.path.isdir(f"{stored.folder}/{name}"):
                shutil.copytree(f"{stored.folder}/{name}", f"{copy}/{name}")
        write_atomic(f"{copy}/{session.METADATA}", dumps(metadata).encode())
        os.rename(copy, f"{sessions}/{new_id}")
    sync_folder(sessions)


def delete(stored: SessionInfo, env: Mapping[str, str]) -> None:
    """Its journals go too, since they hold the same conversation."""
    from amplifier_agent.store.journal import journals_of

    with session.lock_session(stored.folder):
        for path in list(journals_of(stored.folder, env)):
            os.unlink(path)
        session.empty_session(stored.folder)
        os.unlink(f"{stored.folder}/{session.LOCK}")
        os.rmdir(stored.folder)


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _head(path: str, size: int) -> bytes:
    fd = os.open(path, os.O_RDONLY)  # A file object would double the time of a long listing.
    try:
        return os.read(fd, size)
    finally:
        os.close(fd)
