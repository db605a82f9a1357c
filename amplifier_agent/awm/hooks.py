"""The hooks of Claude Code and Codex: no edit before `context`, and no stop before `done`.

Each takes the event that the harness sent, and returns its answer, or None to allow the action.
"""

import os
import re
from collections.abc import Callable

from amplifier_agent.awm.paths import in_scope
from amplifier_agent.awm.progress import ReceiptProgress, abbreviate_paths
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.values import now
from amplifier_agent.core.jsonio import Json, dumps

_BEFORE_EDITING = (
    'Before you edit, run `awm context --task-text "<the task>" --scope-path <path>` and follow '
    "the rules that it returns."
)
_AFTER_EDITING = (
    "After your last edit, run `awm verify --receipt-id <id>`, then "
    '`awm done --receipt-id <id> --scope-mode strict --outcome "<the result>"`.'
)


class HarnessSession:
    """One conversation of a harness: the files as they were when it began, and its receipt."""

    def __init__(self, project: Project, event: Json) -> None:
        self.project = project
        self.event = event
        self._id = str(event.get("session_id", ""))
        with project.store() as store:
            self.state = store.session(self._id) or {}
        if not self.state:
            self.save(began=now(), baseline=project.tree.baseline())

    def save(self, **fields: object) -> None:
        with self.project.store(write=True) as store:
            self.state = (store.session(self._id) or {}) | fields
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


def session_context(session: HarnessSession) -> Json | None:
    return _add_context(
        "SessionStart", f"This project's work goes through awm. {_BEFORE_EDITING} {_AFTER_EDITING}"
    )


def prompt_guard(session: HarnessSession) -> Json | None:
    if files := list(session.unreported()):
        return _add_context(
            "UserPromptSubmit", f"No awm run covers {abbreviate_paths(files)} yet. {_AFTER_EDITING}"
        )
    return _add_context("UserPromptSubmit", f"If this request changes files: {_BEFORE_EDITING}")


def receipt_guard(session: HarnessSession) -> Json | None:
    if "receipt_id" in session.state or not session.edited_path():
        return None
    reason = f"This session has no awm receipt. {_BEFORE_EDITING}"
    denial = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **denial}}


def receipt_mark(session: HarnessSession) -> Json | None:
    """Record the receipt that a call of `context` or `work` returned, if it exists."""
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
        session.save(receipt_id=name)
    return None


def edit_state(session: HarnessSession) -> Json | None:
    name, path = session.state.get("receipt_id"), session.edited_path()
    if not name or not path:
        return None
    progress = ReceiptProgress(session.project, name)
    if path not in progress.changes.files or in_scope(path, progress.scope):
        return None
    advice = f"Undo the edit, or declare it with `awm work --receipt-id {name} --discovered-path`."
    return _add_context("PostToolUse", f"{path} is outside the receipt's scope. {advice}")


def stop_guard(session: HarnessSession) -> Json | None:
    unreported = session.unreported()
    if session.event.get("stop_hook_active"):
        # It could not finish, or the changes are someone else's. Asking every turn would not help.
        session.save(excused=unreported)
        return None
    excused = session.state.get("excused", {})
    if not (files := [path for path, state in unreported.items() if excused.get(path) != state]):
        return None
    closing = _AFTER_EDITING.replace("<id>", session.state.get("receipt_id", "<id>"))
    return {
        "decision": "block",
        "reason": f"No awm run covers {abbreviate_paths(files)}. {closing}",
    }


def _add_context(event: str, text: str) -> Json:
    return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}


HOOKS: dict[str, Callable[[HarnessSession], Json | None]] = {
    "session-context": session_context,
    "prompt-guard": prompt_guard,
    "receipt-guard": receipt_guard,
    "receipt-mark": receipt_mark,
    "edit-state": edit_state,
    "stop-guard": stop_guard,
}
