"""The hooks of Claude Code and Codex: no edit before `context`, and no stop before `done`.

Each takes the event that the harness sent, and returns its answer, or None to let things go on.
"""

import os
import re
from collections.abc import Callable

from amplifier_agent.awm.paths import covered
from amplifier_agent.awm.progress import Progress, name_some
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.values import now
from amplifier_agent.core.jsonio import Json, dumps

_OPEN = (
    'Before you edit, run `awm context --task-text "<the task>" --scope-path <path>` and follow '
    "the rules that it returns."
)
_CLOSE = (
    "After your last edit, run `awm verify --receipt-id <id>`, then "
    '`awm done --receipt-id <id> --scope-mode strict --outcome "<the result>"`.'
)


class Session:
    """One conversation of a harness: the files as they were when it began, and its receipt."""

    def __init__(self, project: Project, event: Json) -> None:
        self.project = project
        self.event = event
        self._id = str(event.get("session_id", ""))
        with project.store() as store:
            self.state = store.session(self._id) or {}
        if not self.state:
            self.remember(began=now(), baseline=project.tree.baseline())

    def remember(self, **facts: object) -> None:
        with self.project.store(write=True) as store:
            self.state = (store.session(self._id) or {}) | facts
            store.save_session(self._id, self.state)

    def edited_path(self) -> str:
        """The file that the event's tool writes; empty where it lies outside the project."""
        given = self.event.get("tool_input")
        named = isinstance(given, dict) and (given.get("file_path") or given.get("notebook_path"))
        full = os.path.join(self.project.root, str(named or ""))
        path = os.path.relpath(os.path.realpath(full), os.path.realpath(self.project.root))
        return "" if path.partition("/")[0] == ".." else path

    def unreported(self) -> dict[str, str]:
        """The files changed in this session, each with a state that no run has recorded."""
        changed = self.project.tree.changes(self.state["baseline"]).files
        with self.project.store() as store:
            runs = store.runs_since(self.state["began"])
        reported = {entry for run in runs for entry in run["files"].items()}
        return dict(sorted(changed.items() - reported))


def session_context(session: Session) -> Json | None:
    return _tell("SessionStart", f"This project's work goes through awm. {_OPEN} {_CLOSE}")


def prompt_guard(session: Session) -> Json | None:
    if files := list(session.unreported()):
        return _tell("UserPromptSubmit", f"No awm run covers {name_some(files)} yet. {_CLOSE}")
    return _tell("UserPromptSubmit", f"If this request changes files: {_OPEN}")


def receipt_guard(session: Session) -> Json | None:
    if "receipt_id" in session.state or not session.edited_path():
        return None
    reason = f"This session has no awm receipt. {_OPEN}"
    denial = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **denial}}


def receipt_mark(session: Session) -> Json | None:
    """Notes the receipt that a call of `context` or `work` named. It has to be a real one."""
    call = dumps([session.event.get("tool_name"), session.event.get("tool_input")])
    if not re.search("awm.*(context|work)", call):
        return None
    reply = dumps(session.event.get("tool_response"))
    # The reply of `context` lists other receipts' plans before it names its own receipt.
    names = re.findall(r"receipt.id\W+(receipt-[0-9a-f]{24})", reply)
    names += re.findall("receipt-[0-9a-f]{24}", reply)
    with session.project.store() as store:
        name = next(filter(store.find_receipt, names), None)
    if name:
        session.remember(receipt_id=name)
    return None


def edit_state(session: Session) -> Json | None:
    name, path = session.state.get("receipt_id"), session.edited_path()
    if not name or not path:
        return None
    progress = Progress(session.project, name)
    if path not in progress.changes.files or covered(path, progress.scope):
        return None
    advice = f"Undo the edit, or declare it with `awm work --receipt-id {name} --discovered-path`."
    return _tell("PostToolUse", f"{path} is outside the receipt's scope. {advice}")


def stop_guard(session: Session) -> Json | None:
    unreported = session.unreported()
    if session.event.get("stop_hook_active"):
        # It could not finish, or the changes are someone else's. Asking every turn would not help.
        session.remember(excused=unreported)
        return None
    excused = session.state.get("excused", {})
    if not (files := [path for path, state in unreported.items() if excused.get(path) != state]):
        return None
    closing = _CLOSE.replace("<id>", session.state.get("receipt_id", "<id>"))
    return {"decision": "block", "reason": f"No awm run covers {name_some(files)}. {closing}"}


def _tell(event: str, text: str) -> Json:
    return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}


HOOKS: dict[str, Callable[[Session], Json | None]] = {
    "session-context": session_context,
    "prompt-guard": prompt_guard,
    "receipt-guard": receipt_guard,
    "receipt-mark": receipt_mark,
    "edit-state": edit_state,
    "stop-guard": stop_guard,
}
