"""A turn's changes, stored beside its session as `patches/N/patch.json` and `blobs/`."""

import json
import os
from collections.abc import Sequence
from typing import Any

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import make_private_folder, sync_folder, write_atomic
from amplifier_agent.core.jsonio import dumps
from amplifier_agent.environments.patches.blobs import Blobs
from amplifier_agent.environments.patches.state import Change, State, is_folder, may_come_back

FORMAT = 1
# PARTIAL: an apply or an undo was cut short. SUPERSEDED: a later turn continued from it.
KEPT, PARTIAL, APPLIED, SUPERSEDED = "kept", "partial", "applied", "superseded"


class Patch:
    def __init__(
        self, folder: str, project: str, changes: Sequence[Change] = (), status: str = KEPT
    ) -> None:
        self.folder = folder
        self.project = project
        self.changes = changes  # Sorted, so a folder comes before what is in it.
        self.status = status
        self.blobs = Blobs(f"{folder}/blobs")

    @property
    def session_id(self) -> str:
        return self.folder.split("/")[-3]

    def save(self, status: str) -> None:
        if not self.changes:
            return
        rows = [[c.path, *(state and list(state) for state in c[1:])] for c in self.changes]
        record = {"format": FORMAT, "status": status, "project": self.project, "changes": rows}
        make_private_folder(self.blobs.folder)
        sync_folder(self.blobs.folder)
        write_atomic(f"{self.folder}/patch.json", dumps(record).encode())
        sync_folder(self.folder)
        self.status = status
        self.blobs.keep_only({state.content for c in self.changes for state in c[1:] if state})

    def supersede(self) -> None:
        self.save(SUPERSEDED)

    def discard(self) -> None:
        if os.path.exists(self.folder):
            import shutil

            shutil.rmtree(self.folder, ignore_errors=True)

    def summary(self) -> list[str]:
        """A line for each change, such as "M src/app.py". Folders show only by themselves."""
        parents = {change.path.rpartition("/")[0] for change in self.changes}
        return [
            f"{'A' if not c.before else 'M' if c.after else 'D'} {c.path}{'/' * c.is_only_a_folder}"
            for c in self.changes
            if not (c.is_only_a_folder and c.path in parents)
            or (is_folder(c.before) and is_folder(c.after))
        ]


def new_patch(session_folder: str, project: str) -> Patch:
    number = max(_numbers(session_folder), default=0) + 1
    return Patch(f"{session_folder}/patches/{number}", project)


def latest_patch(session_folder: str) -> Patch | None:
    folders = (f"{session_folder}/patches/{n}" for n in sorted(_numbers(session_folder))[::-1])
    return next(filter(None, map(load_patch, folders)), None)


def refuse_half_applied(session_folder: str, way_out: str = "") -> None:
    """Before a session is deleted or copied: only its patch can finish or undo such an apply."""
    if (patch := latest_patch(session_folder)) and patch.status == PARTIAL:
        command = f"amplifier-agent sessions apply {patch.session_id}"
        raise AgentError(
            "apply_conflict",
            f"The session {patch.session_id} has an apply to {patch.project} that was cut short.",
            f"First finish it with `{command}`, or add --undo to roll it back.{way_out}",
        )


def load_patch(folder: str) -> Patch | None:
    try:
        with open(f"{folder}/patch.json", "rb") as file:
            record = json.load(file)
        if record["format"] > FORMAT:
            message = f"The patch in {folder} was written by a newer release."
            raise AgentError("invalid_session", message, "Run `amplifier-agent update`.")
        changes = [Change(path, _state(old), _state(new)) for path, old, new in record["changes"]]
        if not all(may_come_back(change.path) for change in changes):
            raise ValueError("it names a path that may not be changed")
        return Patch(folder, record["project"], changes, record["status"])
    except FileNotFoundError:  # Its turn was killed.
        return None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        message = f"The patch in {folder} is damaged: {error}."
        raise AgentError("invalid_session", message, "Move that folder away.") from error


def _state(fields: Any) -> State | None:
    return State(*fields) if fields else None


def _numbers(session_folder: str) -> list[int]:
    folder = f"{session_folder}/patches"
    return [int(n) for n in os.listdir(folder) if n.isdecimal()] if os.path.isdir(folder) else []
