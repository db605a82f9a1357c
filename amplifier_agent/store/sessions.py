"""All stored sessions: listing, finding, copying and deleting them."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import sync_folder, write_atomic
from amplifier_agent.core.jsonio import dumps, loads
from amplifier_agent.core.sparse import copy_sparse
from amplifier_agent.store import session
from amplifier_agent.store.log import LOG
from amplifier_agent.store.metadata import METADATA, read_metadata, read_object
from amplifier_agent.store.transcript import TRANSCRIPT, decode_message
from amplifier_agent.store.workspaces import (
    WORKSPACE_VARIABLE,
    check_session_id,
    last_changed,
    workspace_name,
    workspaces_folder,
)

_TITLE_LINE_BYTES = 1 << 20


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
            if (changed := last_changed(folder)) is not None:
                found.append(SessionInfo(changed, session_id, name, folder))
    return sorted(found, reverse=True)


def sessions_of(cwd: str, env: Mapping[str, str]) -> list[SessionInfo]:
    """Those of a folder, or of the workspace that the variable names. The newest first."""
    found = list_sessions(env, workspace_name(None, cwd, env))
    if env.get(WORKSPACE_VARIABLE, "").strip():
        return found
    # `shop/api` and `shop-api` get the same workspace name.
    cwd = os.path.realpath(cwd)
    return [s for s in found if read_object(f"{s.folder}/{METADATA}").get("cwd", cwd) == cwd]


def find_session_info(
    wanted: str, among: list[SessionInfo], here: str, exact: bool = False
) -> SessionInfo:
    """By its id or the start of it. Of several with one id, that in the workspace `here`."""
    found = [info for info in among if info.id == wanted]
    found = [info for info in found if info.workspace == here] or found
    if wanted and not found and not exact:
        found = [info for info in among if info.id.startswith(wanted)]
    if len(found) == 1:
        return found[0]
    if not found:
        problem = f"No session has the {'whole id' if exact else 'id'} {wanted!r}."
        raise AgentError("argv_session_unknown", problem, "See `amplifier-agent sessions list`.")
    names = ", ".join(f"{info.id} (workspace {info.workspace})" for info in found[:5])
    raise AgentError(
        "argv_session_ambiguous",
        f"{wanted!r} fits {len(found)} sessions: {names}{', ...' if len(found) > 5 else ''}.",
        "Give more of the id, or start in its folder. `sessions` also takes --workspace=NAME.",
    )


def summary_of(info: SessionInfo) -> tuple[str, str, str]:
    """Its working directory, model and title. Each is empty if it is not known."""
    metadata = read_object(f"{info.folder}/{METADATA}")
    if "title" not in metadata:  # Sessions without a log have none.
        with suppress(OSError, ValueError), open(f"{info.folder}/{TRANSCRIPT}", "rb") as file:
            metadata["title"] = decode_message(loads(file.readline(_TITLE_LINE_BYTES))).text
    cwd, model, title = (str(metadata.get(name, "")) for name in ("cwd", "model", "title"))
    return cwd, model, title


def fork(info: SessionInfo, new_id: str) -> None:
    """The copy appears whole or not at all."""
    import shutil
    import tempfile

    check_session_id(new_id)
    sessions = os.path.dirname(info.folder)
    if os.path.lexists(f"{sessions}/{new_id}"):
        problem = f"There is a session {new_id} already."
        raise AgentError("argv_session_exists", problem, "Choose another id.")
    with (
        session.lock_session(info.folder),
        tempfile.TemporaryDirectory(prefix=".fork-", dir=os.path.dirname(sessions)) as scratch,
    ):
        metadata = {**read_metadata(info.folder), "forked_from": info.id}
        os.mkdir(copy := f"{scratch}/copy", 0o700)
        for name in (TRANSCRIPT, LOG, "compaction.json", "asides.jsonl"):
            with suppress(FileNotFoundError), open(f"{info.folder}/{name}", "rb") as file:
                write_atomic(f"{copy}/{name}", file.read())
        for name in ("agents", "patches"):
            if os.path.isdir(f"{info.folder}/{name}"):
                shutil.copytree(f"{info.folder}/{name}", f"{copy}/{name}", copy_function=_copy)
        write_atomic(f"{copy}/{METADATA}", dumps(metadata).encode())
        os.rename(copy, f"{sessions}/{new_id}")
    sync_folder(sessions)


def _copy(source: str, target: str) -> None:
    """A patch may hold a sparse file that is far larger than the disk."""
    import shutil

    with open(source, "rb") as old, open(target, "xb") as new:
        copy_sparse(old.fileno(), new.fileno(), os.fstat(old.fileno()).st_size)
    shutil.copystat(source, target)


def delete(info: SessionInfo, env: Mapping[str, str]) -> None:
    """Its journals go too, since they hold the same conversation."""
    from amplifier_agent.store.journal import journals_of

    with session.lock_session(info.folder):
        for path in list(journals_of(info.folder, env)):
            os.unlink(path)
        session.empty_session(info.folder)
        os.unlink(f"{info.folder}/{session.LOCK}")
        os.rmdir(info.folder)


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
