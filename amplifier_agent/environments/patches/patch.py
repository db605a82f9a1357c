"""A turn's changes, stored in its session's folder as `patches/N/patch.json`.

Both versions of each file are in `patches/blobs/`, which the session's patches share. A patch of
format 1 has its own `patches/N/blobs/`.
"""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import make_private_folder, sync_folder, write_atomic
from amplifier_agent.core.jsonio import dumps
from amplifier_agent.core.program import update_advice
from amplifier_agent.environments.patches.blobs import Blobs
from amplifier_agent.environments.patches.state import (
    Change,
    State,
    ancestors,
    is_folder,
    may_come_back,
    parent_of,
)

FORMAT = 2
# PARTIAL: an apply or an undo was interrupted. SUPERSEDED: a later patch includes this work.
KEPT, PARTIAL, APPLIED, SUPERSEDED = "kept", "partial", "applied", "superseded"


class Patch:
    def __init__(self, folder: str, project: str, version: int = FORMAT) -> None:
        self.folder = folder
        self.project = project
        self.version = version
        self.status = KEPT
        self.changes: Sequence[Change] = []  # In tree order.
        self.ignored: set[str] = set()  # The changed paths that git ignores.
        self.withheld: list[str] = []  # Changed in the sandbox, but not allowed to come back.
        # Modification times in the sandbox, also of files that were rewritten with no change.
        self.times: dict[str, int] = {}
        self.updated_ns = 0  # Some of the work was done without the project's later changes.
        self.replaced_times: dict[str, int] = {}  # Those of the files that an apply replaced.
        self._saved_fields = ""
        self.blobs = Blobs(f"{folder if version == 1 else os.path.dirname(folder)}/blobs")

    @property
    def session_id(self) -> str:
        return self.folder.split("/")[-3]

    def save(self, status: str) -> None:
        if not self.changes:
            self.discard()
            return
        record = {
            "project": self.project,
            "changes": self.changes,
            "ignored": [n for n, change in enumerate(self.changes) if change.path in self.ignored],
            "times": self.times,
            "updated": self.updated_ns,
            "replacedTimes": self.replaced_times,
        }
        self.blobs.sync()
        self._saved_fields = dumps(record).removeprefix("{")
        self.save_status(status)

    def save_status(self, status: str) -> None:
        """After `save`, when nothing else has changed."""
        if not self.changes:
            return
        text = f'{{"format":{self.version},"status":"{status}",{self._saved_fields}'
        make_private_folder(self.folder)
        write_atomic(f"{self.folder}/patch.json", text.encode())
        sync_folder(self.folder)
        self.status = status

    def supersede(self) -> None:
        self.save(SUPERSEDED)

    def discard(self) -> None:
        if os.path.exists(self.folder):
            import shutil

            shutil.rmtree(self.folder, ignore_errors=True)

    def files(self) -> list[tuple[str, str]]:
        """Each path after A, M or D. A folder is listed only if it is a change by itself."""
        parents = {parent_of(change.path) for change in self.changes}
        return [
            (_letter(c), f"{c.path}/" if c.is_only_a_folder else c.path)
            for c in self.changes
            if not (c.path in parents and c.is_only_a_folder)
            or (is_folder(c.before) and is_folder(c.after))
        ]

    def summary(self) -> list[str]:
        """A line for each change, such as "M src/app.py", and then `ignored_summary`."""
        files = self.files()
        lines = [" ".join(row) for row in files if row[1].removesuffix("/") not in self.ignored]
        return lines + self._summarize_ignored(files)

    def ignored_summary(self) -> list[str]:
        """A line for each top folder with ignored changes, such as "A dist/ (12 ignored files)"."""
        return self._summarize_ignored(self.files())

    def _summarize_ignored(self, files: list[tuple[str, str]]) -> list[str]:
        groups: dict[str, list[tuple[str, str]]] = {}
        for row in files:
            if row[1].removesuffix("/") in self.ignored:
                groups.setdefault(row[1].partition("/")[0], []).append(row)
        lines = []
        for rows in groups.values():
            letters = Counter(letter for letter, _ in rows)
            letter, (first, last) = rows[0][0] if len(letters) == 1 else "M", (rows[0], rows[-1])
            if first == last:
                lines.append(f"{letter} {first[1]} (ignored)")
            else:
                folder = next(a for a in ancestors(first[1]) if last[1].startswith(f"{a}/"))
                top = [a for a in ancestors(f"{folder}/") if a in self.ignored][-1:] or [folder]
                lines.append(f"{letter} {top[0]}/ ({len(rows):,} ignored files)")
        return lines


def _letter(change: Change) -> str:
    return "A" if not change.before else "M" if change.after else "D"


def new_patch(session_folder: str, project: str) -> Patch:
    number = max(_numbers(f"{session_folder}/patches"), default=0) + 1
    return Patch(f"{session_folder}/patches/{number}", project)


def latest_patch(session_folder: str) -> Patch | None:
    """The session's current work. Work that the model has reverted since is passed over."""
    return next(_current_patches(f"{session_folder}/patches"), None)


def delete_unused_content(blobs: Blobs, loaded: Patch | None = None) -> None:
    """Only for the holder of the session's lock, once no sandbox needs that content.

    `loaded` is one of the session's patches, which then need not be read again.
    """
    if os.path.isdir(blobs.folder):
        patches = _current_patches(os.path.dirname(blobs.folder), loaded)
        blobs.keep_only({s.content for p in patches for c in p.changes for s in c[1:] if s})


def _current_patches(folder: str, loaded: Patch | None = None) -> Iterator[Patch]:
    folders = (f"{folder}/{number}" for number in sorted(_numbers(folder), reverse=True))
    patches = (loaded if loaded and loaded.folder == at else load_patch(at) for at in folders)
    return (patch for patch in patches if patch and patch.status != SUPERSEDED)


def refuse_half_applied(session_folder: str, way_out: str = "") -> None:
    """Before a session is deleted or copied: only its patch can finish or undo such an apply."""
    if (patch := latest_patch(session_folder)) and patch.status == PARTIAL:
        command = f"amplifier-agent sessions apply {patch.session_id}"
        raise AgentError(
            "apply_conflict",
            f"The session {patch.session_id} has an apply to {patch.project} that was cut short.",
            f"First finish it with `{command}`, or add --undo to roll it back.{way_out}",
        )


def stored_status(folder: str) -> str | None:
    """Quicker than `load_patch` on a large patch, since the status precedes the changes."""
    try:
        with open(f"{folder}/patch.json", "rb") as file:
            start = file.read(64)
    except FileNotFoundError:
        return None
    if f'"status":"{APPLIED}"'.encode() in start:
        return APPLIED
    return patch.status if (patch := load_patch(folder)) else None


def load_patch(folder: str) -> Patch | None:
    try:
        with open(f"{folder}/patch.json", "rb") as file:
            record = json.load(file)
        if record["format"] > FORMAT:
            message = f"The patch in {folder} was written by a newer release."
            raise AgentError("invalid_session", message, update_advice())
        patch = Patch(folder, record["project"], record["format"])
        patch.status = record["status"]
        patch.changes = [Change(p, _state(old), _state(new)) for p, old, new in record["changes"]]
        patch.ignored = {patch.changes[n].path for n in record.get("ignored", ())}
        patch.times = dict(record.get("times", {}))
        patch.updated_ns = int(record.get("updated", 0))
        patch.replaced_times = dict(record.get("replacedTimes", {}))
        paths = {*(change.path for change in patch.changes), *patch.times, *patch.replaced_times}
        if not all(map(may_come_back, paths)):
            raise ValueError("it names a path that may not be changed")
        return patch
    except FileNotFoundError:  # Its turn was killed.
        return None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        message = f"The patch in {folder} is damaged: {error}."
        raise AgentError("invalid_session", message, "Move that folder away.") from error


def _state(fields: Any) -> State | None:
    return State(*fields) if fields else None


def _numbers(folder: str) -> list[int]:
    return [int(n) for n in os.listdir(folder) if n.isdecimal()] if os.path.isdir(folder) else []
